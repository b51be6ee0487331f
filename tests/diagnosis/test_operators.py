"""The reference against ONNX's own node tests, and against ONNX Runtime on seeded random attributes."""

import numpy as np
import onnx
import pytest
from onnx import helper

import layerdiff
from networks import tapped
from node_tests import numeric_cases, outcome
from random_nodes import KINDS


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
