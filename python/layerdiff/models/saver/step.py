"""What an operator's rule works with: one QNN node, and the means to say it in ONNX."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import helper

from ..onnx.building import Inexpressible
from .builder import Builder
from .recording import Node
from .tensors import Encoding, Tensor, bits_of

_T = TypeVar("_T")
_FLOAT32: np.dtype[Any] = np.dtype(np.float32)
_NIBBLES = {"i": ml_dtypes.int4, "u": ml_dtypes.uint4}
_BIAS_BITS = 32
_COMPUTE_NOTHING = {"Transpose", "Reshape", "Concat", "Cast"}


def _is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


class Step:
    """Rules see real numbers. The quantisers around them are added here."""

    def __init__(self, builder: Builder, node: Node) -> None:
        self.builder, self.node, self.name = builder, node, node.name
        self.is_spelt_out = False
        """Whether the node takes several of ONNX's operators that compute."""
        self._unread = set(node.parameters)
        floats = [tensor.dtype for tensor in node.inputs if _is_float(tensor.dtype)]
        self.float_type = floats[0] if floats else _FLOAT32

    # Parameters.

    def parameter(self, name: str, default: Any = None) -> Any:
        self._unread.discard(name)
        value = self.node.parameters.get(name, default)
        if value is None:
            raise Inexpressible(f"it lacks the parameter {name}")
        return value

    def integer(self, name: str, default: int | None = None) -> int:
        return int(np.asarray(self.parameter(name, default)).item())

    def number(self, name: str, default: float | None = None) -> float:
        return float(np.asarray(self.parameter(name, default)).item())

    def integers(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        return [int(value) for value in np.ravel(self.parameter(name, default))]

    def choice(self, name: str, choices: Sequence[_T | None], default: int | None = 0) -> _T:
        """For an enumeration. `choices` has None for a value that cannot be expressed."""
        value = self.integer(name, default)
        chosen = choices[value] if 0 <= value < len(choices) else None
        if chosen is None:
            raise Inexpressible(f"its {name} is {value}")
        return chosen

    def require(self, name: str, usual: int = 0) -> None:
        """For a parameter of which only the default can be expressed."""
        if (value := self.integer(name, usual)) != usual:
            raise Inexpressible(f"its {name} is {value}")

    def ignore(self, *names: str) -> None:
        """For parameters that the recorded shapes already tell."""
        self._unread.difference_update(names)

    def require_all_read(self) -> None:
        """A parameter that the rule does not know may change the meaning."""
        if self._unread:
            raise Inexpressible(f"it has the parameter {min(self._unread)}")

    # Operands.

    def has(self, index: int) -> bool:
        return index < len(self.node.inputs) and not self.node.inputs[index].is_absent

    def tensor(self, index: int) -> Tensor:
        if not self.has(index):
            raise Inexpressible(f"it lacks operand {index}")
        return self.node.inputs[index]

    def shape(self, index: int = 0) -> tuple[int, ...]:
        return self.tensor(index).shape

    @property
    def result_shape(self) -> tuple[int, ...]:
        return self.node.outputs[0].shape

    def operand(
        self, index: int, order: Sequence[int] | None = None, shape: Sequence[int] | None = None
    ) -> str:
        """Its real numbers, transposed by `order` and then given the `shape`."""
        tensor = self.tensor(index)
        if tensor.is_static:
            name = self._weights(tensor, order, shape)
        else:
            name = self.moved(self.builder.real_numbers(tensor), order, shape)
        is_real = _is_float(self.builder.dtype(name))
        return self.cast(name, self.float_type) if is_real else name

    def operands(self) -> list[str]:
        return [self.operand(index) for index in range(len(self.node.inputs))]

    def codes(self, index: int) -> str:
        """The operand as QNN holds it, without its encoding."""
        tensor = self.tensor(index)
        if tensor.is_static:
            return self.builder.constant(tensor.values(), tensor.name)
        return self.builder.held[tensor]

    def indices(self, index: int) -> str:
        """ONNX takes only signed indices, and some operators only 64 bits."""
        tensor = self.tensor(index)
        if tensor.is_static:
            return self.builder.constant(tensor.values().astype(np.int64), tensor.name)
        return self.cast(self.codes(index), np.dtype(np.int64))

    def bias(self, index: int) -> str:
        """The bias of a product of operands 0 and 1, as one row.

        Qualcomm's converters store it in 8 bits by default. Runtimes take a quantised product only
        with a bias in the steps of its sum, so it is put in those, as the HTP does.
        """
        if not self.has(index):
            return ""
        bias, row = self.tensor(index), (math.prod(self.shape(index)),)
        left, right, own = self.tensor(0).encoding, self.tensor(1).encoding, bias.encoding
        if not (left and right and own and bias.is_static) or bits_of(bias.dtype) == _BIAS_BITS:
            return self.operand(index, shape=row)
        steps = np.float32(left.scales[0]) * np.array(right.scales, np.float32)
        real = (bias.values().reshape(row).astype(np.float64) - own.zero_points) * own.scales
        with np.errstate(all="ignore"):
            codes = np.rint(real / steps)
        if not np.all(np.abs(codes) <= np.iinfo(np.int32).max):
            return self.operand(index, shape=row)
        encoding = Encoding(tuple(steps), (0,) * steps.size, 0 if steps.size > 1 else None)
        name = self.builder.constant(codes.astype(np.int32), bias.name)
        return self.builder.dequantise(name, encoding)

    def _weights(
        self, tensor: Tensor, order: Sequence[int] | None, shape: Sequence[int] | None
    ) -> str:
        """A constant is moved here, so that a runtime sees plain weights."""
        values, encoding = tensor.values(), tensor.encoding
        axis = encoding.axis if encoding else None
        if order is not None:
            values = values.transpose(order)
            axis = None if axis is None else list(order).index(axis)
        if shape is not None and tuple(shape) != values.shape:
            axis = None if axis is None else _axis_after_reshape(axis, values.shape, shape)
            values = values.reshape(shape)
        if not encoding:
            return self.builder.constant(values, tensor.name)
        if encoding.bits == bits_of(np.dtype(ml_dtypes.int4)):
            narrow = values.astype(_NIBBLES[values.dtype.kind])
            points = np.array(encoding.zero_points)
            if np.array_equal(points.astype(narrow.dtype).astype(np.int64), points):
                values = narrow
        name = self.builder.constant(values, tensor.name)
        return self.builder.dequantise(name, replace(encoding, axis=axis))

    # Further nodes.

    def constant(self, values: Any, dtype: Any = np.int64) -> str:
        with np.errstate(over="ignore"):
            array: NDArray[Any] = np.array(values).astype(dtype)
        return self.builder.constant(array, f"{self.name}/constant")

    def real_constant(self, values: Any) -> str:
        return self.constant(values, self.float_type)

    def inner(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Adds a node whose result QNN's graph lacks."""
        output = self.builder.tensor_names.take(f"{self.name}/{op}_output")
        node = self.builder.part_of(self.name, op)
        self.builder.add(node, op, inputs, [output], **attributes)
        self.is_spelt_out |= op not in _COMPUTE_NOTHING
        return output

    def cast(self, name: str, dtype: np.dtype[Any]) -> str:
        if self.builder.dtype(name) == dtype:
            return name
        return self.inner("Cast", name, to=helper.np_dtype_to_tensor_dtype(dtype))

    def moved(
        self, name: str, order: Sequence[int] | None = None, shape: Sequence[int] | None = None
    ) -> str:
        if order is not None and list(order) != sorted(order):
            name = self.inner("Transpose", name, perm=list(order))
        if shape is not None and tuple(shape) != self.builder.shape(name):
            name = self.inner("Reshape", name, self.constant(shape))
        return name

    # Results.

    def result(
        self,
        op: str,
        *inputs: str,
        order: Sequence[int] | None = None,
        reshaped: bool = False,
        **attributes: Any,
    ) -> None:
        """Adds the node that bears QNN's name. Its results are transposed by `order`, and if
        `reshaped`, given the recorded shapes."""
        outputs = self.principal(op, inputs, len(self.node.outputs), **attributes)
        for name, tensor in zip(outputs, self.node.outputs, strict=True):
            self.finish(self.moved(name, order, tensor.shape if reshaped else None), tensor)

    def principal(self, op: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        """Adds the node that bears QNN's name, and returns its results."""
        wish = f"{self.builder.held[self.node.outputs[0]]}/unrounded"
        outputs = [self.builder.tensor_names.take(wish) for _ in range(count)]
        given = list(inputs)
        while given and not given[-1]:
            given.pop()
        self.builder.add(self.name, op, given, outputs, **attributes)
        return outputs

    def finish(self, name: str, tensor: Tensor, node: str | None = None) -> None:
        """Makes one of QNN's results from its real numbers. `node` names the quantiser."""
        builder = self.builder
        if builder.shape(name) != tensor.shape:
            raise ValueError(f"it gives {list(builder.shape(name))} for {list(tensor.shape)}")
        if not tensor.encoding:
            self.rename(self.cast(name, tensor.dtype), tensor)
            return
        if tensor.encoding.bits:
            raise Inexpressible(f"'{tensor.name}' uses only some bits of its type")
        codes = builder.held[tensor]
        inputs, attributes = builder.quantiser(tensor.encoding, tensor.dtype, codes)
        node = node or builder.part_of(self.name, "quantise")
        real = self.cast(name, _FLOAT32)
        builder.add(node, "QuantizeLinear", [real, *inputs], [codes], **attributes)

    def rename(self, name: str, tensor: Tensor) -> None:
        """`name` is a result of one of this step's nodes, and becomes QNN's tensor."""
        maker = next(node for node in reversed(self.builder.nodes) if name in node.output)
        maker.output[list(maker.output).index(name)] = self.builder.held[tensor]


Rule = Callable[[Step], None]
"""Expresses one of QNN's operators."""


def _axis_after_reshape(axis: int, old: Sequence[int], new: Sequence[int]) -> int:
    for candidate, extent in enumerate(new):
        if extent == old[axis] and math.prod(new[:candidate]) == math.prod(old[:axis]):
            return candidate
    raise Inexpressible("the scales of its weights lie along an axis that is merged")
