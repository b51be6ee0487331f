"""Convolutions, pooling and resampling. LiteRT has the channels last, and ONNX has them first."""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import Padding

from ....contracts.raw_form import channel_first
from ...onnx.building import Inexpressible
from ..step import Rule, Step
from ..tensors import MOST_ELEMENTS

_IMAGE_AXES, _VOLUME_AXES = "HW", "DHW"  # As the names of the options have them.
_FILTERS_FIRST = (0, 3, 1, 2)  # From [outputs, height, width, inputs].
_CHANNELS_FIRST = (3, 0, 1, 2)  # The same with the last axis in front.
_VOLUME_FILTERS_FIRST = (4, 3, 0, 1, 2)  # From [depth, height, width, inputs, outputs].
_SPATIAL = slice(1, -1)
_LONGEST_LISTED = 1 << 14  # Pixels along an axis.


def _on_image(step: Step, op: str, *others: str, data: int = 0, **attributes: Any) -> str:
    rank = step.rank(data)
    result = step.add(op, step.operand(data, channel_first(rank)), *others, **attributes)
    return step.transposed(result, (0, *range(2, rank), 1))


def _positive(
    step: Step, pattern: str, axes: Iterable[str], default: int | None = None
) -> list[int]:
    values = [step.option(pattern.format(axis), default) for axis in axes]
    if min(values) < 1:
        raise ValueError(f"its {pattern.format('')} is {values}")
    return values


def _padding(size: int, reach: int, stride: int) -> tuple[int, int]:
    """What SAME adds to an axis, so that it has size / stride windows. An odd one goes at the end."""
    total = max((math.ceil(size / stride) - 1) * stride + reach - size, 0)
    return total // 2, total - total // 2


def _window(step: Step, kernel: list[int], axes: str, dilations: list[int]) -> dict[str, Any]:
    strides = _positive(step, "stride{}", axes)
    reaches = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    if min(kernel) < 1 or math.prod(reaches) > MOST_ELEMENTS:
        raise ValueError(f"its window is {reaches}")
    window: dict[str, Any] = {"kernel_shape": kernel, "strides": strides}
    if step.option("padding") != Padding.SAME:
        return window | {"pads": [0, 0] * len(axes)}
    if None in step.shape()[_SPATIAL]:
        return window | {"auto_pad": "SAME_UPPER"}
    ends = [_padding(*x) for x in zip(step.fixed_shape(0, _SPATIAL), reaches, strides, strict=True)]
    return window | {"pads": [start for start, _ in ends] + [end for _, end in ends]}


def _convolution(order: tuple[int, ...], axes: str = _IMAGE_AXES) -> Rule:
    def express(step: Step) -> str:
        stored = step.fixed_shape(1)
        _, per_group, *kernel = (stored[axis] for axis in order)
        (channels,) = step.fixed_shape(0, slice(-1, None))
        if channels % per_group:
            raise ValueError(f"it has {channels} channels, and weights for {per_group}")
        dilations = _positive(step, "dilation{}Factor", axes, 1)
        window = _window(step, kernel, axes, dilations)
        weights, bias = step.operand(1, order), step.bias(2, 0, 1)
        groups = channels // per_group
        return _on_image(step, "Conv", weights, bias, group=groups, dilations=dilations, **window)

    return Rule(express)


def _transposed_convolution(step: Step) -> str:
    """Its padding is that of the convolution which leads from its result back to its data."""
    strides = _positive(step, "stride{}", _IMAGE_AXES)
    kernel, wanted = step.fixed_shape(1, _SPATIAL), step.integers(0)[_SPATIAL]
    is_same = step.option("padding") == Padding.SAME
    starts, ends = [], []
    for size, result, k, s in zip(
        step.fixed_shape(2, _SPATIAL), wanted, kernel, strides, strict=True
    ):
        starts.append(_padding(result, k, s)[0] if is_same else 0)
        ends.append((size - 1) * s + k - starts[-1] - result)
    if any(-end >= stride for end, stride in zip(ends, strides, strict=True)):
        raise Inexpressible("its result is larger than its strides explain")
    return _on_image(
        step,
        "ConvTranspose",
        step.operand(1, _CHANNELS_FIRST),
        step.bias(3, 2, 1),
        data=2,
        kernel_shape=kernel,
        strides=strides,
        pads=starts + [max(end, 0) for end in ends],
        output_padding=[max(-end, 0) for end in ends],
    )


