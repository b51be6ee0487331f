"""The inputs and outputs of a .tflite file, as the graph has them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...contracts.model import InputSpec, Model
from ...contracts.raw_form import CHANNEL_LAST_RANK, channel_first
from ..onnx.building import Names
from ..onnx.model import OnnxModel, spec_of
from .flatbuffer import Unreadable
from .network import Network
from .tensors import Tensor

_NUMBERED = re.compile(r"(.*?)(\d+)")


@dataclass(frozen=True)
class Port:
    name: str
    """In the graph. A target model has its source's names."""
    key: str
    """Among the network's inputs or outputs."""
    dtype: str
    """In the graph. A float type for a quantised tensor means its real numbers."""
    is_channel_first: bool = False
    """Whether the graph has the channels first, where the file has them last."""

    def is_real(self, tensor: Tensor) -> bool:
        return tensor.encoding is not None and "float" in self.dtype

    def to_file(self, array: NDArray[Any], tensor: Tensor) -> NDArray[Any]:
        """What an application does before it calls the model."""
        if self.is_channel_first:
            array = np.moveaxis(array, 1, -1)
        if tensor.encoding and self.is_real(tensor):
            limits = np.iinfo(str(tensor.dtype))
            steps = np.rint(array.astype(np.float32) / tensor.encoding.scales)
            array = np.clip(steps + tensor.encoding.zero_points, limits.min, limits.max)
        return np.asarray(array, tensor.dtype, order="C")

    def from_file(self, array: NDArray[Any], tensor: Tensor) -> NDArray[Any]:
        """What an application does with the model's result."""
        if tensor.encoding and self.is_real(tensor):
            steps = (array - tensor.encoding.zero_points).astype(np.float32)
            array = np.asarray(steps * tensor.encoding.scales)
        return np.moveaxis(array, -1, 1) if self.is_channel_first else array


@dataclass(frozen=True)
class Ports:
    inputs: list[Port]
    outputs: list[Port]


def own_ports(network: Network) -> Ports:
    """A quantised input is given as codes, as the file takes it. An output is judged as real numbers."""
    for key, tensor in (*network.inputs.items(), *network.outputs.items()):
        if tensor.defect or (tensor.encoding and tensor.encoding.axis is not None):
            reason = tensor.defect or "it has a scale for each channel"
            raise Unreadable(f"is not supported: '{key}' is no plain numeric tensor, as {reason}")
    names = Names()
    inputs = [Port(names.take(k or t.name), k, str(t.dtype)) for k, t in network.inputs.items()]
    outputs = [
        Port(names.take(key or t.name), key, "float32" if t.encoding else str(t.dtype))
        for key, t in network.outputs.items()
    ]
    return Ports(inputs, outputs)


def declared_shape(tensor: Tensor, name: str) -> tuple[int | str, ...]:
    """A dynamic first axis is the batch, which all inputs share."""
    return tuple(
        (f"{name}:{axis}" if axis else "batch") if axis in tensor.dynamic_axes else extent
        for axis, extent in enumerate(tensor.shape)
    )


def _fitted(port: Port, tensor: Tensor, wanted: InputSpec) -> Port | None:
    """The port under the wanted name and layout, if its shape allows that."""
    shape = declared_shape(tensor, port.name)
    if wanted.fits(shape):
        return replace(port, name=wanted.name)
    if len(shape) >= CHANNEL_LAST_RANK and wanted.fits(
        [shape[i] for i in channel_first(len(shape))]
    ):
        return replace(port, name=wanted.name, is_channel_first=True)
    return None


def _numbered_in_order(ports: list[Port]) -> list[Port] | None:
    """Converters call what has no name `args_0`, `output_1` and so on, but may list them in any order."""
    found = [(match, port) for port in ports if (match := _NUMBERED.fullmatch(port.key))]
    if len(found) < len(ports) or len({match[1] for match, _ in found}) > 1:
        return None
    return [port for _, port in sorted(found, key=lambda x: (len(x[0][2]), x[0][2]))]


def _paired(
    ports: list[Port], tensors: dict[str, Tensor], wanted: Sequence[InputSpec], in_any_case: bool
) -> dict[str, Port]:
    """By key. Equal names go together, then the numbered ones in order, then those whose shapes
    leave no choice. With `in_any_case`, the order decides what is still open."""
    free = {spec.name: spec for spec in wanted}
    pairs: dict[str, Port] = {}

    def fitted(port: Port, name: str) -> Port | None:
        return _fitted(port, tensors[port.key], free[name])

    def pair(port: Port, name: str) -> None:
        pairs[port.key] = fitted(port, name) or replace(port, name=name)
        del free[name]

    def pair_in_order(ordered: list[Port] | None) -> None:
        if ordered and len(ordered) == len(free):
            couples = list(zip(ordered, free, strict=True))
            if len(couples) == 1 or all(fitted(port, name) for port, name in couples):
                for port, name in couples:
                    pair(port, name)

    def left() -> list[Port]:
        return [port for port in ports if port.key not in pairs]

    for port in ports:
        if port.name in free:
            pair(port, port.name)
    pair_in_order(_numbered_in_order(left()))
    for port in left():
        names = [name for name in free if fitted(port, name)]
        if len(names) == 1 and sum(bool(fitted(other, names[0])) for other in left()) == 1:
            pair(port, names[0])
    if in_any_case or len(left()) == 1:
        pair_in_order(left())
    return pairs


def ports_like(source: Model, network: Network, notes: list[str]) -> Ports:
    """With the names, types and layouts of the model that the file was converted from."""
    own = own_ports(network)
    specs = {spec.name: spec for spec in source.inputs}
    pairs = _paired(own.inputs, network.inputs, [specs[n] for n in source.input_order], True)
    inputs = []
    for port in own.inputs:
        tensor, paired = network.inputs[port.key], pairs.get(port.key)
        if paired is None or not _fitted(port, tensor, specs[paired.name]):
            theirs = (
                InputSpec(key, np.dtype(t.dtype), declared_shape(t, key))
                for key, t in network.inputs.items()
            )
            raise Unreadable(
                f"takes {', '.join(map(str, theirs))}, but the model takes "
                f"{', '.join(map(str, source.inputs))}; give inputs like those of the conversion"
            )
        inputs.append(replace(paired, dtype=specs[paired.name].dtype.name))
    renamed = [f"'{port.key}' is {port.name}" for port in inputs if port.key != port.name]
    if len(renamed) > 1:
        notes.append(f"the inputs were paired by order and shape: {', '.join(renamed)}")

    # An output that stays unpaired keeps a name of its own, and values tell what it stands for.
    pairs = _paired(own.outputs, network.outputs, _output_specs(source), False)
    names = Names()
    for name in (*specs, *source.outputs):
        names.take(name)
    outputs = [pairs.get(p.key) or replace(p, name=names.take(p.name)) for p in own.outputs]
    if moved := [port.name for port in (*inputs, *outputs) if port.is_channel_first]:
        notes.append(f"the .tflite has the channels of {', '.join(moved)} last, so they were moved")
    return Ports(inputs, outputs)


def _output_specs(source: Model) -> list[InputSpec]:
    """Only their names and shapes count."""
    specs = {name: InputSpec(name, np.dtype(np.float32), None) for name in source.outputs}
    if isinstance(source, OnnxModel):
        typed = (value for value in source.proto.graph.output if value.type.tensor_type.elem_type)
        specs |= {value.name: spec_of(value) for value in typed}
    return list(specs.values())
