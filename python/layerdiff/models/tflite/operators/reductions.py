"""Operators that combine the elements along axes."""

from __future__ import annotations

import numpy as np

from ..step import Rule, Step

_LEAST_NORM = 1e-6  # L2_NORMALIZATION divides by no less.


def _reduction(op: str) -> Rule:
    def express(step: Step) -> str:
        x, rank = step.operand(), step.rank()
        given = step.integers(1) if rank else []
        if not all(-rank <= axis < rank for axis in given):
            raise ValueError(f"it has no axes {given}")
        if not given:
            return x
        axes = step.constant(sorted({axis % rank for axis in given}))
        if step.builder.dtype(x).kind == "b":
            x = step.cast(x, np.dtype(np.int32))
        return step.add(op, x, axes, keepdims=int(step.option("keepDims", False)))

    return Rule(express)


def _position(op: str) -> Rule:
    return Rule(lambda step: step.add(op, step.operand(), axis=step.axis(1), keepdims=0))


def _softmax(step: Step) -> str:
    x, beta = step.operand(), step.option("beta", 0.0)
    return step.add("Softmax", x if beta == 1 else step.add("Mul", x, step.like(x, beta)), axis=-1)


def _l2_normalisation(step: Step) -> str:
    x = step.operand()
    norm = step.add("ReduceL2", x, step.constant([-1]))
    return step.add("Div", x, step.add("Max", norm, step.like(x, _LEAST_NORM)))


def _running_sum(step: Step) -> str:
    flags = {name: int(step.option(name, False)) for name in ("exclusive", "reverse")}
    return step.add("CumSum", step.operand(), step.constant(step.axis(1)), **flags)


def _top_k(step: Step) -> list[str]:
    count = step.constant(step.integers(1))
    return step.add_several(2, "TopK", step.operand(), count, axis=-1)


RULES = {
    "ARG_MAX": _position("ArgMax"),
    "ARG_MIN": _position("ArgMin"),
    "CUMSUM": Rule(_running_sum),
    "L2_NORMALIZATION": Rule(_l2_normalisation),
    "LOG_SOFTMAX": Rule(lambda step: step.add("LogSoftmax", step.operand(), axis=-1)),
    "MEAN": _reduction("ReduceMean"),
    "REDUCE_ALL": _reduction("ReduceMin"),
    "REDUCE_ANY": _reduction("ReduceMax"),
    "REDUCE_MAX": _reduction("ReduceMax"),
    "REDUCE_MIN": _reduction("ReduceMin"),
    "REDUCE_PROD": _reduction("ReduceProd"),
    "SOFTMAX": Rule(_softmax),
    "SUM": _reduction("ReduceSum"),
    "TOPK_V2": Rule(_top_k),
}
