"""QNN's tensors, from the structures of QnnTypes.h that Saver writes out."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .c_source import Braces, SourceError, Storage, Unknown

_T = TypeVar("_T")

# Values of Qnn_TensorType_t. Each use has an updatable form, and some an optional one.
_WRITTEN_BY_APP = {0, 2, 8, 10, 11, 13}
_READ_BY_APP = {1, 2, 9, 10, 12, 13}
_STATIC = {4, 6}
_ABSENT = 5
_PLAIN_TYPES: dict[int, Any] = {
    0x008: np.int8,
    0x016: np.int16,
    0x032: np.int32,
    0x064: np.int64,
    0x108: np.uint8,
    0x116: np.uint16,
    0x132: np.uint32,
    0x164: np.uint64,
    0x216: np.float16,
    0x226: ml_dtypes.bfloat16,
    0x232: np.float32,
    0x264: np.float64,
    0x508: np.bool_,
}
_FIXED_POINT_TYPES: dict[int, Any] = {
    0x304: ml_dtypes.int4,
    0x308: np.int8,
    0x316: np.int16,
    0x332: np.int32,
    0x404: ml_dtypes.uint4,
    0x408: np.uint8,
    0x416: np.uint16,
    0x432: np.uint32,
}
_NIBBLE = 4
_DENSE = 0  # The value of Qnn_TensorDataFormat_t for plain rows.
_HIGHEST_RANK = 16
_MOST_ELEMENTS = 2**32  # A buffer's size is a uint32.


def expect(value: Any, kind: type[_T], what: str) -> _T:
    if isinstance(value, Unknown):
        raise SourceError(f"gives {what} as {value.text}, which the file does not define")
    if not isinstance(value, kind):
        raise SourceError(f"does not give {what} as Saver does")
    return value


def fields(value: Any, count: int, what: str) -> list[Any]:
    """The first `count` entries of a structure or an array. An array of none may be NULL."""
    items = expect(value, Braces, what).items if count else []
    if not 0 <= count <= len(items):
        raise SourceError(f"gives {len(items)} entries for {what}, in place of {count}")
    return items[:count]


def union(value: Any, what: str) -> Any:
    """The member that a structure sets by name, such as `.v1` or `.v2`."""
    named = expect(value, Braces, what).named
    if len(named) != 1:
        raise SourceError(f"does not give {what} as Saver does")
    return next(iter(named.values()))


@dataclass(frozen=True)
class Encoding:
    """real = scale * (code - zero_point). With an axis, there is one entry for each channel."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None
    bits: int | None = None
    """If the codes take fewer than their type has."""


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    use: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    encoding: Encoding | None
    content: NDArray[np.uint8] | None
    """The bytes of its buffer."""
    defect: str | None
    """Why its values cannot be read as numbers."""

    @property
    def is_static(self) -> bool:
        return self.use in _STATIC

    @property
    def is_absent(self) -> bool:
        """It holds the place of an optional operand."""
        return self.use == _ABSENT

    @property
    def is_written_by_app(self) -> bool:
        return self.use in _WRITTEN_BY_APP

    @property
    def is_read_by_app(self) -> bool:
        return self.use in _READ_BY_APP

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_real(self) -> bool:
        return self.encoding is not None or "float" in self.dtype.name

    @property
    def lacks_last_value(self) -> bool:
        """Saver writes fp16 numbers in pairs, and drops an odd one."""
        if self.dtype != np.float16 or self.content is None or self.size % 2 == 0:
            return False
        return self.content.size == (self.size - 1) * self.dtype.itemsize

    def values(self) -> NDArray[Any]:
        """Codes, if it has an encoding."""
        count, bits = self.size, bits_of(self.dtype)
        needed = math.ceil(count * bits / 8)
        if self.content is None or self.content.size < needed:
            held = 0 if self.content is None else self.content.size
            raise SourceError(f"gives {held} bytes for '{self.name}', which takes {needed}")
        content = self.content[:needed]
        if self.dtype == np.bool_:
            return content.astype(np.bool_).reshape(self.shape)
        if bits == _NIBBLE:  # The first of two codes is in the low half of a byte.
            halves = np.stack([content % 16, content // 16], axis=-1)
            return halves.reshape(-1)[:count].view(self.dtype).reshape(self.shape)
        array = np.frombuffer(content.tobytes(), self.dtype).reshape(self.shape)
        used = self.encoding and self.encoding.bits
        if used:  # QNN ignores the bits above, and ONNX Runtime clears them.
            array = (array << (bits - used)) >> (bits - used)
        return np.asarray(array)


def bits_of(dtype: np.dtype[Any]) -> int:
    return _NIBBLE if dtype in (ml_dtypes.int4, ml_dtypes.uint4) else 8 * dtype.itemsize


def identity(value: Any) -> Any:
    """The first field of a Qnn_Tensor_t."""
    return fields(union(value, "a tensor"), 1, "a tensor")[0]


def read_tensor(value: Any, data: NDArray[np.uint8]) -> Tensor:
    """Version 2 of Qnn_Tensor_t starts with the fields of version 1."""
    entries = fields(union(value, "a tensor"), 10, "a tensor")
    _, name, use, layout, code, quantisation, rank, extents, _, buffer = entries
    name = expect(name or "", str, "a tensor's name")
    rank = expect(rank, int, f"the rank of '{name}'")
    what = f"the shape of '{name}'"
    shape = tuple(expect(extent, int, what) for extent in fields(extents, rank, what))
    is_possible = rank <= _HIGHEST_RANK and all(0 <= extent < _MOST_ELEMENTS for extent in shape)
    if not is_possible or math.prod(filter(None, shape)) >= _MOST_ELEMENTS:
        raise SourceError(f"gives '{name}' the impossible shape {list(shape)}")
    code = expect(code, int, f"the type of '{name}'")
    dtype = np.dtype(_PLAIN_TYPES.get(code) or _FIXED_POINT_TYPES.get(code, np.uint8))
    encoding = defect = None
    if code in _FIXED_POINT_TYPES:
        encoding = _encoding(quantisation, name, dtype, shape)
        if encoding is None:
            defect = f"'{name}' has an encoding that is neither per tensor nor per axis"
    elif code not in _PLAIN_TYPES:
        defect = f"'{name}' has the unknown type {code:#x}"
    if layout != _DENSE:
        defect = f"'{name}' is not stored as plain rows"
    use = expect(use, int, f"the use of '{name}'")
    tensor = Tensor(name, use, dtype, shape, encoding, _content(buffer, data), defect)
    if tensor.is_static and tensor.lacks_last_value:
        return replace(tensor, defect=f"Saver has dropped the last fp16 value of '{name}'")
    return tensor


def _content(buffer: Any, data: NDArray[np.uint8]) -> NDArray[np.uint8] | None:
    (storage,) = fields(buffer, 1, "a tensor's buffer")
    if storage is None:
        return None
    span = expect(storage, Storage, "a tensor's data").bytes_read
    return None if span is None else data[span.start : span.stop]


def _encoding(
    value: Any, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> Encoding | None:
    what = f"the encoding of '{name}'"
    _, kind = fields(value, 2, what)
    body = union(value, what)
    axis = bits = None
    match expect(kind, int, what):  # Values of Qnn_QuantizationEncoding_t.
        case 0:
            pairs = [fields(body, 2, what)]
        case 1:
            axis, count, channels = fields(body, 3, what)
            pairs = [fields(c, 2, what) for c in fields(channels, expect(count, int, what), what)]
        case 2:
            bits, *pair = fields(body, 3, what)
            pairs = [pair]
        case 3:
            bits, axis, count, scales, offsets = fields(body, 5, what)
            scales = fields(scales, expect(count, int, what), what)
            offsets = fields(offsets, count, what) if offsets else [0] * count
            pairs = [list(pair) for pair in zip(scales, offsets, strict=True)]
        case _:
            return None
    if axis is not None and (axis not in range(-len(shape), len(shape)) or not pairs):
        raise SourceError(f"gives {what} an axis that the tensor lacks")
    if axis is not None and shape[expect(axis, int, what)] != len(pairs):
        raise SourceError(f"gives {what} {len(pairs)} scales for {shape[axis]} channels")
    if bits is not None and expect(bits, int, what) not in range(1, bits_of(dtype) + 1):
        raise SourceError(f"gives {what} {bits} bits")
    largest = float(np.finfo(np.float32).max)
    if not all(isinstance(scale, int | float) and 0 <= scale <= largest for scale, _ in pairs):
        raise SourceError(f"gives {what} a scale that is no positive number")
    return Encoding(
        tuple(float(scale) for scale, _ in pairs),
        tuple(-expect(offset, int, what) for _, offset in pairs),
        None if axis is None else axis % len(shape),
        None if bits == bits_of(dtype) else bits,
    )
