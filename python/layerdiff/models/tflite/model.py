"""A model whose file is a .tflite."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from ..._core import InputError
from ...contracts.backend import Arrays
from ...contracts.model import Model
from ...contracts.model_file import FileModel, ModelFile
from ...contracts.model_format import OutsideEvaluator
from ...reports.wording import some
from ..onnx.building import MOST_WEIGHT_BYTES
from ..onnx.model import Held, OnnxModel
from .editing import Extract, operators_between
from .flatbuffer import Unreadable, listed, names_of
from .guide import Guide
from .names import SIGNATURE, TFLITE
from .network import Network, Operator
from .ports import own_ports, ports_like
from .tensors import MOST_AXES, Tensor
from .translation import Translation

_ENUMERATIONS = {
    "padding": names_of(schema.Padding),
    "fusedActivationFunction": names_of(schema.ActivationFunctionType),
}


@contextmanager
def _as_input_error(subject: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise InputError(f"{subject} {error}") from None


def read_file(path: Path, options: Mapping[str, str]) -> ModelFile:
    if path.stat().st_size > MOST_WEIGHT_BYTES:
        raise InputError(f"{path} has over 2 GB, which is more than can be read")
    return ModelFile(TFLITE, path.name, path.read_bytes(), options)


class TfliteModel(OnnxModel, FileModel):
    forms = (TFLITE,)

    def __init__(
        self,
        file: ModelFile,
        role: str,
        outside: OutsideEvaluator,
        like: Model | None = None,
        path: Path | None = None,
    ) -> None:
        """`like` is the model that the file was converted from."""
        notes: list[str] = []
        with _as_input_error(f"the {role} {path or file.name}"):
            self.network = network = Network(file.content, file.options.get(SIGNATURE))
            self._ports = ports_like(like, network, notes) if like else own_ports(network)
            translation = Translation(network, self._ports, keeps_halves=like is not None)
        digest = hashlib.sha256(file.content).hexdigest()
        super().__init__(Held(translation.model(file.name), None, file.name, digest), role, outside)
        self.file, self.path, self.notes = file, path, notes
        self._taps = translation.taps
        self._shapes = translation.fixed_shapes(network)
        sides = ((self._ports.inputs, network.inputs), (self._ports.outputs, network.outputs))
        self._port_tensors = {p.name: (p, tensors[p.key]) for side, tensors in sides for p in side}
        if len(network.signatures) > 1 and SIGNATURE not in file.options:
            others = [key for key in network.signatures if key != network.signature]
            notes.append(
                f"only the signature {network.signature} was checked; "
                f"-O {SIGNATURE}=NAME chooses among {some(others)}"
            )
        if unknown := [f"{op.name} ({why})" for op, why in translation.unknown.items()]:
            notes.append(f"cannot be checked: {some(unknown)}")

    def worth_tapping(self, names: list[str]) -> list[str]:
        outputs = set(self.outputs)
        return [name for name in names if name in self._taps or name in outputs]

    def original(self, form: str, scratch: Path) -> Path:
        file = scratch / f"model.{TFLITE}"
        file.write_bytes(self.file.content)
        taps = {name: tensor.index for name, tensor in self._taps.items()}
        ports = self._ports
        Guide(self.name, self.network.signature, ports.inputs, ports.outputs, taps).write_beside(
            file
        )
        return file

    def attributes(self) -> dict[str, dict[str, str]]:
        return {operator.name: _options_as_text(operator) for operator in self.network.operators}

    @cached_property
    def _weights(self) -> dict[str, Tensor]:
        """As they are stored, before a DEQUANTIZE or a DENSIFY."""
        network = self.network
        prepared = {operator.outputs[0] for operator in network.preparing}
        return {
            tensor.name: tensor
            for tensor in network.tensors.values()
            if tensor.values is not None
            and tensor not in prepared
            and (tensor.is_float or tensor.encoding)
        }

    def own_weights(self) -> Arrays:
        return {name: t.values for name, t in self._weights.items() if t.values is not None}

    def cut(
        self, inputs: Arrays, outputs: Sequence[str], weights: Arrays, names: Mapping[str, str]
    ) -> tuple[TfliteModel, Arrays]:
        starts = {names.get(name, name): self._tensor(name) for name in inputs}
        ends = {names.get(name, name): self._tensor(name) for name in outputs}
        operators = operators_between(self.network, set(starts.values()), ends.values())
        read = {tensor for operator in operators for tensor in operator.operands}
        starts = {name: tensor for name, tensor in starts.items() if tensor in read}
        arrays = {names.get(name, name): self._as_held(name, x) for name, x in inputs.items()}

        def written(shapes: Mapping[str, tuple[int, ...]]) -> TfliteModel:
            extract = Extract(self.network, operators)
            for name, tensor in starts.items():
                extract.set_shape(tensor, arrays[name].shape)
            for name, values in weights.items():
                extract.set_values(self._weights[name], values)
            for tensor in (t for operator in operators for t in operator.outputs):
                extract.set_shape(tensor, shapes.get(tensor.name, tensor.shape))
            file = ModelFile(TFLITE, f"model.{TFLITE}", extract.content(starts, ends))
            return TfliteModel(file, "reproducer", OutsideEvaluator())

        # Delegates trust the shapes in the file, so it is written again with those that follow.
        with _as_input_error(self.name):
            return written(written({})._shapes), {name: arrays[name] for name in starts}

    def _tensor(self, name: str) -> Tensor:
        if name in self._taps:
            return self._taps[name]
        if name in self._port_tensors:
            return self._port_tensors[name][1]
        raise InputError(f"{self.name} has no tensor '{name}'")

    def _as_held(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        if name in self._taps:
            return array.astype(self._taps[name].dtype)
        port, tensor = self._port_tensors[name]
        return port.to_file(array, tensor)


def _options_as_text(operator: Operator) -> dict[str, str]:
    texts = {}
    for name, value in vars(operator.options).items() if operator.options else ():
        if name in _ENUMERATIONS and isinstance(value, int):
            texts[name] = _ENUMERATIONS[name].get(value, str(value))
        elif isinstance(value, int | float):
            texts[name] = f"{value:g}"
        elif value is not None and not isinstance(value, bytes) and len(value) <= MOST_AXES:
            texts[name] = str(listed(value)).replace(" ", "")
    return texts
