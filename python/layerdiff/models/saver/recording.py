"""The graphs that an application built and ran, from Saver's two files."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._core import InputError
from ...common.files import read_text, readable
from .c_source import Braces, Call, Member, Source, SourceError, Storage, Unknown
from .tensors import Tensor, expect, fields, identity, read_tensor, union

_SCALAR = 0  # The value of Qnn_ParamType_t.


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    package: str
    op: str
    parameters: dict[str, Any]
    """Numbers and arrays."""
    inputs: list[Tensor]
    outputs: list[Tensor]


@dataclass(eq=False)
class Graph:
    name: str
    nodes: list[Node] = field(default_factory=list)
    executions: list[dict[Tensor, NDArray[Any]]] = field(default_factory=list)
    """The inputs of each."""
    padded: set[str] = field(default_factory=set)
    """The inputs whose last value Saver has dropped, which is taken as 0."""
    is_finalised: bool = False

    @property
    def inputs(self) -> list[Tensor]:
        made = {tensor for node in self.nodes for tensor in node.outputs}
        read = dict.fromkeys(tensor for node in self.nodes for tensor in node.inputs)
        return [tensor for tensor in read if tensor.is_written_by_app and tensor not in made]

    @property
    def outputs(self) -> list[Tensor]:
        return [tensor for node in self.nodes for tensor in node.outputs if tensor.is_read_by_app]


class Recording:
    def __init__(self, file: Path, role: str) -> None:
        self.graphs: list[Graph] = []
        self.soc_model: int | None = None
        """Saver records none, but a reproducer's files have one."""
        self._handles: dict[Storage, Graph] = {}
        self._created: dict[Braces, Tensor] = {}
        self._file = file
        handlers = {
            "deviceCreate": self._create_device,
            "graphCreate": self._create_graph,
            "graphRetrieve": self._retrieve_graph,
            "tensorCreateGraphTensor": self._create_tensor,
            "tensorCreateContextTensor": self._create_tensor,
            "graphAddNode": self._add_node,
            "graphFinalize": self._finalise,
            "graphExecute": self._execute,
            "graphExecuteAsync": self._execute,
            "tensorUpdateGraphTensors": self._update,
            "tensorUpdateContextTensors": self._update,
        }
        text = read_text(file, role).replace("\r\n", "\n").replace("\r", "\n")
        try:
            source = Source(text, handlers)
        except SourceError as error:
            raise InputError(f"cannot read {file} as Saver's record: {error}") from None
        if source.data_file is None:
            raise InputError(f"{file} is not a saver_output.c: it opens no params.bin")
        # The name may have the folder of another machine.
        self.data_file = file.with_name(PureWindowsPath(source.data_file).name or "params.bin")
        self.data = self._read_data(source.data_bytes)
        for call in source.calls:
            try:
                handlers[call.function](call)
            except SourceError as error:
                raise InputError(
                    f"cannot read {file} as Saver's record: "
                    f"the call of {call.function} in line {call.line} {error}"
                ) from None

    def _read_data(self, needed: int) -> NDArray[np.uint8]:
        """The data has no index, so its size is the first sign that the two files belong together."""
        if not needed:
            return np.empty(0, np.uint8)
        size = readable(self.data_file, "data file").stat().st_size
        if size != needed:
            short = self.data_file.name if size < needed else self._file.name
            raise InputError(
                f"{self.data_file} has {size} bytes, and {self._file.name} reads {needed}: "
                f"{short} is cut short, or the two are from different runs; copy both again"
            )
        return np.memmap(self.data_file, np.uint8, "r")

    def _create_device(self, call: Call) -> None:
        _, configs = _arguments(call, 2)
        for config in configs.items if isinstance(configs, Braces) else ():
            custom = config.named.get("customConfig") if isinstance(config, Braces) else None
            if isinstance(custom, Braces) and "socModel" in custom.named:
                self.soc_model = expect(custom.named["socModel"], int, "the chip's number")

    def _create_graph(self, call: Call) -> None:
        _, name, _, handle = _arguments(call, 4)
        self.graphs.append(Graph(expect(name, str, "the graph's name")))
        self._handles[expect(handle, Storage, "the graph's handle")] = self.graphs[-1]

    def _retrieve_graph(self, call: Call) -> None:
        """One that this file did not build comes from a context binary, and has no nodes here."""
        _, name, handle = _arguments(call, 3)
        if all(graph.name != name for graph in self.graphs):
            self.graphs.append(Graph(expect(name, str, "the graph's name")))
        graph = next(graph for graph in reversed(self.graphs) if graph.name == name)
        self._handles[expect(handle, Storage, "the graph's handle")] = graph

    def _graph(self, handle: Any) -> Graph:
        if expect(handle, Storage, "the graph's handle") not in self._handles:
            raise SourceError("names a graph that was not created")
        return self._handles[handle]

    def _create_tensor(self, call: Call) -> None:
        _, value = _arguments(call, 2)
        tensor = read_tensor(value, self.data)
        if tensor.is_static and not tensor.defect:
            tensor.values()  # Refuses too little data, while the line is known.
        self._created[value] = tensor

    def _created_as(self, value: Any) -> Tensor:
        """Each use of a tensor repeats all of it, and takes its id from the one that was created."""
        again, number = read_tensor(value, self.data), identity(value)
        if again.is_absent:
            return again
        owner = number.owner if isinstance(number, Member) else None
        if not isinstance(owner, Braces) or owner not in self._created:
            raise SourceError(f"uses the tensor '{again.name}', which was not created")
        tensor = self._created[owner]
        first, second = tensor.content, again.content
        is_repeated = tensor.is_static and first is not None and second is not None
        if is_repeated and not np.array_equal(np.asarray(first), np.asarray(second)):
            raise InputError(
                f"{self.data_file} holds two different copies of '{tensor.name}': it is damaged, "
                f"or from another run than {self._file.name}; copy both again"
            )
        return tensor

    def _add_node(self, call: Call) -> None:
        handle, config = _arguments(call, 2)
        name, package, op, *lists = fields(union(config, "the node"), 9, "the node")
        parameters, inputs, outputs = (
            _counted(lists[at + 1], lists[at], "the node's operands") for at in (0, 2, 4)
        )
        node = Node(
            expect(name, str, "the node's name"),
            expect(package, str, "the node's package"),
            expect(op, str, "the node's operator"),
            dict(map(self._parameter, parameters)),
            [self._created_as(value) for value in inputs],
            [self._created_as(value) for value in outputs],
        )
        self._graph(handle).nodes.append(node)

    def _parameter(self, value: Any) -> tuple[str, Any]:
        kind, name = fields(value, 2, "a parameter")
        name, body = expect(name, str, "a parameter's name"), union(value, "a parameter")
        if kind != _SCALAR:
            is_created = isinstance(identity(body), Member)
            tensor = self._created_as(body) if is_created else read_tensor(body, self.data)
            return name, tensor.values()
        scalar = union(body, f"the parameter '{name}'")
        if isinstance(scalar, Unknown):  # Saver writes a string without quotes.
            return name, scalar.text
        if "floatValue" in body.named and isinstance(scalar, int):
            return name, float(scalar)
        return name, scalar

    def _finalise(self, call: Call) -> None:
        self._graph(*_arguments(call, 1)).is_finalised = True

    def _execute(self, call: Call) -> None:
        handle, inputs, count = _arguments(call, 3)
        graph = self._graph(handle)
        if not graph.nodes:
            return
        sample = {}
        for value in _counted(inputs, count, "the inputs"):
            given, tensor = read_tensor(value, self.data), self._created_as(value)
            if given.shape != tensor.shape:
                raise SourceError(
                    f"gives '{tensor.name}' the shape {list(given.shape)} in place of "
                    f"{list(tensor.shape)}, and dynamic shapes are not supported"
                )
            content = given.content
            if content is not None and given.lacks_last_value:
                content = np.pad(content, (0, given.dtype.itemsize))
                graph.padded.add(tensor.name)
            sample[tensor] = replace(tensor, content=content).values()
        for tensor in graph.inputs:
            if tensor not in sample:
                raise SourceError(f"lacks the input '{tensor.name}'")
        graph.executions.append(sample)

    def _update(self, call: Call) -> None:
        raise SourceError("changes a graph after it was built, which is not supported")


def _arguments(call: Call, count: int) -> list[Any]:
    return fields(Braces(call.arguments), count, "its arguments")


def _counted(array: Any, count: Any, what: str) -> list[Any]:
    return fields(array, expect(count, int, f"the number of {what}"), what)
