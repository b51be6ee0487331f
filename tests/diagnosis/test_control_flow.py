import numpy as np
import onnx
import pytest

import layerdiff
from networks import blamed, build, noise, tapped, weights

LOOP = """g (float[4,8] x) => (float[4,8] y, float[3,4,8] all, float[N,8] grown)
<int64 trips = {3}, bool yes = {1}, int64 two = {2}> {
    start = Tanh(x)
    y, grown, all = Loop(trips, yes, start, start) <body = body (int64 i, bool go, float[4,8] h, float[N,8] so_far)
        => (bool on, float[4,8] next, float[M,8] more, float[4,8] kept) {
        on = Identity(go)
        [product] p = MatMul(h, w)
        late = Equal(i, two)
        [choice] next = If(late) <then_branch = t () => (float[4,8] a) { [squash] s = Sigmoid(p) \n a = Add(s, x) },
                                  else_branch = e () => (float[4,8] b) { b = Relu(p) }>
        more = Concat<axis = 0>(so_far, next)
        kept = Neg(next)
    }>
}"""
SCAN = """g (float[5,8] x) => (float[8] y, float[5,8] all) {
    y, all = Scan(zero, x) <num_scan_inputs = 1, scan_input_directions = [1],
        body = body (float[8] h, float[8] row) => (float[8] next, float[8] kept) {
        sum = Add(h, row)
        [squash] next = Sigmoid(sum)
        kept = MatMul(next, w)
    }>
}"""
FUNCTION = """g (float[4,8] x) => (float[4,8] y) { h = x.Block(x, w) \n y = x.Block(h, w) }
<domain: "x", opset_import: ["" : 17]>
Block (a, m) => (b) { p = MatMul(a, m) \n [squash] s = Sigmoid(p) \n b = Add(s, a) }"""


def model_of(text):
    model = build(text, w=weights(8, 8), zero=np.zeros(8))
    return model, {
        "x": noise(*(d.dim_value for d in model.graph.input[0].type.tensor_type.shape.dim))
    }


def with_tanh_for_sigmoid(model):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    graphs = [copy.graph, *copy.functions]
    for graph in graphs:
        for node in graph.node:
            graphs += [a.g for a in node.attribute if a.HasField("g")]
            node.op_type = "Tanh" if node.op_type == "Sigmoid" else node.op_type
    return copy


class WrongSigmoid(layerdiff.Backend):
    def run(self, model, inputs, taps, sink):
        tensors = tapped(with_tanh_for_sigmoid(model), inputs)
        for name in taps:
            sink(name, tensors[name])


@pytest.mark.parametrize("text", [LOOP, SCAN, FUNCTION])
@pytest.mark.parametrize("target", ["onnxruntime", "sim:fp16"])
@pytest.mark.slow
def test_healthy_control_flow_matches_with_taps_inside(text, target):
    model, inputs = model_of(text)
    result = layerdiff.check(model, target, [inputs, {"x": -inputs["x"]}])
    assert result.verdict == "match"
    assert any(layer.name.endswith("/squash") for layer in result.layers)
    assert not result.to_dict()["coverage"]["outside_evaluator"]


@pytest.mark.parametrize(
    ("text", "layers"),
    [
        (LOOP, ["Y[iteration 2]/choice[then_branch]/squash"]),
        (SCAN, ["Y[iteration 0]/squash"]),
        (FUNCTION, ["H/squash", "Y/squash"]),
    ],
)
@pytest.mark.slow
def test_a_fault_is_named_with_its_branch_and_iteration(text, layers):
    model, inputs = model_of(text)
    assert blamed(layerdiff.check(model, WrongSigmoid(), [inputs] * 2)) == [
        (name, "defect") for name in layers
    ]
    converted = layerdiff.check(
        model, "onnxruntime", inputs, target_model=with_tanh_for_sigmoid(model)
    )
    assert blamed(converted) == [(name, "conversion") for name in layers]


def test_a_dump_is_judged_by_whole_loops():
    model, inputs = model_of(LOOP)
    assert layerdiff.check(model, tapped(model, inputs), inputs).verdict == "match"
    assert blamed(layerdiff.check(model, tapped(with_tanh_for_sigmoid(model), inputs), inputs))[
        0
    ] == ("Y", "defect")


def long_loop(shape, trips):
    size = ",".join(map(str, shape))
    model = build(
        f"""g (float[{size}] x) => (float[{size}] y) <int64 trips = {{{trips}}}, bool yes = {{1}}> {{
        y = Loop(trips, yes, x) <body = body (int64 i, bool go, float[{size}] h)
            => (bool on, float[{size}] next) {{
            on = Identity(go)
            [squash] s = Sigmoid(h)
            next = Add(s, x) }}> }}"""
    )
    return model, {"x": noise(*shape)}


@pytest.mark.parametrize(("shape", "trips"), [((1, 1, 1, 1, 2, 4), 600), ((2**19,), 12)])
@pytest.mark.slow
def test_a_long_loop_is_tapped_in_its_first_iterations(shape, trips):
    model, inputs = long_loop(shape, trips)
    result = layerdiff.check(model, "onnxruntime", inputs)
    tapped_iterations = sum(layer.name.endswith("/squash") for layer in result.layers)
    assert result.verdict == "match"
    assert 2 < tapped_iterations < trips
    assert any("only its first iterations" in note for note in result.to_dict()["notes"])
    assert blamed(layerdiff.check(model, WrongSigmoid(), inputs)) == [
        ("Y[iteration 0]/squash", "defect")
    ]


@pytest.mark.slow
def test_a_fault_after_the_tapped_iterations_is_blamed_on_the_whole_loop():
    model = build(
        """g (float[N] x) => (float[N] y) <int64 trips = {24}, int64 last = {23}, bool yes = {1}> {
        y = Loop(trips, yes, x) <body = body (int64 i, bool go, float[N] h) => (bool on, float[N] next) {
            on = Identity(go)
            late = Equal(i, last)
            next = If(late) <then_branch = t () => (float[N] a) { a = Sigmoid(h) },
                             else_branch = e () => (float[N] b) { b = Neg(h) }> }> }"""
    )
    assert blamed(layerdiff.check(model, WrongSigmoid(), {"x": noise(2**19)})) == [("Y", "defect")]
