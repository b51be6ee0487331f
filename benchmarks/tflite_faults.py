"""Faults for LiteRT. Each changes one operator of the file that the target runs, so the real
runtime computes what a faulty kernel would, while layerdiff is given the true file."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from layerdiff.targets.litert.backend import LiteRt
from tflite_models import Array, kind_of, set_values, values_of

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_PRODUCTS = (*_CONVOLUTIONS, "FULLY_CONNECTED")

Fault = Callable[[Any, Any], bool]
"""Changes a model's operator, and says whether it could."""


def _stored(model: Any, index: int) -> Any:
    """The constant behind an operand. For fp16 weights that is what their DEQUANTIZE reads."""
    graph = model.subgraphs[0]
    maker = next((x for x in graph.operators if index in x.outputs), None)
    if maker and kind_of(model, maker) == "DEQUANTIZE":
        index = maker.inputs[0]
    is_shared = sum(index in x.inputs for x in graph.operators) > 1
    return None if index < 0 or is_shared else graph.tensors[index]


def _on_constant(kinds: tuple[str, ...], position: int, change: Callable[[Array], Any]) -> Fault:
    def plant(model: Any, operator: Any) -> bool:
        if kind_of(model, operator) not in kinds or position >= len(operator.inputs):
            return False
        tensor = _stored(model, operator.inputs[position])
        values = None if tensor is None else values_of(model, tensor)
        if values is None:
            return False
        changed = np.asarray(change(values))
        changed = np.rint(changed) if values.dtype.kind == "i" else changed
        set_values(model, tensor, changed.astype(values.dtype).reshape(values.shape))
        return not np.array_equal(changed.reshape(values.shape), values)

    return plant


def _on_option(name: str, change: Callable[[Any], Any]) -> Fault:
    def plant(model: Any, operator: Any) -> bool:
        value = getattr(operator.builtinOptions, name, None)
        if value is None or change(value) == value:
            return False
        setattr(operator.builtinOptions, name, change(value))
        return True

    return plant


def _other_kernel(kinds: tuple[str, ...], other: str) -> Fault:
    def plant(model: Any, operator: Any) -> bool:
        if kind_of(model, operator) not in kinds:
            return False
        code = deepcopy(model.operatorCodes[operator.opcodeIndex])
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, other)
        model.operatorCodes.append(code)
        operator.opcodeIndex = len(model.operatorCodes) - 1
        return True

    return plant


def _without_last_channel(weights: Array) -> Array:
    weights = weights.copy()
    weights[..., -1] = 0
    return weights


FAULTS: dict[str, Fault] = {
    "bias dropped": _on_constant(_PRODUCTS, 2, np.zeros_like),
    "bias a channel off": _on_constant(_PRODUCTS, 2, lambda x: np.roll(x, 1)),
    "gain of 0.9": _on_constant(_PRODUCTS, 1, lambda x: 0.9 * x),
    "last channel skipped": _on_constant(_PRODUCTS, 1, _without_last_channel),
    "window flipped": _on_constant(_CONVOLUTIONS, 1, lambda x: x[:, ::-1, ::-1]),
    "window transposed": _on_constant(_CONVOLUTIONS, 1, lambda x: x.swapaxes(1, 2)),
    "slope halved": _on_constant(("PRELU",), 1, lambda x: x / 2),
    "padded at the other end": _on_constant(("PAD",), 1, lambda x: x[:, ::-1]),
    "activation dropped": _on_option("fusedActivationFunction", lambda _: 0),
    "activation added": _on_option("fusedActivationFunction", lambda x: x or 1),
    "other pixel grid": _on_option("halfPixelCenters", lambda x: not x),
    "average for maximum": _other_kernel(("MAX_POOL_2D",), "AVERAGE_POOL_2D"),
    "clamp at 6": _other_kernel(("RELU",), "RELU6"),
}


def running(content: bytes, variant: str = "", precision: str = "fp32") -> LiteRt:
    """LiteRT as a target that runs `content`, whatever file it is given."""
    profile = f"litert_{variant}".rstrip("_")

    class Planted(LiteRt, profile=profile):
        def prepare(self, model: Path) -> None:
            model.write_bytes(content)
            super().prepare(model)

    return Planted(variant, precision)
