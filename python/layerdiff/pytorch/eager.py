"""Eager PyTorch as a target: another form of the user's module, or the same in another format."""

from __future__ import annotations

import copy
from typing import Any

import torch

from .. import _core
from ..backends.base import Arrays
from ..backends.live import Context, Live
from ..dumps.dump import Dump
from .model import ModuleModel
from .tensors import to_tensor

_TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def start(target: Any, context: Context) -> Live:
    model = context.model
    if not isinstance(model, ModuleModel):
        raise _core.InputError(
            "an eager target needs a torch.nn.Module as the model, and no target model"
        )
    context.allow_only("torch", "dtype", "autocast", "device")
    options = dict(context.options)
    for key in options.keys() & {"dtype", "autocast"}:
        if options[key] not in _TYPES:
            raise _core.InputError(f"{key} is one of {', '.join(_TYPES)}, not '{options[key]}'")
    module = model.module if isinstance(target, str) else target
    if options.keys() & {"dtype", "device"}:
        try:
            module = copy.deepcopy(module).to(
                options.get("device"), _TYPES.get(options.get("dtype", ""))
            )
        except (RuntimeError, AssertionError) as error:
            raise _core.InputError(
                f"cannot move the module: {str(error).splitlines()[0]}"
            ) from None
    like = next(
        (x for x in (*module.parameters(), *module.buffers()) if x.is_floating_point()), None
    )
    device = torch.device(options.get("device", "cpu")) if like is None else like.device
    dtype = _TYPES.get(options.get("dtype", "")) if like is None else like.dtype

    def observe(inputs: Arrays) -> _core.Observation:
        tensors = [to_tensor(inputs[spec.name]).to(device) for spec in model.inputs]
        tensors = [x.to(dtype) if dtype and x.is_floating_point() else x for x in tensors]
        try:
            with torch.autocast(
                device.type, _TYPES.get(options.get("autocast", "")), "autocast" in options
            ):
                found = model.watch(module, tensors)
        except Exception as error:
            raise _core.TargetError(f"{type(error).__name__}: {error}") from error
        return Dump.of_arrays("", found).observation(0)

    quantised = any(".quantized" in type(part).__module__ for part in module.modules())
    return Live(
        "torch" if isinstance(target, str) else type(module).__name__,
        observe=observe,
        precision="int8" if quantised else None,
        quantises_blindly=quantised,
        describe=lambda: {
            "torch": str(torch.__version__),
            "device": str(device),
            "options": options,
        },
    )
