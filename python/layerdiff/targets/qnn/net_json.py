"""The `<model>_net.json` that Qualcomm's converters write, in the older and the newer schema.

The JSON that qairt-dlc-to-json makes of a DLC has the same keys.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ..._core import InputError
from ...common.files import read_json
from ...contracts.raw_form import RawForm, channel_first

BIAS_BITS = 32
"""Only biases are quantised this finely. Their rounding is left out."""

_INPUT, _STATIC = 0, 4  # Values of Qnn_TensorType_t.
# By the upper byte of a Qnn_DataType_t, whose lower byte is the width, written as if in decimal.
_FAMILIES = {0: "int", 1: "uint", 2: "float", 3: "int", 4: "uint", 5: "uint"}
_FIXED_POINT = (3, 4)
_LARGEST_COUNTED_ID = 1_000_000  # Chosen: above any count of tensors, and below nearly any hash.


@dataclass(frozen=True)
class Quantiser:
    """real = scale * (code - zero_point), with unsigned codes. One entry, or one per channel."""

    bits: int
    scales: list[float]
    zero_points: list[float]
    overridden: bool

    @property
    def largest(self) -> float:
        top = 2.0**self.bits - 1
        return max(s * max(z, top - z) for s, z in zip(self.scales, self.zero_points, strict=True))


@dataclass(frozen=True)
class Tensor:
    form: RawForm
    is_input: bool
    is_static: bool
    quantiser: Quantiser | None


@dataclass(frozen=True)
class Node:
    op: str
    inputs: list[str]
    outputs: list[str]


@dataclass(frozen=True)
class Net:
    file: Path
    graph_name: str
    tensors: dict[str, Tensor]
    nodes: list[Node]
    inputs: dict[str, RawForm]
    """In the order in which the converted model takes them."""


def find(option: str | None, *models: Path | None) -> Net | None:
    """The file that the option names, else the one that is named after a model and lies beside it."""
    if option:
        return read(Path(option))
    for model in filter(None, models):
        for stem in (model.stem, model.stem.removeprefix("lib")):
            if (file := model.with_name(f"{stem}_net.json")).is_file():
                return read(file)
    return None


def read(file: Path) -> Net:
    document = read_json(file, "_net.json")
    name = ""
    try:
        tensors = {}
        for name, entry in document["graph"]["tensors"].items():
            tensors[name] = _tensor(entry)
        name = ""
        nodes = [
            Node(entry["type"], [*filter(None, entry["input_names"])], list(entry["output_names"]))
            for entry in document["graph"]["nodes"].values()
        ]
        for node in nodes:
            for used in (*node.inputs, *node.outputs):
                if used not in tensors:
                    raise KeyError(used)
        source = PurePosixPath(document.get("model.cpp", ""))  # A DLC's says "N/A".
        inputs = {name: tensors[name].form for name in _inputs(document["graph"]["tensors"])}
        return Net(file, source.stem if source.suffix else "", tensors, nodes, inputs)
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        subject = f"the tensor '{name}' in {file}" if name else file
        raise InputError(
            f"cannot use {subject}: {reason}; give the converter's _net.json, or what qairt-dlc-to-json wrote"
        ) from None


def _inputs(entries: dict[str, Any]) -> list[str]:
    """The file may be sorted by name, while the ids count up. Early converters hashed the ids."""
    ids = {name: int(e.get("id", 0)) for name, e in entries.items() if e["type"] == _INPUT}
    if any(number > _LARGEST_COUNTED_ID for number in ids.values()):
        return list(ids)
    return sorted(ids, key=ids.__getitem__)


def _tensor(entry: dict[str, Any]) -> Tensor:
    family, width = divmod(int(entry["data_type"]), 256)
    kind, bits = _FAMILIES[family], int(f"{width:x}")
    dtype = np.dtype(f"{kind}{max(bits, 8)}")  # A narrower code takes a whole byte.
    shape = tuple(int(extent) for extent in entry["dims"])
    # Float tensors can carry encodings too, which nothing applies.
    quantiser = _quantiser(entry["quant_params"], dtype) if family in _FIXED_POINT else None
    form = RawForm(shape, _order(entry, len(shape)), dtype)
    if quantiser and len(quantiser.scales) == 1:
        middle = 2 ** (quantiser.bits - 1) if dtype.kind == "i" else 0
        form = RawForm(
            shape, form.order, dtype, quantiser.scales[0], quantiser.zero_points[0] - middle
        )
    return Tensor(form, entry["type"] == _INPUT, entry["type"] == _STATIC, quantiser)


def _order(entry: dict[str, Any], rank: int) -> tuple[int, ...] | None:
    if order := tuple(map(int, entry.get("permute_order_to_src", ()))):
        if sorted(order) != list(range(rank)):
            raise ValueError(f"{list(order)} is no order of {rank} axes")
        return order
    held, source = entry.get("axis_format"), entry.get("src_axis_format")
    if held in ("NFC", "NHWC", "NDHWC") and len(held) == rank and source != held:
        return channel_first(rank)
    if (held, source, rank) == ("NTF", "TNF", 3):
        return (1, 0, 2)
    return tuple(range(rank)) if held not in (None, "NOT_YET_DEFINED", "ANY") else None


def _quantiser(parameters: dict[str, Any], dtype: np.dtype[Any]) -> Quantiser:
    if "scale_offset" in parameters:
        channels = [parameters["scale_offset"]]
    elif "axis_scale_offset" in parameters:
        channels = parameters["axis_scale_offset"]["scale_offsets"]
    else:
        raise ValueError("only per-tensor and per-axis encodings are supported")
    bits = int(channels[0].get("bitwidth") or 8 * dtype.itemsize)
    scales = [float(channel["scale"]) for channel in channels]
    if bits < BIAS_BITS and not all(0 < scale < math.inf for scale in scales):
        raise ValueError("its scale is not a positive number")
    middle = 2 ** (bits - 1) if dtype.kind == "i" else 0
    zero_points = [middle - float(channel["offset"]) for channel in channels]
    return Quantiser(bits, scales, zero_points, bool(parameters.get("is_overridden")))
