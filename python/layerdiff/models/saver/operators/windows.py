"""Convolutions, pooling and resampling."""

from __future__ import annotations

from functools import partial
from typing import Any

from ...onnx.building import Inexpressible
from ..step import Rule, Step
from .layout import on_image


def _window(step: Step) -> dict[str, Any]:
    """QNN lists both ends of each axis, and ONNX all starts before all ends."""
    amounts = step.integers("pad_amount")
    return {"strides": step.integers("stride"), "pads": amounts[::2] + amounts[1::2]}


def _convolution(step: Step, depthwise: bool = False) -> None:
    """The weights are [kernel..., inputs of a group, outputs]."""
    *kernel, _, _ = step.shape(1)
    axes = len(kernel)
    step.require("reuse_sparse_indices")
    step.require("reuse_sparse_indicies")  # So it is spelt for Conv3d.
    on_image(
        step,
        "Conv",
        step.operand(1, (axes + 1, axes, *range(axes))),
        step.bias(2),
        kernel_shape=kernel,
        group=step.shape()[-1] if depthwise else step.integer("group", 1),
        dilations=step.integers("dilation", [1] * axes),
        **_window(step),
    )


def _transposed_convolution(step: Step) -> None:
    *kernel, _, _ = step.shape(1)
    axes, groups, channels = len(kernel), step.integer("group", 1), step.shape()[-1]
    if groups != 1 and not groups == channels == step.result_shape[-1]:
        raise Inexpressible("it has groups of several channels")
    shape = (channels, step.result_shape[-1] // groups, *kernel)
    on_image(
        step,
        "ConvTranspose",
        step.operand(1, (axes, axes + 1, *range(axes)), shape),
        step.bias(2),
        kernel_shape=kernel,
        group=groups,
        dilations=step.integers("dilation", [1] * axes),
        output_padding=step.integers("output_padding", [0] * axes),
        **_window(step),
    )


def _pool(op: str, step: Step) -> None:
    attributes = {"ceil_mode": step.choice("rounding_mode", (0, 1)), **_window(step)}
    if op == "AveragePool":
        attributes["count_include_pad"] = step.integer("count_pad_for_edges", 0)
    on_image(step, op, kernel_shape=step.integers("filter_size"), **attributes)


def _resized(step: Step, **attributes: Any) -> None:
    batch, *extents, channels = step.result_shape
    on_image(step, "Resize", "", "", step.constant([batch, channels, *extents]), **attributes)


def _resize(step: Step) -> None:
    coordinates = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    roundings = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    _resized(
        step,
        mode=step.choice("interpolation_mode", ("nearest", "linear", "cubic")),
        coordinate_transformation_mode=step.choice("transformation_mode", coordinates),
        nearest_mode=step.choice("nearest_mode", roundings),
        exclude_outside=step.integer("exclude_outside", 0),
        cubic_coeff_a=step.number("cubic_coeff", -0.75),
    )


def _coordinates(step: Step) -> str:
    corners, centres = step.integer("align_corners", 0), step.integer("half_pixel_centers", 0)
    if corners:
        return "align_corners"
    return "half_pixel" if centres else "asymmetric"


def _resize_bilinear(step: Step) -> None:
    step.require("antialias")
    _resized(step, mode="linear", coordinate_transformation_mode=_coordinates(step))


def _resize_nearest(step: Step) -> None:
    """As in TensorFlow."""
    coordinates = _coordinates(step)
    rounding = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
    _resized(step, coordinate_transformation_mode=coordinates, nearest_mode=rounding)


def _grid_sample(step: Step) -> None:
    on_image(
        step,
        "GridSample",
        step.operand(1),
        align_corners=step.integer("align_corners", 0),
        mode=step.choice("mode", ("linear", "nearest")),
        padding_mode=step.choice("padding_mode", ("zeros", "border", "reflection")),
    )


def _block_size(step: Step) -> int:
    height, width = step.integers("block_size")
    if height != width:
        raise Inexpressible("its blocks are not square")
    return height


def _depth_to_space(step: Step) -> None:
    mode = step.choice("mode", ("DCR", "CRD"))
    on_image(step, "DepthToSpace", blocksize=_block_size(step), mode=mode)


def _space_to_depth(step: Step) -> None:
    step.require("mode")
    on_image(step, "SpaceToDepth", blocksize=_block_size(step))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Conv1d", "Conv2d", "Conv3d"), _convolution),
    **dict.fromkeys(("DepthWiseConv1d", "DepthWiseConv2d"), partial(_convolution, depthwise=True)),
    **{f"TransposeConv{axes}d": _transposed_convolution for axes in (1, 2, 3)},
    **dict.fromkeys(("PoolMax2d", "PoolMax3d"), partial(_pool, "MaxPool")),
    **dict.fromkeys(("PoolAvg2d", "PoolAvg3d"), partial(_pool, "AveragePool")),
    "Resize": _resize,
    "ResizeBilinear": _resize_bilinear,
    "ResizeNearestNeighbor": _resize_nearest,
    "GridSample": _grid_sample,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}
