"""What an operator's rule works with: one operator of the file, and the means to say it in ONNX."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from ..onnx.building import Inexpressible
from .builder import Builder, Shape
from .network import Operator
from .tensors import MOST_AXES, Encoding, Tensor

FLOAT32: np.dtype[Any] = np.dtype(np.float32)
_MOST_SETTINGS = 4096  # Numbers in an operand that is a list of axes, sizes or the like.


class Step:
    """Rules see real numbers. The quantisers around them are added for them."""

    def __init__(self, builder: Builder, operator: Operator, name: str) -> None:
        """`name` is that of the layer, which inside a composite is not the operator's own."""
        self.builder, self.operator, self.name = builder, operator, name

    def option(self, name: str, default: Any = None) -> Any:
        """By the schema's name. An operator whose options all have their defaults may have none."""
        value = getattr(self.operator.options, name, default)
        if value is None and default is None:
            raise ValueError(f"it lacks the option {name}")
        return default if value is None else value

    # Operands.

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def tensor(self, index: int) -> Tensor:
        tensor = self.operator.inputs[index] if self.has(index) else None
        if tensor is None:
            raise ValueError(f"it lacks operand {index}")
        return tensor

    @property
    def result(self) -> Tensor:
        return self.operator.outputs[0]

    def is_constant(self, *indices: int) -> bool:
        return all(self.tensor(index).values is not None for index in indices)

    def shape(self, index: int = 0) -> Shape:
        tensor = self.tensor(index)
        if tensor.values is not None:
            return tensor.shape
        shape = self.builder.extents(self.builder.as_held(tensor))
        if shape is None:
            raise Inexpressible(f"the rank of '{tensor.name}' depends on the inputs")
        return shape

    def fixed_shape(self, index: int = 0, axes: slice = slice(None)) -> list[int]:
        shape = self.shape(index)[axes]
        if None in shape:
            raise Inexpressible(f"the shape of '{self.tensor(index).name}' depends on the inputs")
        return [extent for extent in shape if extent is not None]

    def rank(self, index: int = 0) -> int:
        return len(self.shape(index))

    def operand(self, index: int = 0, order: tuple[int, ...] | None = None) -> str:
        """Its real numbers, transposed by `order`."""
        tensor = self.tensor(index)
        if tensor.values is None:
            return self.transposed(self.builder.real_numbers(tensor), order)
        values, encoding = tensor.values, tensor.encoding
        if order is not None:
            values, encoding = values.transpose(order), encoding and encoding.transposed(order)
        return self._weights(tensor, values, encoding)

    def operands(self) -> list[str]:
        return [self.operand(index) for index in range(len(self.operator.inputs))]

    def bias(self, index: int, data: int, weights: int) -> str:
        """Empty if there is none. Kernels add its codes to the sum of the products, so its step is
        that of the sum, whatever the file says."""
        if not self.has(index):
            return ""
        bias, left, right = self.tensor(index), self.tensor(data), self.tensor(weights)
        if bias.is_float or bias.values is None or not (left.encoding and right.encoding):
            return self.operand(index)
        scales = np.asarray(left.encoding.scales * right.encoding.scales)
        encoding = Encoding(scales, np.zeros(scales.shape, np.int64), 0 if scales.ndim else None)
        return self._weights(bias, bias.values.ravel(), encoding)

    def _weights(self, tensor: Tensor, values: NDArray[Any], encoding: Encoding | None) -> str:
        builder = self.builder
        if encoding and values.dtype == np.int64:  # ONNX has no codes of 64 bits.
            values = ((values - encoding.zero_points) * encoding.scales).astype(FLOAT32)
        elif encoding:
            return builder.dequantise(self.name, builder.constant(values, tensor.name), encoding)
        elif builder.keeps_halves and tensor.dtype:
            return self.cast(builder.constant(values, tensor.name), tensor.dtype)
        else:
            values = values.astype(tensor.dtype, copy=False)
        return builder.constant(values, tensor.name)

    def integers(self, index: int) -> list[int]:
        """Of an operand that is a setting, such as a list of axes."""
        tensor = self.tensor(index)
        if tensor.values is None:
            raise Inexpressible(f"'{tensor.name}' is no constant")
        if tensor.values.dtype.kind not in "iu" or tensor.values.size > _MOST_SETTINGS:
            raise ValueError(f"'{tensor.name}' is no short list of integers")
        return [int(value) for value in tensor.values.ravel()]

    def axis(self, index: int) -> int:
        (axis,) = self.integers(index)
        if abs(axis) > MOST_AXES:
            raise ValueError(f"there is no axis {axis}")
        return axis

    def indices(self, index: int) -> str:
        """ONNX takes indices and shapes in 64 bits."""
        tensor = self.tensor(index)
        if tensor.values is not None:
            return self.constant(tensor.values)
        return self.cast(self.builder.as_held(tensor), np.dtype(np.int64))

    # Nodes.

    def constant(self, values: Any, dtype: Any = np.int64) -> str:
        with np.errstate(all="ignore"):
            array: NDArray[Any] = np.array(values).astype(dtype)
        return self.builder.constant(array, f"{self.name}/constant")

    def like(self, name: str, value: float) -> str:
        """A constant of the same type as `name`."""
        return self.constant(value, self.builder.dtype(name))

    def add_several(self, count: int, op: str, *inputs: str, **attributes: Any) -> list[str]:
        builder, given = self.builder, list(inputs)
        while not given[-1]:
            given.pop()
        outputs = [builder.tensor_names.take(f"{self.name}/{op}_output") for _ in range(count)]
        builder.add(builder.part_of(self.name, op), op, given, outputs, **attributes)
        return outputs

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.add_several(1, op, *inputs, **attributes)[0]

    def cast(self, name: str, dtype: np.dtype[Any] | None) -> str:
        if dtype is None or self.builder.dtype(name) == dtype:
            return name
        return self.add("Cast", name, to=helper.np_dtype_to_tensor_dtype(dtype))

    def transposed(self, name: str, order: Sequence[int] | None) -> str:
        if order is None or list(order) == list(range(len(order))):
            return name
        return self.add("Transpose", name, perm=list(order))

    def reshaped(self, name: str, shape: Sequence[int]) -> str:
        return self.add("Reshape", name, self.constant(shape), allowzero=int(0 in shape))


@dataclass(frozen=True)
class Rule:
    """Expresses one of LiteRT's operators."""

    express: Callable[[Step], str | list[str]]
    """Returns the results, before any fused activation."""
    codes_of: int | None = None
    """Set if the kernel works on the codes of this operand as they are. Its result then has their
    steps, whatever encoding the file gives it."""

    def keeping_codes(self, operand: int = 0) -> Rule:
        return replace(self, codes_of=operand)


def same_as(op: str, **attributes: Any) -> Rule:
    """For an operator that ONNX has too, with the same operands."""
    return Rule(lambda step: step.add(op, *step.operands(), **attributes))
