"""The reference's reading of each operator, against LiteRT's reference kernels."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from layerdiff.models.tflite.operators import RULES
from layerdiff.targets.litert.runners import BUILT_IN, load
from tflite_models import Net, quantised, run_reference_kernels, unpacked, with_int8_weights
from tflite_networks import PICTURE, by_reference, cnn, floats
from tflite_operators import CASES, alone

SEEDS = range(20)


def assert_same(found, expected, tolerance=1e-4):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=tolerance)


def assert_as_litert(content, **inputs):
    assert_same(
        by_reference(content, inputs), run_reference_kernels(content, list(inputs.values()))
    )


def test_every_operator_has_a_case():
    assert RULES.keys() - CASES.keys() == {"DENSIFY", "QUANTIZE"}  # They are tested below.


@pytest.mark.parametrize("kind", CASES)
def test_alone(kind):
    for seed in SEEDS:
        content, inputs = alone(kind, seed)
        expected = run_reference_kernels(content, list(inputs.values()))
        # The reference kernel's window lacks its last channel, unlike TensorFlow's and the default's.
        if kind == "LOCAL_RESPONSE_NORMALIZATION":
            expected = list(load(content, None, BUILT_IN, None)(inputs).values())
        content, _ = alone(kind, seed, [array.shape for array in expected])
        assert_same(by_reference(content, inputs), expected)


@pytest.mark.parametrize(
    ("size", "result", "corners", "centres"), [(2, 82, 0, 0), (2, 41, 0, 1), (8, 47, 1, 0)]
)
def test_the_nearest_pixel_follows_a_scale_in_float32(size, result, corners, centres):
    net, options = Net(), schema.ResizeNearestNeighborOptionsT(corners, centres)
    operands = [net.input("x", [1, size, 3, 2]), [result, 6]]
    y = net.add("RESIZE_NEAREST_NEIGHBOR", "y", operands, [1, result, 6, 2], options)
    assert_as_litert(net.finish(y), x=floats(1, size, 3, 2))


@pytest.mark.parametrize("codes", [np.int8, np.int16])
@pytest.mark.parametrize(
    "kind",
    [
        *("ADD", "AVERAGE_POOL_2D", "CONCATENATION", "CONV_2D", "DEPTHWISE_CONV_2D"),
        *("FULLY_CONNECTED", "MAX_POOL_2D", "MEAN", "MUL", "PAD", "RESHAPE", "TRANSPOSE_CONV"),
    ],
)
def test_quantised(kind, codes):
    """Fixed-point kernels may be a step off, or two with 16 bits."""
    for seed in range(6):
        content, inputs = alone(kind, seed)
        arrays = list(inputs.values())
        shapes = [array.shape for array in run_reference_kernels(content, arrays)]
        content = quantised(alone(kind, seed, shapes)[0], [arrays], codes)
        graph = unpacked(content).subgraphs[0]
        encoding = graph.tensors[graph.operators[-1].inputs[0]].quantization
        step = 1e-4 if encoding is None or encoding.scale is None else encoding.scale[0]
        steps = 1.01 if codes == np.int8 else 2.01
        assert_same(
            by_reference(content, inputs), run_reference_kernels(content, arrays), steps * step
        )


def test_quantised_inputs_are_codes_and_outputs_are_real_numbers():
    content = quantised(cnn(None), [[PICTURE]], ends=np.int8)
    graph = unpacked(content).subgraphs[0]
    encoding = graph.tensors[graph.outputs[0]].quantization
    codes = (40 * PICTURE).clip(-128, 127).astype(np.int8)
    (theirs,) = run_reference_kernels(content, [codes])
    real = (theirs.astype(np.float32) - np.float32(encoding.zeroPoint[0])) * encoding.scale[0]
    name = graph.tensors[graph.inputs[0]].name.decode()
    assert_same(by_reference(content, {name: codes}), [real], 2.01 * encoding.scale[0])


def test_dynamic_range_weights():
    content = with_int8_weights(cnn(None))
    (theirs,) = run_reference_kernels(content, [PICTURE])
    (ours,) = by_reference(content, {"picture": PICTURE})
    assert 0 < np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs)


def product_with(prepare):
    """x times 4 by 8 weights, which `prepare` adds to the net."""
    net = Net()
    operands = [net.input("x", [2, 8]), prepare(net), None]
    return net.finish(
        net.add("FULLY_CONNECTED", "y", operands, [2, 4], schema.FullyConnectedOptionsT())
    )


def test_fp16_weights():
    halves = floats(4, 8).astype(np.float16)
    content = product_with(lambda net: net.add("DEQUANTIZE", "w", [halves], [4, 8]))
    assert_as_litert(content, x=floats(2, 8))


@pytest.mark.parametrize(("kind", "bits"), [("INT4", 4), ("INT2", 2)])
def test_weights_of_under_a_byte(kind, bits):
    """The schema packs the first code into the lowest bits."""
    codes = np.random.default_rng(0).integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (4, 8))
    fields = (codes % 2**bits).reshape(-1, 8 // bits) << np.arange(0, 8, bits)

    def prepare(net):
        tensor = net.encode(net.constant(fields.sum(1).astype(np.uint8)), [1, 2, 3, 4])
        raw = net.graph.tensors[tensor]
        raw.shape, raw.type = [4, 8], getattr(schema.TensorType, kind)
        return tensor

    x = floats(2, 8)
    expected = x @ (codes * np.array([[1], [2], [3], [4]])).T
    assert_same(by_reference(product_with(prepare), {"x": x}), [expected.astype(np.float32)])


def test_weights_in_blocks():
    codes, scales = np.arange(32, dtype=np.int8).reshape(4, 8), floats(4, 2).astype(np.float16)

    def prepare(net):
        tensor = net.constant(codes)
        net.graph.tensors[tensor].quantization = schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization,
            details=schema.BlockwiseQuantizationT(net.constant(scales), -1, 4),
        )
        return tensor

    x = floats(2, 8)
    expected = x @ (codes * np.repeat(scales.astype(np.float32), 4, 1)).T
    assert_same(by_reference(product_with(prepare), {"x": x}), [expected])


@pytest.mark.parametrize("block", [1, 4])
def test_sparse_weights(block):
    def rows(values):
        return schema.SparseIndexVector.Int32Vector, schema.Int32VectorT(values)

    def prepare(net):
        tensor = net.constant(floats(5 * block))
        levels = [
            schema.DimensionMetadataT(schema.DimensionType.DENSE, 4),
            schema.DimensionMetadataT(1, 0, *rows([0, 2, 2, 3, 5]), *rows([0, 1, 1, 0, 1])),
            schema.DimensionMetadataT(schema.DimensionType.DENSE, block),
        ]
        raw = net.graph.tensors[tensor]
        raw.shape = [4, 8]
        raw.sparsity = schema.SparsityParametersT([0, 1], None, levels[:2])
        if block > 1:
            raw.sparsity = schema.SparsityParametersT([0, 1, 2], [1], levels)
        return net.add("DENSIFY", "w", [tensor], [4, 8])

    assert_as_litert(product_with(prepare), x=floats(2, 8))
