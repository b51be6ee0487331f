"""Diagnosing the layers inside a model's control flow."""

from __future__ import annotations

from collections.abc import Callable

from .. import _core
from ..contracts.backend import Arrays
from ..contracts.dump import recording_of
from ..contracts.live import Live
from ..contracts.model import Model
from ..models.onnx.flow_log import Log
from ..models.onnx.flow_unrolling import Unrolled
from ..models.onnx.model import OnnxModel, require_onnx
from ..models.onnx.subgraphs import CONTROL_FLOW, captures


def has_control_flow(model: Model) -> bool:
    if not isinstance(model, OnnxModel):
        return False
    return any(node.op_type in CONTROL_FLOW for node in model.proto.graph.node)


class Inside:
    """The target runs a copy of the model that logs. The path that it took is then unrolled."""

    def __init__(self, source: Model, executed: Model, start: Callable[[Model], Live]) -> None:
        self._source = require_onnx(source, "the log")
        self._executed = require_onnx(executed, "the log")
        self._log = Log(self._executed.proto)
        self._logging = self._executed.rewritten(self._log.model)
        self._target = start(self._logging)

    def add(self, diagnosis: _core.Diagnosis, sample: Arrays) -> None:
        """Raises `TargetError` if the target cannot run the model that logs."""
        graph = self._executed.proto.graph
        computed = {
            name
            for node in graph.node
            if node.op_type != "Constant"
            for name in node.output
            if name
        }
        theirs = {node.name: node for node in graph.node if node.name in self._log.outputs}
        ours = {node.name: node for node in self._source.proto.graph.node if node.name in theirs}
        read = {name for node in theirs.values() for name in (*node.input, *captures(node))}
        assert self._target.backend
        taps = [*self._logging.outputs, *sorted(read & computed - set(self._logging.outputs))]
        recording = self._target.backend.record(self._logging.graph, sample, taps)
        inputs = {
            **sample,
            **{name: recording.read(name) for name in read & set(recording.names())},
        }
        for name, node in ours.items():
            try:
                visits = self._log.read(name, recording)
            except (IndexError, KeyError, ValueError, StopIteration, _core.InputError):
                raise _core.TargetError(f"its log of '{name}' is not whole") from None
            target = Unrolled(self._executed.proto, theirs[name], visits, inputs)
            if not target.taps:
                continue
            converted = None
            executed = self._executed.rewritten(target.model).graph
            if self._source is not self._executed:
                source = Unrolled(self._source.proto, node, visits, inputs)
                converted, executed = executed, self._source.rewritten(source.model).graph
            diagnosis.add_inner(name, executed, converted, target.inputs, recording_of(target.taps))
