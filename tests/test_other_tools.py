"""Files that other tools wrote, extras that are missing, and the examples of third-party backends."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import layerdiff
import networks
from networks import blamed

ROOT = Path(__file__).parents[1]


@pytest.fixture
def spoilt():
    model, inputs = networks.cnn()
    return model, inputs, networks.planted(model, inputs, "C2", np.negative)


@pytest.mark.parametrize("samples", [[""], ["sample_9", "sample_10"]])
def test_a_folder_of_npy_files(tmp_path, spoilt, samples):
    model, inputs, tensors = spoilt
    for sample in samples:
        (tmp_path / sample).mkdir(exist_ok=True)
        for name, array in {**inputs, **tensors}.items():
            np.save(tmp_path / sample / name, array)
    result = layerdiff.check(model, tmp_path)
    assert blamed(result) == [("C2", "defect")]
    assert result.to_dict()["coverage"]["samples"] == len(samples)


def test_safetensors(tmp_path, spoilt):
    library = pytest.importorskip("safetensors.numpy")
    model, inputs, tensors = spoilt
    library.save_file(inputs, tmp_path / "x.safetensors")
    file = tmp_path / "run.safetensors"
    library.save_file(
        {n: np.ascontiguousarray(x) for n, x in tensors.items()}, file, {"by": "a test"}
    )
    assert blamed(layerdiff.check(model, file, tmp_path / "x.safetensors")) == [("C2", "defect")]
    file.write_bytes(file.read_bytes()[:-5])
    with pytest.raises(layerdiff.InputError, match="cut short"):
        layerdiff.check(model, file, inputs)


def test_what_polygraphy_saved(cli, tmp_path):
    pytest.importorskip("polygraphy")
    program = "import sys; from polygraphy.tools import main; sys.exit(main())"
    flags = ["--onnxrt", "--onnx-outputs", "mark", "all", "--iterations", "2"]
    flags += ["--save-inputs", "in.json", "--save-outputs", "out.json"]
    subprocess.run(
        [sys.executable, "-c", program, "run", "model.onnx", *flags],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    done = cli("check model.onnx --target out.json --inputs in.json --json -")
    coverage = json.loads(done.stdout)["coverage"]
    assert (done.returncode, coverage["layers"], coverage["samples"]) == (0, 13, 2)


@pytest.mark.parametrize(
    ("target", "module"), [("openvino", "openvino"), ("qnn:htp", "onnxruntime_qnn")]
)
def test_a_missing_extra_gets_its_install_command(tmp_path, monkeypatch, target, module):
    (tmp_path / f"{module}.py").write_text(
        f"raise ModuleNotFoundError(\"No module named '{module}'\")"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(
        layerdiff.InputError, match=rf"pip install 'layerdiff\[{target.partition(':')[0]}\]'"
    ):
        layerdiff.check(networks.cnn()[0], target)


def test_the_python_backend_example():
    file = ROOT / "examples/python_backend.py"
    printed = subprocess.run(
        [sys.executable, file], capture_output=True, text=True, check=True
    ).stdout
    assert printed.startswith("DIVERGENT  first at softmax")
    assert len(file.read_text().splitlines()) < 60


@pytest.mark.skipif(not (ROOT / "build/dev/liblayerdiff.a").exists(), reason="needs `make setup`")
def test_the_cpp_backend_example_builds_against_the_installed_package(tmp_path):
    cmake, example = Path(sys.executable).with_name("cmake"), ROOT / "examples/cpp_backend"
    for arguments in (
        ["--install", ROOT / "build/dev", "--component", "core", "--prefix", tmp_path / "prefix"],
        ["-S", example, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}"],
        ["--build", tmp_path / "build"],
    ):
        subprocess.run([cmake, *arguments], check=True)
    result = json.loads(
        subprocess.run([tmp_path / "build/toy_backend"], capture_output=True, check=True).stdout
    )
    assert [finding["layer"] for finding in result["findings"]] == ["squash"]
    assert len((example / "main.cpp").read_text().splitlines()) < 60
