"""The LSTM and the GRU. ONNX Runtime records one node for each step of time."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from ...onnx.building import Inexpressible
from ..step import Rule, Step

_SEQUENCE_RANK = 3
# The positions among QNN's operands, in ONNX's order of gates. An LSTM's are input, output, forget
# and cell, and a GRU's are update, reset and new.
_LSTM_WEIGHTS, _LSTM_RECURRENT, _LSTM_BIASES = (16, 3, 1, 2), (17, 6, 4, 5), (21, 9, 7, 8)
_LSTM_STATES = (10, 11)
_GRU_WEIGHTS, _GRU_RECURRENT, _GRU_BIASES = (1, 2, 3), (4, 5, 6), (7, 8, 9, 10, 11, 12)
_GRU_STATES = (13,)


def _require_only(step: Step, known: Container[int]) -> None:
    if any(step.has(index) and index not in known for index in range(1, len(step.node.inputs))):
        raise Inexpressible("it has a normalisation, peepholes, a projection or a reset")
    if step.tensor(0).encoding:
        raise Inexpressible("it is quantised inside")


def _joined(step: Step, operands: Sequence[int], *more: str) -> str:
    parts = [step.operand(index, shape=(1, *step.shape(index))) for index in operands]
    return step.inner("Concat", *parts, *more, axis=1)


def _run(
    step: Step,
    op: str,
    weights: Sequence[str],
    states: Sequence[int],
    units: int,
    **attributes: int,
) -> list[str]:
    """Returns the hidden state of each step, and then the last value of each of the `states`."""
    order = (0, 1, 2) if step.integer("time_major", 0) else (1, 0, 2)
    is_sequence = len(step.shape()) == _SEQUENCE_RANK
    x = step.operand(0, order) if is_sequence else step.operand(0, shape=(1, *step.shape()))
    steps, batch, _ = step.builder.shape(x)
    first = [step.operand(i, shape=(1, batch, units)) if step.has(i) else "" for i in states]
    direction = step.choice("direction", ("forward", "reverse"))
    each, *last = step.principal(
        op,
        [x, *weights, "", *first],
        1 + len(states),
        hidden_size=units,
        direction=direction,
        **attributes,
    )
    if is_sequence:
        each = step.moved(step.moved(each, shape=(steps, batch, units)), order)
    return [each, *last]


def _finish(step: Step, *results: str) -> None:
    for name, tensor in zip(results, step.node.outputs, strict=True):
        step.finish(step.moved(name, shape=tensor.shape), tensor)


def _lstm(step: Step) -> None:
    _require_only(step, (*_LSTM_WEIGHTS, *_LSTM_RECURRENT, *_LSTM_BIASES, *_LSTM_STATES))
    if step.number("cell_clip_threshold", 0) or step.number("output_clip_threshold", 0):
        raise Inexpressible("it clips its state")
    gates = ("input", "forget", "cell", "output")
    step.ignore("hidden_state_offset", "hidden_state_qscale", *(f"{g}_gate_qscale" for g in gates))
    units = step.shape(_LSTM_WEIGHTS[0])[0]
    no_recurrent_biases = step.real_constant(np.zeros((1, len(gates) * units)))
    weights = [
        _joined(step, _LSTM_WEIGHTS),
        _joined(step, _LSTM_RECURRENT),
        _joined(step, _LSTM_BIASES, no_recurrent_biases),
    ]
    each, hidden, cell = _run(step, "LSTM", weights, _LSTM_STATES, units)
    _finish(step, each, cell, hidden)


def _gru(step: Step) -> None:
    _require_only(step, (*_GRU_WEIGHTS, *_GRU_RECURRENT, *_GRU_BIASES, *_GRU_STATES))
    units = step.shape(_GRU_WEIGHTS[0])[0]
    weights = [_joined(step, part) for part in (_GRU_WEIGHTS, _GRU_RECURRENT, _GRU_BIASES)]
    linear = step.integer("linear_before_reset", 0)
    _finish(step, *_run(step, "GRU", weights, _GRU_STATES, units, linear_before_reset=linear))


RULES: dict[str, Rule] = {"Lstm": _lstm, "Gru": _gru}
