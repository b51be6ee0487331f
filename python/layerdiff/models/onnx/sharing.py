"""The tensors that a float model and a quantised one both have."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx

from .editing import constants, producers, reads

_CODES_SUFFIX = "_quantized"
_CODE_TYPES = ("int4", "uint4", "int8", "uint8", "int16", "uint16")


class Kind(NamedTuple):
    """What a tensor is on one sample."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def holds_codes(self) -> bool:
        return self.dtype.name in _CODE_TYPES


Kinds = Mapping[str, Kind]


class Codes(NamedTuple):
    """The names of a quantised tensor and of its fixed parameters."""

    tensor: str
    scale: str
    zero_point: str


class Shared(NamedTuple):
    """How the quantised model holds a tensor. It has at least one of the two forms."""

    dtype: np.dtype[Any] | None
    """That of its namesake."""
    codes: Codes | None
    """Only if an operator computes them. What a quantiser makes of the namesake follows from that."""


def shared_tensors(
    source: onnx.GraphProto, quantised: onnx.GraphProto, ours: Kinds, theirs: Kinds
) -> dict[str, Shared]:
    """Names propose a pair, and its shapes and types must agree. Constants are never shared."""
    codes = _codes_by_tensor(source, quantised, theirs)
    fixed = made_of_constants(source)
    shared = {}
    for name, kind in ours.items():
        namesake, held = theirs.get(name), codes.get(name)
        if namesake and (namesake.shape, namesake.dtype.kind) != (kind.shape, kind.dtype.kind):
            namesake = None
        if held and (theirs[held.tensor].shape != kind.shape or kind.dtype != np.float32):
            held = None
        if (namesake or held) and name not in fixed:
            shared[name] = Shared(namesake.dtype if namesake else None, held)
    return shared


def made_of_constants(graph: onnx.GraphProto) -> set[str]:
    fixed = set(constants(graph))
    for node in graph.node:
        if fixed.issuperset(reads(node)):
            fixed.update(node.output)
    return fixed


def _codes_by_tensor(
    source: onnx.GraphProto, quantised: onnx.GraphProto, theirs: Kinds
) -> dict[str, Codes]:
    makers = producers(quantised)
    computed = {
        name: codes
        for name, codes in _parameters(quantised, theirs).items()
        if name in makers and makers[name].op_type != "QuantizeLinear"
    }
    found = {name.removesuffix(_CODES_SUFFIX): codes for name, codes in computed.items()}
    for node in source.node:
        # A Relu or Clip is dropped where the range of the codes before it does its work.
        if node.op_type in ("Relu", "Clip") and node.input[0] in found:
            maker = makers.get(node.output[0])
            is_dropped = maker is None or maker.op_type == "DequantizeLinear"
            if is_dropped and node.output[0] not in found:
                found[node.output[0]] = found.pop(node.input[0])
    return found


def _parameters(quantised: onnx.GraphProto, theirs: Kinds) -> dict[str, Codes]:
    """An operator takes a scale and a zero point right after the codes. One that takes none, such
    as MaxPool, leaves them as they are."""
    weights = constants(quantised)
    readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for node in quantised.node:
        for name in node.input:
            readers[name].append(node)

    def stated(name: str, reader: onnx.NodeProto) -> Codes | None:
        following = list(reader.input)[list(reader.input).index(name) + 1 :][:2]
        tensors = [weights[x] for x in following if x in weights and np.prod(weights[x].dims) == 1]
        types = [onnx.helper.tensor_dtype_to_np_dtype(x.data_type) for x in tensors]
        if types == [np.float32, theirs[name].dtype]:
            return Codes(name, *following)
        after = found.get(reader.output[0])
        is_moved = after and reader.input[0] == name and not reader.op_type.startswith("Q")
        return after._replace(tensor=name) if after and is_moved else None

    found: dict[str, Codes] = {}
    for node in reversed(quantised.node):
        for name in node.output:
            if name in theirs and theirs[name].holds_codes:
                for codes in filter(None, (stated(name, reader) for reader in readers[name])):
                    found.setdefault(name, codes)
    return found
