"""QNN's operators against NumPy, where Qualcomm's provider for ONNX Runtime records none."""

import numpy as np
import pytest

import layerdiff
from networks import noise
from saver_files import (
    INNER,
    INPUT,
    OUTPUT,
    SFIXED_4,
    SFIXED_8,
    TYPES,
    UFIXED_8,
    Script,
    scale_offset,
)
from saver_recording import outputs_of

X, U = noise(1, 4, 6, 8), noise(1, 4, 6, 8, seed=1)
POSITIVE = np.abs(X) + np.float32(0.5)
GAIN, SHIFT = 1 + noise(8) / 4, noise(8, seed=1)
M, W = noise(6, 4), noise(5, 6)
TAPS = noise(1, 1, 1, 8)


def group_norm(x, groups, epsilon):
    split = x.reshape(1, -1, groups, 8 // groups)
    centred = split - split.mean((1, 3), keepdims=True)
    return (centred / np.sqrt(split.var((1, 3), keepdims=True) + epsilon)).reshape(x.shape)


def doubled_with_gaps(x):
    y = np.zeros((1, 7, 11, 8), np.float32)
    y[:, ::2, ::2] = x
    return y


def nearest(x, rows, columns):
    """TensorFlow's rule with half-pixel centres."""
    for axis, size in ((1, rows), (2, columns)):
        x = x.take(((np.arange(size) + 0.5) * x.shape[axis] / size).astype(int), axis)
    return x


NO_PADS = [[0, 0], [0, 0]]
# The operator, its operands, its parameters and its results. Only the first operand is an input.
CASES = [
    ("ElementWiseBinary", [X, U], {"operation": 18}, [X - U]),
    ("ElementWiseBinary", [X, U], {"operation": 13}, [X * U]),
    ("ElementWiseBinary", [X, U], {"operation": 14}, [X != U]),
    ("ElementWiseSquaredDifference", [X, U], {}, [(X - U) ** 2]),
    ("ElementWiseFloorDiv", [X, POSITIVE], {}, [np.floor(X / POSITIVE)]),
    ("ElementWiseFmod", [U, POSITIVE], {}, [np.fmod(U, POSITIVE)]),
    ("ElementWiseUnary", [POSITIVE], {"operation": 12}, [POSITIVE**-0.5]),
    ("ElementWiseUnary", [POSITIVE], {"operation": 15}, [POSITIVE**0.5]),
    ("ElementWiseUnary", [X / 8], {"operation": 1}, [np.arcsin(X / 8)]),
    ("ElementWiseNeuron", [X], {"operation": 4}, [np.maximum(X, 0)]),
    ("ElementWiseNeuron", [X], {"operation": 8}, [np.tanh(X)]),
    (
        "ElementWiseNeuron",
        [X],
        {"operation": 5, "min_value": 0.0, "max_value": 1.0},
        [X.clip(0, 1)],
    ),
    ("HardSwish", [X], {}, [X * np.clip(X + 3, 0, 6) / 6]),
    ("Relu1", [X], {}, [X.clip(-1, 1)]),
    ("Relu6", [X * 4], {}, [(X * 4).clip(0, 6)]),
    ("Pack", [X[0], U[0]], {"axis": 2}, [np.stack([X[0], U[0]], 2)]),
    ("UnPack", [X[0]], {"axis": 0}, list(X[0])),
    ("ExpandDims", [M], {"axis": 1}, [M[:, None]]),
    ("Squeeze", [X], {}, [X[0]]),
    (
        "StridedSlice",
        [X[0]],
        {
            "ranges": np.int32([[2, 3, 1], [3, 5, 2], [1, 2, 3]]),
            "begin_mask": 2,
            "end_mask": 4,
            "shrink_axes": 1,
        },
        [X[0, 2, :5:2, 1::3]],
    ),
    (
        "ChannelShuffle",
        [X],
        {"num_groups": 2},
        [X.reshape(1, 4, 6, 2, 4).swapaxes(3, 4).reshape(X.shape)],
    ),
    ("OneHot", [np.int32([2, 0])], {"depth": 3}, [np.float32([[0, 0, 1], [1, 0, 0]])]),
    ("MatMul", [M, W], {"transpose_in0": True, "transpose_in1": True}, [M.T @ W.T]),
    ("MatMul", [M.T, W.T, SHIFT[:5]], {}, [M.T @ W.T + SHIFT[:5]]),
    ("FullyConnected", [X[0, :, :, :6], W], {"keep_dims": True}, [X[0, :, :, :6] @ W.T]),
    ("ReduceSumSquare", [X], {"axes": [1, 3]}, [(X**2).sum((1, 3))]),
    ("ReduceProd", [M], {"axes": [1], "keep_dims": True}, [M.prod(1, keepdims=True)]),
    ("CumulativeSum", [M], {"axis": 1, "exclusive": False, "reverse": False}, [M.cumsum(1)]),
    (
        "RmsNorm",
        [X, GAIN, SHIFT],
        {"axes": [3], "epsilon": 0.5},
        [X / np.sqrt((X**2).mean(3, keepdims=True) + 0.5) * GAIN + SHIFT],
    ),
    (
        "GroupNorm",
        [X, GAIN, SHIFT],
        {"group": 2, "epsilon": 0.5},
        [group_norm(X, 2, 0.5) * GAIN + SHIFT],
    ),
    (
        "DepthWiseConv1d",
        [X[0], np.stack([GAIN, SHIFT])[:, None]],
        {"stride": 2, "pad_amount": [0, 0]},
        [X[0, :, ::2] * GAIN + X[0, :, 1::2] * SHIFT],
    ),
    (
        "TransposeConv2d",
        [X, TAPS],
        {"stride": [2, 2], "pad_amount": NO_PADS, "group": 8},
        [doubled_with_gaps(X * TAPS)],
    ),
    ("ResizeNearestNeighbor", [X], {"half_pixel_centers": True}, [nearest(X, 7, 9)]),
    (
        "Resize",
        [X],
        {"interpolation_mode": 0, "transformation_mode": 3, "nearest_mode": 2},
        [X.repeat(2, 1).repeat(3, 2)],
    ),
]


def one_node(op, operands, parameters, results):
    script = Script().graph("g")
    x = script.tensor("x", INPUT, operands[0].shape, TYPES[operands[0].dtype.name])
    inputs = [x, *(script.static(f"w{n}", w) for n, w in enumerate(operands[1:]))]
    outputs = [
        script.tensor(f"y{n}", OUTPUT, y.shape, TYPES[y.dtype.name]) for n, y in enumerate(results)
    ]
    script.node("node", op, inputs, outputs, **parameters)
    script.finalise()
    script.execute((x, operands[0]))
    return script


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_an_operator_means_what_its_definition_says(case, tmp_path):
    found = outputs_of(one_node(*case).write(tmp_path))
    for number, expected in enumerate(case[-1]):
        actual = found[f"y{number}"]
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (("Relu", [X], {"slope": 0.5}, [X]), "the parameter slope"),
        (("ElementWiseUnary", [X], {"operation": 99}, [X]), "its operation is 99"),
        (("LayerNorm", [X], {"axes": [1]}, [X]), "does not normalise the last axes"),
        (("Relu", [X], {}, [M]), "gives [1, 4, 6, 8] for [6, 4]"),
    ],
)
def test_a_form_that_is_not_understood_is_not_guessed_at(case, reason, tmp_path):
    result = layerdiff.check(one_node(*case).write(tmp_path), {"y0": case[-1][0]})
    assert result.verdict == "inconclusive"
    assert any(reason in note for note in result.to_dict()["notes"])


