"""The examples in the README and docs/ run: the Python ones, and each page's `layerdiff` commands.

A command ends with 0, unless its comment says otherwise. A `text` block is the output of the code
before it, and must have the same verdict and blame the same layer.
"""

import importlib.util
import json
import re
import shutil
import subprocess
from itertools import pairwise

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import layerdiff
import networks
from layerdiff.cli import app
from paths import DATA, ROOT
from qnn_files import Converted

TUTORIAL = ROOT / "docs/tutorial.md"
ALL_PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "examples/README.md"])
# test_tutorial.py and test_trained.py run the two pages that need trained models.
PAGES = [page for page in ALL_PAGES if page != TUTORIAL and page.parent.name != "examples"]


def blocks(page):
    """Each block's language, its code, and the output that the page shows for it, if any."""
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [
        (language, code.replace("\\\n", ""), text if following == "text" else None)
        for (language, code), (following, text) in pairwise([*found, ("", "")])
    ]


def has_command(code):
    return bool(re.search(r"^(\$ )?layerdiff ", code, re.MULTILINE))


def headline(summary):
    """The verdict, and the layer that is blamed."""
    return re.match(r"([A-Z]+(?: [A-Z]+)?)  (?:first at (\S+))?", summary).groups()


def run_command(line):
    """A shell splits the line. It then runs in this process, which saves the imports each time."""
    split = f"layerdiff() {{ printf '%s\\0' \"$@\"; }}; {line}"
    arguments = subprocess.check_output(split, shell=True, text=True).split("\0")[:-1]
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    expected = re.search(r"# exits (\d)", line)
    assert done.exit_code == (int(expected[1]) if expected else 0), (line, done.output)
    return done.stdout


@pytest.fixture
def files(cli, tmp_path, monkeypatch):
    """Goes to a folder with the files that most pages name."""
    monkeypatch.chdir(tmp_path)
    shutil.copy("bad.npz", "dump.npz")
    (tmp_path / "samples").mkdir()
    for index in range(2):
        np.savez(f"samples/{index}.npz", x=networks.noise(1, 3, 8, 8, seed=index))
    return tmp_path


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        pytest.param(code, shown, id=page.name)
        for page in PAGES
        for language, code, shown in blocks(page)
        if language == "python"
    ],
)
def test_python(code, shown, files, capsys):
    for word, package in (("qnn:htp", "onnxruntime_qnn"), ("torch", "torch")):
        if word in code and not importlib.util.find_spec(package):
            pytest.skip(f"{package} is not installed")
    names = {}
    exec(code, names)
    printed = capsys.readouterr().out
    assert printed
    assert not shown or headline(printed) == headline(shown)
    assert "result" not in names or names["result"].verdict == "match"


def readme_files(folder, monkeypatch):
    shutil.copytree(DATA / "cases", folder / "tests/data/cases")


def onnx_files(folder, monkeypatch):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    pytest.importorskip("openvino")
    # Unsigned weights do not saturate on a CPU without VNNI.
    quantize_dynamic("model.onnx", "model.int8.onnx", weight_type=QuantType.QUInt8)


def media_files(folder, monkeypatch):
    pytest.importorskip("transformers")
    import media_files as media

    for name in ("photos", "classifier", "encoder"):
        (folder / name).mkdir()
    media.picture("photos/cat.png")
    shutil.copy("model.onnx", "classifier")
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}
    (folder / "classifier/preprocessor_config.json").write_text(json.dumps(processor))
    encoder = "g (int64[1,n] input_ids) => (float[1,n,4] y) { y = Gather(table, input_ids) }"
    table = networks.noise(len(media.WORDS), 4)
    onnx.save(networks.build(encoder, table=table), "encoder/model.onnx")
    media.tokenizer("encoder/tokenizer.json")
    (folder / "sentences.txt").write_text(" ".join(media.WORDS[-2:]))


def qnn_files(folder, monkeypatch):
    """Returns what stands in for the run of qnn-net-run that the page leaves to its reader."""
    if not importlib.util.find_spec("onnxruntime_qnn"):
        pytest.skip("the emulator is not installed")
    from emulator import for_qnn
    from qnn_bench import Bench

    onnx.save(for_qnn(*networks.cnn(), "QUInt8"), folder / "model.qdq.onnx")
    monkeypatch.setenv("QNN_SDK_ROOT", str(Bench(folder).plug_in(monkeypatch).sdk))
    (folder / "libmodel.so").write_text(json.dumps({}))
    device = Converted(quantised=False)
    (folder / "model_net.json").write_text(json.dumps(device.net()))
    return lambda: device.write_tree(folder / "inputs/output", [device.run()])


def saver_files(folder, monkeypatch):
    if not importlib.util.find_spec("onnxruntime_qnn"):
        pytest.skip("Qualcomm's Saver is not installed")
    from saver_recording import record

    model, inputs = networks.cnn()
    record(folder, model, inputs)
    (folder / "output/Result_0").mkdir(parents=True)
    networks.tapped(model, inputs)["y"].tofile(folder / "output/Result_0/y.raw")


def executorch_files(folder, monkeypatch):
    pytest.importorskip("executorch")
    import executorch_programs as recorded

    program = recorded.torch.export.export(recorded.Mixed(), (recorded.SAMPLES[0],))
    recorded.torch.export.save(program, folder / "model.pt2")
    (folder / "model.pte").write_bytes(recorded.lower(program, folder / "model.etrecord").buffer)
    for suffix in ("etdp", "bin"):
        shutil.copy(recorded.DATA / f"mixed.{suffix}", folder / f"run.{suffix}")
    for index, x in enumerate(recorded.SAMPLES):
        np.savez(folder / f"samples/{index}.npz", x=x.numpy())


