"""Operators that rearrange, join, pad or make tensors."""

from __future__ import annotations

import math

import numpy as np
from ai_edge_litert.schema_py_generated import MirrorPadMode

from ..flatbuffer import listed
from ..step import Rule, Step
from ..tensors import MOST_AXES
from .indexing import sliced


def _reshape(step: Step) -> str:
    """The shape is an operand of one axis, or else an option. Old files say [0] for a scalar."""
    if step.has(1) and step.rank(1) == 1 and step.tensor(1).dtype == np.int32:
        if not step.is_constant(1):
            return step.add("Reshape", step.operand(), step.indices(1), allowzero=1)
        shape = step.integers(1)
    else:
        shape = listed(step.option("newShape", ())[: MOST_AXES + 1])
        shape = [] if shape == [0] else shape
    is_fixed = None not in step.shape() and -1 not in shape
    if is_fixed and math.prod(shape) != math.prod(step.fixed_shape()):
        raise ValueError(f"{step.fixed_shape()} cannot become {shape}")
    return step.reshaped(step.operand(), shape)


def _transpose(step: Step) -> str:
    order = [axis + step.rank() if axis < 0 else axis for axis in step.integers(1)]
    if sorted(order) != list(range(step.rank())):
        raise ValueError(f"{order} is no order of its axes")
    return step.add("Transpose", step.operand(), perm=order) if order else step.operand()


def _squeeze(step: Step) -> str:
    axes = listed(step.option("squeezeDims", ())[:MOST_AXES])
    return step.add("Squeeze", step.operand(), step.constant(axes) if axes else "")


def _pack(step: Step) -> str:
    axis = step.option("axis", 0)
    rows = [step.add("Unsqueeze", x, step.constant([axis])) for x in step.operands()]
    return step.add("Concat", *rows, axis=axis)


def _unpack(step: Step) -> list[str]:
    axis, count = step.option("axis", 0), len(step.operator.outputs)
    rows = step.add_several(count, "Split", step.operand(), axis=axis, num_outputs=count)
    return [step.add("Squeeze", row, step.constant([axis])) for row in rows]


def _split(step: Step) -> list[str]:
    count = len(step.operator.outputs)
    return step.add_several(count, "Split", step.operand(1), axis=step.axis(0), num_outputs=count)


def _split_by_sizes(step: Step) -> list[str]:
    """One size may be -1, for the rest."""
    sizes, axis = step.integers(1), step.axis(2)
    if -1 in sizes:
        (extent,) = step.fixed_shape(0, slice(axis, axis + 1 or None))
        sizes[sizes.index(-1)] = extent - sum(sizes) - 1
    return step.add_several(len(sizes), "Split", step.operand(), step.constant(sizes), axis=axis)


def _amounts(step: Step) -> str:
    """LiteRT lists both ends of each axis, and ONNX all starts before all ends."""
    if step.is_constant(1):
        amounts = step.integers(1)
        return step.constant(amounts[::2] + amounts[1::2])
    return step.reshaped(step.transposed(step.indices(1), (1, 0)), [-1])


def _pad(step: Step) -> str:
    value = ""
    if step.has(2):
        value = step.operand(2) if step.rank(2) == 0 else step.reshaped(step.operand(2), [])
    return step.add("Pad", step.operand(), _amounts(step), value)


def _mirror_pad(step: Step) -> str:
    """SYMMETRIC repeats the edge, which ONNX's Pad cannot."""
    x = step.operand()
    if step.option("mode", MirrorPadMode.REFLECT) == MirrorPadMode.REFLECT:
        return step.add("Pad", x, _amounts(step), mode="reflect")
    amounts = step.integers(1)
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        parts = [x]
        if before:
            parts.insert(0, sliced(step, x, {axis: slice(before - 1, None, -1)}))
        if after:
            parts.append(sliced(step, x, {axis: slice(None, -after - 1, -1)}))
        x = step.add("Concat", *parts, axis=axis) if len(parts) > 1 else x
    return x


def _space_to_batch(step: Step) -> str:
    """Each place inside a block becomes a batch of its own."""
    blocks, amounts = step.integers(1), step.integers(2)
    count = len(blocks)
    padded = step.add(
        "Pad", step.operand(), step.constant([0, *amounts[::2], 0, 0, *amounts[1::2], 0])
    )
    *sizes, channels = step.fixed_shape(0, slice(1, None))
    outer = [(n + sum(amounts[2 * i : 2 * i + 2])) // blocks[i] for i, n in enumerate(sizes)]
    both = [extent for pair in zip(outer, blocks, strict=True) for extent in pair]
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
    moved = step.transposed(step.reshaped(padded, [-1, *both, channels]), order)
    return step.reshaped(moved, [-1, *outer, channels])


def _batch_to_space(step: Step) -> str:
    blocks, crops = step.integers(1), step.integers(2)
    count = len(blocks)
    *sizes, channels = step.fixed_shape(0, slice(1, None))
    apart = step.reshaped(step.operand(), [*blocks, -1, *sizes, channels])
    order = [count, *(axis for i in range(count) for axis in (count + 1 + i, i)), 2 * count + 1]
    whole = [size * block for size, block in zip(sizes, blocks, strict=True)]
    joined = step.reshaped(step.transposed(apart, order), [-1, *whole, channels])
    kept = {i + 1: slice(crops[2 * i], n - crops[2 * i + 1]) for i, n in enumerate(whole)}
    return sliced(step, joined, kept)


def _zeros_like(step: Step) -> str:
    x = step.operand()
    return step.add("Expand", step.like(x, 0), step.add("Shape", x))


def _range(step: Step) -> str:
    return step.add("Range", *step.operands())


_COPYING = {
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "BROADCAST_TO": lambda step: step.add("Expand", step.operand(), step.indices(1)),
    "EXPAND_DIMS": lambda step: step.add(
        "Unsqueeze", step.operand(), step.constant([step.axis(1)])
    ),
    "MIRROR_PAD": _mirror_pad,
    "PAD": _pad,
    "PADV2": _pad,
    "RESHAPE": _reshape,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SQUEEZE": _squeeze,
    "TILE": lambda step: step.add("Tile", step.operand(), step.indices(1)),
    "TRANSPOSE": _transpose,
}

RULES = {
    **{kind: Rule(express).keeping_codes() for kind, express in _COPYING.items()},
    "CONCATENATION": Rule(
        lambda step: step.add("Concat", *step.operands(), axis=step.option("axis", 0))
    ),
    "FILL": Rule(lambda step: step.add("Expand", step.operand(1), step.indices(0))),
    "PACK": Rule(_pack),
    "RANGE": Rule(_range),
    "SHAPE": Rule(lambda step: step.add("Shape", step.builder.as_held(step.tensor(0)))),
    "SPLIT": Rule(_split).keeping_codes(1),
    "SPLIT_V": Rule(_split_by_sizes).keeping_codes(),
    "UNPACK": Rule(_unpack).keeping_codes(),
    "ZEROS_LIKE": Rule(_zeros_like),
}
