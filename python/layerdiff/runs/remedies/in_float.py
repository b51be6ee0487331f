"""Running the target with a finding's layer as the user's model has it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from ... import _core
from ...common.files import scratch_folder
from ...contracts.live import Live
from ...contracts.target_spec import REFERENCE
from ...models.onnx.editing import from_core
from ...models.onnx.halving import Halving
from ...models.onnx.model import Held, OnnxModel, require_onnx
from ...models.onnx.weights import Files, Pack
from .grafting import Types, grafted, shared_tensors
from .reruns import Reruns

_USER = "this remedy"


def is_non_finite(layer: Mapping[str, Any]) -> bool:
    return bool(layer["total"].get("sqnr_db") == "-Infinity")


def with_readers(finding: Mapping[str, Any], layers: list[dict[str, Any]]) -> list[str]:
    """A result that overflows would do so again in the next Cast. So these are the finding's nodes,
    and those of the layers that read it, until the values are back in range."""
    nodes = list(finding["nodes"])
    overflowed = {finding["tensor"]}
    for layer in layers:
        if overflowed.intersection(layer["inputs"]):
            nodes += layer["nodes"]
            if layer["status"] == "overflow" or is_non_finite(layer):
                overflowed.add(layer["tensor"])
    return list(dict.fromkeys(nodes))


def run_restored(reruns: Reruns, nodes: list[str], changes: Mapping[str, str]) -> _core.Recording:
    """`changes` are further options for the target."""
    setup = reruns.setup
    source = require_onnx(setup.model, _USER)
    if not any(node.name in nodes for node in source.proto.graph.node):
        raise _core.InputError("a layer inside an If, a Loop or a Scan cannot be restored alone")
    target, options = setup.sources.target, {**setup.options, **changes}
    with ExitStack() as stack:
        pack = Pack(scratch_folder(stack))
        if isinstance(setup.target, Live) and setup.target.graph:
            # The variant holds the simulator's quantisers, so the reference can run it.
            executed = require_onnx(setup.executed, _USER)
            quantised = executed.sibling(from_core(setup.target.graph, executed, pack))
            target, options = REFERENCE, {}
            variant = _graft(reruns, source, quantised, nodes)
        elif setup.executed is not source:
            variant = _graft(reruns, source, require_onnx(setup.executed, _USER), nodes)
        else:
            types = _types(reruns, source, source.computed)
            floats = {name for name, dtype in types.items() if dtype == np.float32}
            proto = Halving(source, floats, pack).build(nodes)
            variant = source.sibling(Held(proto, Files(pack.file), "variant"))
        return reruns.anew(target, variant, options)


def _types(reruns: Reruns, model: OnnxModel, names: list[str]) -> Types:
    """Of the inputs too."""
    inputs = {spec.name: spec.dtype for spec in model.inputs}
    computed = [name for name in names if name not in inputs]
    values = model.evaluate(reruns.setup.interpreter, reruns.sample, computed)
    return inputs | {name: x.dtype for name, x in values.items()}


def _graft(reruns: Reruns, source: OnnxModel, converted: OnnxModel, nodes: list[str]) -> OnnxModel:
    shared = shared_tensors(source, converted, nodes)
    ours, theirs = _types(reruns, source, shared), _types(reruns, converted, shared)
    # A namesake that holds codes is not the same tensor.
    theirs = {k: v for k, v in theirs.items() if k in ours and v.kind == ours[k].kind}
    return converted.rewritten(grafted(source, converted, nodes, ours, theirs))
