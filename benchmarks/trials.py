"""One model in one number format: planting faults in it, and scoring the verdicts."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.version_converter
from onnxruntime import quantization

import layerdiff
from faults import FAULTS, Call, Fault
from stepper import Array, Stepper

BASELINES = {
    "atol 1e-5": lambda total: total.max_abs > 1e-5,
    "cosine 0.99": lambda total: total.cosine < 0.99,
    "SQNR 30 dB": lambda total: total.sqnr_db < 30,
}
UNIT = {"fp32": 2.0**-24, "fp16": 2.0**-11, "bf16": 2.0**-8, "int8": 2.0**-8}
KEPT_IN_A_PARTIAL_DUMP = 0.35


@dataclass
class Outcome:
    label: str
    fault: str
    """Empty for a healthy run."""
    right: bool
    """The first finding holds the culprit; for a healthy run, there is no false accusation."""
    baselines: dict[str, bool]
    verdict: str
    first: str
    wanted_cause: str = ""
    cause: str = ""
    confirmed: bool = False
    extra_findings: int = 0
    """Those beyond the first, other than the model's own losses of precision."""
    qualified: bool = False
    """The summary says that some layers were checked only roughly."""


def quantise(
    model: onnx.ModelProto, samples: list[dict[str, Array]], **options: Any
) -> onnx.ModelProto:
    """By ONNX Runtime's quantiser. Seven-bit weights keep its x86 kernels from saturating."""
    remaining = iter(samples)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, Array] | None:
            return next(remaining, None)

    logging.getLogger().setLevel(logging.ERROR)
    if model.opset_import[0].version < 13:  # Per-channel scales need it.
        model = onnx.version_converter.convert_version(model, 13)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "quantised.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source, target, Reader(), reduce_range=True, per_channel=True, **options
        )
        return onnx.load(target)


