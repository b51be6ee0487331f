"""The tensors at the borders of a model's submodules, under the names that its graph has for them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray

from ..onnx.sources import is_users_file
from .calls import Call
from .hooks import Crossing, modules_by_path, undisturbed, watching
from .tensors import to_array


@dataclass
class Borders:
    module: Any
    """The model's own."""
    call: Call
    names: dict[Crossing, str]
    """Of the graph's inputs and taps."""
    outputs: list[str]
    attribute: Callable[[str, dict[str, Any]], None]
    """Sets the source of the layer that computes a tensor."""

    @property
    def taps(self) -> set[str]:
        return {*self.names.values(), *self.outputs} - self.call.example.keys()

    def counterpart(self, module: Any) -> Any:
        """The submodule that stands for the model's, if the user has wrapped it."""
        paths = modules_by_path(self.module).keys()
        return max(module.modules(), key=lambda part: len(paths & modules_by_path(part).keys()))

    def run(
        self, module: Any, tensors: list[Any], taps: Collection[str]
    ) -> tuple[dict[str, Any], list[tuple[Crossing, str, Any]]]:
        """Run the model's module, or another form of it. Returns the outputs by name, and each
        crossing of one of `taps`. If those are just the outputs, no hook is set."""
        wanted = {} if set(taps) <= set(self.outputs) else self.names
        wanted = {crossing: name for crossing, name in wanted.items() if name in taps}
        paths = {crossing.module for crossing in wanted}
        with undisturbed(module), watching(self.counterpart(module), paths) as seen:
            results = self.call(module, tensors)
        if len(results) != len(self.outputs):
            raise ValueError(
                f"it returns {len(results)} tensors, and the model {len(self.outputs)}"
            )
        crossed = [(at, wanted[at], tensor) for at, tensor in seen.items() if at in wanted]
        return dict(zip(self.outputs, results.values(), strict=True)), crossed

    def watch(
        self, module: Any, tensors: list[Any], taps: Collection[str]
    ) -> dict[str, NDArray[Any]]:
        """The same, with one value for each name."""
        results, crossed = self.run(module, tensors, taps)
        ours, theirs = modules_by_path(self.module), modules_by_path(self.counterpart(module))
        found: dict[str, NDArray[Any]] = {}
        # Tensors that a module changed, though the graph passes them on as they are.
        departed: dict[str, NDArray[Any]] = {}
        for crossing, name, tensor in crossed:
            path = crossing.module
            if name in departed:
                continue
            if not crossing.is_result and is_folded(ours[path], theirs[path]):
                found.pop(name, None)
            elif crossing.is_result or name not in found:
                array = to_array(tensor)
                if name in found and not _is_same(found[name], array):
                    departed[name] = array
                    self.attribute(name, source_of_module(path, ours[path]))
                found[name] = array
        return found | {name: to_array(x) for name, x in results.items()} | departed


def source_of_module(path: str, module: Any) -> dict[str, Any]:
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    is_known = code is not None and is_users_file(code.co_filename)
    file, line = (code.co_filename, code.co_firstlineno) if code and is_known else (None, None)
    return {"module": path, "class": type(module).__name__, "file": file, "line": line}


def is_folded(ours: Any, theirs: Any) -> bool:
    """Fusing modules leaves an Identity, whose input then holds its result already."""
    return isinstance(theirs, torch.nn.Identity) and not isinstance(ours, torch.nn.Identity)


def _is_same(before: NDArray[Any], now: NDArray[Any]) -> bool:
    """A cast on the way is no change."""
    return before.shape == now.shape and before.astype(now.dtype).tobytes() == now.tobytes()
