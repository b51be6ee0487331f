"""Reading an ONNX model."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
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
from .onnx_graph import Translator
from .onnx_inlining import inline_functions, name_nodes
from .onnx_outside import OutsideEvaluator
from .onnx_sources import source_of
from .onnx_weights import Files, is_external, read_light, tensors_of


def _in_background(function: Callable[..., str], *arguments: Any) -> Future[str]:
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments)
    pool.shutdown(wait=False)
    return future


@dataclass(frozen=True)
class InputSpec:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None
    """A dynamic dimension is its name. None if even the rank is unknown."""

    def __str__(self) -> str:
        shape = "" if self.shape is None else f"[{','.join(map(str, self.shape))}]"
        return f"'{self.name}' ({self.dtype.name}{shape})"


@dataclass(frozen=True)
class Held:
    """A model in memory. Its external data, if any, is in `files`."""

    proto: onnx.ModelProto
    files: Files | None
    name: str
    sha256: str = ""


class Model:
    """`proto` is our own copy: its nodes all have names, its functions are inlined, and its large
    weights are external data of `files`."""

    def __init__(
        self,
        source: PathLike | onnx.ModelProto | Held,
        role: str,
        outside: OutsideEvaluator,
        files: Files | None = None,
    ) -> None:
        self._outside = outside
        self.boundaries: set[str] | None = None
        """The only tensors to tap, if the others are a translation's own."""
        self.path: Path | None = None
        self.files = files
        if isinstance(source, Held):
            self.proto = onnx.ModelProto.FromString(source.proto.SerializeToString())
            self.name, self.files = source.name, source.files
            self._hash = _in_background(lambda: source.sha256)
        elif isinstance(source, onnx.ModelProto):
            content = source.SerializeToString()
            self.proto, self.name = onnx.ModelProto.FromString(content), source.graph.name or role
            self._hash = _in_background(lambda: hashlib.sha256(content).hexdigest())
        elif isinstance(source, str | os.PathLike):
            self.path = readable(source, role)
            self.name, self.files = self.path.name, Files(self.path)
            self.proto = _load(self.path, role)
            self._hash = _in_background(_sha256, self.path)
        else:
            raise _core.InputError(
                f"the {role} must be a path, an onnx.ModelProto, a torch.nn.Module or an ExportedProgram, "
                f"not {type(source).__name__}"
            )
        try:
            name_nodes(self.proto.graph)
            if self.proto.functions:
                inline_functions(self.proto)
            constants = {tensor.name for tensor in self.proto.graph.initializer}
            self.inputs = [
                _spec(value) for value in self.proto.graph.input if value.name not in constants
            ]
            translator = Translator(self.proto, outside, self.array)
            document = translator.graph({spec.name: spec.dtype.name for spec in self.inputs})
            self.graph = _core.Graph(json.dumps(document), translator.tensors)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise _core.InputError(
                f"the {role} {self.path or self.name} is not valid: {error}"
            ) from None

    @property
    def sha256(self) -> str:
        return self._hash.result()

    def held(self) -> Held:
        return Held(self.proto, self.files, self.name, self.sha256)

    def weight_files(self) -> list[Path]:
        external = filter(is_external, tensors_of(self.proto.graph))
        return sorted({self.files.locate(x)[0] for x in external}) if self.files else []

    def array(self, tensor: onnx.TensorProto) -> NDArray[Any]:
        if not is_external(tensor):
            return onnx.numpy_helper.to_array(tensor)
        if self.files is None:
            raise ValueError(
                f"the external data of '{tensor.name}' is not loaded; pass the model's path"
            )
        return self.files.array(tensor)

    @cached_property
    def whole(self) -> onnx.ModelProto:
        """With every weight inside, for code that knows nothing of `files`."""
        return self.files.inlined(self.proto) if self.files else self.proto

    @property
    def computed(self) -> list[str]:
        return [name for node in self.proto.graph.node for name in node.output if name]

    @property
    def outputs(self) -> list[str]:
        return [value.name for value in self.proto.graph.output]

    @cached_property
    def sources(self) -> dict[str, dict[str, Any] | None]:
        """Where each node came from, by its name."""
        return {node.name: source_of(node) for node in self.proto.graph.node if node.metadata_props}

    def attributes(self) -> dict[str, dict[str, str]]:
        """Those of each node that are not tensors or graphs, as short texts."""

        def text(attribute: onnx.AttributeProto) -> str:
            value = onnx.helper.get_attribute_value(attribute)
            if isinstance(value, bytes):
                return value.decode(errors="replace")[:80]
            return f"{value:g}" if isinstance(value, float) else str(value).replace(" ", "")[:80]

        kinds = onnx.AttributeProto
        plain = (kinds.INT, kinds.INTS, kinds.FLOAT, kinds.STRING, kinds.STRINGS)
        return {
            node.name: {a.name: text(a) for a in node.attribute if a.type in plain}
            for node in self.proto.graph.node
            if node.op_type != "Constant"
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
        return Model(proto, "target model", self._outside, self.files)

    def sibling(self, source: Held) -> Model:
        """Another model for the same interpreter."""
        return Model(source, "target model", self._outside)

    def evaluate(
        self, interpreter: _core.Interpreter, sample: Mapping[str, NDArray[Any]], names: list[str]
    ) -> dict[str, NDArray[Any]]:
        """The reference's values of those of `names` that it can compute."""
        found = _core.simulator(interpreter, "", "").record(self.graph, sample, names)
        return {name: found.read(name) for name in found.names()}

    def check_dimensions(self, sizes: Mapping[str, int]) -> None:
        known = sorted({d for spec in self.inputs for d in spec.shape or () if isinstance(d, str)})
        for name, size in sizes.items():
            if name not in known:
                raise _core.InputError(
                    f"the model has no dynamic dimension '{name}'; it has: {', '.join(known) or 'none'}"
                )
            if size < 0:
                raise _core.InputError(f"the dimension '{name}' cannot be {size}")


def _load(path: Path, role: str) -> onnx.ModelProto:
    with suppress(DecodeError, ValueError, IndexError):
        proto = read_light(path)
        if proto.graph.output and proto.opset_import:
            return proto
    raise _core.InputError(
        f"the {role} {path} is not an ONNX model, is cut short, or nests graphs over 30 deep; "
        "export or copy it again"
    )


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 23):
            digest.update(block)
    return digest.hexdigest()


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
