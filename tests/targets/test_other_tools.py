"""Files that other tools wrote, and extras that are missing."""

import io
import json
import subprocess
import sys

import numpy as np
import pytest

import layerdiff
import networks
from layerdiff.tensor_files import polygraphy
from networks import blamed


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


@pytest.mark.slow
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


def test_polygraphys_folders_of_iterations(tmp_path, spoilt):
    comparator = pytest.importorskip("polygraphy.comparator")
    model, inputs, tensors = spoilt
    save_json = pytest.importorskip("polygraphy.json").save_json
    (tmp_path / "outputs").mkdir()
    (tmp_path / "inputs").mkdir()
    for i in range(2):
        save_json(inputs, str(tmp_path / "inputs" / f"{i:010}.json"))
        results = comparator.RunResults([("r", [comparator.IterationResult(tensors)])])
        results.save(str(tmp_path / "outputs" / f"{i:010}.json"))
    result = layerdiff.check(model, tmp_path / "outputs", tmp_path / "inputs")
    assert (blamed(result), result.to_dict()["coverage"]["samples"]) == ([("C2", "defect")], 2)
    results.save(str(tmp_path / "run.results"))
    assert blamed(layerdiff.check(model, tmp_path / "run.results", inputs)) == [("C2", "defect")]


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_the_old_arrays_that_polygraphy_still_reads(tmp_path, save):
    x, content = networks.noise(2, 3), io.BytesIO()
    save(content, x)
    entry = {"array": content.getvalue().decode("latin-1"), "polygraphy_class": "ndarray"}
    (tmp_path / "in.json").write_text(json.dumps([{"x": entry}]))
    np.testing.assert_array_equal(polygraphy.read(tmp_path / "in.json")[0]["x"](), x)


@pytest.mark.parametrize(
    ("target", "module"), [("openvino", "openvino"), ("qnn:htp", "onnxruntime_qnn")]
)
@pytest.mark.slow
def test_a_missing_extra_gets_its_install_command(tmp_path, monkeypatch, target, module):
    (tmp_path / f"{module}.py").write_text(
        f"raise ModuleNotFoundError(\"No module named '{module}'\")"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(
        layerdiff.InputError, match=rf"pip install 'layerdiff\[{target.partition(':')[0]}\]'"
    ):
        layerdiff.check(networks.cnn()[0], target)
