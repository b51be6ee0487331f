"""Registers eager PyTorch, by its name or as a module."""

from __future__ import annotations

from typing import Any

from ...common import extras
from ...contracts.live import Context, Live
from ...contracts.target_spec import TargetSpec
from ...models.pytorch.kinds import MODULE, is_module


def _start(target: Any, context: Context) -> Live:
    with extras.needed("torch"):
        from . import eager
    return eager.start(target, context)


_EAGER = TargetSpec(
    name="torch",
    summary="eager PyTorch in another format or on another device, for a module",
    position=60,
    adopts=is_module,
    start=_start,
    model_forms=(MODULE,),
    wrong_form="an eager target needs a torch.nn.Module as the model, and no target model",
    version_key="torch",
)

SPECS = [_EAGER]
