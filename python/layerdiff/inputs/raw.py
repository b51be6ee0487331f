"""Headerless files of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import InputError
from ..contracts.model import InputSpec
from ..contracts.raw_form import RawForm, laid_out
from . import input_list

_FLOAT = np.dtype(np.float32)

Files = dict[str, list[Path]]
"""The files of one sample's inputs. There are several if each holds a part of the batch."""


class RawInputs:
    """Reads the files of inputs, in the `forms` in which a target took them."""

    def __init__(
        self,
        sizes: Mapping[str, int],
        notes: list[str],
        forms: Mapping[str, RawForm],
        of_lists: Callable[[], Mapping[str, RawForm]] = dict,
    ) -> None:
        """`of_lists` gives the forms for the files of an input list, where `forms` has none."""
        self._forms = forms
        self._of_lists = cache(of_lists)
        self.seen: set[str] = set()
        self._sizes = sizes
        self._notes = notes

    def samples_in(self, file: Path, specs: list[InputSpec]) -> Iterator[Files]:
        """Those of an input list. Lines that hold part of a batch are gathered until it is full."""
        forms = {**self._of_lists(), **self._forms}
        lines = input_list.read(file, [spec.name for spec in specs], forms, self._notes)
        for number, first in enumerate(lines):
            listed = [spec for spec in specs if spec.name in first]
            parts = min(self._parts(first[spec.name], spec) for spec in listed)
            batch = [first, *islice(lines, parts - 1)]
            if any(line.keys() != first.keys() for line in batch):
                raise InputError(f"the lines of {file} do not all have the same inputs")
            if len(batch) == parts or has_free_batch(listed):
                yield {name: [line[name] for line in batch] for name in first}
                continue
            shortfall = f"{file} ends with {len(batch)} of the {parts} lines of a batch"
            if number == 0:
                raise InputError(f"{shortfall}, or its files are cut short; give a whole batch")
            self._notes.append(f"{shortfall}, which are not checked")

    def read_listed(self, files: Files, spec: InputSpec) -> NDArray[Any]:
        """An unused input that the target drops has no file, and is zeros."""
        form = self._form(spec.name, listed=True)
        if spec.name in files:
            return self.read(files[spec.name], spec, listed=True)
        if not form.unused:
            raise InputError(
                f"the input list has no file for {spec}, which the converted model does not take "
                "though the model's outputs depend on it; give all inputs in a .npz file"
            )
        shape = [self._sizes.get(d, 1) if isinstance(d, str) else d for d in spec.shape or ()]
        return np.zeros(shape, spec.dtype)

    def read(self, files: list[Path], spec: InputSpec, listed: bool) -> NDArray[Any]:
        """A `listed` file is float32 whatever the input's type, unless its size says otherwise."""
        self.seen.add(spec.name)
        form, file = self._form(spec.name, listed), files[0]
        size = file.stat().st_size * len(files)
        if listed and form.shape and has_free_batch([spec]):  # The last batch may be short.
            batch = form.shape[0] * len(files) // self._parts(file, spec)
            form = replace(form, shape=(batch, *form.shape[1:]))
        types = _types(spec, form, listed)
        shapes = [form.shape or self._shape(file, spec, size // t.itemsize) for t in types]
        fitting = [
            (dtype, shape)
            for dtype, shape in zip(types, shapes, strict=True)
            if math.prod(shape) * dtype.itemsize == size
        ]
        if not fitting:
            raise InputError(
                f"{file} has {size // len(files)} bytes, but the input {spec} needs "
                f"{math.prod(shapes[0]) * types[0].itemsize}; check its type and shape"
            )
        dtype, shape = fitting[0]
        if form.shape is None and form.order:
            shape = laid_out(shape, form.order)
        array = replace(form, shape=shape).read(files, dtype)
        if dtype == np.float32 and spec.dtype.kind in "iub" and np.any(array != np.rint(array)):
            return array.view(np.int32)  # Fractions show that these bytes are no floats.
        return array

    def _parts(self, file: Path, spec: InputSpec) -> int:
        """How many files like this one make a batch. One, if it can hold a whole sample."""
        form, size = self._form(spec.name, listed=True), file.stat().st_size
        shape = form.shape or spec.shape or ()
        extents = [extent for extent in shape if isinstance(extent, int)]
        if not size or not extents or len(extents) < len(shape):
            return 1
        wholes = [math.prod(extents) * dtype.itemsize for dtype in _types(spec, form, listed=True)]
        counts = [whole // size for whole in wholes if whole and whole % size == 0]
        counts = [count for count in counts if extents[0] % count == 0]
        if form.parts in counts:
            return form.parts
        return 1 if 1 in counts or not counts else counts[0]

    def _form(self, name: str, listed: bool) -> RawForm:
        if name in self._forms:
            return self._forms[name]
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


def has_free_batch(specs: Iterable[InputSpec]) -> bool:
    """Whether the first dimension of each is dynamic, so that the model takes a short batch."""
    return all(spec.shape and isinstance(spec.shape[0], str) for spec in specs)


def _types(spec: InputSpec, form: RawForm, listed: bool) -> list[np.dtype[Any]]:
    """The types that a file may hold, the likeliest first."""
    types = [_FLOAT, spec.dtype] if listed else [spec.dtype, _FLOAT]
    return [*types, form.dtype] if form.dtype else types