def _pool(op: str) -> Rule:
    def express(step: Step) -> str:
        kernel = [step.option("filterHeight"), step.option("filterWidth")]
        return _on_image(step, op, **_window(step, kernel, _IMAGE_AXES, [1, 1]))

    return Rule(express).keeping_codes()


def _nearest_sources(size: int, result: int, grid: str, number: Any) -> list[int]:
    """Computed with the type `number`."""
    if grid == "align_corners" and result > 1:
        scale, before, after = number(size - 1) / number(result - 1), 0.0, 0.5
    else:
        scale, before, after = number(size) / number(result), 0.5 * (grid == "half_pixel"), 0
    return [
        min(math.floor(float(number(i + before) * scale) + after), size - 1) for i in range(result)
    ]


def _picked_in_float32(step: Step, grid: str) -> str | None:
    """LiteRT defines the nearest pixel by a scale in float32, and ONNX by an exact one. For the few
    sizes where that differs, such as 2 to 82, the pixels are listed."""
    if not step.is_constant(1) or None in step.shape()[_SPATIAL]:
        return None
    sizes = list(zip(step.fixed_shape(0, _SPATIAL), step.integers(1), strict=True))
    if not all(0 < result <= _LONGEST_LISTED for _, result in sizes):
        return None
    rounded, exact = (
        [_nearest_sources(*x, grid, n) for x in sizes] for n in (np.float32, Fraction)
    )
    if rounded == exact:
        return None
    x = step.operand()
    for axis, sources in enumerate(rounded, 1):
        x = step.add("Gather", x, step.constant(sources), axis=axis)
    return x


def _resize(mode: str) -> Rule:
    def express(step: Step) -> str:
        corners, centres = (
            step.option("alignCorners", False),
            step.option("halfPixelCenters", False),
        )
        if corners and centres:
            raise Inexpressible("it both aligns the corners and centres the pixels")
        grid = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
        if mode == "nearest" and (picked := _picked_in_float32(step, grid)):
            return picked
        attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": grid}
        if mode == "nearest":
            attributes["nearest_mode"] = "floor" if grid == "asymmetric" else "round_prefer_ceil"
        return _on_image(step, "Resize", "", "", step.indices(1), axes=[2, 3], **attributes)

    return Rule(express).keeping_codes()


def _local_response(step: Step) -> str:
    """ONNX divides alpha by the window's size, and LiteRT does not."""
    size = 2 * step.option("radius") + 1
    alpha, beta, bias = (step.option(name) for name in ("alpha", "beta", "bias"))
    return _on_image(step, "LRN", size=size, alpha=alpha * size, beta=beta, bias=bias)


def _blocks(op: str) -> Rule:
    def express(step: Step) -> str:
        (size,) = _positive(step, "{}Size", ["block"])
        return _on_image(step, op, blocksize=size)

    return Rule(express).keeping_codes()


RULES = {
    "AVERAGE_POOL_2D": _pool("AveragePool"),
    "CONV_2D": _convolution(_FILTERS_FIRST),
    "CONV_3D": _convolution(_VOLUME_FILTERS_FIRST, _VOLUME_AXES),
    "DEPTHWISE_CONV_2D": _convolution(_CHANNELS_FIRST),
    "DEPTH_TO_SPACE": _blocks("DepthToSpace"),
    "LOCAL_RESPONSE_NORMALIZATION": Rule(_local_response),
    "MAX_POOL_2D": _pool("MaxPool"),
    "RESIZE_BILINEAR": _resize("linear"),
    "RESIZE_NEAREST_NEIGHBOR": _resize("nearest"),
    "SPACE_TO_DEPTH": _blocks("SpaceToDepth"),
    "TRANSPOSE_CONV": Rule(_transposed_convolution),
}