class Trials:
    def __init__(
        self, name: str, model: onnx.ModelProto, precision: str, inputs: dict[str, Array]
    ) -> None:
        self.name, self.model, self.precision, self.inputs = name, model, precision, inputs
        self.executed = model
        if precision == "int8":
            # As is usual, a transformer gets only its products quantised.
            transformer = any(node.op_type == "Softmax" for node in model.graph.node)
            self.executed = quantise(
                model,
                [inputs],
                op_types_to_quantize=["MatMul", "Gemm", "Conv"] if transformer else None,
            )
        self.stepper = Stepper(self.executed, precision)
        self._healthy = self.stepper.run(inputs)
        self._own_nodes = {node.name for node in model.graph.node}

    def _check(self, target: Any, inputs: dict[str, Array]) -> layerdiff.Result:
        converted = None if self.executed is self.model else self.executed
        return layerdiff.check(self.model, target, inputs, target_model=converted)

    def _dumped(self, partial: bool, random: np.random.Generator) -> set[str]:
        """A quantised dump has no floats between a DequantizeLinear and a QuantizeLinear."""
        nodes = self.stepper.nodes
        inside = {n.output[0] for n in nodes if n.op_type == "DequantizeLinear"}
        inside |= {n.input[0] for n in nodes if n.op_type == "QuantizeLinear"}
        names = [name for name in self._healthy if name not in inside]
        kept = {name for name in names if not partial or random.random() < KEPT_IN_A_PARTIAL_DUMP}
        return kept | {value.name for value in self.executed.graph.output}

    def healthy(
        self, label: str, inputs: dict[str, Array], target: str, random: np.random.Generator
    ) -> Outcome:
        """`target` is "full", "partial", or the name of a backend."""
        if target in ("full", "partial"):
            tensors = self.stepper.run(inputs)
            result = self._check(
                {name: tensors[name] for name in self._dumped(target == "partial", random)}, inputs
            )
        else:
            result = self._check(target, inputs)
        right = all(finding.kind == "precision" for finding in result.findings)
        baselines = {
            name: _first_failing(result, fails) is None for name, fails in BASELINES.items()
        }
        first = result.first_divergent
        return Outcome(
            f"{self.name} {self.precision} {target} {label}",
            "",
            right,
            baselines,
            result.verdict,
            f"{first.layer} {first.kind} {first.cause.id}" if first else "",
        )

    def faults(self, count: int, random: np.random.Generator) -> Iterator[Outcome]:
        """Plant `count` faults, going round the kinds that suit this model, in full and partial dumps by turns."""
        done = 0
        while done < count:
            for index in random.permutation(len(FAULTS)):
                outcome = self.plant(FAULTS[index], done % 2 == 1, random) if done < count else None
                if outcome:
                    done += 1
                    yield outcome

    def plant(self, fault: Fault, partial: bool, random: np.random.Generator) -> Outcome | None:
        """None if the kind suits no node that was tried."""
        nodes = [n for n in self.stepper.nodes if n.op_type in fault.ops and len(n.output) == 1]
        # In these formats the two kinds are legitimate.
        if fault.cause in ("accumulation", "low_precision") and self.precision != "fp32":
            return None
        for index in random.permutation(len(nodes))[:6]:
            node = nodes[index]
            dumped = self._dumped(partial, random)
            try:
                tensors = self.stepper.run(
                    self.inputs, node.name, lambda n, x: self._faulty(fault, n, x)
                )
            except Exception:
                continue
            if self._shows(tensors, dumped):
                return self._score(
                    fault,
                    node,
                    partial,
                    {name: tensors[name] for name in tensors if name in dumped},
                )
        return None

    def _faulty(self, fault: Fault, node: onnx.NodeProto, operands: list[Any]) -> Array:
        healthy = self._healthy[node.output[0]]
        with np.errstate(all="ignore"):
            y = fault.kernel(Call(node, operands, self.stepper.opset))
        if (
            y.shape != healthy.shape
            or y.dtype != healthy.dtype
            or y.size < 8
            or np.array_equal(y, healthy)
        ):
            raise ValueError("the fault does not suit this node")
        return y

    def _shows(self, tensors: dict[str, Array], dumped: set[str]) -> bool:
        """A fault counts if it moves the first tap that it reaches by eight roundings, or a quarter of a step."""
        for name, y in tensors.items():
            healthy = self._healthy[name]
            if name not in dumped or np.array_equal(y, healthy):
                continue
            error = np.linalg.norm(y.astype(np.float64) - healthy)
            if y.dtype.kind in "iu":
                return bool(error > 0.25 * y.size**0.5)
            return not error <= 8 * UNIT[self.precision] * np.linalg.norm(
                healthy.astype(np.float64)
            )
        return False

    def _score(
        self, fault: Fault, node: onnx.NodeProto, partial: bool, dump: dict[str, Array]
    ) -> Outcome:
        # A quantiser is no node of the user's model: it belongs to the node that it follows.
        producers = {name: n for n in self.stepper.nodes for name in n.output}
        owner = node
        while owner.name not in self._own_nodes and owner.input[0] in producers:
            owner = producers[owner.input[0]]
        culprits = {owner.name}
        if owner.name not in self._own_nodes:
            culprits = {n.name for n in self.model.graph.node if owner.input[0] in n.input}
        result = self._check(dump, self.inputs)
        first = result.first_divergent
        baselines = {}
        for name, fails in BASELINES.items():
            layer = _first_failing(result, fails)
            baselines[name] = layer is not None and bool(culprits & set(layer.nodes))
        return Outcome(
            f"{self.name} {self.precision} {'partial' if partial else 'full'} {node.name}",
            fault.name,
            first is not None and bool(culprits & set(first.nodes)),
            baselines,
            result.verdict,
            f"{first.layer} {first.kind} ({len(first.nodes)} nodes) {first.cause.text}"
            if first
            else "",
            fault.cause,
            first.cause.id if first else "",
            bool(first and first.cause.confirmed),
            sum(finding.kind != "precision" for finding in result.findings[1:]),
            "only roughly" in str(result),
        )


def _first_failing(result: layerdiff.Result, fails: Any) -> Any:
    return next((layer for layer in result.layers if layer.total and fails(layer.total)), None)
