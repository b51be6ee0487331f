"""A .tflite file's bytes as the objects of LiteRT's schema, and back."""

from __future__ import annotations

import struct
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from .names import IDENTIFIER, IDENTIFIER_BYTES

_MOST_TABLES = 300_000  # A model of 100,000 operators has about this many.
_SMALLEST_TABLE = 8  # Bytes, with the offset that points to it.
_ALIGNMENT = 16  # The schema asks for it for weights.
_FIRST_OFFSET = 2  # A smaller one says that the data is inside the flatbuffer.
# What the generated code raises when an offset points to the wrong place.
_BROKEN = (struct.error, ValueError, TypeError, IndexError, OverflowError)


class Unreadable(Exception):
    """The text completes a sentence about the file, such as "is cut short"."""


def damaged(detail: str) -> Unreadable:
    return Unreadable(f"is damaged: {detail}; convert or copy it again")


class _Metered(bytes):
    """The schema's code copies each string out by slicing. A hostile file can point any number of
    strings at the same long stretch, so together they may be only a few times as long as the file."""

    _TIMES_THE_FILE = 16
    copied = 0

    def __getitem__(self, part: Any) -> Any:
        found = super().__getitem__(part)
        if isinstance(part, slice):
            self.copied += len(found)
            if part.stop > len(self) or self.copied > self._TIMES_THE_FILE * len(self):
                raise damaged("its names are longer than the file")
        return found


class _TableCount:
    """Lists can share their entries too, so they are counted before anything is unpacked."""

    def __init__(self, size: int) -> None:
        self._room, self._count = size // _SMALLEST_TABLE, 0

    def add(self, *lengths: int) -> None:
        self._count += sum(lengths)
        if self._count > self._room:
            raise damaged("it lists more entries than it has room for")
        if self._count > _MOST_TABLES:
            raise Unreadable(f"has over {_MOST_TABLES:,} tensors, operators and buffers")


def _count_tables(model: Any, size: int) -> None:
    count = _TableCount(size)
    count.add(model.OperatorCodesLength(), model.SubgraphsLength(), model.BuffersLength())
    count.add(model.MetadataLength(), model.SignatureDefsLength())
    count.add(model.ExternalBuffersLength(), model.ExternalBufferGroupsLength())
    for signature in map(model.SignatureDefs, range(model.SignatureDefsLength())):
        count.add(signature.InputsLength(), signature.OutputsLength())
    graphs = list(map(model.Subgraphs, range(model.SubgraphsLength())))
    for graph in graphs:
        count.add(graph.TensorsLength(), graph.OperatorsLength())
    for graph in graphs:
        for tensor in map(graph.Tensors, range(graph.TensorsLength())):
            sparsity = tensor.Sparsity()
            count.add(
                tensor.VariantTensorsLength(), sparsity.DimMetadataLength() if sparsity else 0
            )


def _bring_inside(model: Any, content: bytes) -> None:
    """Converters may append large data to the flatbuffer, which then holds only its place."""
    for buffer in model.buffers or ():
        if buffer.offset >= _FIRST_OFFSET:
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
        buffer.offset = buffer.size = 0
    for graph in model.subgraphs or ():
        for operator in graph.operators or ():
            size, offset = operator.largeCustomOptionsSize, operator.largeCustomOptionsOffset
            if offset >= _FIRST_OFFSET:
                operator.customOptions = np.frombuffer(content, np.uint8, size, offset)
            operator.largeCustomOptionsSize = operator.largeCustomOptionsOffset = 0


def unpack(content: bytes) -> Any:
    """Returns a `ModelT`. Its indices have not been checked."""
    if content[IDENTIFIER_BYTES] != IDENTIFIER:
        raise Unreadable(
            f"is not a LiteRT model: its bytes 4 to 7 are not {IDENTIFIER.decode()}; "
            "convert or copy it again"
        )
    metered = _Metered(content)
    try:
        root = schema.Model.GetRootAs(metered)
        _count_tables(root, len(content))
        model = schema.ModelT.InitFromObj(root)
        _bring_inside(model, metered)
    except _BROKEN:
        raise Unreadable("is cut short or damaged; convert or copy it again") from None
    return model


class _AligningBuilder(flatbuffers.Builder):  # type: ignore[misc]
    def CreateNumpyVector(self, x: NDArray[Any]) -> Any:
        self.Prep(_ALIGNMENT, x.nbytes)
        return super().CreateNumpyVector(x)


def pack(model: Any) -> bytes:
    builder = _AligningBuilder()
    builder.Finish(model.Pack(builder), IDENTIFIER)
    return bytes(builder.Output())


def names_of(enumeration: type) -> dict[int, str]:
    """The schema's enumerations are classes of integers."""
    return {value: name for name, value in vars(enumeration).items() if name.isupper()}


def listed(vector: Any) -> list[int]:
    """An empty vector may be absent."""
    return [] if vector is None else [int(entry) for entry in vector]


def text(string: bytes | None) -> str:
    return (string or b"").decode(errors="replace")
