"""Choosing how a module is run and tapped, and which graph it is judged on."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from ... import _core
from ...contracts.live import Context, Live, Runner
from ...contracts.model import Model
from ...models.pytorch.borders import Borders
from ...models.pytorch.hooked import HookedModel
from ...models.pytorch.hooks import modules_by_path, uncompiled
from ...models.pytorch.kinds import owner_of
from ...models.pytorch.model import ProgramModel
from ...models.pytorch.module_model import ModuleModel
from ...models.pytorch.program import Program, exporting
from ...models.pytorch.quantised_graph import quantised_graph
from ...models.pytorch.quantised_modules import is_quantised, read_layers
from .runners import Compiler, Copied, Hooked, Placement
from .script import PLACEMENT, TYPES, inductor


def start(target: Any, context: Context) -> Live:
    model, options = context.model, context.options
    assert isinstance(model, ProgramModel | HookedModel)  # No other has a form that specs ask for.
    compiles = isinstance(target, str) and target != "torch"
    if not compiles:
        context.allow_only("torch", *PLACEMENT)
    for key in options.keys() & {"dtype", "autocast"}:
        if options[key] not in TYPES:
            raise _core.InputError(f"{key} is one of {', '.join(TYPES)}, not '{options[key]}'")
    compiler = _checked(inductor(options)) if compiles else None

    if isinstance(model, ModuleModel | HookedModel):
        module = _moved(model.borders.module if isinstance(target, str) else target, options)
        placement = _placement(model, owner_of(module), options)
        live = _start_module(model, compiler(module) if compiler else module, placement, context)
    else:
        assert compiler
        placement = _placement(model, torch.nn.Module(), options)

        def compile_moved(graph: Any) -> Any:
            return compiler(_moved(graph, options))

        runner = Copied(model.program, model.worth_tapping, compile_moved, placement, None)
        live = Live(target, _core.Backend(runner))
    facts = {"torch": str(torch.__version__), "device": str(placement.device), "options": options}
    live.describe = lambda: facts
    if isinstance(target, str):
        live.name = target
    elif (settings := _inductor_settings(target)) is not None:
        for name in ("fp16", "bf16"):
            if TYPES[name] == placement.dtype:
                settings["dtype"] = name
        live.named = "torch:inductor", settings | options
    return live


def _checked(compiler: Compiler) -> Compiler:
    with exporting("compile with these options"):
        compiler(torch.nn.Identity())
    return compiler


def _moved(module: Any, options: Mapping[str, str]) -> Any:
    if not options.keys() & {"dtype", "device"}:
        return module
    with exporting("move the module"):
        return copy.deepcopy(module).to(options.get("device"), TYPES.get(options.get("dtype", "")))


def _placement(
    model: ProgramModel | HookedModel, module: Any, options: Mapping[str, str]
) -> Placement:
    """The inputs go where the weights are, in their type."""
    device, dtype = torch.device(options.get("device", "cpu")), TYPES.get(options.get("dtype", ""))
    for weight in (*module.parameters(), *module.buffers()):
        if weight.is_floating_point():
            device, dtype = weight.device, weight.dtype
            break
    return Placement(model.tensors_of, device, dtype, TYPES.get(options.get("autocast", "")))


def _start_module(
    model: ModuleModel | HookedModel, target: Any, placement: Placement, context: Context
) -> Live:
    borders, module, compiler = model.borders, owner_of(target), _compiler_of(target)
    if module is not target:  # A method, which is called in place of the model's own.
        borders = replace(borders, call=borders.call.through(lambda _: target))
    hooked = Hooked(borders, module, placement)

    def live(runner: Runner, executed: Model | None = None) -> Live:
        return Live(type(uncompiled(module)).__name__, _core.Backend(runner), model=executed)

    is_copy = _is_copy(borders, module)
    if is_copy and is_quantised(module) and not is_quantised(borders.module):
        graph = None
        unread: list[str] = []
        if isinstance(model, ModuleModel) and context.as_shipped:
            graph, unread = _with_scales(model, module, placement)
        context.notes += [f"not all of the target's scales were read: {x}" for x in unread]
        if graph and not unread:
            return live(hooked, graph)
        return replace(live(hooked, graph), precision="int8", quantises_blindly=True)
    if not isinstance(model, ModuleModel) or (is_copy and not compiler):
        return live(hooked)

    try:
        program = _program_of(model, uncompiled(module), placement)
    except _core.InputError as failure:
        context.notes.append(f"only submodules of the same name were paired: {failure}")
        return live(hooked)
    compiler = compiler or (lambda graph: graph)
    if is_copy and program.is_counted_like(model.program):
        return live(Copied(program, model.worth_tapping, compiler, placement, hooked))
    if not context.as_shipped:
        return live(hooked)
    # It is another program. Its hooks would have the model's names, so they are not used.
    port = model.derived(program, type(uncompiled(module)).__name__)
    untapped = Hooked(replace(borders, names={}), module, placement)
    return live(Copied(port.program, port.worth_tapping, compiler, placement, untapped), port)


def _with_scales(
    model: ModuleModel, module: Any, placement: Placement
) -> tuple[Model | None, list[str]]:
    """The graph of a quantised copy, and why layers of it are left in float."""
    theirs = modules_by_path(model.borders.counterpart(module))
    layers, unread = read_layers({x: theirs[x] for x in modules_by_path(model.borders.module)})
    try:
        return quantised_graph(model, module, layers, placement.moved), unread
    except _core.Unsupported as reason:
        return None, [str(reason)]


def _program_of(model: ModuleModel, module: Any, placement: Placement) -> Program:
    call = model.borders.call
    if module is model.borders.module:
        return model.program
    tensors = placement.moved(list(call.example.values()))
    return model.export(module, call, tensors, model.outputs)[0]


def _is_copy(borders: Borders, module: Any) -> bool:
    """Whether it runs the model's own code between its submodules. Those at the ends of the tree
    may have been replaced, as fusing and quantising do."""
    theirs = modules_by_path(borders.counterpart(module))

    def stands_in(path: str, ours: Any) -> bool:
        if isinstance(ours, torch.nn.Sequential) and len(ours) < len(theirs[path]._modules):
            return False  # One more layer has moved those after it to other paths.
        is_replaceable = not ours._modules or type(ours).__module__.startswith("torch.ao.")
        return isinstance(theirs[path], type(ours)) or (path != "" and is_replaceable)

    parts = modules_by_path(borders.module).items()
    return all(path in theirs and stands_in(path, ours) for path, ours in parts)


def _compiler_of(target: Any) -> Any:
    """What compiles another function as `torch.compile` compiled this one. None if it is eager."""
    if hasattr(target, "dynamo_ctx"):
        return target.dynamo_ctx
    # A module that was compiled in place, one whose `forward` was, or a compiled method.
    for function in (
        getattr(target, "_compiled_call_impl", None),
        vars(target).get("forward"),
        target,
    ):
        if inspect.isfunction(function) and hasattr(function, "_torchdynamo_orig_callable"):
            return inspect.getclosurevars(function).nonlocals.get("self")
    return None


def _inductor_settings(target: Any) -> dict[str, str] | None:
    """None unless Inductor compiled it."""
    config = getattr(_compiler_of(target), "compiler_config", None)
    if config is None:
        return None
    default = torch._inductor.config.get_config_copy()
    return {key: str(value) for key, value in config.items() if default.get(key) != value}
