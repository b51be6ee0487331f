"""How a target holds a tensor in a file without a header."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import InputError

CHANNEL_LAST_RANK = 3
"""The least rank at which channel-last differs from channel-first."""


@dataclass(frozen=True)
class RawForm:
    """How a target holds a tensor, as far as that is known."""

    shape: tuple[int, ...] | None = None
    order: tuple[int, ...] | None = None
    """The transposition that gives the model's layout."""
    dtype: np.dtype[Any] | None = None
    scale: float | None = None
    zero_point: float = 0

    def read(self, file: Path, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Real numbers in the model's layout, or flat if the shape is unknown."""
        size = file.stat().st_size
        count = size // dtype.itemsize if self.shape is None else math.prod(self.shape)
        if size != count * dtype.itemsize or (size == 0 and self.shape is None):
            wanted = "whole" if self.shape is None else f"{list(self.shape)}"
            raise InputError(
                f"{file} has {size} bytes, which are not {wanted} {dtype.name} values; "
                "it is cut short or from another run, so copy it again"
            )
        array = np.fromfile(file, dtype)
        if self.scale is not None and dtype.kind in "iu":
            array = ((array - np.float64(self.zero_point)) * self.scale).astype(np.float32)
        array = array if self.shape is None else array.reshape(self.shape)
        return array.transpose(self.order) if self.order else array


def channel_first(rank: int) -> tuple[int, ...]:
    """The transposition that undoes NHWC and its like."""
    if rank < CHANNEL_LAST_RANK:
        return tuple(range(rank))
    return (0, rank - 1, *range(1, rank - 1))


def laid_out(shape: tuple[int, ...], order: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that `order` turns into `shape`."""
    return tuple(shape[order.index(axis)] for axis in range(len(shape)))
