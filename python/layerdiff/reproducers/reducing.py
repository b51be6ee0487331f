"""Smaller shapes and random values, for as long as a case still fails."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from .._core import InputError
from ..models.onnx.editing import QUANTISERS
from .case import Case
from .cutting import value_info
from .cutting_files import cut_file

Attempt = Callable[[Case], Case | None]
"""Returns the case with its new outputs, if it fails as before."""

_MOST_ATTEMPTS = 40
_LONGEST_SHAPE = 8  # A longer vector of int64 is taken for data.
_DRAWS_OF_ALL = 2  # One draw may miss the fault by chance.
Axis = tuple[str, int]


def _tensors(case: Case) -> dict[str, NDArray[Any]]:
    """What may be changed. The weights of two models would have to change together."""
    if case.original:
        return {**case.original.own_weights(), **case.inputs}
    weights = () if case.target_model else case.model.graph.initializer
    return {**{t.name: onnx.numpy_helper.to_array(t) for t in weights}, **case.inputs}


def _is_setting(array: NDArray[Any]) -> bool:
    """A scalar, a shape or a list of axes: a part of the operator, not data."""
    is_shape = array.ndim == 1 and array.size <= _LONGEST_SHAPE and array.dtype == np.int64
    return array.size <= 1 or is_shape


def _with(case: Case, changed: dict[str, NDArray[Any]], groups: dict[int, int]) -> Case | None:
    """None if the case is a file, and its format finds the change invalid."""

    def edited(original: onnx.ModelProto) -> onnx.ModelProto:
        model = onnx.ModelProto.FromString(original.SerializeToString())
        for tensor in model.graph.initializer:
            if tensor.name in changed:
                tensor.CopyFrom(onnx.numpy_helper.from_array(changed[tensor.name], tensor.name))
        for value in model.graph.input:
            if value.name in changed:
                shape = value_info(value.name, changed[value.name]).type.tensor_type.shape
                value.type.tensor_type.shape.CopyFrom(shape)
        for value in model.graph.output:
            value.ClearField("type")
        for attribute in (a for node in model.graph.node for a in node.attribute):
            if attribute.name == "group":
                attribute.i = groups.get(attribute.i, attribute.i)
        return model

    inputs = {name: changed.get(name, x) for name, x in case.inputs.items()}
    if case.original:
        weights = {name: x for name, x in changed.items() if name not in inputs}
        with suppress(InputError):
            cut = cut_file(case.original, inputs, case.original.outputs, weights)
            return replace(cut, random=case.random)
        return None
    target_model = edited(case.target_model) if case.target_model else None
    return replace(case, model=edited(case.model), target_model=target_model, inputs=inputs)


def _sliced(case: Case, axes: Collection[Axis], extent: int, size: int, tail: bool) -> Case | None:
    tensors, changed = _tensors(case), {}
    for name, axis in axes:
        kept = np.arange(size) + (extent - size if tail else 0)
        changed[name] = tensors[name] = np.take(tensors[name], kept, axis)
    for name, array in tensors.items():
        if name not in case.inputs and array.dtype == np.int64 and _is_setting(array):
            changed[name] = np.where(array == extent, size, array)
    return _with(case, changed, {extent: size})


def _groups(case: Case) -> Iterator[tuple[int, list[Axis]]]:
    """Sets of axes to shrink together, the longest first.

    Axes of one extent probably belong together, so all of them are tried first. Then come only
    those at one position of the inputs.
    """
    kernels = {n.input[1] for n in case.model.graph.node if n.op_type.startswith("Conv")}
    by_extent: dict[int, list[Axis]] = {}
    for name, array in _tensors(case).items():
        # Of a convolution's weights only the channels may shrink, not the window.
        extents = array.shape[:2] if name in kernels else array.shape
        for axis, extent in enumerate(extents):
            if extent > 1 and (name in case.inputs or not _is_setting(array)):
                by_extent.setdefault(extent, []).append((name, axis))
    for extent, axes in sorted(by_extent.items(), reverse=True):
        yield extent, axes
        for position in sorted({axis for name, axis in axes if name in case.inputs}):
            part = [(name, axis) for name, axis in axes if name in case.inputs and axis == position]
            if part != axes:
                yield extent, part


def _slices(extent: int) -> list[tuple[int, bool]]:
    """The sizes to try, each with whether the end of the axis is kept in place of its start."""
    # A fault at an edge depends on the extent's remainder, so each size keeps that by 2 or by 4.
    half = extent // 2
    if half % 2 != extent % 2:
        half += 1
    candidates = {2 - extent % 2, 4 + extent % 4, 16 + extent % 4, half}
    sizes = sorted(size for size in candidates if size < extent)
    slices = [(size, False) for size in sizes]
    if sizes:
        slices.append((sizes[-1], True))
    return slices


def shrink(case: Case, attempt: Attempt, is_valid: Callable[[Case], bool]) -> Case:
    """`is_valid` is cheap, and keeps cases that are no longer models from the target."""
    attempts = 0
    failed: set[tuple[int, tuple[Axis, ...]]] = set()

    def smaller(extent: int, axes: list[Axis]) -> Case | None:
        nonlocal attempts
        for size, tail in _slices(extent):
            candidate = _sliced(case, axes, extent, size, tail)
            if attempts < _MOST_ATTEMPTS and candidate and is_valid(candidate):
                attempts += 1
                if found := attempt(candidate):
                    return found
        failed.add((extent, tuple(axes)))
        return None

    while True:
        for extent, axes in _groups(case):
            if (extent, tuple(axes)) not in failed and (found := smaller(extent, axes)):
                case = found
                break
        else:
            return case


def private(case: Case) -> list[str]:
    """The inputs and weights that still hold the user's values."""
    if case.original and not case.target_model:
        data = [name for name, x in case.original.own_weights().items() if not _is_setting(x)]
        return [name for name in (*case.inputs, *data) if name not in case.random]
    zero_points = {
        name for n in case.executed.graph.node if n.op_type in QUANTISERS for name in n.input[2:]
    }
    weights = list(case.model.graph.initializer)
    if case.target_model:
        weights += case.target_model.graph.initializer
    data = [
        t.name
        for t in weights
        if t.name not in zero_points and not _is_setting(onnx.numpy_helper.to_array(t))
    ]
    return [name for name in dict.fromkeys([*case.inputs, *data]) if name not in case.random]


