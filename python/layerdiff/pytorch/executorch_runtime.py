"""ExecuTorch's own runtime, in the child process. Each set of taps is lowered as a program of its own."""

from __future__ import annotations

import json
import warnings
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import onnx

from .. import _extras
from .._core import InputError
from ..backends.base import Arrays, Backend, Sink


class ExecuTorch(Backend):
    precision = "model"

    def __init__(self, variant: str, options: dict[str, str]) -> None:
        self._variant = variant or "xnnpack"
        if self._variant not in ("portable", "xnnpack"):
            raise InputError(
                f"unknown target 'executorch:{variant}': use executorch:portable or executorch:xnnpack"
            )
        self._files = options.pop("program", "")
        if options:
            raise InputError(f"executorch has no option '{next(iter(options))}'")
        _extras.require("executorch", "executorch")
        self._methods: dict[tuple[str, ...], Any] = {}
        self._exported: Any = None
        self._delegated: dict[str, int] = {}

    def describe(self) -> dict[str, Any]:
        return {
            "executorch": metadata.version("executorch"),
            "variants": "portable xnnpack",
            **self._delegated,
        }

    def run(self, model: onnx.ModelProto, inputs: Arrays, taps: Sequence[str], sink: Sink) -> None:
        import torch

        from .tensors import to_array, to_tensor

        if self._exported is None:
            warnings.simplefilter("ignore")  # They would crowd a failure out of the last output.
            import executorch.kernels.quantized  # noqa: F401
            import torch.ao.quantization.fx._decomposed  # Both register operators.

            self._exported = torch.export.load(f"{self._files}.pt2")
            with open(f"{self._files}.json") as stream:
                self._names = json.load(stream)
        nodes = dict(
            zip(self._names["taps"], self._exported.graph_signature.user_outputs, strict=True)
        )
        taps = [name for name in taps if name in nodes]
        key = tuple(taps)
        # Each sample runs untapped and tapped, so the last two are kept.
        method = self._methods.pop(key, None) or self._lower([nodes[name] for name in taps])
        self._methods = {**dict(list(self._methods.items())[-1:]), key: method}
        flat = [
            to_tensor(inputs[x["input"]]) if "input" in x else x["value"]
            for x in self._names["arguments"]
        ]
        for name, tensor in zip(taps, method[1].execute(flat), strict=True):
            sink(name, to_array(tensor))

    def _lower(self, nodes: list[str]) -> tuple[Any, Any]:
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
        from executorch.runtime import Runtime

        from .program import returning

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
