"""Matrix products."""

from __future__ import annotations

from ...onnx.building import Inexpressible
from ..step import Rule, Step


def _fully_connected(step: Step) -> str:
    """The weights are [outputs, inputs]. The data is read as rows of that many inputs."""
    if step.option("weightsFormat", 0):
        raise Inexpressible("its weights are shuffled")
    _, depth = step.fixed_shape(1)
    x = step.operand()
    if step.option("keepNumDims", False) and step.rank() != 2:
        product = step.add("MatMul", x, step.operand(1, (1, 0)))
        return step.add("Add", product, step.bias(2, 0, 1)) if step.has(2) else product
    if step.shape()[1:] != (depth,):
        x = step.reshaped(x, [-1, depth])
    return step.add("Gemm", x, step.operand(1), step.bias(2, 0, 1), transB=1)


def _batch_matmul(step: Step) -> str:
    def factor(index: int, option: str) -> str:
        *batch, rows, columns = range(step.rank(index))
        return step.operand(index, (*batch, columns, rows) if step.option(option, False) else None)

    return step.add("MatMul", factor(0, "adjX"), factor(1, "adjY"))


RULES = {"FULLY_CONNECTED": Rule(_fully_connected), "BATCH_MATMUL": Rule(_batch_matmul)}
