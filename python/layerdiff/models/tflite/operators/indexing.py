"""Operators that pick or replace some of a tensor's elements."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ...onnx.building import Inexpressible
from ..step import Rule, Step

_FAR = 1 << 62  # Beyond the end of any axis.


def sliced(step: Step, x: str, parts: Mapping[int, slice]) -> str:
    """Python's slices, by axis. ONNX reads negative and far indices as Python does."""
    if not parts:
        return x
    starts, ends, strides = [], [], []
    for part in parts.values():
        stride = 1 if part.step is None else part.step
        first, last = (0, _FAR) if stride > 0 else (-1, -_FAR)
        starts.append(first if part.start is None else part.start)
        ends.append(last if part.stop is None else part.stop)
        strides.append(stride)
    return step.add("Slice", x, *map(step.constant, (starts, ends, list(parts), strides)))


def _slice(step: Step) -> str:
    """A size of -1 takes the rest."""
    if step.is_constant(1, 2):
        pairs = zip(step.integers(1), step.integers(2), strict=True)
        parts = [slice(start, None if size < 0 else start + size) for start, size in pairs]
        return sliced(step, step.operand(), dict(enumerate(parts)))
    starts, sizes = step.indices(1), step.indices(2)
    takes_rest = step.add("Less", sizes, step.constant(0))
    ends = step.add("Where", takes_rest, step.constant(_FAR), step.add("Add", starts, sizes))
    return step.add("Slice", step.operand(), starts, ends)


def _flagged(step: Step, mask: str, count: int) -> list[bool]:
    return [bool(step.option(mask, 0) >> i & 1) for i in range(count)]


def _strided_slice(step: Step) -> str:
    """Entry i of the operands is a slice, unless a mask makes it an index, a new axis or `...`."""
    strides = step.integers(3)
    count = len(strides)
    no_begin, no_end, is_ellipsis, is_new, is_index = (
        _flagged(step, f"{mask}Mask", count)
        for mask in ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")
    )
    if not step.is_constant(1, 2):
        if any((*is_ellipsis, *is_new, *is_index)) or step.option("offset", False):
            raise Inexpressible("its bounds are computed, and it adds or drops axes")
        return _computed_slice(step, strides, no_begin, no_end)

    begins, ends = step.integers(1), step.integers(2)
    if step.option("offset", False):
        ends = [begin + end for begin, end in zip(begins, ends, strict=True)]
    named = sum(not (new or dots) for new, dots in zip(is_new, is_ellipsis, strict=True))
    parts: dict[int, slice] = {}
    dropped: list[int] = []
    added: list[int] = []
    axis = 0
    for i in range(count):
        if is_ellipsis[i]:
            axis += step.rank() - named
            continue
        if is_new[i]:
            added.append(axis - len(dropped) + len(added))
            continue
        begin = None if no_begin[i] else begins[i]
        if is_index[i]:
            parts[axis] = slice(begin or 0, (begin or 0) + 1 or None)
            dropped.append(axis)
        else:
            parts[axis] = slice(begin, None if no_end[i] else ends[i], strides[i])
        axis += 1
    x = sliced(step, step.operand(), parts)
    x = step.add("Squeeze", x, step.constant(dropped)) if dropped else x
    return step.add("Unsqueeze", x, step.constant(added)) if added else x


def _computed_slice(
    step: Step, strides: list[int], no_begin: list[bool], no_end: list[bool]
) -> str:
    def bound(index: int, is_open: list[bool], forwards: int, backwards: int) -> str:
        limits = step.constant([forwards if stride > 0 else backwards for stride in strides])
        return step.add("Where", step.constant(is_open, bool), limits, step.indices(index))

    starts, ends = bound(1, no_begin, 0, -1), bound(2, no_end, _FAR, -_FAR)
    axes = step.constant(range(len(strides)))
    return step.add("Slice", step.operand(), starts, ends, axes, step.constant(strides))


def _reverse(step: Step) -> str:
    return sliced(step, step.operand(), dict.fromkeys(step.integers(1), slice(None, None, -1)))


def _gather(step: Step) -> str:
    x, indices = step.operand(), step.indices(1)
    axis, batch_axes = step.option("axis", 0), step.option("batchDims", 0)
    if batch_axes == 0:
        return step.add("Gather", x, indices, axis=axis)
    batch_axes += step.rank(1) if batch_axes < 0 else 0
    if axis % step.rank() != batch_axes:
        raise Inexpressible("its axis does not follow its batch axes")
    rows = step.add("Unsqueeze", indices, step.constant([-1]))
    return step.add("GatherND", x, rows, batch_dims=batch_axes)


def _one_hot(step: Step) -> str:
    """An index outside the depth sets nothing. ONNX's OneHot would count a negative one from the end."""
    rank = step.rank()
    axis = step.option("axis", 0) % (rank + 1)
    (depth,) = step.integers(1)
    every = step.add("Range", step.constant(0), step.constant(depth), step.constant(1))
    places = step.reshaped(every, [-1] + [1] * (rank - axis))
    is_on = step.add("Equal", step.add("Unsqueeze", step.indices(0), step.constant([axis])), places)
    return step.add("Where", is_on, step.operand(2), step.operand(3))


def _update_slice(step: Step) -> str:
    """The start is moved back as far as the update needs to fit. The update is padded to the whole
    size, and so is a mask that says where it lies."""
    whole, part = step.fixed_shape(0), step.fixed_shape(1)
    room = step.constant(np.subtract(whole, part))
    before = step.add("Min", step.add("Max", step.indices(2), step.constant(0)), room)
    amounts = step.add("Concat", before, step.add("Sub", room, before), axis=0)
    inside = step.add("Expand", step.constant(True, bool), step.constant(part))
    mask, update = step.add("Pad", inside, amounts), step.add("Pad", step.operand(1), amounts)
    return step.add("Where", mask, update, step.operand())


_COPYING = {
    "GATHER": _gather,
    "GATHER_ND": lambda step: step.add("GatherND", step.operand(), step.indices(1)),
    "REVERSE_V2": _reverse,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
}

RULES = {
    **{kind: Rule(express).keeping_codes() for kind, express in _COPYING.items()},
    "DYNAMIC_UPDATE_SLICE": Rule(_update_slice),
    "EMBEDDING_LOOKUP": Rule(
        lambda step: step.add("Gather", step.operand(1), step.indices(0))
    ).keeping_codes(1),
    "ONE_HOT": Rule(_one_hot),
}
