"""A slice of benchmarks/random_graphs.py."""

import numpy as np
import onnx
import pytest

import random_graphs
from graph_maker import FEWEST_NODES, MOST_NODES, random_graph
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


def test_only_a_wrong_tensor_is_confirmed(monkeypatch):
    model, feeds = random_graph(0)
    output = model.graph.output[0].name
    assert not is_confirmed("onnxruntime", model, feeds, output)
    directly = random_graphs.directly
    monkeypatch.setattr(
        random_graphs, "directly", lambda *run: [y * np.float32(1.001) for y in directly(*run)]
    )
    assert is_confirmed("onnxruntime", model, feeds, output)
