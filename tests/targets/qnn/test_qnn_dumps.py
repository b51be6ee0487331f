import json
import os
import shutil

import numpy as np
import onnx
import pytest

import layerdiff
from networks import blamed, build, noise, weights
from paths import ROOT
from qnn_files import Converted, as_held
from trials import quantise

RECORDINGS = ROOT.parent / "shared" / "qnn-recordings"
recorded = pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the device recordings are absent")


def check_recording(folder):
    return layerdiff.check(folder / "model.onnx", folder / "output", folder / "input_list.txt")


@recorded
def test_a_real_htp_computes_float_in_fp16():
    result = check_recording(RECORDINGS / "htp-fp16-matmul")
    assert result.verdict == "match"
    assert result.to_dict()["precision"] == {"format": "fp16", "source": "values"}


@recorded
def test_a_real_htp_is_judged_with_the_converters_encodings():
    result = check_recording(RECORDINGS / "htp-int8-matmul")
    assert result.verdict == "match"
    assert result.outputs[0].total.sqnr_db == pytest.approx(34.8, abs=0.05)
    assert result.layers[0].kernel.different == 384 + 366


@recorded
@pytest.mark.parametrize("name", ["htp-fp16-matmul", "htp-int8-matmul"])
@pytest.mark.parametrize(
    "damage", [np.zeros_like, np.negative, lambda x: x + 0.1, lambda x: x * 1.1]
)
def test_one_damaged_column_of_a_real_output_is_found(tmp_path, name, damage):
    folder = shutil.copytree(RECORDINGS / name, tmp_path / name, copy_function=shutil.copyfile)
    file = folder / "output/Result_0/output.raw"
    values = np.fromfile(file, np.float32).reshape(128, 256)
    values[:, 77] = damage(values[:, 77])
    values.tofile(file)
    assert blamed(check_recording(folder)) == [("MatMul", "defect")]


@recorded
def test_every_tensor_of_a_real_older_net_json_is_aligned():
    from layerdiff.contracts.model_format import OutsideEvaluator
    from layerdiff.models.onnx.model import OnnxModel
    from layerdiff.targets.qnn import lowering, net_json

    model = OnnxModel(RECORDINGS / "naf-block/model.onnx", "model", OutsideEvaluator())
    lowered = lowering.Lowering(model, net_json.find(None, model.path), {})
    assert len(lowered.aligned) == 22
    assert lowered.aligned["_23"] == "23"
    assert lowered.input_forms()["input.1"].order == (0, 3, 1, 2)
    assert not lowered.opaque


@recorded
def test_real_metadata_is_read():
    from layerdiff.targets.qnn import metadata

    (found,) = metadata.graphs_in(RECORDINGS / "cpu-debug-metadata")
    assert {name: form.shape for name, form in found.inputs.items()} == {"input": (1, 3)}
    assert {n: f.shape for n, f in found.outputs.items()} == {
        "_Relu_output_0": (1, 3),
        "output": (1, 3),
    }


@pytest.mark.parametrize(
    ("conversion", "files"),
    [
        ({}, {}),
        ({}, {"native": True}),
        ({"newer": False}, {"metadata": False}),
        ({"quantised": False}, {"net_json": False}),
        ({"quantised": False}, {"net_json": False, "metadata": False}),
        ({"quantised": False}, {"net_json": False, "native": True}),
    ],
)
@pytest.mark.parametrize(
    ("tensor", "layer"), [(None, None), ("c1", "R1"), ("c2", "C2"), ("y", "Y")]
)
def test_a_dump_names_its_faulty_layer_or_none(tmp_path, conversion, files, tensor, layer):
    spoil = tensor and (tensor, lambda y: 0.8 * y)
    result = layerdiff.check(*Converted(**conversion).write(tmp_path, spoil, **files))
    assert blamed(result) == ([(layer, "defect")] if layer else [])
    assert result.verdict == ("divergent" if layer else "match")