def _like(array: NDArray[Any], random: np.random.Generator) -> NDArray[Any]:
    """Random values that give away only the range of the original, and of floats only one digit."""
    if "float" not in array.dtype.name:
        low, high = (int(x) for x in (array.min(), array.max()))
        kind = np.uint64 if array.dtype == np.uint64 else np.int64
        drawn = random.integers(low, high, array.shape, kind, endpoint=True)
        return np.asarray(drawn).astype(array.dtype)
    values = array.astype(np.float64)
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    mean, spread, least = (float(f"{x:.0e}") for x in (values.mean(), values.std(), values.min()))
    noise = random.normal(mean, spread or abs(mean) / 8, array.shape)
    return np.asarray(np.abs(noise) if least >= 0 else noise).astype(array.dtype)


def randomise(case: Case, attempt: Attempt) -> Case:
    """Replaces all tensors at once if the fault survives that, and otherwise as many as it can."""
    random = np.random.default_rng(0)
    tensors = _tensors(case)
    names = [name for name in private(case) if name in tensors and tensors[name].size]

    def tried(chosen: list[str]) -> Case | None:
        with np.errstate(all="ignore"):
            candidate = _with(case, {name: _like(tensors[name], random) for name in chosen}, {})
        return candidate and attempt(replace(candidate, random=case.random | set(chosen)))

    for _ in range(_DRAWS_OF_ALL):
        if found := tried(names):
            return found
    if len(names) > 1:
        largest_first = sorted(names, key=lambda name: -tensors[name].size)
        for name in largest_first[:_MOST_ATTEMPTS]:
            case = tried([name]) or case
    return case
