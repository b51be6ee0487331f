"""Reading an ONNX model."""

from __future__ import annotations

import hashlib
import json
import os
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from ... import _core
from ...common.files import PathLike, readable
from ...contracts.backend import ONNX
from ...contracts.model import InputSpec, Model
from ...contracts.model_format import OutsideEvaluator
from .inlining import inline_functions, name_nodes
from .other_formats import what_else
from .sources import source_of
from .subgraphs import sort_nodes
from .tables import table_rows
from .translation import Translator
from .weights import Files, is_external, read_light, tensors_of

_LONGEST_ATTRIBUTE = 80  # Characters, in a report.
_HASHED_BLOCK = 1 << 23
_OTHER_KINDS = {
    "sequence_type": "a sequence",
    "map_type": "a map",
    "optional_type": "an optional value",
    "sparse_tensor_type": "a sparse tensor",
    "opaque_type": "an opaque value",
}


def _in_background(function: Callable[..., str], *arguments: Any) -> Future[str]:
    """Not in a pool, whose threads would hold up the exit after Ctrl-C."""
    future: Future[str] = Future()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


@dataclass(frozen=True)
class Held:
    """A model in memory. Its external data, if any, is in `files`."""

    proto: onnx.ModelProto
    files: Files | None
    name: str
    sha256: str = ""


class OnnxModel(Model):
    """`proto` is our own copy: its nodes all have names, its functions are inlined, and its large
    weights are external data of `files`.

    A format that is translated to ONNX may subclass this, and name its own `forms`.
    """

    forms: tuple[str, ...] = (ONNX,)

    def __init__(
        self,
        source: PathLike | onnx.ModelProto | Held,
        role: str,
        outside: OutsideEvaluator,
        files: Files | None = None,
    ) -> None:
        self._outside = outside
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
        _require_supported(self.proto.graph, f"the {role} {self.path or self.name}")
        self.given_names = {node.name for node in self.proto.graph.node}
        """Those that its nodes have in the user's file."""
        try:
            name_nodes(self.proto.graph)
            if self.proto.functions:
                inline_functions(self.proto)
            sort_nodes(self.proto.graph)
            constants = {tensor.name for tensor in self.proto.graph.initializer}
            self.inputs = [
                spec_of(value) for value in self.proto.graph.input if value.name not in constants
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

    def original(self, form: str, scratch: Path) -> Path:
        """Our own copy, which we have checked. It holds only references to the large weights."""
        file = scratch / "model.onnx"
        proto = self.files.portable(self.proto) if self.files else self.proto
        file.write_bytes(proto.SerializeToString())
        return file

    def held(self) -> Held:
        return Held(self.proto, self.files, self.name, self.sha256)

    def weight_files(self) -> list[Path]:
        external = filter(is_external, tensors_of(self.proto.graph))
        return sorted({self.files.locate(x)[0] for x in external}) if self.files else []

    def size(self) -> int:
        """In bytes, with its external data."""
        external = filter(is_external, tensors_of(self.proto.graph))
        weights = sum(self.files.locate(x)[2] for x in external) if self.files else 0
        return int(self.proto.ByteSize() + weights)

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

    @property
    def weights(self) -> set[str]:
        return {tensor.name for tensor in self.proto.graph.initializer}

    @property
    def metadata(self) -> Mapping[str, str]:
        return {entry.key: entry.value for entry in self.proto.metadata_props}

    def table_rows(self, name: str) -> int | None:
        return table_rows(name, self.proto.graph)

    @cached_property
    def sources(self) -> dict[str, dict[str, Any] | None]:
        return {node.name: source_of(node) for node in self.proto.graph.node if node.metadata_props}

    def attributes(self) -> dict[str, dict[str, str]]:
        """Leaves out tensors and graphs."""

        def text(attribute: onnx.AttributeProto) -> str:
            value = onnx.helper.get_attribute_value(attribute)
            if isinstance(value, bytes):
                return value.decode(errors="replace")[:_LONGEST_ATTRIBUTE]
            if isinstance(value, float):
                return f"{value:g}"
            return str(value).replace(" ", "")[:_LONGEST_ATTRIBUTE]

        kinds = onnx.AttributeProto
        plain = (kinds.INT, kinds.INTS, kinds.FLOAT, kinds.STRING, kinds.STRINGS)
        return {
            node.name: {a.name: text(a) for a in node.attribute if a.type in plain}
            for node in self.proto.graph.node
            if node.op_type != "Constant"
        }

    def rewritten(self, proto: onnx.ModelProto) -> OnnxModel:
        """A changed copy, whose external data is in the same files."""
        return OnnxModel(proto, "target model", self._outside, self.files)

    def sibling(self, source: Held) -> OnnxModel:
        """Another model for the same interpreter."""
        return OnnxModel(source, "target model", self._outside)


def require_onnx(model: Model, user: str) -> OnnxModel:
    """For code that reads or edits the model as ONNX. `user` names it in the message."""
    if not isinstance(model, OnnxModel):
        raise _core.InputError(f"{user} needs an ONNX model, and {model.name} is not one")
    return model


def _load(path: Path, role: str) -> onnx.ModelProto:
    with suppress(DecodeError, ValueError, IndexError):
        proto = read_light(path)
        if proto.graph.output and proto.opset_import:
            return proto
    if other := what_else(path):
        raise _core.InputError(f"the {role} {path} is {other}")
    raise _core.InputError(
        f"the {role} {path} is not an ONNX model, is cut short, or nests graphs over 30 deep; "
        "export or copy it again"
    )


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(_HASHED_BLOCK):
            digest.update(block)
    return digest.hexdigest()


def _require_supported(graph: onnx.GraphProto, subject: str) -> None:
    """Refuses the inputs that ONNX allows, and that no sample can hold."""
    constants = {tensor.name for tensor in graph.initializer}
    for value in graph.input:
        kind = _OTHER_KINDS.get(value.type.WhichOneof("value") or "")
        if value.type.tensor_type.elem_type == onnx.TensorProto.STRING:
            kind = "a tensor of strings"
        if kind and value.name not in constants:
            raise _core.InputError(
                f"{subject} is not supported: its input '{value.name}' is {kind}, and only numeric "
                "tensors can be given; cut out the numeric part with onnx.utils.extract_model"
            )


def spec_of(value: onnx.ValueInfoProto) -> InputSpec:
    tensor = value.type.tensor_type
    if tensor.elem_type == onnx.TensorProto.UNDEFINED:
        raise ValueError(f"its input '{value.name}' has no element type")
    shape: list[int | str] = []
    for axis, dim in enumerate(tensor.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
        else:
            shape.append(dim.dim_param or f"{value.name}:{axis}")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return InputSpec(value.name, dtype, tuple(shape) if tensor.HasField("shape") else None)
