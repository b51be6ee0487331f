"""Builds a PyTorch program from program.json and program.npz."""

from __future__ import annotations

import json
import operator
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

ON_SIZES = ("getitem", "add", "sub", "mul", "floordiv", "truediv", "mod", "neg")
"""Python's own operators that a step may have."""
LIBRARIES = ("aten", "quantized_decomposed", "torchao")


def operator_named(name: str) -> Any:
    """Only kernels on tensors, since the file may be a stranger's."""
    if name in ON_SIZES:
        return getattr(operator, name)
    library, function, overload = name.split(".")
    if library in LIBRARIES[1:]:
        import torch.ao.quantization.fx._decomposed as _
        import torchao.quantization as _  # noqa: F401, F811
    if library in LIBRARIES and function not in ("from_file", "_print"):
        found = getattr(getattr(getattr(torch.ops, library), function), overload)
        if torch._C._dispatch_has_kernel(found.name()):
            return found
    raise ValueError(f"a step may not call {name}")


def laid_out(array: Any, dtype: str, order: Sequence[int]) -> Any:
    tensor = torch.tensor(np.asarray(array)).to(vars(torch)[dtype])
    return tensor.permute(order).contiguous().permute(np.argsort(order).tolist())


def resolved(argument: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(argument, list):
        return [resolved(item, values) for item in argument]
    if not isinstance(argument, dict):
        return argument
    if "value" in argument:
        return values[argument["value"]]
    constant = vars(torch)[argument["torch"]]
    if not isinstance(constant, torch.dtype | torch.memory_format | torch.layout):
        raise ValueError(f"a step may not name torch.{argument['torch']}")
    return constant


class StepByStep(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, document: dict[str, Any], weights: Mapping[str, Any]) -> None:
        super().__init__()
        self.document = document
        self.operators = [operator_named(step["operator"]) for step in document["steps"]]
        for index, entry in enumerate(document["weights"]):
            tensor = laid_out(weights[entry["name"]], entry["dtype"], entry["order"])
            self.register_buffer(f"weight_{index}", tensor)

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        document = self.document
        values = {entry["name"]: x for entry, x in zip(document["inputs"], inputs, strict=True)}
        for index, entry in enumerate(document["weights"]):
            values[entry["name"]] = getattr(self, f"weight_{index}")
        for function, step in zip(self.operators, document["steps"], strict=True):
            keywords = {key: resolved(x, values) for key, x in step["keywords"].items()}
            values[step["name"]] = function(*resolved(step["arguments"], values), **keywords)
        for buffer, name in document["writes"].items():
            values[buffer].copy_(values[name])
        return tuple(values[name] for name in document["outputs"])


def load_steps(file: Path, inputs: Mapping[str, Any] | None) -> tuple[Any, list[Any]]:
    """The exported program, and `inputs`, or else zeros, in the form in which it is given them."""
    document = json.loads(file.read_bytes())
    example, given = [], []
    for entry in document["inputs"]:
        array = np.zeros(entry["shape"]) if inputs is None else inputs[entry["name"]]
        example.append(laid_out(array, entry["dtype"], entry["order"]))
        given.append(laid_out(array, entry["dtype"], entry.get("given_order", entry["order"])))
    module = StepByStep(document, np.load(file.with_suffix(".npz")))
    return torch.export.export(module, tuple(example)), given


def as_arrays(results: Sequence[Any]) -> list[Any]:
    return [(x.double() if x.is_floating_point() else x).cpu().numpy() for x in results]
