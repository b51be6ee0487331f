"""Seeded inputs that suit a graph, for when the user gives none."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from .._core import InputError
from ..backends.base import Arrays
from ..importers.onnx_model import InputSpec, Model

_MOST_ELEMENTS = 1 << 30
_PASSES_INDICES_ON = {
    "Cast",
    "Identity",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Slice",
    "Expand",
    "Transpose",
}


def generate(model: Model, sizes: Mapping[str, int], seed: int) -> tuple[Arrays, str]:
    """Return one sample, and a sentence that says how it was made."""
    if seed < 0:
        raise InputError(f"the seed cannot be {seed}: use 0 or more")
    random = np.random.default_rng(seed)
    chosen = dict(sizes)
    sample = {}
    for spec in model.inputs:
        if spec.shape is None:
            raise InputError(
                f"the input {spec} has no known rank, so no values can be made up; give --inputs"
            )
        shape = [
            chosen.setdefault(d, _default_size(d, axis, len(spec.shape)))
            if isinstance(d, str)
            else d
            for axis, d in enumerate(spec.shape)
        ]
        if math.prod(shape) > _MOST_ELEMENTS:
            raise InputError(
                f"the input '{spec.name}' would have shape {shape}, which is too large to make up"
            )
        sample[spec.name] = np.asarray(_values(spec, shape, model.proto.graph, random)).astype(
            spec.dtype
        )
    note = f"no inputs were given, so seeded random ones were made (seed {seed})"
    if chosen:
        note += (
            ", with "
            + ", ".join(f"{name}={size}" for name, size in chosen.items())
            + " (set by --dim)"
        )
    return sample, note + "; real inputs are a better test"


def _default_size(name: str, axis: int, rank: int) -> int:
    if axis == 0 or "batch" in name.lower():
        return 1
    if "channel" in name.lower():
        return 3
    return 224 if name.lower() in ("height", "width") and rank == 4 else 16


def _values(
    spec: InputSpec, shape: list[int], graph: onnx.GraphProto, random: np.random.Generator
) -> NDArray[Any]:
    name = spec.name.lower()
    if "mask" in name or spec.dtype == np.bool_:
        return np.ones(shape)
    if "float" in spec.dtype.name:
        return random.standard_normal(shape)
    rows = _table_rows(spec.name, graph)
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]) % (rows or shape[-1] or 1), shape)
    if rows is None and spec.dtype in (np.uint8, np.int8):
        return random.integers(0, 256, shape)
    return random.integers(0, rows or 2, shape)


def _table_rows(name: str, graph: onnx.GraphProto) -> int | None:
    """The size of the smallest table in which the input's values are looked up."""
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    indices = {name}
    rows = []
    for node in graph.node:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            tables[node.output[0]] = attributes["value"].t.dims
        elif node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input[0] in tables:
            tables[node.output[0]] = tables[node.input[0]]
        elif node.op_type in _PASSES_INDICES_ON and node.input[0] in indices:
            indices.add(node.output[0])
        elif node.op_type == "Gather" and node.input[1] in indices and node.input[0] in tables:
            rows.append(tables[node.input[0]][attributes["axis"].i if "axis" in attributes else 0])
    return min(rows, default=None)
