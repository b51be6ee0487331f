"""Seeded random graphs of common operators, whose numbers stay finite."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

FEWEST_NODES, MOST_NODES = 5, 30
OPSET = 18
IMAGE_RANK = 4
MOST_ELEMENTS = 4096

_T = TypeVar("_T")


class Maker:
    """Grows a graph step by step. Each step reads a float tensor, and returns the one it makes."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        image = [self.pick(1, 2), self.pick(1, 3, 4, 8, 16), self.between(3, 9), self.between(3, 9)]
        tokens = [self.pick(1, 2), self.between(2, 7), self.pick(4, 8, 12, 32)]
        self.input = self.noise(self.pick(image, image, tokens, tokens[1:]))
        self.graph = onnx.GraphProto(name=f"seed_{seed}")
        self.graph.input.append(
            helper.make_tensor_value_info("x", TensorProto.FLOAT, self.input.shape)
        )
        self.shapes: dict[str, list[int]] = {"x": list(self.input.shape)}
        self.results = ["x"]
        """Of the steps so far."""

    def pick(self, *choices: _T) -> _T:
        return choices[self.random.integers(len(choices))]

    def between(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def noise(self, shape: Sequence[int], scale: float = 1) -> NDArray[np.float32]:
        return np.asarray(self.random.standard_normal(shape) * scale, np.float32)

    def axis(self, x: str) -> int:
        return self.between(0, len(self.shapes[x]) - 1)

    def node(self, op: str, *operands: Any, **attributes: Any) -> str:
        """An operand that is no name becomes a constant: int64 if it is whole, else float32."""
        name = f"t{len(self.graph.node)}"
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        self.graph.node.append(helper.make_node(op, inputs, [name], f"{op}_{name}", **attributes))
        return name

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        name = f"c{len(self.graph.initializer)}"
        kind = np.float32 if array.dtype.kind == "f" else np.int64
        self.graph.initializer.append(numpy_helper.from_array(array.astype(kind), name))
        return name

    def model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=9)

    def try_step(self, step: Callable[[Maker, str], str | None], most_nodes: int) -> None:
        """Takes the step back if it does not apply, or if it makes too much."""
        nodes, constants = len(self.graph.node), len(self.graph.initializer)
        result = step(self, self.pick(*self.results[-1:] * 3, self.pick(*self.results)))
        if result and len(self.graph.node) <= most_nodes:
            inferred = onnx.shape_inference.infer_shapes(self.model()).graph.value_info
            for value in (value for value in inferred if value.name == result):
                shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
                if shape and min(shape) > 0 and math.prod(shape) <= MOST_ELEMENTS:
                    self.shapes[result] = shape
                    self.results.append(result)
                    return
        del self.graph.node[nodes:]
        del self.graph.initializer[constants:]


def activation(m: Maker, x: str) -> str:
    plain = ["Relu", "Sigmoid", "Tanh", "Erf", "Abs", "Neg", "Softplus", "Softsign", "HardSwish"]
    plain += ["Sin", "Cos", "Atan", "Selu", "Mish", "Identity"]
    if m.pick(True, True, False):
        return m.node(m.pick(*plain), x)
    if m.pick(True, False):
        return m.node("Clip", x, m.pick(0.0, -1.0), m.pick(6.0, 1.0))
    return m.node(m.pick("LeakyRelu", "Elu", "HardSigmoid", "Celu"), x, alpha=m.pick(0.1, 0.5))


def guarded_function(m: Maker, x: str) -> str:
    if m.pick(True, False, False):
        return m.node("Exp", m.node("Min", x, 3.0))
    positive = m.node("Add", m.node("Abs", x), m.pick(0.01, 0.5, 1.0))
    if m.pick(True, False, False):
        return m.node("Pow", positive, m.pick(0.5, -0.5, 1.5))
    return m.node(m.pick("Log", "Sqrt", "Reciprocal"), positive)


