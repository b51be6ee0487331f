"""Tensors to and from arrays, and the user's arguments as flat lists of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray


def to_array(tensor: Any) -> NDArray[Any]:
    """A copy, since in-place operators may change the tensor later."""
    tensor = (tensor.dequantize() if tensor.is_quantized else tensor).detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return np.asarray(to_array(tensor.view(torch.int16)).view(ml_dtypes.bfloat16))
    return np.array(tensor.numpy(), order="C")


def to_tensor(array: NDArray[Any]) -> Any:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def order_in_memory(tensor: Any) -> list[int]:
    """The axes from the outermost to the innermost. Channels last is 0, 2, 3, 1."""
    return list(range(tensor.dim())) if tensor.is_contiguous() else list(tensor.dim_order())


def in_order(tensor: Any, order: Sequence[int]) -> Any:
    """The same values, laid out so in memory."""
    if len(order) != tensor.dim():
        return tensor
    return tensor.permute(order).contiguous().permute(np.argsort(order).tolist())


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The tensors in nested tuples, mappings and dataclasses, each with its path."""
    if isinstance(value, torch.Tensor):
        yield name, value
        return
    parts: Any = ()
    if isinstance(value, Mapping):
        parts = value.items()
    elif isinstance(value, tuple | list):
        parts = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif dataclasses.is_dataclass(value):
        parts = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    for key, part in parts:
        yield from leaves(part, f"{name}.{key}" if name else str(key))


def _is_pair_of_arguments(sample: tuple[Any, ...]) -> bool:
    match sample:
        case (tuple(), Mapping()):
            return True
    return False


def arguments(sample: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Positional and keyword arguments, from a tensor, a tuple, a mapping, or a pair of those two."""
    args: tuple[Any, ...]
    if isinstance(sample, Mapping):
        args, kwargs = (), dict(sample)
    elif not isinstance(sample, tuple):
        args, kwargs = (sample,), {}
    elif _is_pair_of_arguments(sample):
        args, kwargs = sample[0], dict(sample[1])
    else:
        args, kwargs = sample, {}
    converted: tuple[tuple[Any, ...], dict[str, Any]]
    converted = torch.utils._pytree.tree_map_only(np.ndarray, to_tensor, (args, kwargs))
    return converted
