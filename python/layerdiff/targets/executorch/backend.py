"""ExecuTorch's own runtime, in the child process. Each set of taps is lowered as a program of its own.

PyTorch and ExecuTorch are imported late: they are optional, and too slow for `layerdiff backends`.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from ..._core import InputError
from ...common import extras
from ...common.recent import COMPILED_MODELS, Recent
from ...contracts.backend import Arrays, Backend, Sink


class ExecuTorch(Backend):
    precision = "model"

    def __init__(self, variant: str, options: dict[str, str]) -> None:
        self._variant = variant or "xnnpack"
        if self._variant not in ("portable", "xnnpack"):
            raise InputError(
                f"unknown target 'executorch:{variant}': use executorch:portable or executorch:xnnpack"
            )
        if options:
            raise InputError(f"executorch has no option '{next(iter(options))}'")
        extras.require("executorch", "executorch")
        self._lowered: Recent[tuple[Any, Any]] = Recent(COMPILED_MODELS)
        self._exported: Any = None
        self._delegated: dict[str, int] = {}

    def describe(self) -> dict[str, Any]:
        return {
            "executorch": metadata.version("executorch"),
            "variants": "portable xnnpack",
            **self._delegated,
        }

    def run(self, model: Path, inputs: Arrays, taps: Sequence[str], sink: Sink) -> None:
        import torch

        from ...models.pytorch.tensors import to_array, to_tensor

        if self._exported is None:
            warnings.simplefilter("ignore")  # They would crowd a failure out of the last output.
            import executorch.kernels.quantized  # noqa: F401
            import torch.ao.quantization.fx._decomposed  # Both register operators.

            self._exported = torch.export.load(str(model))
            self._names = json.loads(model.with_suffix(".json").read_bytes())
        nodes = dict(
            zip(self._names["taps"], self._exported.graph_signature.user_outputs, strict=True)
        )
        taps = [name for name in taps if name in nodes]
        _, method = self._lowered.get(tuple(taps), lambda: self._lower([nodes[n] for n in taps]))
        flat = [
            to_tensor(inputs[x["input"]]) if "input" in x else x["value"]
            for x in self._names["arguments"]
        ]
        for name, tensor in zip(taps, method.execute(flat), strict=True):
            sink(name, to_array(tensor))

    def _lower(self, nodes: list[str]) -> tuple[Any, Any]:
        """Returns a program and its method, which works only while the program is kept."""
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
        from executorch.runtime import Runtime

        from ...models.pytorch.program import returning

        edge = to_edge_transform_and_lower(
            returning(self._exported, nodes),
            partitioner=[XnnpackPartitioner()] if self._variant == "xnnpack" else [],
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
        )
        if not self._delegated:
            calls = [
                str(node.target)
                for node in edge.exported_program().graph.nodes
                if node.op == "call_function"
            ]
            delegates = sum("call_delegate" in call for call in calls)
            if self._variant == "xnnpack" and not delegates:
                raise RuntimeError(
                    "XNNPACK took no node, so the whole model fell back to the portable kernels"
                )
            self._delegated = {
                "delegates": delegates,
                "portable_operators": sum("EdgeOp" in call for call in calls),
            }
        program = Runtime.get().load_program(edge.to_executorch().buffer)
        return program, program.load_method("forward")
