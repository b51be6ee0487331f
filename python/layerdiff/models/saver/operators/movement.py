"""Operators that move or pick elements."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from ...onnx.building import Inexpressible
from ..step import Rule, Step

_REDUCTIONS = ("none", "add", "mul", "max")


def _reshape(step: Step) -> None:
    step.ignore("axis", "axes")
    step.result("Reshape", step.operand(0), step.constant(step.result_shape))


def _transpose(step: Step) -> None:
    step.result("Transpose", step.operand(0), perm=step.integers("perm"))


def _concat(step: Step) -> None:
    step.result("Concat", *step.operands(), axis=step.integer("axis", -1))


def _pack(step: Step) -> None:
    axis, shape = step.integer("axis"), list(step.result_shape)
    shape[axis] = 1
    parts = [step.operand(index, shape=shape) for index in range(len(step.node.inputs))]
    step.result("Concat", *parts, axis=axis)


def _split(step: Step) -> None:
    axis = step.integer("axis", 0)
    step.ignore("split_index")
    sizes = [output.shape[axis] for output in step.node.outputs]
    step.result("Split", step.operand(0), step.constant(sizes), axis=axis)


def _unpack(step: Step) -> None:
    sizes = step.constant([1] * len(step.node.outputs))
    step.result("Split", step.operand(0), sizes, reshaped=True, axis=step.integer("axis"))


def _strided_slice(step: Step) -> None:
    """Each axis has a start, an end and a stride. An end of -1 lies before the first element."""
    step.require("new_axes_mask")
    open_starts, open_ends = step.integer("begin_mask", 0), step.integer("end_mask", 0)
    shrunk = step.integer("shrink_axes", 0)
    ranges = np.reshape(step.integers("ranges"), (-1, 3)).tolist()
    slices = []
    for axis, (extent, (start, end, stride)) in enumerate(zip(step.shape(), ranges, strict=True)):
        bit = 1 << axis
        if open_starts & bit:
            start = 0 if stride > 0 else extent - 1
        if open_ends & bit:
            end = extent if stride > 0 else -1
        if shrunk & bit:
            end, stride = start + 1, 1
        if end == -1 and stride < 0:
            end = -extent - 1
        slices.append((start, end, axis, stride))
    lists = [step.constant(column) for column in zip(*slices, strict=True)]
    step.result("Slice", step.operand(0), *lists, reshaped=bool(shrunk))


def _pad(step: Step) -> None:
    mode = step.choice("scheme", ("constant", None, "reflect", "edge"), None)
    amounts = step.integers("pad_amount")
    value, encoding = step.parameter("pad_constant_value", 0.0), step.tensor(0).encoding
    if encoding and isinstance(value, int):  # It is a code.
        value = (value - encoding.zero_points[0]) * encoding.scales[0]
    x = step.operand(0)
    filler = step.constant(value, step.builder.dtype(x)) if value else ""
    step.result("Pad", x, step.constant(amounts[::2] + amounts[1::2]), filler, mode=mode)


def _tile(step: Step) -> None:
    step.result("Tile", step.operand(0), step.constant(step.integers("multiples")))


def _gather(op: str, step: Step) -> None:
    """QNN has no scalars, so a single index may leave an axis that the result lacks."""
    axis = step.integer("axis", 0)
    is_signed = step.tensor(1).dtype in (np.int32, np.int64)
    indices = step.codes(1) if is_signed else step.indices(1)
    step.result(op, step.operand(0), indices, reshaped=True, axis=axis)


def _gather_nd(step: Step) -> None:
    batch = step.integer("batch_dims", 0)
    step.result("GatherND", step.operand(0), step.indices(1), reshaped=True, batch_dims=batch)


def _scatter_nd(step: Step) -> None:
    operands = step.operand(0), step.indices(1), step.operand(2)
    step.result("ScatterND", *operands, reduction=step.choice("reduction", _REDUCTIONS))


def _scatter_elements(step: Step) -> None:
    operands = step.operand(0), step.indices(1), step.operand(2)
    reduction = step.choice("reduction", _REDUCTIONS)
    step.result("ScatterElements", *operands, axis=step.integer("axis", 0), reduction=reduction)


def _channel_shuffle(step: Step) -> None:
    shape, groups = step.shape(), step.integer("num_groups")
    axis = step.integer("axis", -1) % len(shape)
    split = (math.prod(shape[:axis]), groups, shape[axis] // groups, math.prod(shape[axis + 1 :]))
    step.result("Transpose", step.operand(0, shape=split), reshaped=True, perm=[0, 2, 1, 3])


def _extreme_index(op: str, step: Step) -> None:
    axis, keeps = step.integer("axis"), step.integer("keep_dims", 0)
    step.result(op, step.operand(0), reshaped=True, axis=axis, keepdims=keeps)


def _top_k(step: Step) -> None:
    count = step.constant([step.integer("k")])
    step.result("TopK", step.operand(0), count, largest=step.integer("largest", 1))


def _one_hot(step: Step) -> None:
    if step.node.outputs[0].encoding:
        raise Inexpressible("its result is quantised")
    depth = step.constant(step.integer("depth"))
    values = step.real_constant([step.number("off_value", 0), step.number("on_value", 1)])
    step.result("OneHot", step.indices(0), depth, values, axis=step.integer("axis", -1))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Reshape", "Squeeze", "ExpandDims"), _reshape),
    "Transpose": _transpose,
    "Concat": _concat,
    "Pack": _pack,
    "Split": _split,
    "UnPack": _unpack,
    "StridedSlice": _strided_slice,
    "Pad": _pad,
    "Tile": _tile,
    "Gather": partial(_gather, "Gather"),
    "GatherElements": partial(_gather, "GatherElements"),
    "GatherNd": _gather_nd,
    "ScatterNd": _scatter_nd,
    "ScatterElements": _scatter_elements,
    "ChannelShuffle": _channel_shuffle,
    "Argmax": partial(_extreme_index, "ArgMax"),
    "Argmin": partial(_extreme_index, "ArgMin"),
    "TopK": _top_k,
    "OneHot": _one_hot,
}
