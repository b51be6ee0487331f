"""Calling a module as the user does, but with a flat list of tensors."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..._core import InputError
from ...contracts.backend import Arrays
from .tensors import arguments, leaves, to_array

EntryPoint = Callable[[Any], Callable[..., Any]]
"""Takes a module, and returns what is called."""


def method_named(name: str) -> EntryPoint:
    """Calling the module itself also runs its hooks."""
    return lambda module: module if name == "forward" else getattr(module, name)


class Call:
    """The arguments that are not tensors keep the values of `sample`."""

    def __init__(self, entry_point: EntryPoint, module: Any, sample: Any) -> None:
        self.entry_point = entry_point
        self._args, self._kwargs = arguments(sample)
        function = entry_point(module)
        self.parameters = _parameters(getattr(function, "forward", function))
        """In the order of the function's signature."""
        positional = {
            self.parameters[i] if i < len(self.parameters) else f"input_{i}": argument
            for i, argument in enumerate(self._args)
        }
        self.example = dict(leaves(positional | self._kwargs))
        """The sample's tensors, by the names of the inputs."""

    def __call__(self, module: Any, tensors: Iterable[Any]) -> dict[str, Any]:
        """Returns the results by name. `module` may be another form of the model's."""
        remaining = iter(tensors)
        args, kwargs = pytree.tree_map_only(
            torch.Tensor, lambda _: next(remaining), (self._args, self._kwargs)
        )
        results = self.entry_point(module)(*args, **kwargs)
        return {self._output_name(path): x for path, x in leaves(results)}

    def through(self, entry_point: EntryPoint) -> Call:
        """The same arguments, for another function."""
        other = copy.copy(self)
        other.entry_point = entry_point
        return other

    def _output_name(self, path: str) -> str:
        """A key or a field keeps its name. A position, or the name of an input, gets a prefix."""
        if path[:1].isalpha() and path not in self.example:
            return path
        return f"output_{path}".rstrip("_")


def _parameters(function: Any) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def is_path(inputs: Any) -> bool:
    return isinstance(inputs, str) or hasattr(inputs, "__fspath__")


def samples_of(inputs: Any) -> Iterable[Any]:
    single = (
        isinstance(inputs, tuple | Mapping)
        or hasattr(inputs, "__array__")
        or not isinstance(inputs, Iterable)
    )
    return [inputs] if single else inputs


def named_tensors(sample: Any, names: Sequence[str]) -> dict[str, Any]:
    """Positional arguments get the first of `names`."""
    args, kwargs = arguments(sample)
    tensors = [tensor for _, tensor in leaves(args)]
    if len(tensors) > len(names):
        raise InputError(
            f"a sample has {len(tensors)} tensors, but the model takes {', '.join(names)}"
        )
    return dict(zip(names, tensors, strict=False)) | dict(leaves(kwargs))


def as_arrays(inputs: Any, names: Sequence[str]) -> Any:
    """The user's inputs in a form that `read_samples` takes."""

    def arrays(sample: Any) -> Arrays:
        return {name: to_array(x) for name, x in named_tensors(sample, names).items()}

    if inputs is None or is_path(inputs):
        return inputs
    found = (sample if is_path(sample) else arrays(sample) for sample in samples_of(inputs))
    return found if isinstance(inputs, Iterator) else list(found)
