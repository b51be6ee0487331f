"""The examples in the README and docs/ run: the Python ones, and each page's `layerdiff` commands.

A command ends with 0, unless its comment says otherwise.
"""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import layerdiff
import networks
from paths import DATA, ROOT
from qnn_files import Converted

PAGES = (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if line.startswith("layerdiff ")]


@pytest.mark.parametrize(
    "code", [pytest.param(code, id=page.name) for page in PAGES for code in blocks(page, "python")]
)
def test_python(code, cli, tmp_path, monkeypatch, capsys):
    for word, package in (("qnn:htp", "onnxruntime_qnn"), ("torch", "torch")):
        if word in code and not importlib.util.find_spec(package):
            pytest.skip(f"{package} is not installed")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    assert capsys.readouterr().out
    assert "result" not in names or names["result"].verdict == "match"


def qnn_files(folder, monkeypatch):
    """Returns what stands in for the run on a device."""
    if not importlib.util.find_spec("onnxruntime_qnn"):
        pytest.skip("the emulator is not installed")
    from emulator import for_qnn
    from qnn_bench import Bench

    onnx.save(for_qnn(*networks.cnn(), "QUInt8"), folder / "model.qdq.onnx")
    monkeypatch.setenv("QNN_SDK_ROOT", str(Bench(folder).sdk))
    (folder / "libmodel.so").write_text(json.dumps({}))
    device = Converted(quantised=False)
    (folder / "model_net.json").write_text(json.dumps(device.net()))
    return lambda: device.write_tree(folder / "inputs/output", [device.run()])


def saver_files(folder):
    if not importlib.util.find_spec("onnxruntime_qnn"):
        pytest.skip("Qualcomm's Saver is not installed")
    from saver_recording import record

    model, inputs = networks.cnn()
    record(folder, model, inputs)
    (folder / "output/Result_0").mkdir(parents=True)
    networks.tapped(model, inputs)["y"].tofile(folder / "output/Result_0/y.raw")


def executorch_files(folder):
    pytest.importorskip("executorch")
    import executorch_programs as recorded

    program = recorded.torch.export.export(recorded.Mixed(), (recorded.SAMPLES[0],))
    recorded.torch.export.save(program, folder / "model.pt2")
    (folder / "model.pte").write_bytes(recorded.lower(program, folder / "model.etrecord").buffer)
    for suffix in ("etdp", "bin"):
        shutil.copy(recorded.DATA / f"mixed.{suffix}", folder / f"run.{suffix}")
    for index, x in enumerate(recorded.SAMPLES):
        np.savez(folder / f"samples/{index}.npz", x=x.numpy())


def litert_files(folder):
    pytest.importorskip("ai_edge_litert")
    from layerdiff.targets.litert.gpu_driver import find_gpu

    try:
        find_gpu()
    except layerdiff.InputError:
        pytest.skip("LiteRT finds no Vulkan driver")
    case = DATA / "field_litert/gpu-pad-rank-3"
    shutil.copyfile(case / "model.tflite", folder / "model.tflite")
    shutil.copyfile(case / "inputs.npz", folder / "x.npz")


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_commands(page, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    shutil.copy(tmp_path / "bad.npz", tmp_path / "dump.npz")
    (tmp_path / "samples").mkdir()
    for index in range(2):
        np.savez(tmp_path / f"samples/{index}.npz", x=networks.noise(1, 3, 8, 8, seed=index))
    run_on_device = qnn_files(tmp_path, monkeypatch) if page.name == "qnn.md" else None
    if page.name == "pytorch.md":
        executorch_files(tmp_path)
    if page.name == "saver.md":
        saver_files(tmp_path)
    if page.name == "litert.md":
        litert_files(tmp_path)
    for line in commands(page):
        done = subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True, text=True)
        expected = re.search(r"# exits (\d)", line)
        assert done.returncode == (int(expected[1]) if expected else 0), done
        if line.startswith("layerdiff inputs"):
            run_on_device()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / path if path else page
        assert linked.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
