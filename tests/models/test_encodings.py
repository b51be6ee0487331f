import json

import numpy as np
import pytest

import layerdiff
from networks import build, weights
from paths import DATA, ROOT

MODEL = build("g (float[64] x) => (float[64] y) { y = Tanh(x) }")
EXPORTS = DATA / "aimet"
FIELD = ROOT.parent / "shared" / "aimet"


def check(bits, folder):
    entry = {"bitwidth": bits, "min": -1, "max": 1}
    (folder / "e.json").write_text(json.dumps({"activation_encodings": {"y": [entry]}}))
    return layerdiff.check(MODEL, "sim:int8", options={"encodings": folder / "e.json"})


@pytest.mark.parametrize("bits", [0, 1, 6, 12, 32, 33])
def test_the_message_names_the_widths_that_are_read(bits, tmp_path):
    with pytest.raises(
        layerdiff.InputError, match=r"'y' in .*e\.json: the width must be 4, 8 or 16 bits"
    ):
        check(bits, tmp_path)


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_each_of_those_widths_is_simulated(bits, tmp_path):
    assert check(bits, tmp_path).outputs[0].total.max_abs <= 2 / (2**bits - 1) + 1e-6


def agreement(model, encodings, inputs, right):
    """The simulation's SQNR against `right`."""
    options = {"encodings": encodings}
    result = layerdiff.check(model, "sim:w8a16", inputs, options=options, reference={"y": right})
    return result.outputs[0].total.sqnr_db


@pytest.mark.parametrize("file", sorted(EXPORTS.glob("*.encodings")), ids=lambda file: file.stem)
def test_each_form_gives_aimets_own_output(file):
    """A step of 16 bits here and there leaves 80 dB. Unrounded fp16 would leave under 70."""
    right = np.load(EXPORTS / "outputs.npz")[file.name.partition("-")[0]]
    assert agreement(EXPORTS / "model.onnx", file, EXPORTS / "inputs.npz", right) > 75


@pytest.mark.skipif(not FIELD.is_dir(), reason="the field files are absent")
@pytest.mark.parametrize("name", ["v06", "v10", "v20", "bias32", "block", "lpbq"])
def test_the_field_files_give_aimets_own_output(name):
    file, right = FIELD / f"{name}.encodings", np.load(FIELD / f"{name}.npy")
    assert agreement(FIELD / "model.onnx", file, FIELD / "inputs.npz", right) > 75


@pytest.mark.parametrize("form", ["block-1.0.0", "int2-2.0.0", "fp16-1.0.0", "fp8-2.0.0"])
def test_a_missed_budget_is_a_loss_of_precision_and_no_fault(form):
    result = layerdiff.check(
        EXPORTS / "model.onnx",
        "sim:w8a16",
        EXPORTS / "inputs.npz",
        options={"encodings": EXPORTS / f"{form}.encodings"},
        budget="sqnr_db>=90",
    )
    assert {finding.kind for finding in result.findings} == {"precision"}


@pytest.mark.parametrize(("form", "key"), [("block", "scale"), ("lpbq", "per_block_int_scale")])
def test_blocks_in_the_weights_own_order_are_recognised(form, key, tmp_path):
    """As `onnx.export` of aimet-torch lists them in version 1.0."""
    document = json.loads((EXPORTS / f"{form}-1.0.0.encodings").read_text())
    entry = next(e for e in document["param_encodings"] if e["name"] == "product_w")
    for name in (key, "offset") if form == "block" else (key,):
        entry[name] = np.reshape(entry[name], (8, 2)).T.ravel().tolist()
    (tmp_path / "e.json").write_text(json.dumps(document))
    model, inputs = EXPORTS / "model.onnx", EXPORTS / "inputs.npz"
    assert (
        agreement(model, tmp_path / "e.json", inputs, np.load(EXPORTS / "outputs.npz")[form]) > 75
    )
    result = layerdiff.check(model, "sim:w8a16", inputs, options={"encodings": tmp_path / "e.json"})
    assert any("'product_w' fit the weights only" in note for note in result.to_dict()["notes"])


W = weights(8, 2)
PRODUCT = build("g (float[8,8] x) => (float[8,2] y) { y = MatMul(x, w) }", w=W)
IDENTITY = {"x": np.eye(8, dtype=np.float32)}
STEPS = np.array([[1, 2], [3, 4]]) * [1 / 32, 1 / 64]
BLOCKS = {"output_dtype": "int4", "axis": 0, "block_size": 4}


def rounded(step, zero, least, most):
    """The formulas of QuantizeLinear and DequantizeLinear."""
    return (np.clip(np.rint(W / step) + zero, least, most) - zero) * step


def write(folder, entry, name="w"):
    """The entry's keys decide its version."""
    if isinstance(entry, list):
        document = {"param_encodings": {name: entry}}
    else:
        document = {"param_encodings" if "bw" in entry else "encodings": [{"name": name, **entry}]}
    (folder / "e.json").write_text(json.dumps(document))
    return folder / "e.json"


