"""Headerless files of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import InputError
from ..importers.onnx_model import InputSpec


@dataclass(frozen=True)
class Form:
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
    return (0, rank - 1, *range(1, rank - 1)) if rank > 2 else tuple(range(rank))


def laid_out(shape: tuple[int, ...], order: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that `order` turns into `shape`."""
    return tuple(shape[order.index(axis)] for axis in range(len(shape)))


class RawInputs:
    """Reads the files of inputs, in the `forms` in which a target took them."""

    def __init__(
        self,
        sizes: Mapping[str, int],
        forms: Mapping[str, Form],
        of_lists: Callable[[], Mapping[str, Form]] = dict,
    ) -> None:
        """`of_lists` gives the forms for the files of an input list, where `forms` has none."""
        self.forms = dict(forms)
        self._of_lists = cache(of_lists)
        self.seen: set[str] = set()
        self._sizes = sizes

    def read(self, file: Path, spec: InputSpec, listed: bool) -> NDArray[Any]:
        """A `listed` file is float32 whatever the input's type, unless its size says otherwise."""
        self.seen.add(spec.name)
        form = self.forms.get(spec.name) or (listed and self._of_lists().get(spec.name)) or Form()
        size = file.stat().st_size
        types = [spec.dtype, np.dtype(np.float32), *([form.dtype] if form.dtype else [])]
        if listed:
            types = [np.dtype(np.float32), *types]
        shapes = [form.shape or self._shape(file, spec, size // t.itemsize) for t in types]
        fitting = [
            (dtype, shape)
            for dtype, shape in zip(types, shapes, strict=True)
            if math.prod(shape) * dtype.itemsize == size
        ]
        if not fitting:
            raise InputError(
                f"{file} has {size} bytes, but the input {spec} needs "
                f"{math.prod(shapes[0]) * types[0].itemsize}; check its type and shape"
            )
        dtype, shape = fitting[0]
        if form.shape is None and form.order:
            shape = laid_out(shape, form.order)
        array = Form(shape, form.order, dtype, form.scale, form.zero_point).read(file, dtype)
        if dtype == np.float32 and spec.dtype.kind in "iub" and np.any(array != np.rint(array)):
            return array.view(np.int32)  # QNN's native form of an integer input.
        return array

    def _shape(self, file: Path, spec: InputSpec, count: int) -> tuple[int, ...]:
        shape = [self._sizes.get(d, d) if isinstance(d, str) else d for d in spec.shape or ()]
        free = [d for d in shape if isinstance(d, str)]
        if len(free) > 1 and isinstance(shape[0], str):
            shape[0] = 1
            free.pop(0)
        if len(free) > 1 or spec.shape is None:
            raise InputError(
                f"{file} has no header, and the input {spec} has no fixed shape; set it with --dim NAME=SIZE"
            )
        rest = math.ceil(count / max(math.prod(d for d in shape if isinstance(d, int)), 1))
        return tuple(rest if isinstance(d, str) else d for d in shape)