@pytest.mark.parametrize("metadata", [True, False])
def test_a_quantised_dump_without_encodings_blames_nobody(tmp_path, metadata):
    result = layerdiff.check(*Converted().write(tmp_path, net_json=False, metadata=metadata))
    assert result.verdict == "inconclusive"
    assert "_net.json" in str(result)


def test_16_bit_values_without_encodings_blame_nobody():
    converted = Converted(quantised=False)
    steps = {name: np.ptp(x) / 20000 for name, x in converted.floats.items()}
    tensors = {
        n: (np.rint(x / steps[n]) * steps[n]).astype(np.float32) for n, x in converted.run().items()
    }
    assert layerdiff.check(converted.model, tensors, converted.inputs).verdict == "inconclusive"


def test_the_dump_of_a_qdq_model_holds_what_its_quantisers_gave(tmp_path):
    from networks import tapped

    converted = Converted()
    model = quantise(converted.model, [converted.inputs])
    values = tapped(model, converted.inputs)
    dequantised = {
        name.removesuffix("_DequantizeLinear_Output"): x
        for name, x in values.items()
        if "_Dequ" in name
    }
    tensors = {name: dequantised[name] for name in ("c2", "pool", "c4")} | {"y": values["y"]}
    converted.write_tree(tmp_path, [tensors])
    assert layerdiff.check(model, tmp_path, converted.inputs).verdict == "match"


@pytest.mark.parametrize("op", ["BatchNormalization(c, g, b, m, v)", "Mul(c, column)"])
def test_weights_that_the_converter_folded_blame_nobody(tmp_path, op):
    w, g, b, m, v = (
        weights(8, 3, 3, 3),
        3 + noise(8),
        noise(8, seed=1),
        noise(8, seed=2),
        np.full(8, 0.25),
    )
    header = "g (float[1,3,8,8] x) => (float[1,8,6,6] y)"
    model = build(
        f"{header} {{ c = Conv(x, w) \n y = {op} }}",
        w=w,
        g=g,
        b=b,
        m=m,
        v=v,
        column=g[:, None, None],
    )
    gain = g / np.sqrt(v + 1e-5) if "Batch" in op else g
    bias = b - m * gain if "Batch" in op else 0 * g + 1e-6
    folded = build(f"{header} {{ y = Conv(x, w, b) }}", w=w * gain[:, None, None, None], b=bias)
    arguments = Converted(folded, {"x": noise(1, 3, 8, 8)}).write(tmp_path)
    onnx.save(model, arguments[0])
    result = layerdiff.check(*arguments)
    assert not result.findings
    assert "Mul" in op or result.layers[0].kernel.sqnr_db > 50


def test_snpe_keeps_slashes_as_folders(tmp_path):
    converted = Converted(quantised=False)
    for node in converted.model.graph.node:
        for names in (node.input, node.output):
            names[:] = [f"/block/{n}:0" if n in ("c2", "pool") else n for n in names]
    for name, array in converted.run(spoil=("/block/c2:0", np.negative)).items():
        file = tmp_path / "Result_0" / f"{name.lstrip('/')}.raw"
        file.parent.mkdir(parents=True, exist_ok=True)
        as_held(array).tofile(file)
    result = layerdiff.check(converted.model, tmp_path, converted.inputs)
    assert blamed(result) == [("C2", "defect")]
    assert not result.to_dict()["coverage"]["unaligned"]


@pytest.mark.parametrize("files", [{}, {"net_json": False}, {"net_json": False, "metadata": False}])
@pytest.mark.parametrize(
    "harm",
    [
        lambda f: f.write_bytes(f.read_bytes()[:-8]),
        lambda f: f.write_bytes(b""),
        lambda f: os.utime(f, (0, 0)),
    ],
)
def test_a_short_or_stale_file_is_named(tmp_path, files, harm):
    arguments = Converted(quantised=False).write(tmp_path, **files)
    harm(tmp_path / "output/Result_0/c2.raw")
    with pytest.raises(layerdiff.InputError, match=r"Result_0/c2\.raw"):
        layerdiff.check(*arguments)


