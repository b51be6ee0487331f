"""How a converted model takes the model's inputs: under which names, in which order and layout."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

import onnx

from ... import _core
from ...contracts.model import Model
from ...contracts.raw_form import RawForm, possible_orders
from ...models.onnx.model import OnnxModel
from . import conversion

Shapes = Mapping[str, Sequence[int | str] | None]
AS_DECLARED: Shapes = MappingProxyType({})


def forms_for_lists(model: Model, options: Mapping[str, str]) -> dict[str, RawForm]:
    """As far as the converter's JSON, if there is any, and the model itself tell."""
    net = conversion.find(options, model.path, notes=[])
    return input_forms(model, net.inputs if net else {}, {})


def input_forms(
    model: Model,
    theirs: Mapping[str, RawForm],
    names: Mapping[str, str],
    shapes: Shapes = AS_DECLARED,
) -> dict[str, RawForm]:
    """A form for each of the model's inputs, from those of the converted model, in its order.

    Without any, the unused inputs count as dropped, which is what the converters do. `names` is the
    user's name map, and `shapes` replace the model's own.
    """
    unused = _unused_inputs(model)
    paired = pair_inputs(model, list(theirs), names)
    is_complete = bool(theirs) and len(paired) == len(theirs)
    forms = {}
    for spec in model.inputs:
        form = RawForm(dropped=is_complete or spec.name in unused)
        if label := paired.get(spec.name):
            position = list(theirs).index(label) if is_complete else None
            form = replace(theirs[label], label=label, position=position)
            form = _with_deduced_order(form, shapes.get(spec.name, spec.shape))
        forms[spec.name] = replace(form, unused=spec.name in unused)
    return forms


def pair_inputs(model: Model, theirs: list[str], names: Mapping[str, str]) -> dict[str, str]:
    """The converted model's name for each input that has one. A last pair is matched by elimination."""
    ours = [spec.name for spec in model.inputs]
    given = {name: own for name, own in names.items() if name in theirs and own in ours}
    paired = _core.match_names(ours, theirs, given)
    our_rest = [name for name in ours if name not in paired]
    their_rest = [name for name in theirs if name not in paired.values()]
    if len(our_rest) == len(their_rest) == 1:
        paired[our_rest[0]] = their_rest[0]
    return paired


def _with_deduced_order(form: RawForm, shape: Sequence[int | str] | None) -> RawForm:
    """The layout stays open if the shapes fit the plain one and another."""
    if form.order is not None or not form.shape or len(form.shape) != len(shape or ()):
        return form
    assert shape
    orders = possible_orders(shape, form.shape) or possible_orders(
        ("batch", *shape[1:]), form.shape
    )
    if not orders:
        return replace(form, shape=None)
    is_open = len(orders) > 1 and orders[0] == tuple(range(len(shape)))
    return form if is_open else replace(form, order=orders[0])


def _unused_inputs(model: Model) -> set[str]:
    """Those that lead to no output, unless by a fixed shape."""
    if not isinstance(model, OnnxModel):
        return set()
    graph = model.proto.graph
    fixed = {
        spec.name
        for spec in model.inputs
        if spec.shape is not None and all(isinstance(extent, int) for extent in spec.shape)
    }
    needed = {value.name for value in graph.output}
    producers = {name: node for node in graph.node for name in node.output}
    waiting = list(needed)
    while waiting:
        node = producers.get(waiting.pop())
        if node is not None and not (node.op_type in ("Shape", "Size") and node.input[0] in fixed):
            new = set(_read_by(node)) - needed
            needed |= new
            waiting += new
    unused = {spec.name for spec in model.inputs} - needed
    return unused if len(unused) < len(model.inputs) else set()


def _read_by(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            yield from (value.name for value in graph.output)
            for inner in graph.node:
                yield from _read_by(inner)