def gate(m: Maker, x: str) -> str:
    """SiLU and Gelu as exporters write them, which optimisers fuse."""
    if m.pick(True, False):
        return m.node("Mul", x, m.node("Sigmoid", x))
    erf = m.node("Erf", m.node("Div", x, math.sqrt(2)))
    return m.node("Mul", m.node("Mul", x, m.node("Add", erf, 1.0)), 0.5)


def with_constant(m: Maker, x: str) -> str:
    shape = [m.pick(1, extent) for extent in m.shapes[x]][m.axis(x) :]
    op = m.pick("Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu")
    constant = m.pick(m.noise(shape), m.noise(shape), m.noise([]), np.ones([1], np.float32))
    if op in ("Div", "PRelu"):
        return m.node(op, x, np.abs(constant) + 0.5)
    return m.node(op, *m.pick((x, constant), (constant, x)))


def join(m: Maker, x: str) -> str:
    other = m.pick(*(name for name in m.results if m.shapes[name] == m.shapes[x]))
    if m.pick(True, False, False):
        return m.node("Concat", x, other, axis=m.axis(x))
    return m.node(m.pick("Add", "Add", "Sub", "Mul", "Max", "Mean"), x, other)


def jump(m: Maker, x: str) -> str:
    kind = m.pick("where", "round", "integers")
    if kind == "where":
        return m.node("Where", m.node(m.pick("Greater", "Less"), x, m.noise([])), x, m.noise([]))
    if kind == "round":
        return m.node(m.pick("Floor", "Ceil", "Round", "Sign"), x)
    whole = m.node("ArgMax", x, axis=m.axis(x))
    return m.node("Cast", m.node(m.pick("Add", "Mul", "Mod"), whole, 3), to=TensorProto.FLOAT)


def product(m: Maker, x: str) -> str:
    shape = m.shapes[x]
    columns = m.pick(3, 8, 16)
    w = m.noise([shape[-1], columns], shape[-1] ** -0.5)
    if len(shape) == 2 and m.pick(True, False):
        factors = {"alpha": m.pick(1.0, 0.5), "beta": m.pick(1.0, 2.0)}
        return m.node("Gemm", x, w.T, m.noise([columns]), transB=1, **factors)
    if len(shape) > 1 and m.pick(True, False, False):
        order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        scores = m.node("MatMul", x, m.node("Transpose", x, perm=order))
        return m.node("MatMul", m.node("Softmax", m.node("Mul", scores, shape[-1] ** -0.5)), x)
    return m.node("MatMul", x, w)


