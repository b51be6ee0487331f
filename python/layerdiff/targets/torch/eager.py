"""Eager PyTorch as a target: another form of the user's module, or the same in another format."""

from __future__ import annotations

import copy
from typing import Any

import torch

from ... import _core
from ...contracts.backend import Arrays
from ...contracts.dump import Dump
from ...contracts.live import Context, Live
from ...models.pytorch.model import ModuleModel
from ...models.pytorch.tensors import to_tensor

_TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def start(target: Any, context: Context) -> Live:
    model = context.model
    assert isinstance(model, ModuleModel)  # No other has the form that the spec asks for.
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
    # The inputs go where the weights are, in their type.
    device = torch.device(options.get("device", "cpu"))
    dtype = _TYPES.get(options.get("dtype", ""))
    for weight in (*module.parameters(), *module.buffers()):
        if weight.is_floating_point():
            device, dtype = weight.device, weight.dtype
            break
    autocast = _TYPES.get(options.get("autocast", ""))

    def observe(inputs: Arrays) -> _core.Observation:
        tensors = [to_tensor(inputs[spec.name]).to(device) for spec in model.inputs]
        tensors = [x.to(dtype) if dtype and x.is_floating_point() else x for x in tensors]
        try:
            with torch.autocast(device.type, autocast, enabled=autocast is not None):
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
