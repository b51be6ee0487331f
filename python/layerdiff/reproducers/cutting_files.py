"""Cuts of a model whose target runs a file of its own format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx

from .._core import InputError
from ..contracts.backend import Arrays
from ..contracts.model_file import FileModel
from ..contracts.model_format import ModelRequest, OutsideEvaluator
from ..contracts.raw_form import CHANNEL_LAST_RANK
from ..models import registry as model_formats
from ..models.onnx.editing import QUANTISERS
from ..models.onnx.model import OnnxModel, require_onnx
from .case import Case
from .cutting import Cutter
from .trying import completed

_CHANGE_FORM = ("Transpose", *QUANTISERS)


def cut_file(model: FileModel, inputs: Arrays, outputs: Sequence[str], weights: Arrays) -> Case:
    """Raises `InputError` if that is no valid model."""
    cut, given = model.cut(inputs, outputs, weights, {})
    return Case(_bare(require_onnx(cut, "repro").proto), None, given, {}, original=cut)


def tensor_of_file(translation: Cutter, name: str) -> str:
    """The file's own tensor of which `name` is a form, with another layout or encoding."""
    forms = [name]
    for form in forms:  # The list grows.
        if translation.model.worth_tapping([form]):
            return form
        for node in filter(None, (translation.makers.get(form), *translation.readers[form])):
            if node.op_type in _CHANGE_FORM:
                forms += [x for x in (node.input[0], node.output[0]) if x not in forms]
    raise InputError(f"the file has no tensor for '{name}'")


def cut_conversion(
    source: Case, model: FileModel, anchors: Mapping[str, str], seen: Arrays
) -> Case:
    """Adds the same stretch of the file to a cut of the model that it was converted from.

    `seen` has the target's values of the cut's inputs.
    """
    source = completed(source)
    for array in (*source.inputs.values(), *source.expected.values()):
        if array.ndim >= CHANNEL_LAST_RANK and len(set(array.shape[1:])) == 1:
            raise InputError(f"the shape {array.shape} does not show where the channels are")
    ours = {anchors.get(name, name): name for name in (*source.inputs, *source.expected)}
    inputs = {anchors.get(name, name): array for name, array in seen.items()}
    cut, _ = model.cut(inputs, [anchors.get(name, name) for name in source.expected], {}, ours)
    outside = OutsideEvaluator()
    like = OnnxModel(source.model, "reproducer", outside)
    converted, _ = model_formats.load(ModelRequest(cut.file, None, {}, outside, like))
    proto = _bare(require_onnx(converted, "repro").proto)
    return Case(source.model, proto, source.inputs, {}, original=cut)


def _bare(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A copy, since trying a case gives its outputs their shapes."""
    return onnx.ModelProto.FromString(proto.SerializeToString())
