"""PyTorch's quantisers in ONNX's operators.

Each function takes `op`, whose attributes add a node of that operator and return its result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from onnxscript import ir

_CODE_TYPES = (np.uint8, np.int8, np.uint16, np.int16, np.int32)
WHOLE_ROW: dict[str, int] = {"axis": -1, "block_size": 1 << 30}
"""The attributes of a quantiser that has a scale for each row, however long."""
SMALLEST_SCALE = float(np.finfo(np.float32).tiny)


def constant(op: Any, value: Any, dtype: Any = np.float32) -> Any:
    return op.Constant(value=ir.tensor(np.array(value, dtype, order="C")))


def code_type(low: int, high: int) -> Any:
    """The smallest that holds the range. PyTorch keeps 16-bit codes in 32 bits."""
    return next(t for t in _CODE_TYPES if np.iinfo(t).min <= low and high <= np.iinfo(t).max)


def fitted_to(
    op: Any, x: Any, low: int, high: int, least_scale: float, *, by_row: bool, symmetric: bool
) -> tuple[Any, Any]:
    """The scale and the zero point of a dynamic quantiser. Its range holds x and zero."""
    axes, zero = [constant(op, [-1], np.int64)] if by_row else [], constant(op, 0)
    least = op.Min(op.ReduceMin(x, *axes, keepdims=int(by_row)), zero)
    most = op.Max(op.ReduceMax(x, *axes, keepdims=int(by_row)), zero)
    if symmetric:
        most = op.Max(most, op.Neg(least))
        least = op.Neg(most)
    scale = op.Div(op.Sub(most, least), constant(op, high - low))
    scale = op.Max(scale, constant(op, least_scale))
    if symmetric:
        point = op.Expand(constant(op, (low + high + 1) // 2), op.Shape(scale))
    else:
        point = op.Sub(constant(op, low), op.Round(op.Div(least, scale)))
        point = op.Clip(point, constant(op, low), constant(op, high))
    return scale, op.Cast(point, to=int(ir.DataType.from_numpy(np.dtype(code_type(low, high)))))


def _quantize(op: Any, x: Any, scale: float, zero: int, low: int, high: int) -> Any:
    codes = code_type(low, high)
    if (low, high) != (np.iinfo(codes).min, np.iinfo(codes).max):
        x = op.Clip(x, *(constant(op, (end - zero) * scale) for end in (low, high)))
    return op.QuantizeLinear(x, constant(op, scale), constant(op, zero, codes))


def _block_attributes(x: Any, block: Sequence[int]) -> dict[str, int]:
    """torchao gives the extent of a block along each axis."""
    if any(extent != 1 for extent in block[:-1]):
        raise NotImplementedError(f"blocks of {list(block)} are not along the last axis alone")
    return WHOLE_ROW if block[-1] == x.shape[-1] else {"axis": -1, "block_size": block[-1]}


def translations(op: Any) -> dict[Any, Callable[..., Any]]:
    """For the quantisers of PT2E and torchao that are registered. The exporter passes arguments by
    these signatures, so each has all of its operator's."""
    as_float = partial(op.Cast, to=ir.DataType.FLOAT)

    def quantize(x: Any, scale: float, zero: int, low: int, high: int, dtype: int) -> Any:
        return _quantize(op, x, scale, zero, low, high)

    def dequantize(
        x: Any, scale: float, zero: int, low: int, high: int, dtype: int, out_dtype: int = -1
    ) -> Any:
        # Weights keep the type in which they are stored.
        codes = x.dtype.numpy() if x.producer() is None else code_type(low, high)
        return op.DequantizeLinear(x, constant(op, scale), constant(op, zero, codes))

    def dequantize_channels(
        x: Any,
        scales: Any,
        zeros: Any,
        axis: int,
        low: int,
        high: int,
        dtype: int,
        out_dtype: int = -1,
    ) -> Any:
        points = None if zeros is None else op.Cast(zeros, to=x.dtype)
        return op.DequantizeLinear(x, as_float(scales), points, axis=axis)

    def choose(x: Any, low: int, high: int, eps: float, dtype: int) -> Any:
        found = fitted_to(op, x, low, high, eps, by_row=False, symmetric=False)
        scale, point = (op.Unsqueeze(part, constant(op, [0], np.int64)) for part in found)
        return op.Cast(scale, to=ir.DataType.DOUBLE), op.Cast(point, to=ir.DataType.INT64)

    def quantize_dynamically(x: Any, scale: Any, zero: Any, low: int, high: int, dtype: int) -> Any:
        return op.QuantizeLinear(x, as_float(scale), op.Cast(zero, to=dtype))

    def dequantize_dynamically(
        x: Any, scale: Any, zero: Any, low: int, high: int, dtype: int, out_dtype: int = -1
    ) -> Any:
        return op.DequantizeLinear(x, as_float(scale), op.Cast(zero, to=dtype))

    def choose_affine(
        x: Any,
        mapping_type: str,
        block_size: Sequence[int],
        target_dtype: int,
        quant_min: int = -128,
        quant_max: int = 127,
        eps: float = SMALLEST_SCALE,
        scale_dtype: int = -1,
        zero_point_dtype: int = -1,
        keepdim: bool = False,
    ) -> Any:
        if _block_attributes(x, block_size) != WHOLE_ROW:
            raise NotImplementedError("a dynamic quantiser must have one scale for each row")
        symmetric = mapping_type != "ASYMMETRIC"
        least = eps or SMALLEST_SCALE
        found = fitted_to(op, x, quant_min, quant_max, least, by_row=True, symmetric=symmetric)
        if keepdim:
            return found
        return tuple(op.Squeeze(part, constant(op, [-1], np.int64)) for part in found)

    def by_block(x: Any, parameter: Any) -> Any:
        rows = op.Shape(x, end=-1)
        return op.Reshape(parameter, op.Concat(rows, constant(op, [-1], np.int64), axis=0))

    def quantize_affine(
        x: Any,
        block_size: Sequence[int],
        scale: Any,
        zero: Any,
        output_dtype: int,
        quant_min: int = -128,
        quant_max: int = 127,
    ) -> Any:
        parameters = (as_float(scale), op.Cast(zero, to=output_dtype))
        shaped = (by_block(x, parameter) for parameter in parameters)
        return op.QuantizeLinear(x, *shaped, **_block_attributes(x, block_size))

    def dequantize_affine(
        x: Any,
        block_size: Sequence[int],
        scale: Any,
        zero: Any,
        input_dtype: int,
        quant_min: int = -128,
        quant_max: int = 127,
        output_dtype: int = -1,
    ) -> Any:
        parameters = (as_float(scale), op.Cast(zero, to=input_dtype))
        shaped = (by_block(x, parameter) for parameter in parameters)
        return op.DequantizeLinear(x, *shaped, **_block_attributes(x, block_size))

    table: dict[Any, Callable[..., Any]] = {}
    pt2e, torchao = torch.ops.quantized_decomposed, torch.ops.torchao
    if hasattr(pt2e, "quantize_per_tensor"):
        table |= {
            pt2e.quantize_per_tensor.default: quantize,
            pt2e.dequantize_per_tensor.default: dequantize,
            pt2e.dequantize_per_channel.default: dequantize_channels,
            pt2e.choose_qparams.tensor: choose,
            pt2e.quantize_per_tensor.tensor: quantize_dynamically,
            pt2e.dequantize_per_tensor.tensor: dequantize_dynamically,
        }
    if hasattr(torchao, "quantize_affine"):
        table |= {
            torchao.choose_qparams_affine.default: choose_affine,
            torchao.quantize_affine.default: quantize_affine,
            torchao.dequantize_affine.default: dequantize_affine,
        }
    return table
