"""A tensor of the schema as a checked value: its type, its encoding and its numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from ..onnx.building import MOST_WEIGHT_BYTES
from .flatbuffer import Unreadable, damaged, listed, names_of, text

MOST_AXES = 8
MOST_ELEMENTS = 1 << 30

_TYPE_NAMES = names_of(schema.TensorType)
_PLAIN = (
    *("float16", "float32", "float64", "bfloat16", "bool"),
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
)
_DTYPES: dict[str, np.dtype[Any]] = {name.upper(): np.dtype(name) for name in _PLAIN}
# Weights of under a byte. Those of 2 bits are held in 4.
_PACKED = {"INT4": (4, ml_dtypes.int4), "UINT4": (4, ml_dtypes.uint4), "INT2": (2, ml_dtypes.int4)}
_BYTE = 8
_DYNAMIC = -1


@dataclass(frozen=True)
class Encoding:
    """real = scale * (code - zero_point). The arrays are scalars, or have an entry for each channel
    along `axis`, or one for each block of `block` codes along it."""

    scales: NDArray[np.float32]
    zero_points: NDArray[np.int64]
    axis: int | None = None
    block: int | None = None

    def transposed(self, order: tuple[int, ...]) -> Encoding:
        if self.axis is None:
            return self
        moved = replace(self, axis=order.index(self.axis))
        if self.block is None:
            return moved
        scales, zero_points = self.scales.transpose(order), self.zero_points.transpose(order)
        return replace(moved, scales=scales, zero_points=zero_points)


@dataclass(eq=False)
class Tensor:
    index: int
    name: str
    type_name: str
    dtype: np.dtype[Any] | None
    """None for strings, resources and the like."""
    shape: tuple[int, ...]
    dynamic_axes: tuple[int, ...]
    is_variable: bool
    encoding: Encoding | None = None
    values: NDArray[Any] | None = None
    """Of a constant. They may be in a narrower float type than `dtype`, or codes."""
    defect: str = ""
    """Why the reference cannot compute with it."""

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and "float" in self.dtype.name


def entry(entries: Any, index: int, what: str) -> Any:
    if entries is None or not 0 <= index < len(entries):
        raise damaged(f"it refers to {what} {index}, which it lacks")
    return entries[index]


class TensorReader:
    """Counts the bytes of what it reads, since any number of tensors can share a buffer."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._bytes = 0

    def charge(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MOST_WEIGHT_BYTES:
            raise Unreadable("has over 2 GB of weights, which is more than can be read")

    def read(self, graph: Any, index: int) -> Tensor:
        tensor = self._without_encoding(graph, index)
        if tensor.dtype is not None and "int" in tensor.dtype.name:
            tensor.encoding = self._encoding(graph, tensor)
        return tensor

    def _without_encoding(self, graph: Any, index: int) -> Tensor:
        raw = entry(graph.tensors, index, "tensor")
        name = text(raw.name) or f"tensor_{index}"
        if any(v is not None and len(v) > MOST_AXES for v in (raw.shape, raw.shapeSignature)):
            raise Unreadable(f"gives the tensor '{name}' over {MOST_AXES} axes")
        shape = tuple(listed(raw.shape))
        if min(shape, default=0) < 0 or math.prod(max(n, 1) for n in shape) > MOST_ELEMENTS:
            raise damaged(f"the tensor '{name}' has the shape {list(shape)}")
        if raw.externalBuffer:
            raise Unreadable(f"keeps '{name}' in another file, which cannot be read")
        kind = _TYPE_NAMES.get(raw.type, f"type {raw.type}")
        dynamic = tuple(i for i, n in enumerate(listed(raw.shapeSignature)) if n == _DYNAMIC)
        tensor = Tensor(index, name, kind, _DTYPES.get(kind), shape, dynamic, raw.isVariable)
        data: Any = entry(self._model.buffers, raw.buffer, "buffer").data if raw.buffer else None
        has_data = data is not None and len(data) > 0 and not raw.isVariable
        if has_data and kind in _PACKED:
            tensor.dtype = np.dtype(_PACKED[kind][1])
        if tensor.dtype is None:
            tensor.defect = f"'{name}' is of the type {kind}"
        elif has_data:
            self.charge(max(math.prod(shape) * tensor.dtype.itemsize, len(data)))
            tensor.values = _values(tensor, data, raw.sparsity)
        return tensor

    def _encoding(self, graph: Any, tensor: Tensor) -> Encoding | None:
        given = graph.tensors[tensor.index].quantization
        if given is None:
            return None
        if isinstance(given.details, schema.BlockwiseQuantizationT):
            return self._by_blocks(graph, tensor, given.details)
        if given.details is not None:
            tensor.defect = f"'{tensor.name}' is quantised in a way that is not read"
            return None
        scales = np.zeros(0, np.float32) if given.scale is None else given.scale
        points = np.zeros(1, np.int64) if given.zeroPoint is None else given.zeroPoint
        self.charge(scales.nbytes + points.nbytes)
        if not scales.any():  # Old converters give a scale of 0 to plain integers.
            return None
        if not np.all(np.isfinite(scales) & (scales >= 0)) or points.size not in (1, scales.size):
            raise damaged(f"the scales or zero points of '{tensor.name}' are not valid")
        if scales.size == 1:
            return Encoding(scales.reshape(()), points.reshape(()))
        # Old converters give a depthwise bias the axis of its weights.
        axis = 0 if len(tensor.shape) == 1 else given.quantizedDimension
        if not 0 <= axis < len(tensor.shape) or tensor.shape[axis] != scales.size:
            raise damaged(f"'{tensor.name}' has {scales.size} scales, and not as many channels")
        return Encoding(scales, np.broadcast_to(points, scales.shape), axis)

    def _by_blocks(self, graph: Any, tensor: Tensor, blocks: Any) -> Encoding:
        """The blocks lie along the last axis, and their scales are a tensor of their own."""
        size = blocks.blockSize
        scales = self._without_encoding(graph, blocks.scales).values
        points: NDArray[Any] | None = None if scales is None else np.zeros(scales.shape)
        if blocks.zeroPoints >= 0:
            points = self._without_encoding(graph, blocks.zeroPoints).values
        if size > 0 and tensor.shape and scales is not None and points is not None:
            shape = (*tensor.shape[:-1], math.ceil(tensor.shape[-1] / size))
            if scales.size == points.size == math.prod(shape):
                scales, points = scales.astype(np.float32), points.astype(np.int64)
                return Encoding(scales.reshape(shape), points.reshape(shape), len(shape) - 1, size)
        raise damaged(f"the blocks of '{tensor.name}' do not fit its shape")


def _values(tensor: Tensor, data: NDArray[np.uint8], sparsity: Any) -> NDArray[Any]:
    assert tensor.dtype is not None
    count = math.prod(tensor.shape)
    if tensor.type_name in _PACKED:
        flat = _unpacked(data, _PACKED[tensor.type_name][0], tensor.dtype)
    else:
        flat = data[: data.size - data.size % tensor.dtype.itemsize].view(tensor.dtype)
    if sparsity is not None:
        try:
            return _dense(flat, tensor.shape, sparsity)
        except (ValueError, IndexError, TypeError, AttributeError, ZeroDivisionError):
            raise damaged(f"the sparse tensor '{tensor.name}' does not fit its shape") from None
    if flat.size < count:
        raise damaged(f"'{tensor.name}' has {flat.size} values for the shape {list(tensor.shape)}")
    return flat[:count].reshape(tensor.shape)


def _unpacked(data: NDArray[np.uint8], bits: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The first code is in the lowest bits. Each is moved to the top, so that its sign extends."""
    top = np.stack([data << shift for shift in range(_BYTE - bits, -1, -bits)], axis=-1)
    whole = top.view(np.uint8 if dtype.name.startswith("u") else np.int8)
    return (whole >> (_BYTE - bits)).ravel().astype(dtype)


def bytes_of(values: NDArray[Any], type_name: str) -> NDArray[np.uint8]:
    """A constant's buffer."""
    if type_name not in _PACKED:
        return np.frombuffer(values.tobytes(), np.uint8)
    codes = values.astype(np.int8).view(np.uint8).reshape(-1, 1)
    bits = np.unpackbits(codes, axis=1, count=_PACKED[type_name][0], bitorder="little")
    return np.packbits(bits, bitorder="little")


def _dense(stored: NDArray[Any], shape: tuple[int, ...], sparsity: Any) -> NDArray[Any]:
    """The schema stores a tree with a level for each axis, and then one for each axis of a block.
    A level is dense, or lists the children of each entry above it as compressed rows do."""
    rank, levels = len(shape), sparsity.dimMetadata
    if len(levels) > 2 * rank or len(sparsity.traversalOrder) != len(levels):
        raise ValueError
    order = listed(sparsity.traversalOrder)
    blocked = listed(sparsity.blockMap[: len(levels) - rank]) if len(levels) > rank else []
    block_sizes = {axis: levels[order.index(rank + i)].denseSize for i, axis in enumerate(blocked)}
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    steps = [stride * block_sizes.get(axis, 1) for axis, stride in enumerate(strides)]
    steps += [strides[axis] for axis in blocked]

    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.format == schema.DimensionType.DENSE:
            if not 0 <= places.size * level.denseSize <= math.prod(shape):
                raise ValueError
            counts = np.full(places.size, level.denseSize)
            children = np.tile(np.arange(level.denseSize), places.size)
        else:
            counts = np.diff(level.arraySegments.values.astype(np.int64))
            children = level.arrayIndices.values.astype(np.int64)
        if counts.sum() != children.size:
            raise ValueError
        places = np.repeat(places, counts) + children * steps[axis]
    dense = np.zeros(math.prod(shape), stored.dtype)
    dense[places] = stored[: places.size]
    return dense.reshape(shape)
