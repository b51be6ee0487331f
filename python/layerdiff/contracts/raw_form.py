"""How a target holds a tensor in a file without a header."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import InputError

CHANNEL_LAST_RANK = 3
"""The least rank at which channel-last differs from channel-first."""
_TIME_FIRST = (1, 0, 2)  # Recurrent layers may have their first two axes exchanged.

Order = tuple[int, ...]


@dataclass(frozen=True)
class RawForm:
    """How a target holds a tensor, as far as that is known."""

    shape: tuple[int, ...] | None = None
    order: tuple[int, ...] | None = None
    """The transposition that gives the model's layout."""
    dtype: np.dtype[Any] | None = None
    scale: float | None = None
    zero_point: float = 0
    parts: int = 1
    """The number of files that a batch is split into."""

    # The rest is for inputs.
    label: str | None = None
    """The target's name for it."""
    position: int | None = None
    """Its place among the target's inputs."""
    dropped: bool = False
    """The target does not take it."""
    unused: bool = False
    """No output of the model depends on its values."""

    @property
    def is_channel_last(self) -> bool:
        rank = len(self.order or ())
        return rank >= CHANNEL_LAST_RANK and self.order == channel_first(rank)

    def read(self, files: Sequence[Path], dtype: np.dtype[Any]) -> NDArray[Any]:
        """Real numbers in the model's layout, or flat if the shape is unknown.

        Each of the `files` holds an equal part.
        """
        for file in files:
            size = file.stat().st_size
            count = size // dtype.itemsize * len(files)
            if self.shape is not None:
                count = math.prod(self.shape)
            if size * len(files) != count * dtype.itemsize or (size == 0 and self.shape is None):
                wanted = "whole" if self.shape is None else f"{list(self.shape)}"
                share = f"1/{len(files)} of " if len(files) > 1 else ""
                raise InputError(
                    f"{file} has {size} bytes, which are not {share}{wanted} {dtype.name} values; "
                    "it is cut short or from another run, so copy it again"
                )
        pieces = [np.fromfile(file, dtype) for file in files]
        array = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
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


def possible_orders(shape: Sequence[int | str], held: tuple[int, ...] | None) -> list[Order]:
    """The usual layouts in which a tensor of the model's `shape` can have the shape `held`.

    The plain one comes first. Layouts that read the same bytes alike are listed once.
    """
    rank = len(shape)
    if held is not None and len(held) != rank:
        return []
    usual = [tuple(range(rank)), channel_first(rank)]
    if rank == len(_TIME_FIRST):
        usual.append(_TIME_FIRST)
    found: dict[object, Order] = {}
    for order in usual:
        extents = tuple(shape) if held is None else tuple(held[axis] for axis in order)
        if all(isinstance(n, str) or n == m for n, m in zip(shape, extents, strict=True)):
            moving = [axis for axis, extent in zip(order, extents, strict=True) if extent != 1]
            found.setdefault((extents, *np.argsort(moving)), order)
    return list(found.values())


def in_target_order(names: Sequence[str], forms: Mapping[str, RawForm]) -> list[str]:
    """Those of the model's inputs that the target takes, in its order as far as that is known."""
    taken = [name for name in names if not forms.get(name, RawForm()).dropped]
    return sorted(taken, key=lambda name: forms.get(name, RawForm()).position or 0)
