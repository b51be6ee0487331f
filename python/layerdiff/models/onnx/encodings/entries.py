"""One tensor's entry in an encodings file, in each version. A bad one raises ValueError.

Versions 0 and 1 have real = scale * (code + offset) with unsigned codes, so the zero point is minus
the offset. Version 2 has the operands and attributes of ONNX's QuantizeLinear.
"""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .... import _core

FLOAT8_TYPES = {
    "float8e4m3fn": "float8_e4m3fn",
    "float8e4m3fnuz": "float8_e4m3fnuz",
    "float8e5m2": "float8_e5m2",
    "float8e5m2fnuz": "float8_e5m2fnuz",
}
"""The core's name for each of version 2's."""

_WIDTHS = (4, 8, 16)  # The core has quantisers of these only.
_WEIGHT_WIDTHS = range(2, 33)  # Weights need no quantiser at run time.
_FLOAT_WIDTHS = (16, 32)
_FORMS = ("PER_TENSOR", "PER_CHANNEL", "PER_BLOCK", "LPBQ")

_Numbers = NDArray[np.float64]


def encoding_of(entry: Any, is_weight: bool) -> _core.TensorEncoding:
    if isinstance(entry, list):
        return _version_0(entry, is_weight)
    if not isinstance(entry, dict):
        raise ValueError("it is neither a list of channels nor an object")
    if "output_dtype" in entry or "y_scale" in entry:
        return _version_2(entry, is_weight)
    return _version_1(entry, is_weight)


def float_encoding(bits: int) -> _core.TensorEncoding:
    if bits not in _FLOAT_WIDTHS:
        raise ValueError("a float must have 16 or 32 bits")
    encoding = _core.TensorEncoding(bits, [], [], 0)
    encoding.float_type = f"float{bits}"
    return encoding


def _version_0(channels: list[dict[str, Any]], is_weight: bool) -> _core.TensorEncoding:
    forms = {(_is_float(channel), _whole(channel, "bitwidth")) for channel in channels}
    if len(forms) != 1:
        raise ValueError("it needs one or more channels, all of one dtype and bitwidth")
    ((is_float, bits),) = forms
    if is_float:
        return float_encoding(bits)
    _check_width(bits, is_weight)
    scales, zero_points = np.array([_channel(channel, bits) for channel in channels]).T
    return _integers(bits, scales, zero_points, 0)


def _channel(entry: dict[str, Any], bits: int) -> tuple[float, float]:
    """The scale and the zero point."""
    half = 2 ** (bits - 1)
    if "scale" in entry:
        scale, offset = float(entry["scale"]), float(entry["offset"])
        if offset == 0 and float(entry.get("min", 0)) < -scale < 0:
            raise ValueError(
                f"its min is negative, but its offset is 0; a symmetric range has the offset {-half}"
            )
        return scale, -offset
    low, high = min(float(entry["min"]), 0), max(float(entry["max"]), 0)
    if low < 0 and str(entry.get("is_symmetric")).lower() == "true":
        return max(-low / half, high / (half - 1)), half
    scale = (high - low) / (2**bits - 1)
    return scale, round(-low / scale) if scale else 0


def _version_1(entry: dict[str, Any], is_weight: bool) -> _core.TensorEncoding:
    if _is_float(entry):
        return float_encoding(_whole(entry, "bw"))
    form = str(entry.get("enc_type", "PER_BLOCK" if entry.get("block_size") else "PER_CHANNEL"))
    form = form.upper()
    if form not in _FORMS:
        raise ValueError(f"its enc_type is '{form}', not one of {', '.join(_FORMS)}")
    bits = _whole(entry, "compressed_bw" if form == "LPBQ" else "bw")
    _check_width(bits, is_weight)
    block_size = _block_size(entry) if form in ("PER_BLOCK", "LPBQ") else 0
    scales = _numbers(entry, "scale")
    if form == "PER_TENSOR" and scales.size != 1:
        raise ValueError(f"it is PER_TENSOR, but has {scales.size} scales")
    if form == "LPBQ":
        # Its offset is that of the wider codes which the hardware expands these to.
        per_block = _numbers(entry, "per_block_int_scale")
        encoding = _integers(bits, per_block, np.array(2.0 ** (bits - 1)), block_size)
        encoding.channel_scales = _positive(scales)
        return encoding
    offsets = _numbers(entry, "offset")
    if "zero_point_shift" in entry:
        offsets = _for_each(scales, offsets) + _for_each(
            scales, _numbers(entry, "zero_point_shift")
        )
    return _integers(bits, scales, -offsets, block_size)