CODES = np.int8([[-8, 7, 1], [-1, 0, 3]])


def weights_of_each_kind(script):
    """Tensors of CODES, each with the real numbers that QnnTypes.h gives it."""
    packed = bytes([0x78, 0xF1, 0x30])
    narrow = "(Qnn_QuantizationEncoding_t)2, .bwScaleOffsetEncoding = {4, 0.5, 0}"
    yield script.tensor("packed", 4, (2, 3), SFIXED_4, narrow, packed), CODES * 0.5
    yield script.static("masked", CODES & 15, SFIXED_8, narrow), CODES * 0.5
    scales = script.array("Qnn_ScaleOffset_t", ["{0.5, 0}", "{2, -1}"])
    per_axis = f"(Qnn_QuantizationEncoding_t)1, .axisScaleOffsetEncoding = {{0, 2, {scales}}}"
    yield script.static("rows", CODES, SFIXED_8, per_axis), (CODES - [[0], [1]]) * [[0.5], [2]]
    scales = script.array("float", [0.5, 2])
    both = (
        f"(Qnn_QuantizationEncoding_t)3, .bwAxisScaleOffsetEncoding = {{4, 0, 2, {scales}, NULL}}"
    )
    yield script.static("both", CODES & 15, SFIXED_8, both), CODES * [[0.5], [2]]


def test_weights_are_read_in_each_encoding(tmp_path):
    script = Script().graph("g")
    x, expected = script.tensor("x", INPUT, (3, 3)), {}
    for weights, real in weights_of_each_kind(script):
        y = script.tensor(f"{weights.name}_y", OUTPUT, (3, 2))
        script.node(weights.name, "FullyConnected", [x, weights], [y])
        expected[y.name] = real.T.tolist()
    script.finalise()
    script.execute((x, np.eye(3, dtype=np.float32)))
    assert {k: y.tolist() for k, y in outputs_of(script.write(tmp_path)).items()} == expected


def test_a_cast_takes_codes_as_integers_and_a_convert_as_real_numbers(tmp_path):
    script = Script().graph("g")
    x = script.tensor("x", INPUT, (3,), UFIXED_8, scale_offset(0.5, -10))
    coarse = script.tensor("coarse", INNER, (3,), UFIXED_8, scale_offset(2, -1))
    script.node("cast", "Cast", [x], [script.tensor("plain", OUTPUT, (3,))])
    script.node("convert", "Convert", [x], [coarse])
    script.node("back", "Dequantize", [coarse], [script.tensor("real", OUTPUT, (3,))])
    script.finalise()
    script.execute((x, np.uint8([0, 13, 30])))
    found = outputs_of(script.write(tmp_path))
    assert (found["plain"].tolist(), found["real"].tolist()) == ([0, 13, 30], [-2, 2, 10])


def test_a_bias_of_8_bits_keeps_its_value(tmp_path):
    script = Script().graph("g")
    x = script.tensor("x", INPUT, (1, 2), UFIXED_8, scale_offset(0.25, 0))
    w = script.static("w", np.uint8([[1, 2], [3, 4]]), UFIXED_8, scale_offset(0.5, -1))
    b = script.static("b", np.uint8([0, 9]), UFIXED_8, scale_offset(1, -4))
    y = script.tensor("y", OUTPUT, (1, 2), UFIXED_8, scale_offset(0.5, -20))
    script.node("fc", "FullyConnected", [x, w, b], [y])
    script.finalise()
    script.execute((x, np.uint8([[4, 8]])))
    assert outputs_of(script.write(tmp_path))["y"].tolist() == [[1 - 4, 4 + 5]]
