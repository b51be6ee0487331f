"""Registers eager PyTorch and Inductor, by their names or as a module."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ...common import extras
from ...contracts.live import Context, Live
from ...contracts.target_spec import TargetSpec
from ...models.pytorch.kinds import EXPORTED_PROGRAM, MODULE, STEPS_SCRIPT, is_module_or_method


def _start(target: Any, context: Context) -> Live:
    with extras.needed("torch"):
        from . import starting
    return starting.start(target, context)


_EAGER = TargetSpec(
    name="torch",
    summary="eager PyTorch in another format or on another device, for a module",
    position=60,
    adopts=is_module_or_method,
    start=_start,
    model_forms=(MODULE,),
    wrong_form="an eager target needs a torch.nn.Module as the model, and no target model",
    version_key="torch",
)

_INDUCTOR = TargetSpec(
    name="torch:inductor",
    summary="torch.compile with its default backend, for a module or a .pt2 file",
    position=61,
    start=_start,
    model_forms=(MODULE, EXPORTED_PROGRAM),
    wrong_form="torch.compile needs a module or a .pt2 file as the model",
    version_key="torch",
    # Inductor has further options, some of which name a compiler or a folder.
    safe_options=(
        *("dtype", "autocast", "device", "mode", "freezing", "max_autotune"),
        *("emulate_precision_casts", "cpp.inject_relu_bug_testing_only"),
    ),
    script=[STEPS_SCRIPT, Path(__file__).with_name("script.py")],
)

SPECS = [_EAGER, _INDUCTOR]