def test_a_missing_file_is_named(tmp_path):
    arguments = Converted(quantised=False).write(tmp_path)
    (tmp_path / "output/Result_0/y.raw").unlink()
    with pytest.raises(layerdiff.InputError, match=r"Result_0/y\.raw is missing"):
        layerdiff.check(*arguments)
    (tmp_path / "output/execution_metadata.yaml").unlink()
    result = layerdiff.check(*arguments)
    assert result.verdict == "inconclusive"
    assert "Result_0/y.raw is missing" in str(result)


def test_what_an_earlier_run_left_is_named_and_not_judged(tmp_path):
    arguments = Converted(quantised=False).write(tmp_path)
    shutil.copytree(tmp_path / "output/Result_0", tmp_path / "output/Result_1")
    noise(512).tofile(tmp_path / "output/Result_0/c1.raw")
    result = layerdiff.check(*arguments)
    assert result.verdict == "match"
    assert "Result_0/c1.raw" in str(result) and "Result_1" in str(result)


def test_the_net_json_of_another_conversion_is_refused(tmp_path):
    arguments = Converted().write(tmp_path)
    net = json.loads((tmp_path / "model_net.json").read_text())
    net["graph"]["tensors"]["c2"]["quant_params"]["scale_offset"]["scale"] *= 1.07
    (tmp_path / "other.json").write_text(json.dumps(net))
    with pytest.raises(layerdiff.InputError, match="another conversion"):
        layerdiff.check(*arguments, options={"net_json": tmp_path / "other.json"})


TWO_INPUTS = (
    "g (float[1,3] a, int64[1,3] b) => (float[1,3] y) { c = Cast<to = 1>(b) \n y = Sub(a, c) }"
)


@pytest.mark.parametrize(
    "text",
    [
        "a.raw b.raw",
        "\ufeff#y\r\n%y\r\n\r\nb:=b.raw \ta:=a.raw \r\n\r\n",
        "lists/a.raw lists/native.raw\n",
        "a:=/data/local/tmp/a.raw b:=.\\b.raw\n",
        "a:=with space.raw b:=b.raw\n",
    ],
)
def test_input_lists_read_the_same_however_they_were_saved(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "lists"
    folder.mkdir()
    for name in ("a.raw", "with space.raw"):
        np.float32([10, 20, 30]).tofile(folder / name)
    np.float32([1, 2, 3]).tofile(folder / "b.raw")
    np.int32([1, 2, 3]).tofile(folder / "native.raw")
    (folder / "list.txt").write_bytes(text.encode())
    target = {"y": np.float32([[9, 18, 27]])}
    assert layerdiff.check(build(TWO_INPUTS), target, folder / "list.txt").verdict == "match"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.raw", "line 1 .* 1 entries"),
        ("\nx:=a.raw b:=a.raw", "line 2 .* names x"),
        ("a.raw c.raw", "c.raw"),
        ("#y", "no file"),
    ],
)
def test_a_wrong_input_list_is_refused(tmp_path, text, message):
    noise(3).tofile(tmp_path / "a.raw")
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(layerdiff.InputError, match=message):
        layerdiff.check(build(TWO_INPUTS), "reference", tmp_path / "list.txt")


@pytest.mark.slow
def test_inputs_are_written_as_qnn_reads_them(cli, tmp_path):
    assert cli("inputs model.onnx --inputs x.npz --channel-last -o raws").returncode == 0
    name, _, file = (tmp_path / "raws/input_list.txt").read_text().strip().partition(":=")
    assert name == "x"
    assert (tmp_path / "raws" / file).read_bytes() == as_held(
        np.load(tmp_path / "x.npz")["x"]
    ).tobytes()
    assert "not empty" in cli("inputs model.onnx -o raws").stderr
