"""The targets that can be named, and how each is started."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from .. import _extras
from .._core import InputError
from .base import Backend

if TYPE_CHECKING:
    from .live import Context, Live

Factory = Callable[[str, dict[str, str]], Backend]
"""Takes what follows the colon in the target's name, and the options."""

_RUNTIMES = {
    "onnxruntime": "layerdiff.backends.onnx_runtime:OnnxRuntime",
    "openvino": "layerdiff.backends.openvino_runtime:OpenVino",
    "executorch": "layerdiff.pytorch.executorch_runtime:ExecuTorch",
    "qnn": "layerdiff.qnn.provider:Qnn",
}

DRIVEN = {
    "qnn-net-run": "Qualcomm's SDK, on this host or through adb",
    "torch": "eager PyTorch in another format or on another device, for a module",
}

SIMULATED = {
    "reference": "layerdiff's own interpreter in fp32, for capture and compare",
    "sim:fp16": "simulated: fp16 storage; sums in fp32, or fp16 with --accumulator",
    "sim:bf16": "simulated: bf16 storage, sums in fp32",
    "sim:int8": "simulated: 8-bit weights and activations",
    "sim:w8a16": "simulated: 8-bit weights, 16-bit activations",
    "sim:w4a16": "simulated: 4-bit weights, 16-bit activations",
}


def runtimes() -> dict[str, str]:
    """Where each runtime's factory is, as "module:name"."""
    return {
        **{point.name: point.value for point in entry_points(group="layerdiff.backends")},
        **_RUNTIMES,
    }


def factory_of(target: object) -> str | None:
    """Where the factory is, if the target runs in a child process."""
    return runtimes().get(target.partition(":")[0]) if isinstance(target, str) else None


def is_known(target: str) -> bool:
    return target in (*SIMULATED, *DRIVEN) or factory_of(target) is not None


def start(target: object, context: Context) -> Live:
    from . import child, live, simulated

    if isinstance(target, Backend):
        return live.in_process(target, context)
    if target == "torch" or not isinstance(target, str):
        started: Live = _extras.load("layerdiff.pytorch.eager", "torch").start(target, context)
        return started
    if target in SIMULATED:
        return simulated.start(target, context)
    if target == "qnn-net-run":
        from ..qnn import net_run

        return net_run.start(context)
    if factory := factory_of(target):
        return child.start(target, factory, context)
    names = [*runtimes(), *DRIVEN, *SIMULATED]
    close = difflib.get_close_matches(target, names, 1)
    hint = f"did you mean {close[0]}? Otherwise use" if close else "use"
    raise InputError(
        f"unknown target '{target}': {hint} {', '.join(names)}, or the path of a trace or dump"
    )
