"""Reading an ONNX model."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from .. import _core
from .._files import PathLike, readable
from .onnx_graph import Translator, unique_names
from .onnx_outside import OutsideEvaluator
from .onnx_sources import source_of


@dataclass(frozen=True)
class InputSpec:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None
    """A dynamic dimension is its name. None if even the rank is unknown."""

    def __str__(self) -> str:
        shape = "" if self.shape is None else f"[{','.join(map(str, self.shape))}]"
        return f"'{self.name}' ({self.dtype.name}{shape})"


class Model:
    def __init__(
        self, source: PathLike | onnx.ModelProto, role: str, outside: OutsideEvaluator
    ) -> None:
        self._outside = outside
        self.boundaries: set[str] | None = None
        """The only tensors to tap, if the others are a translation's own."""
        self.path: Path | None = None
        if isinstance(source, onnx.ModelProto):
            self.proto, self.name = source, source.graph.name or role
            self.sha256 = hashlib.sha256(source.SerializeToString()).hexdigest()
        elif isinstance(source, str | os.PathLike):
            self.path = readable(source, role)
            self.name = self.path.name
            self.proto, self.sha256 = _load(self.path, role)
        else:
            raise _core.InputError(
                f"the {role} must be a path, an onnx.ModelProto, a torch.nn.Module or an ExportedProgram, not {type(source).__name__}"
            )
        try:
            constants = {tensor.name for tensor in self.proto.graph.initializer}
            self.inputs = [
                _spec(value) for value in self.proto.graph.input if value.name not in constants
            ]
            translator = Translator(self.proto, outside)
            document = translator.graph({spec.name: spec.dtype.name for spec in self.inputs})
            self.graph = _core.Graph(json.dumps(document), translator.tensors)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise _core.InputError(
                f"the {role} {self.path or self.name} is not valid: {error}"
            ) from None

    @property
    def outputs(self) -> list[str]:
        return [value.name for value in self.proto.graph.output]

    @cached_property
    def sources(self) -> dict[str, dict[str, Any] | None]:
        """Where each node came from, by its name."""
        nodes = list(self.proto.graph.node)
        return {
            name: source_of(n)
            for n, name in zip(nodes, unique_names(nodes), strict=True)
            if n.metadata_props
        }

    def worth_tapping(self, names: list[str]) -> list[str]:
        return [name for name in names if self.boundaries is None or name in self.boundaries]

    def eager(
        self, sample: Mapping[str, NDArray[Any]], tapped: bool
    ) -> dict[str, NDArray[Any]] | None:
        """What the framework that the model came from computes, if that is at hand."""
        return None

    def save_program(self, stem: str) -> None:
        raise _core.InputError(
            "ExecuTorch runs PyTorch programs, not ONNX models; call layerdiff.check(module, ...) from Python"
        )

    def rewritten(self, proto: onnx.ModelProto) -> Model:
        return Model(proto, "target model", self._outside)

    def check_dimensions(self, sizes: Mapping[str, int]) -> None:
        known = sorted({d for spec in self.inputs for d in spec.shape or () if isinstance(d, str)})
        for name, size in sizes.items():
            if name not in known:
                raise _core.InputError(
                    f"the model has no dynamic dimension '{name}'; it has: {', '.join(known) or 'none'}"
                )
            if size < 0:
                raise _core.InputError(f"the dimension '{name}' cannot be {size}")


def _load(path: Path, role: str) -> tuple[onnx.ModelProto, str]:
    content = path.read_bytes()
    proto = onnx.ModelProto()
    try:
        proto.ParseFromString(content)
    except DecodeError:
        proto.Clear()
    if not proto.graph.output or not proto.opset_import:
        raise _core.InputError(
            f"the {role} {path} is not an ONNX model, or is cut short; export or copy it again"
        )
    try:
        onnx.load_external_data_for_model(proto, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise _core.InputError(
            f"cannot read the external data of {path}: {error}; keep that file beside the model"
        ) from None
    return proto, hashlib.sha256(content).hexdigest()


def _spec(value: onnx.ValueInfoProto) -> InputSpec:
    tensor = value.type.tensor_type
    if tensor.elem_type in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
        raise ValueError(f"its input '{value.name}' is not a numeric tensor")
    shape = tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dim.dim_param or f"{value.name}:{axis}"
        for axis, dim in enumerate(tensor.shape.dim)
    )
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return InputSpec(value.name, dtype, shape if tensor.HasField("shape") else None)
