"""A slice of benchmarks/random_graphs.py."""

import numpy as np
import onnx
import pytest

import layerdiff
import random_graphs
from graph_maker import FEWEST_NODES, MOST_NODES, random_graph
from networks import blamed, build, noise, tapped
from random_graphs import FALSE_DEFECT, FALSE_MATCH, INCONCLUSIVE, MATCH, is_confirmed, judge


def test_the_graphs_are_valid_and_repeat():
    for seed in range(10):
        model, _ = random_graph(seed)
        onnx.checker.check_model(model, full_check=True)
        assert FEWEST_NODES <= len(model.graph.node) <= MOST_NODES
        assert model == random_graph(seed)[0]


@pytest.mark.slow
@pytest.mark.parametrize("target", random_graphs.TARGETS)
def test_no_layer_is_blamed_falsely(target):
    pytest.importorskip(target)
    outcomes = {seed: judge(seed, target)[0] for seed in range(40)}
    wrong = (FALSE_DEFECT, FALSE_MATCH, INCONCLUSIVE)
    assert {seed: outcome for seed, outcome in outcomes.items() if outcome in wrong} == {}
    assert list(outcomes.values()).count(MATCH) >= 35


@pytest.mark.slow
@pytest.mark.parametrize("seed", [835, 1007, 1314, 1398, 1563, 1664])
def test_a_fused_copy_of_a_function_that_cancels_is_no_defect(seed):
    """OpenVINO fuses a Gelu far below zero, or the normalisation of a nearly constant row."""
    pytest.importorskip("openvino")
    assert judge(seed, "openvino")[0] in (MATCH, random_graphs.PRECISION)


def test_a_gain_in_a_function_that_cancels_is_still_a_defect():
    model = build(
        """g (float[8,32] x) => (float[8,32] y) {
        near_one = Cos(x)
        mean = ReduceMean<axes = [1]>(near_one)
        centred = Sub(near_one, mean)
        y = Mul(centred, half) }""",
        half=0.5,
    )
    inputs = {"x": noise(8, 32) / 10}
    taps = tapped(model, inputs)
    taps["y"] *= np.float32(1.00001)
    assert blamed(layerdiff.check(model, taps, inputs, precision="fp32")) == [("Y", "defect")]


def test_only_a_wrong_tensor_is_confirmed(monkeypatch):
    model, feeds = random_graph(0)
    output = model.graph.output[0].name
    assert not is_confirmed("onnxruntime", model, feeds, output)
    directly = random_graphs.directly
    monkeypatch.setattr(
        random_graphs, "directly", lambda *run: [y * np.float32(1.001) for y in directly(*run)]
    )
    assert is_confirmed("onnxruntime", model, feeds, output)
