"""Headerless files of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import InputError
from ..contracts.model import InputSpec
from ..contracts.raw_form import RawForm, laid_out


class RawInputs:
    """Reads the files of inputs, in the `forms` in which a target took them."""

    def __init__(
        self,
        sizes: Mapping[str, int],
        forms: Mapping[str, RawForm],
        of_lists: Callable[[], Mapping[str, RawForm]] = dict,
    ) -> None:
        """`of_lists` gives the forms for the files of an input list, where `forms` has none."""
        self.forms = dict(forms)
        self._of_lists = cache(of_lists)
        self.seen: set[str] = set()
        self._sizes = sizes

    def read(self, file: Path, spec: InputSpec, listed: bool) -> NDArray[Any]:
        """A `listed` file is float32 whatever the input's type, unless its size says otherwise."""
        self.seen.add(spec.name)
        form = self._form(spec.name, listed)
        size = file.stat().st_size
        types = [spec.dtype, np.dtype(np.float32)]
        if form.dtype:
            types.append(form.dtype)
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
        array = RawForm(shape, form.order, dtype, form.scale, form.zero_point).read(file, dtype)
        if dtype == np.float32 and spec.dtype.kind in "iub" and np.any(array != np.rint(array)):
            return array.view(np.int32)  # Fractions show that these bytes are no floats.
        return array

    def _form(self, name: str, listed: bool) -> RawForm:
        if name in self.forms:
            return self.forms[name]
        if listed:
            return self._of_lists().get(name, RawForm())
        return RawForm()

    def _shape(self, file: Path, spec: InputSpec, count: int) -> tuple[int, ...]:
        """One dynamic dimension is worked out from the `count` of elements, and a batch is 1."""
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
