"""The reference against ONNX's own node tests, with no outside evaluator."""

import warnings

import numpy as np
import pytest
from onnx.backend.test.case.node import collect_testcases

import layerdiff
from layerdiff import _core
from stepper import run_node

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    ALL = collect_testcases()

TYPES = {*range(1, 8), *range(9, 14), *range(16, 23)}


def is_ours(case):
    graph = case.model.graph
    return all(node.op_type in _core.operators() for node in graph.node) and all(
        value.type.tensor_type.elem_type in TYPES for value in (*graph.input, *graph.output)
    )


def arrays(values, data):
    from onnx import TensorProto, numpy_helper

    return {
        v.name: numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x)
        for v, x in zip(values, data, strict=True)
    }


@pytest.mark.parametrize("case", [c for c in ALL if c.model and is_ours(c)], ids=lambda c: c.name)
def test_node(case):
    inputs, outputs = case.data_sets[0]
    graph = case.model.graph
    expected = arrays(graph.output, outputs)
    if case.name.endswith("large_count_include_pad_is_1_ceil_mode_is_True"):
        # Its data counts places beyond the padding. The other ceil_mode tests and ONNX Runtime do not.
        expected = {"y": run_node(graph.node[0], inputs, 19)[0]}
    result = layerdiff.check(case.model, expected, arrays(graph.input, inputs), precision="fp32")
    coverage = result.to_dict()["coverage"]
    if coverage["unchecked"] or coverage["outside_evaluator"]:
        pytest.skip("the reference declines this form of the operator")
    for output in result.outputs:
        want = expected[output.name]
        if case.name.startswith("test_cast") and want.dtype.name.endswith("int4"):
            # These cast values that 4 bits cannot hold, which the specification leaves undefined.
            assert all(layer.allowance.used == 0 for layer in result.layers)
        elif "float" in want.dtype.name:
            finite = np.abs(want.astype(np.float64)[np.isfinite(want.astype(np.float64))])
            rtol = max(case.rtol, {1: 0, 2: 2**-6}.get(want.itemsize, 0))
            assert output.total.max_abs <= case.atol + rtol * finite.max(initial=0)
        else:
            assert output.total.different == 0