def _version_2(entry: dict[str, Any], is_weight: bool) -> _core.TensorEncoding:
    dtype = str(entry["output_dtype"]).lower()
    if dtype in ("float16", "float32") and "y_scale" not in entry:
        return float_encoding(int(dtype.removeprefix("float")))
    scales, channel_scales = _two_levels(entry)
    given = entry.get("y_zero_point") is not None
    zero_points = _numbers(entry, "y_zero_point") if given else np.zeros(())
    block_size = _block_size(entry) if entry.get("block_size") or channel_scales else 0
    if integer := re.fullmatch(r"(u?)int(\d+)", dtype):
        bits = int(integer[2])
        _check_width(bits, is_weight)
        least = 0 if integer[1] else -(2 ** (bits - 1))
        encoding = _integers(bits, scales, zero_points - least, block_size)
    elif dtype in FLOAT8_TYPES:
        if zero_points.any():
            raise ValueError("the zero point of a float must be 0")
        encoding = _core.TensorEncoding(8, _positive(scales), [0.0] * scales.size, block_size)
        encoding.float_type = FLOAT8_TYPES[dtype]
    else:
        raise ValueError(f"its output_dtype is '{dtype}'; only integers and float8 are simulated")
    if scales.ndim > 1 and not block_size and scales.size != max(scales.shape):
        raise ValueError("its y_scale has several axes, but it has no block_size")
    if entry.get("axis") is not None:
        encoding.axis = _whole(entry, "axis")
    elif block_size:
        encoding.axis = 1  # The default of QuantizeLinear.
    encoding.scale_shape, encoding.channel_scales = list(scales.shape), channel_scales
    return encoding


def _two_levels(entry: dict[str, Any]) -> tuple[_Numbers, list[float]]:
    """The scales, and the factor of each channel if they are quantised themselves, as in LPBQ."""
    if "per_block_int_scale" in entry:
        factors = _numbers(entry, "per_channel_float_scale")
        return _numbers(entry, "per_block_int_scale"), _positive(factors)
    inner = entry["y_scale"]
    if not isinstance(inner, dict):
        return _numbers(entry, "y_scale"), []
    if inner.get("block_size") or np.any(inner.get("x_zero_point", 0)):
        raise ValueError("a y_scale with blocks or a zero point of its own is not simulated")
    return _numbers(inner, "x"), _positive(_numbers(inner, "x_scale"))


def _integers(
    bits: int, scales: _Numbers, zero_points: _Numbers, block_size: int
) -> _core.TensorEncoding:
    top = 2**bits - 1
    checked = _positive(scales)
    if not np.all((zero_points >= 0) & (zero_points <= top)):
        raise ValueError(
            f"zero must lie within the range of its codes, as with an offset from {-top} to 0"
        )
    return _core.TensorEncoding(bits, checked, _for_each(scales, zero_points).tolist(), block_size)


def _for_each(scales: _Numbers, values: _Numbers) -> _Numbers:
    """One value may stand for all."""
    if values.size not in (1, scales.size):
        raise ValueError(f"it has {scales.size} scales, but {values.size} offsets or zero points")
    return np.broadcast_to(values.ravel(), scales.size)


def _check_width(bits: int, is_weight: bool) -> None:
    if is_weight and bits not in _WEIGHT_WIDTHS:
        raise ValueError("the width of weights must be from 2 to 32 bits")
    if not is_weight and bits not in _WIDTHS:
        raise ValueError("the width must be 4, 8 or 16 bits; only weights may have another")


def _is_float(entry: dict[str, Any]) -> bool:
    dtype = str(entry.get("dtype", "int")).lower()
    if dtype not in ("int", "float"):
        raise ValueError(f"its dtype is '{dtype}', not int or float")
    return dtype == "float"


def _block_size(entry: dict[str, Any]) -> int:
    size = _whole(entry, "block_size")
    if size <= 0:
        raise ValueError("its block_size must be positive")
    return size


def _whole(entry: dict[str, Any], key: str) -> int:
    value = _numbers(entry, key)
    if value.ndim or value != np.rint(value) or abs(value) > np.iinfo(np.int32).max:
        raise ValueError(f"its {key} must be a whole number, not {entry[key]!r}")
    return int(value)


def _numbers(entry: dict[str, Any], key: str) -> _Numbers:
    try:
        return np.array(entry[key], np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"its {key} is not a number or a regular list of numbers") from None


def _positive(scales: _Numbers) -> list[float]:
    values: list[float] = scales.ravel().tolist()
    if not values or not all(0 < scale < math.inf for scale in values):
        raise ValueError("the scale must be positive")
    return values
