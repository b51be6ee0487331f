"""One run of an If, Loop or Scan as a flat model."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from .editing import constants
from .flow_log import Visit
from .inlining import renamed
from .subgraphs import defined_in, reads

_FORMS = ("Cast", "QuantizeLinear", "DequantizeLinear")


class Unrolled:
    """Names say where a node ran, as in `loop[iteration 3]/choice[then_branch]/add`."""

    def __init__(
        self,
        model: onnx.ModelProto,
        node: onnx.NodeProto,
        label: str,
        visits: list[Visit],
        inputs: Mapping[str, NDArray[Any]],
        shared: Collection[str],
    ) -> None:
        """`label` stands for the node's name. `inputs` are the target's values of the computed tensors
        that the node reads. One that is another form of a `shared` tensor or of a constant is
        computed from that."""
        self.taps: dict[str, NDArray[Any]] = {}
        self.is_whole = True
        """False if a Loop filled its log, so that its last iterations are left out."""
        graph = self._graph = onnx.GraphProto(name=label)
        graph.node.extend(_changes_of_form(model.graph, node, shared))
        made = defined_in(graph)
        named = onnx.NodeProto()
        named.CopyFrom(node)
        named.name = label
        self._place(named, visits)
        read = {name for inner in graph.node for name in reads(inner)}
        graph.initializer.extend(t for t in model.graph.initializer if t.name in read)
        graph.node.extend(
            n for n in model.graph.node if n.op_type == "Constant" and n.output[0] in read
        )
        self.inputs = {
            name: x
            for name, x in inputs.items()
            if (name in read or name in shared) and name not in made
        }
        graph.input.extend(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.inputs.items()
        )
        last = list(self.taps)[-1:]
        graph.output.extend(
            onnx.ValueInfoProto(name=name) for name in self.taps if name not in read or name in last
        )
        self.model = onnx.ModelProto(
            ir_version=model.ir_version, opset_import=model.opset_import, graph=graph
        )

    def _place(self, node: onnx.NodeProto, visits: list[Visit]) -> None:
        settings = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        if node.op_type == "Loop":
            state = list(node.input[2:])  # After the count and the condition.
        else:
            state = list(node.input[: len(node.input) - settings.get("num_scan_inputs", 1)])
        results: list[str] = []
        for number, visit in enumerate(visits):
            if visits[0].tensors and not visit.tensors and node.op_type == "Loop":
                self.is_whole = False
                return  # The readers of its outputs get the target's values.
            label = visit.graph if node.op_type == "If" else f"iteration {number}"
            prefix = f"{node.name}[{label}]/"
            given = state
            if node.op_type == "Loop":
                given = [
                    self._constant(f"{prefix}iteration", np.int64(number)),
                    self._constant(f"{prefix}going", np.True_),
                    *state,
                ]
            elif node.op_type == "Scan":
                given = [
                    *state,
                    *(
                        self._slice(prefix, k, name, number, settings)
                        for k, name in enumerate(node.input[len(state) :])
                    ),
                ]
            results = self._visit(settings[visit.graph], given, prefix, visit)
            if node.op_type == "Loop":
                results = results[1:]  # The first is the condition.
            state = results[: len(state)]
        # The outputs that a loop stacks are not rebuilt. Their readers get the target's values.
        kept = results if node.op_type == "If" else state
        self._graph.node.extend(
            helper.make_node("Identity", [result], [name], f"{node.name}/{name}")
            for result, name in zip(kept, node.output, strict=False)
            if name
        )

    def _visit(
        self, body: onnx.GraphProto, given: list[str], prefix: str, visit: Visit
    ) -> list[str]:
        names = {name: prefix + name for name in defined_in(body) if name}
        names.update(zip((value.name for value in body.input), given, strict=True))
        for tensor in body.initializer:
            self._graph.initializer.append(tensor)
            self._graph.initializer[-1].name = names[tensor.name]
        for original, node in zip(body.node, renamed(body.node, names, prefix), strict=True):
            if inner := visit.inner.get(original.name):
                self._place(node, [_scoped(run, names) for run in inner])
                self._take_gathered(
                    node, {names[n]: x for n, x in visit.tensors.items() if n in original.output}
                )
            else:
                self._graph.node.append(node)
            for name in original.output:
                if name in visit.tensors:
                    self.taps[names[name]] = visit.tensors[name]
        return [names.get(value.name, value.name) for value in body.output]

    def _take_gathered(self, node: onnx.NodeProto, results: Mapping[str, NDArray[Any]]) -> None:
        made = {name for inner in self._graph.node[-len(node.output) :] for name in inner.output}
        for name in results.keys() - made:
            self._graph.node.append(
                helper.make_node(
                    "Identity", [self._constant(f"{name}/gathered", results[name])], [name], name
                )
            )

    def _constant(self, name: str, value: Any) -> str:
        self._graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def _slice(
        self, prefix: str, k: int, name: str, number: int, settings: Mapping[str, Any]
    ) -> str:
        """The part of a Scan's `k`th scanned input that one iteration reads."""
        axis = settings["scan_input_axes"][k] if "scan_input_axes" in settings else 0
        backwards = "scan_input_directions" in settings and settings["scan_input_directions"][k]
        index = self._constant(f"{prefix}index {k}", np.int64(-1 - number if backwards else number))
        self._graph.node.append(
            helper.make_node(
                "Gather", [name, index], [f"{prefix}slice {k}"], f"{prefix}slice {k}", axis=axis
            )
        )
        return f"{prefix}slice {k}"


def _changes_of_form(
    graph: onnx.GraphProto, reader: onnx.NodeProto, shared: Collection[str]
) -> list[onnx.NodeProto]:
    """The Casts and quantisers that lead from `shared` tensors and constants to `reader`."""
    known = {"", *shared, *constants(graph)}
    changes = []
    for node in graph.node:
        if node.op_type in _FORMS and known.issuperset(node.input) and node.output[0] not in known:
            changes.append(node)
            known.add(node.output[0])
    wanted = set(reads(reader))
    for node in reversed(changes):
        if node.output[0] in wanted:
            wanted.update(node.input)
    return [node for node in changes if node.output[0] in wanted]


def _scoped(visit: Visit, names: Mapping[str, str]) -> Visit:
    """A tensor that shares its name with one of the outer graph's is renamed with it."""
    return Visit(
        visit.graph, {names.get(name, name): x for name, x in visit.tensors.items()}, visit.inner
    )
