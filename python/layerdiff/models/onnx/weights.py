"""Weights that stay in their files, and are mapped where they can be.

A large tensor inside the model's own file is noted as external data of that file. The message that is
left is small, whatever the size of the model, and so is cheap to parse, to change and to hand on.
"""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import onnx
from numpy.typing import NDArray

# The numbers of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
# Protobuf's wire types.
_VARINT, _FIXED_64, _WITH_LENGTH, _FIXED_32 = 0, 1, 2, 5
_MORE_FOLLOWS = 0x80  # In each byte of a varint. The other seven bits are the number's.
_MOST_VARINT_BYTES = 10
_SMALLEST_MAPPED = 1 << 16
_ALIGNMENT = 64
_PACKED = ("int4", "int2")
_COPIES: WeakValueDictionary[object, NDArray[np.uint8]] = WeakValueDictionary()


def _varint(data: Any, at: int) -> tuple[int, int]:
    """The number that starts at `at`, and where it ends."""
    value = 0
    for index in range(_MOST_VARINT_BYTES):
        byte = data[at + index]
        value |= (byte & ~_MORE_FOLLOWS) << (7 * index)
        if not byte & _MORE_FOLLOWS:
            return value, at + index + 1
    raise ValueError("a number has no end")


def _fields(data: Any, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field of a protobuf message: its number, its start, the start of its content, and its end."""
    while at < end:
        start = at
        tag, content = _varint(data, at)
        number, wire_type = divmod(tag, 8)
        if wire_type == _WITH_LENGTH:
            size, content = _varint(data, content)
            at = content + size
        elif wire_type == _VARINT:
            _, at = _varint(data, content)
        elif wire_type == _FIXED_64:
            at = content + 8
        elif wire_type == _FIXED_32:
            at = content + 4
        else:
            raise ValueError("a field has an unknown type")
        if at > end:
            raise ValueError("a field is cut short")
        yield number, start, content, at


def read_light(path: Path) -> onnx.ModelProto:
    """The model, with each large initialiser left in the file as external data."""
    # A reference holds the file's name, and protobuf takes only valid Unicode.
    if not (path.name + path.resolve().name).isprintable():
        return onnx.ModelProto.FromString(path.read_bytes())
    model = onnx.ModelProto()
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for number, start, content, end in _fields(data, 0, len(data)):
            if number != _GRAPH:
                model.MergeFromString(data[start:end])
                continue
            small: list[bytes] = []
            for inner, first, inside, last in _fields(data, content, end):
                if inner == _INITIALIZER and last - inside >= _SMALLEST_MAPPED:
                    model.graph.MergeFromString(b"".join(small))
                    small.clear()
                    _add_by_reference(model.graph.initializer.add(), data, inside, last, path.name)
                else:
                    small.append(data[first:last])
            model.graph.MergeFromString(b"".join(small))
    return model


def _add_by_reference(tensor: onnx.TensorProto, data: Any, begin: int, end: int, file: str) -> None:
    place = {}
    for number, start, content, last in _fields(data, begin, end):
        if number == _RAW_DATA:
            place = {"location": file, "offset": content, "length": last - content}
        else:
            tensor.MergeFromString(data[start:last])
    for key, value in place.items():
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key=key, value=str(value))


def tensors_of(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            for inner in attribute.graphs:
                yield from tensors_of(inner)
            if attribute.HasField("g"):
                yield from tensors_of(attribute.g)


def is_external(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)


def _aligned_copy(file: Path, offset: int, length: int) -> NDArray[np.uint8]:
    """Protobuf puts a tensor at any address, and the core would copy it each time that it is used.
    So it is read once instead of being mapped, and shared by all models from that file."""
    stamp = file.stat()
    key = (file, stamp.st_ino, stamp.st_mtime_ns, offset, length)
    if (copy := _COPIES.get(key)) is None:
        copy = _COPIES[key] = np.fromfile(file, np.uint8, length, offset=offset)
        copy.flags.writeable = False
    return copy


class Files:
    """The files of one model's external data."""

    def __init__(self, model: Path) -> None:
        self.model = model.absolute()
        self._maps: dict[Path, NDArray[np.uint8]] = {}
        self._found: dict[str, Path | None] = {}

    def _inside_folder(self, location: str) -> Path | None:
        file = (self.model.parent / location).resolve()
        # In the Hugging Face cache, both the model and its data are links into one folder of blobs.
        folders = (self.model.parent.resolve(), self.model.resolve().parent)
        leads_out = os.path.isabs(location) or ".." in Path(location).parts
        return file if not leads_out and any(map(file.is_relative_to, folders)) else None

    def locate(self, tensor: onnx.TensorProto) -> tuple[Path, int, int]:
        """The real file, the offset and the length."""
        place = {entry.key: entry.value for entry in tensor.external_data}
        location = place.get("location", "")
        if location not in self._found:
            self._found[location] = self._inside_folder(location)
        if (file := self._found[location]) is None:
            raise ValueError(
                f"the external data of '{tensor.name}', {location}, lies outside the model's folder"
            )
        if not file.is_file():
            raise ValueError(
                f"its external data {location} is missing; keep that file beside the model"
            )
        offset, size = int(place.get("offset", 0)), file.stat().st_size
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        bits = int(dtype.name[-1]) if dtype.name.endswith(_PACKED) else 8 * dtype.itemsize
        length = (math.prod(tensor.dims) * bits + 7) // 8
        if (
            min(offset, length) < 0
            or offset + length > size
            or int(place.get("length", length)) < length
        ):
            raise ValueError(
                f"the data of '{tensor.name}' in {location} is cut short; copy that file again"
            )
        return file, offset, length

    def content(self, tensor: onnx.TensorProto) -> NDArray[np.uint8]:
        file, offset, length = self.locate(tensor)
        if length == 0:
            return np.empty(0, np.uint8)
        if file not in self._maps or len(self._maps[file]) < offset + length:
            self._maps[file] = np.memmap(file, mode="r")
        return self._maps[file][offset : offset + length]

    def array(self, tensor: onnx.TensorProto) -> NDArray[Any]:
        file, offset, length = self.locate(tensor)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if length < _SMALLEST_MAPPED or dtype.name.endswith(_PACKED):
            return onnx.numpy_helper.to_array(self._inline(tensor, onnx.TensorProto()))
        if offset % dtype.itemsize and file == self.model.resolve():
            return _aligned_copy(file, offset, length).view(dtype).reshape(tensor.dims)
        return self.content(tensor).view(dtype).reshape(tensor.dims)

    def _inline(self, tensor: onnx.TensorProto, into: onnx.TensorProto) -> onnx.TensorProto:
        file, offset, length = self.locate(tensor)
        into.MergeFrom(
            onnx.TensorProto(data_type=tensor.data_type, dims=() if into.dims else tensor.dims)
        )
        with file.open("rb") as stream:
            stream.seek(offset)
            into.raw_data = stream.read(length)
        into.ClearField("external_data")
        into.ClearField("data_location")
        return into

    def inlined(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """A copy that holds every tensor itself."""
        copy = onnx.ModelProto.FromString(model.SerializeToString())
        for tensor in filter(is_external, tensors_of(copy.graph)):
            self._inline(tensor, tensor)
        return copy

    def portable(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """A copy for a runtime. Only large tensors stay external, and their locations are relative
        to the model's folder once links are resolved."""
        copy = onnx.ModelProto.FromString(model.SerializeToString())
        folder = self.model.resolve().parent
        for tensor in filter(is_external, tensors_of(copy.graph)):
            file, _, length = self.locate(tensor)
            if length < _SMALLEST_MAPPED or not file.is_relative_to(folder):
                self._inline(tensor, tensor)
            for entry in tensor.external_data:
                if entry.key == "location":
                    entry.value = str(file.relative_to(folder))
        return copy


class Pack:
    """A scratch file of external data."""

    def __init__(self, folder: Path, name: str = "weights.bin") -> None:
        self.file = folder / name

    def place(self, tensor: onnx.TensorProto, content: NDArray[Any]) -> None:
        """Makes `content` the data of `tensor`."""
        with self.file.open("ab") as stream:
            stream.write(bytes(-stream.tell() % _ALIGNMENT))
            where = {"location": self.file.name, "offset": stream.tell(), "length": content.nbytes}
            stream.write(content.tobytes())
        tensor.ClearField("external_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in where.items():
            tensor.external_data.add(key=key, value=str(value))

    def copy(self, tensor: onnx.TensorProto, files: Files) -> onnx.TensorProto:
        """Of a tensor that is external data of `files`."""
        copy = onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
        content = files.content(tensor)
        if content.nbytes < _SMALLEST_MAPPED:
            copy.raw_data = content.tobytes()
        else:
            self.place(copy, content)
        return copy

    def tensor(self, name: str, array: NDArray[Any]) -> onnx.TensorProto:
        if array.nbytes < _SMALLEST_MAPPED or array.dtype.name.endswith(_PACKED):
            return onnx.numpy_helper.from_array(array, name)
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = onnx.TensorProto(name=name, data_type=kind, dims=array.shape)
        self.place(tensor, array)
        return tensor
