"""Softmax and the normalisations."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from ....contracts.raw_form import channel_first
from ...onnx.building import Inexpressible
from ..step import Rule, Step
from .layout import inverse, on_image

_L2_EPSILON = np.float32(1e-12)  # QNN's default.


def _softmax(op: str, step: Step) -> None:
    x, beta = step.operand(0), step.number("beta", 1)
    if beta != 1:
        x = step.inner("Mul", x, step.real_constant(beta))
    step.result(op, x, axis=step.integer("axis", -1))


def _first_of_last_axes(step: Step) -> int:
    rank = len(step.shape())
    axes = sorted(axis % rank for axis in step.integers("axes"))
    if axes != list(range(axes[0], rank)):
        raise Inexpressible("it does not normalise the last axes")
    return axes[0]


def _gain_and_shift(step: Step, shape: tuple[int, ...]) -> list[str]:
    return [
        step.operand(index, shape=shape) if step.has(index) else step.real_constant(default)
        for index, default in ((1, np.ones(shape)), (2, np.zeros(shape)))
    ]


def _layer_norm(step: Step) -> None:
    axis = _first_of_last_axes(step)
    shape = step.shape()[axis:]
    gain = step.operand(1, shape=shape) if step.has(1) else step.real_constant(np.ones(shape))
    shift = step.operand(2, shape=shape) if step.has(2) else ""
    epsilon = step.number("epsilon", 1e-3)
    step.result("LayerNormalization", step.operand(0), gain, shift, axis=axis, epsilon=epsilon)


def _is_zero(step: Step, index: int) -> bool:
    tensor = step.tensor(index)
    zero = tensor.encoding.zero_points[0] if tensor.encoding else 0
    return tensor.is_static and bool(np.all(tensor.values() == zero))


def _rms_norm(step: Step) -> None:
    axis = _first_of_last_axes(step)
    shape = step.shape()[axis:]
    gain = step.operand(1, shape=shape) if step.has(1) else step.real_constant(np.ones(shape))
    epsilon = step.number("epsilon", 1e-6)
    (y,) = step.principal(
        "RMSNormalization", [step.operand(0), gain], 1, axis=axis, epsilon=epsilon
    )
    if step.has(2) and not _is_zero(step, 2):
        y = step.inner("Add", y, step.operand(2))
    step.finish(y, step.node.outputs[0])


def _instance_norm(step: Step) -> None:
    step.require("mode")
    step.require("region")
    step.require("normalize_variance", 1)
    operands = _gain_and_shift(step, step.shape()[-1:])
    on_image(step, "InstanceNormalization", *operands, epsilon=step.number("epsilon", 1e-12))


def _group_norm(step: Step) -> None:
    """In the steps that exporters write, since Qualcomm's provider refuses ONNX's own operator."""
    batch, *extents, channels = step.shape()
    groups, there = step.integer("group", 1), channel_first(len(step.shape()))
    x = step.operand(0, there, (batch, groups, math.prod(extents) * channels // groups))
    plain = step.real_constant(np.ones(groups)), step.real_constant(np.zeros(groups))
    epsilon = step.number("epsilon", 1e-5)
    (y,) = step.principal("InstanceNormalization", [x, *plain], 1, epsilon=epsilon)
    y = step.moved(step.moved(y, shape=(batch, channels, *extents)), inverse(there))
    gain, shift = _gain_and_shift(step, (channels,))
    step.finish(step.inner("Add", step.inner("Mul", y, gain), shift), step.node.outputs[0])


def _batch_norm(step: Step) -> None:
    """The mean and the variance are already folded into the gain and the shift."""
    channels = step.shape()[-1:]
    mean, variance = step.real_constant(np.zeros(channels)), step.real_constant(np.ones(channels))
    operands = _gain_and_shift(step, channels)
    on_image(step, "BatchNormalization", *operands, mean, variance, epsilon=0.0)


def _l2_norm(step: Step) -> None:
    """QNN's epsilon bounds the norm from below, so the default matters only next to zero."""
    axes = step.integers("axes", [step.integer("axis", -1)])
    if len(axes) != 1 or np.float32(step.number("epsilon", 0)) > _L2_EPSILON:
        raise Inexpressible("it has several axes, or its own epsilon")
    step.result("LpNormalization", step.operand(0), axis=axes[0], p=2)


def _local_response(step: Step) -> None:
    """ONNX divides alpha by the size of the window, and QNN does not."""
    step.require("region")
    size = 2 * step.integer("radius") + 1
    on_image(
        step,
        "LRN",
        size=size,
        alpha=step.number("alpha", 1) * size,
        beta=step.number("beta", 0.5),
        bias=step.number("bias", 1),
    )


RULES: dict[str, Rule] = {
    "Softmax": partial(_softmax, "Softmax"),
    "LogSoftmax": partial(_softmax, "LogSoftmax"),
    "LayerNorm": _layer_norm,
    "RmsNorm": _rms_norm,
    "InstanceNorm": _instance_norm,
    "GroupNorm": _group_norm,
    "Batchnorm": _batch_norm,
    "L2Norm": _l2_norm,
    "Lrn": _local_response,
}