def tflite_files(folder, monkeypatch):
    pytest.importorskip("ai_edge_litert")
    import tflite_networks

    source, inputs = tflite_networks.source_of_cnn()
    onnx.save(source, "source.onnx")
    np.savez("x.npz", **inputs)
    (folder / "model.tflite").write_bytes(tflite_networks.cnn())


def litert_files(folder, monkeypatch):
    pytest.importorskip("ai_edge_litert")
    from layerdiff.targets.litert.gpu_driver import find_gpu

    try:
        find_gpu()
    except layerdiff.InputError:
        pytest.skip("LiteRT finds no Vulkan driver")
    case = DATA / "field_litert/gpu-pad-rank-3"
    shutil.copyfile(case / "model.tflite", folder / "model.tflite")
    shutil.copyfile(case / "inputs.npz", folder / "x.npz")


FURTHER_FILES = {
    "README.md": readme_files,
    "inputs.md": media_files,
    "litert.md": litert_files,
    "onnx.md": onnx_files,
    "pytorch.md": executorch_files,
    "qnn.md": qnn_files,
    "saver.md": saver_files,
    "tflite.md": tflite_files,
}


def shell_blocks(page):
    return [
        (code, shown)
        for language, code, shown in blocks(page)
        if language == "sh" and has_command(code)
    ]


@pytest.mark.parametrize("page", list(filter(shell_blocks, PAGES)), ids=lambda page: page.name)
def test_commands(page, files, monkeypatch):
    prepare = FURTHER_FILES.get(page.name)
    run_on_device = prepare(files, monkeypatch) if prepare else None
    for code, shown in shell_blocks(page):
        for line in code.splitlines():
            if line.startswith("cd "):
                monkeypatch.chdir(line.removeprefix("cd "))
            elif "&& qnn-net-run" in line:
                run_on_device()
            elif has_command(line):
                # The stand-in for a device is this machine, so it must work in the test's folder.
                on_stand_in = f"device=adb -O device_dir={files}/scratch"
                printed = run_command(line.replace("device=adb", on_stand_in))
        assert not shown or headline(printed) == headline(shown)


def test_every_command_is_in_a_block_that_is_run():
    for page in ALL_PAGES:
        untested = [code for language, code, _ in blocks(page) if language != "sh"]
        assert not list(filter(has_command, untested)), page


def test_the_worked_example():
    """NumPy alone computes each number of its tables, and the product agrees."""
    page = ROOT / "docs/verdicts.md"
    (code,) = (code for language, code, _ in blocks(page) if language == "python")
    names = {}
    exec(code, names)

    def assert_shown(title, values):
        """The row's numbers are `values`, rounded to the digits that it has."""
        row = re.search(rf"^\| {title} \|(.*)", page.read_text(), re.MULTILINE)[1]
        for cell, value in zip(re.findall(r"[\d.]+", row), values, strict=True):
            assert cell == f"{value:.{len(cell.partition('.')[2])}f}", title

    def decibels(right, given):
        return 10 * np.log10(np.sum(right**2) / np.sum((given - right) ** 2))

    x, a, b, y = (names[name].astype(np.float64) for name in "xaby")
    u = 2.0**-11
    exact_y = (3 * x + 0.5) ** 2
    # The tap, its true value, its value from the target's inputs, and its allowance. Each tap
    # that it reads brings one rounding, and its result has one. x and the constants are exact.
    layers = {
        "triple": (a, 3 * x, 3 * x, u * 3 * x),
        "shift": (b, 3 * x + 0.5, a + 0.5, u * np.hypot(a, a + 0.5)),
        "square": (y, exact_y, b**2, u * np.sqrt(3) * b**2),
    }
    for layer in names["found"].layers:
        tap, true, replayed, allowance = layers.pop(layer.name)
        ratios = np.abs(tap - replayed) / allowance
        used = max(np.sqrt(np.mean(ratios**2)) / 2, ratios.max() / 8)
        figures = decibels(true, tap), decibels(replayed, tap), used
        assert_shown(f"`{layer.name}`", figures)
        measured = layer.total.sqnr_db, layer.own.sqnr_db, layer.allowance.used
        assert measured == pytest.approx(figures, rel=1e-3)
        assert layer.status == ("ok" if used <= 1 else "defect")
        if layer.name == "shift":
            assert_shown("Input on the target", a)
            assert_shown("Right result for that input", replayed)
            assert_shown("Result on the target", tap)
            assert_shown("Own error", replayed - tap)
            assert_shown("Allowance", allowance)
            assert_shown("Error over allowance", ratios)
    assert not layers

    (finding,) = names["found"].findings
    impact = decibels(exact_y, (3 * x) ** 2)
    assert finding.impact.sqnr_db == pytest.approx(impact, abs=0.05)
    assert f"then at {impact:.1f} dB" in page.read_text()
    assert (finding.cause.id, finding.cause.confirmed) == ("missing_bias", True)


def test_the_api_page_has_every_public_name():
    named = re.findall(r"^(?:::: |\| `)layerdiff\.(\w+)", (ROOT / "docs/api.md").read_text(), re.M)
    assert sorted(named) == sorted(layerdiff.__all__)


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / path if path else page
        assert linked.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