def convolution(m: Maker, x: str) -> str | None:
    if len(m.shapes[x]) != IMAGE_RANK:
        return None
    channels, size = m.shapes[x][1], m.pick(1, 2, 3, 3)
    pads = [m.between(0, size // 2) for _ in range(4)]
    window = {"strides": [m.pick(1, 1, 2)] * 2, "pads": pads}
    if m.pick(True, False, False, False):
        w = m.noise([channels, 4, size, size], channels**-0.5)
        return m.node("ConvTranspose", x, w, **window)
    if min(m.shapes[x][2:]) < size:
        return None
    group = m.pick(1, 1, channels)
    outputs = channels if group > 1 else m.pick(4, 8, 16)
    w = m.noise([outputs, channels // group, size, size], (channels // group) ** -0.5 / size)
    return m.node("Conv", x, w, *m.pick([], [m.noise([outputs])]), group=group, **window)


def pooling(m: Maker, x: str) -> str | None:
    size = m.pick(2, 3)
    if len(m.shapes[x]) != IMAGE_RANK or min(m.shapes[x][2:]) < size:
        return None
    op = m.pick("MaxPool", "AveragePool", "MaxPool", "AveragePool", "GlobalAveragePool")
    if op.startswith("Global"):
        return m.node(op, x)
    divisor = {"count_include_pad": m.pick(0, 1)} if op == "AveragePool" else {}
    window = {"strides": [m.pick(1, 2)] * 2, "pads": [m.pick(0, 1)] * 4}
    return m.node(op, x, kernel_shape=[size] * 2, **window, **divisor)


def resize(m: Maker, x: str) -> str | None:
    if len(m.shapes[x]) != IMAGE_RANK:
        return None
    settings = {
        "mode": m.pick("nearest", "linear"),
        "coordinate_transformation_mode": m.pick("half_pixel", "asymmetric", "align_corners"),
        "nearest_mode": m.pick("floor", "round_prefer_floor"),
    }
    if m.pick(True, False):
        return m.node("Resize", x, "", [1.0, 1.0, 2.0, 2.0], **settings)
    sizes = [*m.shapes[x][:2], m.between(2, 12), m.between(2, 12)]
    return m.node("Resize", x, "", "", sizes, **settings)


def normalisation(m: Maker, x: str) -> str | None:
    shape = m.shapes[x]
    op = m.pick("Softmax", "LogSoftmax", "Layer", "Batch", "Instance", "spelt out")
    if op.endswith("Softmax"):
        return m.node(op, x, axis=m.axis(x))
    if op == "Layer":
        return m.node("LayerNormalization", x, m.noise(shape[-1:]), m.noise(shape[-1:]))
    if op == "spelt out":
        centred = m.node("Sub", x, m.node("ReduceMean", x, [-1]))
        variance = m.node("ReduceMean", m.node("Pow", centred, 2.0), [-1])
        return m.node("Div", centred, m.node("Sqrt", m.node("Add", variance, 1e-5)))
    if len(shape) != IMAGE_RANK:
        return None
    parameters = [m.noise(shape[1:2]), m.noise(shape[1:2])]
    if op == "Batch":
        parameters += [m.noise(shape[1:2]), np.abs(m.noise(shape[1:2])) + np.float32(0.1)]
    return m.node(f"{op}Normalization", x, *parameters)


def reduction(m: Maker, x: str) -> str:
    op = m.pick("Mean", "Sum", "Max", "Min", "L1", "L2", "LogSumExp", "CumSum")
    if op == "CumSum":
        return m.node(op, x, m.axis(x), reverse=m.pick(0, 1), exclusive=m.pick(0, 1))
    return m.node(f"Reduce{op}", x, [m.axis(x)], keepdims=m.pick(1, 1, 0))


def movement(m: Maker, x: str) -> str:
    shape, axis = m.shapes[x], m.axis(x)
    op = m.pick("Transpose", "Reshape", "Slice", "Pad", "Gather", "Tile", "Flatten")
    if op == "Transpose":
        return m.node(op, x, perm=m.random.permutation(len(shape)).tolist())
    if op == "Reshape":
        return m.node(op, x, m.pick([-1, shape[-1]], [1, shape[0], -1, shape[-1]]))
    if op == "Slice":
        start, end, step = m.pick((1, 99, 1), (0, 99, 2), (-1, -99, -1), (0, -1, 1))
        return m.node(op, x, [start], [end], [axis], [step])
    if op == "Pad":
        pads = [m.pick(0, 1) * (i >= len(shape) - 2 and shape[i] > 1) for i in range(len(shape))]
        return m.node(op, x, pads * 2, mode=m.pick("constant", "constant", "reflect", "edge"))
    if op == "Gather":
        return m.node(op, x, m.random.integers(-shape[axis], shape[axis], 3), axis=axis)
    if op == "Tile":
        return m.node(op, x, [1 + (i == axis) for i in range(len(shape))])
    return m.node(op, x, axis=axis)


STEPS = (
    *(activation, with_constant, join, product, convolution, movement, normalisation) * 2,
    *(guarded_function, gate, jump, pooling, resize, reduction),
)


def random_graph(seed: int) -> tuple[onnx.ModelProto, dict[str, NDArray[np.float32]]]:
    """Each tensor that no node reads is an output."""
    maker = Maker(seed)
    size = maker.between(FEWEST_NODES, MOST_NODES)
    while len(maker.graph.node) < size:
        maker.try_step(maker.pick(*STEPS), size)
    read = {name for node in maker.graph.node for name in node.input}
    maker.graph.output.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, maker.shapes[name])
        for name in maker.results
        if name not in read
    )
    return maker.model(), {"x": maker.input}
