"""From a module, one of its methods, an exported program or its file to a model."""

from __future__ import annotations

import inspect
import itertools
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ..._core import InputError
from ...common.files import read_json, readable
from ...contracts.backend import ONNX
from ...contracts.model import Model
from ...contracts.model_format import ModelRequest
from ...contracts.steps import PROGRAM_FILE
from . import causal
from .calls import Call, as_arrays, is_path, method_named, named_tensors, samples_of
from .hooked import HookedModel
from .hooks import uncompiled
from .kinds import MODULE, owner_of
from .mending import mend_translation
from .model import ProgramModel
from .module_model import ModuleModel
from .program import Program, exporting, register_quantisers
from .script_steps import load_steps
from .tensors import arguments, leaves


def shared_names(request: ModelRequest) -> tuple[list[str], list[str]]:
    """The names of the inputs and the outputs that a target model is to have. Else none."""
    if request.like is None:
        return [], []
    return [spec.name for spec in request.like.inputs], request.like.outputs


def load(request: ModelRequest) -> tuple[Model, Any]:
    """Returns the inputs too, as samples of arrays."""
    if is_path(request.source):
        return _load_file(request)
    if isinstance(request.source, torch.export.ExportedProgram):
        return _load_program(request, "ExportedProgram")
    return _load_module(request)


def _peeked(inputs: Any) -> tuple[list[Any], Any]:
    """The samples that can be looked at, and the inputs to use from now on.

    Of an iterator only the first sample is seen. Of a list, all show which dimensions vary.
    """
    if inputs is None or is_path(inputs):
        return [], inputs
    samples = iter(samples_of(inputs))
    if not isinstance(inputs, Iterator):
        seen = list(samples)
        return seen, seen
    seen = list(itertools.islice(samples, 1))
    return seen, itertools.chain(seen, samples)


def _load_file(request: ModelRequest) -> tuple[Model, Any]:
    path = readable(request.source, request.role)
    if path.name == PROGRAM_FILE:
        return _load_steps(request, path)
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a whole .pt2 file; save or copy it again")
    register_quantisers()
    with exporting(f"read the exported program {path}"), path.open("rb") as file:
        exported = torch.export.load(file)
    return _load_program(replace(request, source=exported), path.name)


def _load_steps(request: ModelRequest, path: Path) -> tuple[Model, Any]:
    document = read_json(path, "program")
    with exporting(f"build the program in {path}"):
        exported, arguments = load_steps(path, None)
        inputs = [entry["name"] for entry in document["inputs"]]
        program = Program(exported, inputs, document["outputs"])
    model = ProgramModel(program, path.name, request.role, request.outside)
    model.follow_format_of(dict(zip(inputs, arguments, strict=True)))
    return model, request.inputs


def _load_program(request: ModelRequest, name: str) -> tuple[Model, Any]:
    exported = request.source
    with exporting("read the exported program"):
        program = Program(exported, *shared_names(request))
    model = ProgramModel(program, name, request.role, request.outside)
    seen, inputs = _peeked(request.inputs)
    given = [sample for sample in seen if not is_path(sample)]
    examples = [tuple(x for _, x in leaves(exported.example_inputs or ()))]
    # An array has no memory format, so it is laid out as the program was exported.
    if given and not pytree.tree_any(lambda x: isinstance(x, np.ndarray), given[0]):
        model.follow_format_of(named_tensors(given[0], list(program.inputs)))
    _mend_for_target(request, model, (given or examples)[0])
    if inputs is None and exported.example_inputs:
        inputs = examples
    return model, as_arrays(inputs, list(program.inputs))


def _load_module(request: ModelRequest) -> tuple[Model, Any]:
    if request.inputs is None or is_path(request.inputs):
        raise InputError("a module needs its inputs as tensors, such as inputs=(x,)")
    seen, inputs = _peeked(request.inputs)
    if not seen:
        raise InputError("the inputs hold no sample")
    module = uncompiled(owner_of(request.source))
    method = request.source.__name__ if inspect.isroutine(request.source) else "forward"
    if isinstance(module, torch.fx.GraphModule):
        # Inside our wrapper, it would forget where its nodes came from.
        with exporting("export the module with torch.export"):
            exported = torch.export.export(module, *arguments(seen[0]))
        return _load_program(replace(request, source=exported, inputs=inputs), "ExportedProgram")

    entry_point = method_named(method)
    if request.decodes and causal.is_causal(module):
        entry_point, seen = causal.one_step, causal.examples(module, seen)
    elif method == "generate":
        raise InputError(
            "generate() chooses tokens in a loop, which has no one graph to check; give the model "
            "itself with steps=N, which runs N steps with its cache"
        )
    with exporting("call the module on these inputs"):
        call = Call(entry_point, module, seen[0])
    inputs = as_arrays(inputs, list(call.example))
    try:
        model = ModuleModel(module, call, seen, request.role, request.outside)
    except InputError as failure:
        if request.decodes:
            raise
        if request.like or MODULE not in request.target_forms:
            hint = "it can still be checked with an eager copy of itself as the target"
            raise InputError(f"{str(failure).rstrip('.')}; {hint}") from failure
        samples = as_arrays(seen, list(call.example))
        return HookedModel(module, call, samples, str(failure), request.outside), inputs
    _mend_for_target(request, model, seen[0])
    return model, inputs


def _mend_for_target(request: ModelRequest, model: ProgramModel, sample: Any) -> None:
    """A fault of the ONNX exporter is a finding only for a target that is given its work."""
    if request.target_forms and ONNX not in request.target_forms:
        with suppress(InputError):  # A sample that does not fit gets its message when it is read.
            mend_translation(model, as_arrays([sample], list(model.orders))[0], request.outside)
