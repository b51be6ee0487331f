"""Diagnosing the layers inside a model's control flow."""

from __future__ import annotations

from collections.abc import Callable

import onnx

from .. import _core
from ..contracts.backend import Arrays
from ..contracts.dump import recording_of
from ..contracts.live import Live
from ..contracts.model import Model
from ..models.onnx.editing import constants
from ..models.onnx.flow_log import Log
from ..models.onnx.flow_unrolling import Unrolled
from ..models.onnx.model import OnnxModel, require_onnx
from ..models.onnx.subgraphs import CONTROL_FLOW, reads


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

    def add(self, diagnosis: _core.Diagnosis, sample: Arrays, notes: list[str]) -> None:
        """Raises `TargetError` if the target cannot run the model that logs."""
        graph = self._executed.proto.graph
        computed = {
            name
            for node in graph.node
            if node.op_type != "Constant"
            for name in node.output
            if name
        }
        pairs = _paired(self._source.proto.graph, graph)
        read = {name for pair in pairs for node in pair for name in reads(node)}
        assert self._target.backend
        taps = [*self._logging.outputs, *sorted(read & computed - set(self._logging.outputs))]
        recording = self._target.backend.record(self._logging.graph, sample, taps)
        inputs = {
            **sample,
            **{name: recording.read(name) for name in read & set(recording.names())},
        }
        for ours, theirs in pairs:
            try:
                visits = self._log.read(theirs.name, recording)
            except (IndexError, KeyError, ValueError, StopIteration, _core.InputError):
                raise _core.TargetError(
                    f"it did not give the tensors of every iteration of '{theirs.name}'"
                ) from None
            # Both sides start from the tensors that the user's node reads, where the target has them.
            shared = (inputs.keys() & set(reads(ours))) - constants(self._source.proto.graph).keys()
            target = Unrolled(self._executed.proto, theirs, ours.name, visits, inputs, shared)
            if not target.taps:
                continue
            if not target.is_whole:
                notes.append(
                    f"'{ours.name}' loops for long, so only its first iterations are tapped. "
                    "The others are judged with the node as a whole"
                )
            converted = None
            executed = self._executed.rewritten(target.model).graph
            if self._source is not self._executed:
                if strangers := sorted(target.inputs.keys() - shared):
                    raise _core.InputError(
                        f"the target model's '{theirs.name}' reads '{strangers[0]}', and yours does not"
                    )
                source = Unrolled(
                    self._source.proto, ours, ours.name, visits, inputs, target.inputs
                )
                converted, executed = executed, self._source.rewritten(source.model).graph
            diagnosis.add_inner(
                ours.name, executed, converted, target.inputs, recording_of(target.taps)
            )


def _paired(
    source: onnx.GraphProto, executed: onnx.GraphProto
) -> list[tuple[onnx.NodeProto, onnx.NodeProto]]:
    """Each If, Loop and Scan of `source` with that of `executed`. They are paired by name, or in
    their order if the converter has renamed them."""
    ours, theirs = (
        [node for node in graph.node if node.op_type in CONTROL_FLOW]
        for graph in (source, executed)
    )
    by_name = {node.name: node for node in theirs}
    renamed = {node.name for node in ours} != by_name.keys()
    if renamed and [node.op_type for node in ours] == [node.op_type for node in theirs]:
        return list(zip(ours, theirs, strict=True))
    return [(node, by_name[node.name]) for node in ours if node.name in by_name]
