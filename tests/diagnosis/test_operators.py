"""The reference against ONNX's own node tests, and against ONNX Runtime on seeded random attributes."""

import math
from fractions import Fraction

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper

import layerdiff
from networks import noise, tapped
from node_tests import numeric_cases, outcome
from random_nodes import KINDS

HALF = Fraction(1, 2)


@pytest.mark.slow
def test_the_node_tests_pass_or_are_declined():
    outcomes = {case.name: outcome(case) for case in numeric_cases()}
    assert [name for name, found in outcomes.items() if found == "wrong"] == []
    assert list(outcomes.values()).count("passed") >= 0.95 * len(outcomes)


def one_node(op, inputs, outputs=1, opset=20, **attributes):
    domain, _, op = op.rpartition(".")
    feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    names = [f"x{i}" if x is not None else "" for i, x in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        "one",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_onnx_runtime_agrees_on_random_attributes(kind):
    for seed in range(20):
        op, inputs, attributes = kind(np.random.default_rng(seed))
        model, feeds = one_node(op, inputs, **attributes)
        result = layerdiff.check(
            model, tapped(model, feeds), feeds, precision="model", budget="nan_count<=0"
        )
        assert result.verdict == "match", f"seed {seed}, {op} {attributes}\n{result}"
        assert not result.to_dict()["coverage"]["outside_evaluator"]


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest_resize_follows_exact_arithmetic(rounding):
    """From 20 to 6, the coordinates 4.5 and 14.5 are ties. From 14 to 6, 3 and 10 are whole."""
    choose = {
        "round_prefer_floor": lambda x: math.ceil(x - HALF),
        "round_prefer_ceil": lambda x: math.floor(x + HALF),
        "floor": math.floor,
        "ceil": math.ceil,
    }[rounding]
    for length in (20, 14):
        x = np.arange(length, dtype=np.float32)
        model, feeds = one_node("Resize", [x, None, None, np.int64([6])], nearest_mode=rounding)
        places = [(i + HALF) * Fraction(length, 6) - HALF for i in range(6)]
        exact = np.float32([choose(place) for place in places])
        assert layerdiff.check(model, {"y0": exact}, feeds).verdict == "match"
        for wrong in (exact + np.float32(np.arange(6) == 4), exact - np.float32(np.arange(6) == 4)):
            assert layerdiff.check(model, {"y0": wrong}, feeds).first_divergent.kind == "defect"


def test_the_other_reading_of_a_rounded_scale_is_noted():
    """In float32, 1/3 is a little more than a third. Taken at its word, it picks 2 for 3."""
    x = np.arange(9, dtype=np.float32)
    settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    model, feeds = one_node("Resize", [x, None, np.float32([1 / 3])], **settings)
    meant, literal, wrong = (
        layerdiff.check(model, {**feeds, "y0": np.float32(picked)}, precision="fp32").layers[0]
        for picked in ([0, 3, 6], [0, 2, 5], [1, 2, 5])
    )
    assert (meant.status, wrong.status) == ("ok", "defect") and not meant.note
    assert literal.status != "defect" and "the last bit of its scale" in literal.note


@pytest.mark.parametrize(("level", "is_defect"), [(0, False), (255, True)])
def test_only_zeros_may_get_any_dynamic_scale(level, is_defect):
    model, feeds = one_node("DynamicQuantizeLinear", [np.float32([0, level])], outputs=3)
    dump = {"y0": np.uint8([0, level]), "y1": np.float32(1 / 255), "y2": np.uint8(0)}
    scale = layerdiff.check(model, dump, feeds, precision="model").layers[1]
    assert (scale.status == "defect") == is_defect
    assert ("another scale" in (scale.note or "")) != is_defect


def gelu(x):
    return x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


def fusions_without_a_cpu_kernel():
    """Each with its result in float64, from the formula in ONNX Runtime's ContribOperators.md."""
    x, skip, bias, w = noise(2, 3, 8), noise(2, 3, 8, seed=1), noise(8), noise(8, 8)
    yield "BiasAdd", [x, bias, skip], {}, x + bias + skip
    left, right = np.split(np.float64(x + bias), 2, -1)
    yield "BiasSplitGelu", [x, bias], {}, left * gelu(right)
    y = np.float64(x) @ w + bias
    inner = math.sqrt(2 / math.pi) * (y + 0.044715 * y**3)
    yield "GemmFastGelu", [x, w, bias], {}, y / 2 * (1 + np.tanh(inner))
    image, kernel = noise(1, 2, 3, 8), noise(5, 2, 3, 8)
    yield (
        "NhwcConv",
        [image, kernel],
        {},
        (image * np.float64(kernel)).sum((1, 2, 3))[None, None, None],
    )
    groups = (np.float64(image) + w[0] + bias).reshape(6, 2, 4)
    normal = (groups - groups.mean((0, 2), keepdims=True)) / groups.std((0, 2), keepdims=True)
    yield (
        "SkipGroupNorm",
        [image, w[1], w[2], w[:1], bias],
        {"groups": 2, "activation": 0, "epsilon": 0.0},
        normal.reshape(image.shape) * w[1] + w[2],
    )
    packed = noise(1, 3, 2, 3, 4)
    q, k, v = np.float64(packed).transpose(3, 0, 2, 1, 4)
    scores = np.exp(q @ k.swapaxes(2, 3) / 2)
    mixed = (scores / scores.sum(-1, keepdims=True)) @ v
    yield "MultiHeadAttention", [packed], {"num_heads": 2}, mixed.swapaxes(1, 2).reshape(1, 3, 8)
    # Of 8 buckets, each way has those for the distances 0, 1, 2 to 4, and 5 or more.
    ahead = np.arange(7) - np.arange(7)[:, None]
    buckets = 4 * (ahead > 0) + np.digitize(abs(ahead), [1, 2, 5])
    yield (
        "RelativePositionBias",
        [w[:2].reshape(8, 2), np.int64(7), np.int64(7)],
        {"max_distance": 10, "is_bidirectional": 1},
        w[None, :2, buckets],
    )


@pytest.mark.parametrize("case", fusions_without_a_cpu_kernel(), ids=lambda case: case[0])
def test_a_fusion_for_gpus_follows_its_formula(case):
    op, inputs, attributes, expected = case
    model, feeds = one_node(f"com.microsoft.{op}", inputs, **attributes)
    result = layerdiff.check(model, {"y0": np.float32(expected)}, feeds, precision="fp32")
    assert result.verdict == "match", result


@pytest.mark.parametrize(("sums", "status"), [([-(2**31), 8, 9], "ok"), ([0, 8, 10], "defect")])
def test_only_what_stems_from_an_undefined_cast_may_have_any_value(sums, status):
    """The first is what OpenVINO gives for T5's buckets, where the sum is -2**31 + 8."""
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 20]>
        buckets (float[3] x) => (int64[3] y) <int64 eight = {8}, float one = {1}> {
            logarithm = Log(x)
            whole = Cast<to = 7>(logarithm)
            sum = Add(whole, eight)
            is_near = Less(x, one)
            y = Where(is_near, eight, sum)
        }"""
    )
    dump = {
        "whole": np.int64([-(2**31), 0, 1]),
        "sum": np.int64(sums),
        "y": np.int64([8, *sums[1:]]),
    }
    result = layerdiff.check(model, dump, {"x": np.float32([0, 1.5, 3])}, precision="fp32")
    assert [layer.status for layer in result.layers] == ["ok", status, "ok"]
    assert (result.verdict == "match") == (status == "ok")
