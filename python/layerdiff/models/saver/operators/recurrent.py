"""The LSTM. ONNX Runtime records one node for each step of time."""

from __future__ import annotations

import numpy as np

from ..builder import Inexpressible
from ..step import Step

# The positions among QNN's operands, in ONNX's order of gates: input, output, forget, cell.
_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES = (16, 3, 1, 2), (17, 6, 4, 5), (21, 9, 7, 8)
_HIDDEN_STATE, _CELL_STATE = 10, 11
_KNOWN = {0, *_WEIGHTS, *_RECURRENT_WEIGHTS, *_BIASES, _HIDDEN_STATE, _CELL_STATE}
_GATES = len(_WEIGHTS)
_SEQUENCE_RANK = 3


def _gates(step: Step, operands: tuple[int, ...], *more: str) -> str:
    parts = [step.operand(index, shape=(1, *step.shape(index))) for index in operands]
    return step.inner("Concat", *parts, *more, axis=1)


def _lstm(step: Step) -> None:
    """Its results are the hidden state of each step, the last cell state and the last hidden one."""
    if any(step.has(index) and index not in _KNOWN for index in range(len(step.node.inputs))):
        raise Inexpressible("it has a normalisation, peepholes, a projection or a reset")
    if step.tensor(0).encoding:
        raise Inexpressible("it is quantised inside")
    if step.number("cell_clip_threshold", 0) or step.number("output_clip_threshold", 0):
        raise Inexpressible("it clips its state")
    gates = ("input", "forget", "cell", "output")
    step.ignore("hidden_state_offset", "hidden_state_qscale", *(f"{g}_gate_qscale" for g in gates))
    is_time_major = step.integer("time_major", 0)
    if len(step.shape()) == _SEQUENCE_RANK:
        order = (0, 1, 2) if is_time_major else (1, 0, 2)
        x = step.operand(0, order)
    else:
        order = None
        x = step.operand(0, shape=(1, *step.shape()))
    steps, batch, _ = step.builder.shape(x)
    units = step.shape(_WEIGHTS[0])[0]
    states = [
        step.operand(index, shape=(1, batch, units)) if step.has(index) else ""
        for index in (_HIDDEN_STATE, _CELL_STATE)
    ]
    no_recurrent_bias = step.real_constant(np.zeros((1, _GATES * units)))
    weights = _gates(step, _WEIGHTS), _gates(step, _RECURRENT_WEIGHTS)
    operands = [x, *weights, _gates(step, _BIASES, no_recurrent_bias), "", *states]
    direction = step.choice("direction", ("forward", "reverse"))
    each, hidden, cell = step.principal("LSTM", operands, 3, hidden_size=units, direction=direction)
    if order:
        each = step.moved(step.moved(each, shape=(steps, batch, units)), order)
    for name, tensor in zip((each, cell, hidden), step.node.outputs, strict=True):
        step.finish(step.moved(name, shape=tensor.shape), tensor)


RULES = {"Lstm": _lstm}
