"""Seeded inputs that suit a graph, for when the user gives none."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import InputError
from ..contracts.backend import Arrays
from ..contracts.model import InputSpec, Model

_MOST_ELEMENTS = 1 << 30
# The sizes of dynamic dimensions. docs/inputs.md states them.
_BATCH, _CHANNELS, _IMAGE_SIDE, _OTHER = 1, 3, 224, 16
_IMAGE_RANK = 4


def generate(model: Model, sizes: Mapping[str, int], seed: int) -> tuple[Arrays, str]:
    """Return one sample, and a sentence that says how it was made."""
    if seed < 0:
        raise InputError(f"the seed cannot be {seed}: use 0 or more")
    random = np.random.default_rng(seed)
    chosen = dict(sizes)
    sample = {}
    for spec in model.inputs:
        if spec.shape is None:
            raise InputError(
                f"the input {spec} has no known rank, so no values can be made up; give --inputs"
            )
        shape = [
            chosen.setdefault(d, _default_size(d, axis, len(spec.shape)))
            if isinstance(d, str)
            else d
            for axis, d in enumerate(spec.shape)
        ]
        if math.prod(shape) > _MOST_ELEMENTS:
            raise InputError(
                f"the input '{spec.name}' would have shape {shape}, which is too large to make up"
            )
        sample[spec.name] = np.asarray(_values(spec, shape, model, random)).astype(spec.dtype)
    note = f"no inputs were given, so seeded random ones were made (seed {seed})"
    if chosen:
        listing = ", ".join(f"{name}={size}" for name, size in chosen.items())
        note += f", with {listing} (set by --dim)"
    return sample, note + "; real inputs are a better test"


def _default_size(name: str, axis: int, rank: int) -> int:
    if axis == 0 or "batch" in name.lower():
        return _BATCH
    if "channel" in name.lower():
        return _CHANNELS
    if name.lower() in ("height", "width") and rank == _IMAGE_RANK:
        return _IMAGE_SIDE
    return _OTHER


def _values(
    spec: InputSpec, shape: list[int], model: Model, random: np.random.Generator
) -> NDArray[Any]:
    name = spec.name.lower()
    if "mask" in name or spec.dtype == np.bool_:
        return np.ones(shape)
    if "float" in spec.dtype.name:
        return random.standard_normal(shape)
    rows = model.table_rows(spec.name)
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]) % (rows or shape[-1] or 1), shape)
    if rows is None and spec.dtype in (np.uint8, np.int8):
        return random.integers(0, 256, shape)
    if rows is None and spec.dtype == np.int16:  # Codes or sound, like the bytes above.
        return random.integers(0, 1 << 16, shape)
    return random.integers(0, rows or 2, shape)
