"""Matrix products and other sums."""

from __future__ import annotations

import math
from functools import partial

from ..step import Rule, Step


def _fully_connected(step: Step) -> None:
    """The weights are [outputs, inputs], and the operand is read as rows of that many inputs."""
    step.ignore("keep_dims")
    _, inputs = step.shape(1)
    rows = step.operand(0, shape=(math.prod(step.shape()) // inputs, inputs))
    step.result("Gemm", rows, step.operand(1), step.bias(2), reshaped=True, transB=1)


def _factor(step: Step, index: int) -> str:
    order = list(range(len(step.shape(index))))
    if step.integer(f"transpose_in{index}", 0):
        order[-2:] = reversed(order[-2:])
    return step.operand(index, order)


def _mat_mul(step: Step) -> None:
    factors = [_factor(step, 0), _factor(step, 1)]
    if not step.has(2):
        step.result("MatMul", *factors)
        return
    (product,) = step.principal("MatMul", factors, 1)
    step.finish(step.inner("Add", product, step.operand(2)), step.node.outputs[0])


def _reduce(op: str, step: Step) -> None:
    axes, keeps = step.constant(step.integers("axes")), step.integer("keep_dims", 0)
    # QNN has no scalars, so a reduction of all axes gives one element.
    step.result(op, step.operand(0), axes, reshaped=True, keepdims=keeps)


def _cumulative_sum(step: Step) -> None:
    step.result(
        "CumSum",
        step.operand(0),
        step.constant(step.integer("axis")),
        exclusive=step.integer("exclusive", 0),
        reverse=step.integer("reverse", 0),
    )


RULES: dict[str, Rule] = {
    "FullyConnected": _fully_connected,
    "MatMul": _mat_mul,
    "CumulativeSum": _cumulative_sum,
    **{
        f"Reduce{kind}": partial(_reduce, f"Reduce{kind}")
        for kind in ("Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
    },
}
