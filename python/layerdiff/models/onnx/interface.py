"""An exported file whose inputs and outputs have other names than those of its source."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from ..._core import InputError
from ...contracts.model import Model
from .inlining import rename_within
from .model import Held, OnnxModel


def _paired(theirs: Sequence[str], ours: Sequence[str]) -> dict[str, str]:
    """Our name for each of theirs that is not one already. Those go in order."""
    free = [name for name in ours if name not in theirs]
    return dict(zip((name for name in theirs if name not in ours), free, strict=False))


def with_interface_of(source: Model, exported: OnnxModel) -> OnnxModel:
    """`exported` with the source's names for its inputs, and with its outputs paired."""
    ours = {spec.name: spec for spec in source.inputs}
    inputs = _paired([spec.name for spec in exported.inputs], source.input_order)
    for spec in exported.inputs:
        own = ours.get(inputs.get(spec.name, spec.name))
        if own is None or not own.fits(spec.shape):
            raise InputError(
                f"{exported.name} takes {', '.join(map(str, exported.inputs))}, but the model takes "
                f"{', '.join(map(str, source.inputs))}; give inputs like those of the export"
            )
    if inputs:
        proto = onnx.ModelProto.FromString(exported.proto.SerializeToString())
        taken = set(inputs.values()) & {*exported.computed, *exported.weights}
        rename_within(proto.graph, inputs | {name: f"{name}/renamed" for name in taken})
        exported = exported.sibling(Held(proto, exported.files, exported.name, exported.sha256))
    if len(inputs) > 1:
        pairs = ", ".join(f"'{theirs}' is {own}" for theirs, own in inputs.items())
        exported.notes = [f"the inputs of {exported.name} were paired in order: {pairs}"]
    # An export may have more outputs, such as a cache. Then values must tell which is which.
    if len(exported.outputs) == len(source.outputs):
        exported.stands_for = _paired(exported.outputs, source.outputs)
    return exported
