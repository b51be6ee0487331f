"""Compiles a program with Inductor, and runs it."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ...models.pytorch.script_steps import as_arrays, load_steps

TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
PLACEMENT = ("dtype", "autocast", "device")


def inductor(options: Mapping[str, str]) -> Callable[[Any], Any]:
    """Apart from the placement and `mode`, the options are Inductor's own."""
    settings: dict[str, Any] = {k: v for k, v in options.items() if k not in (*PLACEMENT, "mode")}
    for key, text in settings.items():
        with suppress(ValueError):
            settings[key] = json.loads(text.lower())
    return partial(torch.compile, mode=options.get("mode"), options=settings or None)


def run(
    model_file: Path,
    inputs: Mapping[str, Any],
    outputs: list[str],
    variant: str,
    options: dict[str, str],
) -> list[Any]:
    exported, arguments = load_steps(model_file.with_name("program.json"), inputs)
    device, dtype = options.get("device", "cpu"), TYPES.get(options.get("dtype", ""))
    autocast = TYPES.get(options.get("autocast", ""))
    compiled = inductor(options)(exported.module().to(device, dtype))
    arguments = [x.to(device, dtype if x.is_floating_point() else None) for x in arguments]
    with torch.no_grad(), torch.autocast(device, autocast, enabled=autocast is not None):
        return as_arrays(compiled(*arguments))
