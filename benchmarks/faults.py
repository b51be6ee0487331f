"""The kinds of faulty kernel that the localisation benchmark plants."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from stepper import Array, run_node


@dataclass
class Call:
    node: onnx.NodeProto
    x: list[Any]
    opset: int

    def run(self, inputs: list[Any] | None = None, **changes: Any) -> Array:
        return run_node(self.node, inputs or self.x, self.opset, **changes)[0]

    def attribute(self, name: str) -> Any:
        return next(
            onnx.helper.get_attribute_value(a) for a in self.node.attribute if a.name == name
        )


@dataclass(frozen=True)
class Fault:
    name: str
    cause: str
    """The right `cause.id`. With "unknown", no cause may be confirmed."""
    ops: tuple[str, ...]
    kernel: Callable[[Call], Array]
    """May raise, or change nothing, on a node that it does not suit."""


def without_bias(c: Call) -> Array:
    if c.node.op_type == "Add":
        (activation,) = [x for x in c.x if x.ndim > 1]
        return np.asarray(activation)
    return c.run([c.x[0], c.x[1], np.zeros_like(c.x[2])])


def padded_at_the_end(c: Call) -> Array:
    top, left, bottom, right = c.attribute("pads")
    return c.run(pads=[0, 0, top + bottom, left + right])


def padded_with_edge(c: Call) -> Array:
    top, left, bottom, right = c.attribute("pads")
    return c.run(
        [np.pad(c.x[0], [(0, 0), (0, 0), (top, bottom), (left, right)], "edge"), *c.x[1:]],
        pads=[0] * 4,
    )


def softmax_on_other_axis(c: Call) -> Array:
    e = np.exp(c.x[0] - c.x[0].max(-2, keepdims=True))
    return np.asarray(e / e.sum(-2, keepdims=True))


def half_sums(c: Call) -> Array:
    a, b = (x.astype(np.float16).astype(np.float32) for x in c.x)
    total = np.zeros(c.run().shape, np.float16)
    for k in range(a.shape[-1]):
        total = (total + a[..., k : k + 1] * b[..., k : k + 1, :]).astype(np.float16)
    return total.astype(np.float32)


def clipped(c: Call) -> Array:
    y = c.run()
    return np.asarray(np.minimum(y, np.quantile(y, 0.98).astype(y.dtype)))


def damaged(index: Any, value: Callable[[Array], float]) -> Callable[[Call], Array]:
    def kernel(c: Call) -> Array:
        y = c.run()
        y[index(y)] = value(y)
        return y

    return kernel


def middle(y: Array) -> tuple[int, ...]:
    return tuple(extent // 2 for extent in y.shape)


def quantiser(code: Callable[[Array], Array], wrap: bool = False) -> Callable[[Call], Array]:
    def kernel(c: Call) -> Array:
        x, scale, zero = c.x
        codes = code(x / scale) + zero.astype(np.float32)
        if not wrap:
            codes = codes.clip(np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max)
        return np.asarray(codes.astype(np.int64).astype(zero.dtype))

    return kernel


def hard_activation(c: Call) -> Array:
    x = c.x[0]
    return np.asarray(
        x.clip(-1, 1) if c.node.op_type == "Tanh" else np.tanh(np.float32(0.851 * 2**0.5) * x)
    )


DOTS = ("Conv", "MatMul", "Gemm")
MANY = (*DOTS, "LayerNormalization", "Add", "Div")
Q = ("QuantizeLinear",)

FAULTS = (
    Fault("gain of 1.1", "gain", MANY, lambda c: c.run() * np.float32(1.1)),
    Fault("offset", "zero_point", DOTS, lambda c: c.run() + np.float32(0.2) * c.run().std()),
    Fault(
        "missing bias", "missing_bias", ("Conv", "Gemm", "LayerNormalization", "Add"), without_bias
    ),
    Fault("padding at the end", "padding", ("Conv", "MaxPool"), padded_at_the_end),
    Fault("edge padding", "padding", ("Conv",), padded_with_edge),
    Fault("shift", "shift", DOTS, lambda c: np.roll(c.run(), 1, -1)),
    Fault("softmax axis", "axis", ("Softmax",), softmax_on_other_axis),
    Fault("normalisation axis", "axis", ("LayerNormalization",), lambda c: c.run(axis=-2)),
    Fault(
        "channel-last result",
        "layout",
        DOTS,
        lambda c: np.moveaxis(c.run(), 1, -1).reshape(c.run().shape),
    ),
    Fault("reversed channels", "channel_order", DOTS, lambda c: c.run()[:, ::-1].copy()),
    Fault(
        "transposed weights",
        "transposed_operand",
        ("MatMul", "Gemm"),
        lambda c: c.run([c.x[0], c.x[1].swapaxes(-1, -2).copy(), *c.x[2:]]),
    ),
    Fault(
        "mirrored kernel",
        "transposed_operand",
        ("Conv",),
        lambda c: c.run([c.x[0], c.x[1][..., ::-1, ::-1].copy(), *c.x[2:]]),
    ),
    Fault("swapped operands", "transposed_operand", ("Sub",), lambda c: c.run(c.x[::-1])),
    Fault("clipping", "clipping", (*DOTS, "Relu"), clipped),
    Fault("approximate activation", "approximation", ("Erf", "Tanh"), hard_activation),
    Fault("missing activation", "missing_activation", ("Relu", "Tanh"), lambda c: c.x[0]),
    Fault(
        "resize coordinates",
        "resize_coordinates",
        ("Resize",),
        lambda c: c.run(coordinate_transformation_mode="align_corners"),
    ),
    Fault("large epsilon", "epsilon", ("LayerNormalization",), lambda c: c.run(epsilon=0.01)),
    Fault(
        "bf16 result",
        "low_precision",
        DOTS,
        lambda c: c.run().astype(ml_dtypes.bfloat16).astype(np.float32),
    ),
    Fault("fp16 sums", "accumulation", ("MatMul",), half_sums),
    Fault("quantiser rounds down", "rounding", Q, quantiser(np.floor)),
    Fault("quantiser wraps", "wrap", Q, quantiser(np.rint, wrap=True)),
    Fault("zero point", "zero_point", Q, quantiser(lambda q: np.rint(q) + 3)),
    Fault(
        "dead channel",
        "unknown",
        DOTS,
        damaged(lambda y: np.s_[:, 1] if y.ndim == 4 else np.s_[..., 1], lambda y: 0),
    ),
    Fault(
        "unwritten tail",
        "unknown",
        MANY,
        damaged(lambda y: np.s_[..., -max(y.shape[-1] // 16, 1) :], lambda y: 0),
    ),
    Fault("one wrong element", "unknown", MANY, damaged(middle, lambda y: float(2 * y.max()))),
    Fault("one NaN", "unknown", (*DOTS, "Softmax"), damaged(middle, lambda y: np.nan)),
)