@pytest.mark.parametrize(
    ("entry", "right"),
    [
        ({"output_dtype": "uint8", "y_scale": 0.125}, rounded(0.125, 0, 0, 255)),
        (
            {"output_dtype": "int4", "y_scale": 1 / 32, "y_zero_point": -3},
            rounded(1 / 32, -3, -8, 7),
        ),
        (
            {"output_dtype": "int3", "y_scale": [1 / 16] * 7 + [1], "axis": 0},
            rounded(np.c_[[1 / 16] * 7 + [1]], 0, -4, 3),
        ),
        ({"output_dtype": "int20", "y_scale": 2**-22}, rounded(2**-22, 0, -(2**19), 2**19 - 1)),
        (
            {**BLOCKS, "y_scale": STEPS.tolist(), "block_size": 5},
            rounded(np.repeat(STEPS, [5, 3], 0), 0, -8, 7),
        ),
        (
            {
                **BLOCKS,
                "per_block_int_scale": [[1, 2], [3, 4]],
                "per_channel_float_scale": [1 / 32, 1 / 64],
            },
            rounded(np.repeat(STEPS, 4, 0), 0, -8, 7),
        ),
        (
            {**BLOCKS, "y_scale": {"x": [[1, 2], [3, 4]], "x_scale": [1 / 32, 1 / 64], "axis": 1}},
            rounded(np.repeat(STEPS, 4, 0), 0, -8, 7),
        ),
        (
            [{"bitwidth": 4, "min": -0.1, "max": 0.875, "is_symmetric": "True"}],
            rounded(0.125, 0, -8, 7),
        ),
    ],
)
def test_forms_of_the_specification(entry, right, tmp_path):
    assert agreement(PRODUCT, write(tmp_path, entry), IDENTITY, right.astype(np.float32)) > 120


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"output_dtype": "float4e2m1", "y_scale": 1}, "'float4e2m1'; only integers and float8"),
        ({"output_dtype": "int8"}, "it lacks 'y_scale'"),
        ({"output_dtype": "int8", "y_scale": 0}, "the scale must be positive"),
        ({"output_dtype": "int8", "y_scale": 1, "y_zero_point": 128}, "zero must lie within"),
        ({"output_dtype": "int8", "y_scale": [1, 1], "axis": 0}, "2 scales for 8 channels"),
        ({"output_dtype": "int8", "y_scale": [1, 1], "axis": 2}, "axis 2, but the tensor has 2"),
        ({"output_dtype": "int8", "y_scale": [[1, 1], [1]]}, "not a number or a regular list"),
        ({**BLOCKS, "y_scale": [[1] * 4]}, r"shape \[1,4\] for blocks of shape \[2,2\]"),
        ({"bw": 4, "block_size": 4, "scale": [1] * 6, "offset": [-8]}, "6 scales for 4 blocks"),
        ({"bw": 8, "scale": [1, 1], "offset": [-8] * 3}, "2 scales, but 3 offsets"),
        ({"bw": 8, "enc_type": "VECTOR"}, "its enc_type is 'VECTOR'"),
        ({"bw": 8.5}, "bw must be a whole number"),
        ({"bw": 8, "dtype": "FLOAT"}, "a float must have 16 or 32 bits"),
        ([{"bitwidth": 8, "scale": 0.01, "offset": 0, "min": -1.28}], "has the offset -128"),
        ([], "one or more channels"),
    ],
)
def test_a_bad_entry_is_named_with_its_cause(entry, cause, tmp_path):
    with pytest.raises(layerdiff.InputError, match=f"'w'.*{cause}"):
        layerdiff.check(PRODUCT, "sim:int8", options={"encodings": write(tmp_path, entry)})


def test_a_copy_of_weights_counts_as_weights(tmp_path):
    """PyTorch's exporter keeps one of two equal tensors, and makes the other with an Identity."""
    text = "g (float[8,8] x) => (float[8,2] y) { copy = Identity(w) y = MatMul(x, copy) }"
    file = write(tmp_path, {"bw": 6, "scale": [1 / 16, 1 / 64], "offset": [-32, -32]}, "copy")
    right = rounded(np.array([1 / 16, 1 / 64]), 0, -32, 31).astype(np.float32)
    assert agreement(build(text, w=W), file, IDENTITY, right) > 120


MODULES = json.dumps({"activation_encodings": {"fc": {"output": {"0": {"bitwidth": 8}}}}})


@pytest.mark.parametrize(
    ("name", "text", "right"),
    [
        ("net_torch.encodings", MODULES, "net"),
        ("net_torch.encodings", json.dumps({"param_encodings": {"fc.weight": []}}), "net"),
        ("renamed.encodings", MODULES, "NAME"),
        ("net.encodings.yaml", "activation_encodings:\n  x:\n  - bitwidth: 8\n", "net"),
        ("net_torch.encodings.yaml", "activation_encodings: {}\n", "net"),
    ],
)
def test_aimets_other_files_point_to_the_right_one(name, text, right, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(layerdiff.InputError, match=rf"AIMET wrote .*\b{right}\.encodings$"):
        layerdiff.check(PRODUCT, "sim:int8", options={"encodings": tmp_path / name})
