"""How the cost of a check grows with the model, on awkward graphs and on a large decoder.

python benchmarks/growth.py [CASE]... [--nodes N]...
python benchmarks/growth.py decoder

Each check is a process of its own. The time is that of `check` and its reports alone, and the memory
is the peak of all processes, with the graph and the dump that the case makes.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import layerdiff
from large_decoder import write_decoder
from layerdiff.common.system import cpu_name
from measuring import Cost, measure

Array = NDArray[np.float32]

_WIDTH = 32
_FAULT = np.float32(1.05)
_OPERATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
}


class Graph:
    """A model of small nodes, and the tensors that a target gives for it."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, Array] = {}
        self.values = {"x": self._random.standard_normal((1, _WIDTH), np.float32)}
        self.outputs: list[str] = []

    def add(self, op: str, first: str, second: str, gain: Any = 1) -> str:
        """With a `gain`, the target gets the node wrong."""
        name = f"t{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op, [first, second], [name], f"n{len(self.nodes)}"))
        operand = self.weights[second] if second in self.weights else self.values[second]
        self.values[name] = _OPERATIONS[op](self.values[first], operand) * np.float32(gain)
        self.outputs = [name]
        return name

    def step(self, first: str, gain: Any = 1) -> str:
        """Scales and shifts in turn, by so little that any number of steps stays in range."""
        noise, name = self._random.standard_normal(_WIDTH, np.float32), f"c{len(self.nodes)}"
        shifts = len(self.nodes) % 2 == 1
        self.weights[name] = np.asarray(noise / 10 if shifts else 1 + noise / 100, np.float32)
        return self.add("Add" if shifts else "Mul", first, name, gain)

    def dump(self, start: int = 0) -> dict[str, Array]:
        return {node.output[0]: self.values[node.output[0]] for node in self.nodes[start:]}

    def model(self) -> onnx.ModelProto:
        def described(name: str) -> onnx.ValueInfoProto:
            shape = self.values[name].shape
            return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        weights = [onnx.numpy_helper.from_array(x, name) for name, x in self.weights.items()]
        outputs = [described(name) for name in self.outputs]
        graph = onnx.helper.make_graph(self.nodes, "awkward", [described("x")], outputs, weights)
        opsets = [onnx.helper.make_opsetid("", 17)]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9)


@dataclass
class Case:
    graph: Graph
    target: Any
    verdict: str
    keywords: dict[str, Any] = field(default_factory=dict)


def _chain(nodes: int, faulty_every: int = 0) -> Graph:
    graph, last = Graph(), "x"
    for i in range(nodes):
        is_faulty = faulty_every and i % faulty_every == 0
        last = graph.step(last, (_FAULT if i % 2 else 1 / _FAULT) if is_faulty else 1)
    return graph


def _u_shape(nodes: int, fault: int | None = None) -> Graph:
    """Each node of the second half reads its mirror image in the first."""
    graph, last = Graph(), "x"
    for i in range(nodes // 2):
        last = graph.step(last, _FAULT if i == fault else 1)
    for i in reversed(range(nodes // 2)):
        last = graph.add("Add" if i % 2 else "Sub", last, f"t{i}")
    return graph


def _fan(nodes: int) -> Graph:
    graph = Graph()
    graph.outputs = [graph.step("x", _FAULT if i == nodes // 4 else 1) for i in range(nodes)]
    return graph


def healthy_chain(nodes: int) -> Case:
    return Case(_chain(nodes), "reference", "match")


def long_skips_in_int8(nodes: int) -> Case:
    return Case(_u_shape(nodes), "sim:int8", "divergent", {"budget": "sqnr_db>=60"})


def many_findings(nodes: int) -> Case:
    graph = _chain(nodes, faulty_every=5)
    return Case(graph, graph.dump(), "divergent")


def partial_dump(nodes: int) -> Case:
    graph = _u_shape(nodes, fault=nodes // 4)
    return Case(graph, graph.dump(nodes // 2), "divergent")


def many_conversion_faults(nodes: int) -> Case:
    converted = _chain(nodes)
    for name in list(converted.weights)[1::10]:
        converted.weights[name] = -converted.weights[name]
    return Case(_chain(nodes), "reference", "divergent", {"target_model": converted.model()})


def wide_graph(nodes: int) -> Case:
    graph = _fan(nodes)
    graph.nodes.append(onnx.helper.make_node("Concat", graph.outputs, ["y"], axis=1))
    graph.values["y"] = np.concatenate([graph.values[name] for name in graph.outputs], 1)
    graph.outputs = ["y"]
    return Case(graph, graph.dump(), "divergent")


def many_outputs(nodes: int) -> Case:
    graph = _fan(nodes)
    return Case(graph, graph.dump(), "divergent")


CASES = {
    make.__name__: make
    for make in (
        healthy_chain,
        long_skips_in_int8,
        many_findings,
        partial_dump,
        many_conversion_faults,
        wide_graph,
        many_outputs,
    )
}


def _seconds_of(case: Case, scratch: Path) -> float:
    onnx.save(case.graph.model(), scratch / "model.onnx")
    start = time.perf_counter()
    inputs = {"x": case.graph.values["x"]}
    result = layerdiff.check(scratch / "model.onnx", case.target, inputs, **case.keywords)
    result.save_html(scratch / "report.html")
    result.save_svg(scratch / "graph.svg")
    seconds = time.perf_counter() - start
    assert result.verdict == case.verdict, str(result)
    return seconds


def cost_of(case: str, nodes: int, scratch: Path) -> Cost:
    peak = measure([sys.executable, __file__, case, f"--nodes={nodes}", "--into", scratch]).peak
    return Cost(float((scratch / "seconds").read_text()), peak)


def _grow(name: str, sizes: list[int], scratch: Path) -> None:
    cells, before = [], None
    for nodes in sizes:
        seconds, peak = cost_of(name, nodes, scratch)
        growth = f" ({seconds / before:.1f}x)" if before else ""
        cells.append(f"{seconds:.1f} s{growth}, {peak:,.0f} MiB")
        before = seconds
    print("|", " | ".join([name, *cells]), "|", flush=True)


def _decoder(scratch: Path) -> None:
    for blocks in (2, 22):
        model, inputs, parameters = write_decoder(scratch / str(blocks), blocks)
        command = ["layerdiff", "check", model, "--target", "onnxruntime", "--inputs", inputs]
        seconds, peak = measure([sys.executable, "-m", *command])
        print(f"| {parameters / 1e9:.2f} billion parameters | {seconds:.0f} s, {peak:,.0f} MiB |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES, "decoder"])
    parser.add_argument("--nodes", type=int, action="append")
    parser.add_argument("--into", type=Path, help="Run one case here, and write its time there.")
    given = parser.parse_args()
    if given.into:
        make = CASES[given.cases[0]]
        _seconds_of(make(_WIDTH), given.into)  # The first check imports what it needs.
        (given.into / "seconds").write_text(str(_seconds_of(make(given.nodes[0]), given.into)))
        return
    print(cpu_name())
    for name in given.cases:
        with tempfile.TemporaryDirectory() as scratch:
            if name == "decoder":
                _decoder(Path(scratch))
            else:
                _grow(name, given.nodes or [1_000, 10_000, 100_000], Path(scratch))


if __name__ == "__main__":
    main()
