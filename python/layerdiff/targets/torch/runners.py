"""Running a module untapped as the user does, and tapped by hooks or as a copy of its graph."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray

from ... import _core
from ...common.recent import COMPILED_MODELS, Recent
from ...contracts.backend import Arrays
from ...contracts.dump import recording_of
from ...contracts.live import Runner
from ...models.pytorch.borders import Borders
from ...models.pytorch.program import Program
from ...models.pytorch.tensors import to_array

Compiler = Callable[[Any], Any]
Tensors = dict[str, NDArray[Any]]


@dataclass
class Placement:
    """Where a module computes, and in what."""

    tensors_of: Callable[[Arrays], list[Any]]
    device: Any
    dtype: Any
    autocast: Any

    def moved(self, tensors: Sequence[Any]) -> list[Any]:
        return [x.to(self.device, self.dtype if x.is_floating_point() else None) for x in tensors]

    @contextmanager
    def running(self, sample: Arrays) -> Iterator[list[Any]]:
        """Gives the sample's tensors. What fails within is the target's failure."""
        autocast = torch.autocast(self.device.type, self.autocast, self.autocast is not None)
        try:
            with autocast, torch.no_grad(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield self.moved(self.tensors_of(sample))
        except Exception as error:
            raise _core.TargetError(f"{type(error).__name__}: {error}") from error


class Hooked(Runner):
    """Taps are the borders of submodules. A compiler takes the hooks into its graph."""

    def __init__(self, borders: Borders, module: Any, placement: Placement) -> None:
        self._borders, self._module, self._placement = borders, module, placement

    @property
    def can_tap(self) -> bool:
        return bool(self._borders.names)

    def choose_taps(self, tappable: list[str]) -> list[str]:
        return sorted(self._borders.taps)

    def run(self, inputs: Arrays, taps: Sequence[str]) -> Tensors:
        # Otherwise code that was compiled without the hooks would be used again.
        guarded = torch._dynamo.config.patch(skip_nnmodule_hook_guards=False)
        with self._placement.running(inputs) as tensors, guarded:
            return self._borders.watch(self._module, tensors, taps)

    def record(self, inputs: Arrays, taps: list[str], disabled: list[str]) -> _core.Recording:
        return recording_of(self.run(inputs, taps))


class Copied(Runner):
    """Taps are further results of a copy of the module's graph, which is compiled as a whole."""

    def __init__(
        self,
        program: Program,
        tappable: Callable[[list[str]], list[str]],
        compiler: Compiler,
        placement: Placement,
        shipped: Hooked | None,
    ) -> None:
        """`shipped` runs the user's module, if there is one beside the program."""
        self._program, self._tappable = program, tappable
        self._compiler, self._placement, self._shipped = compiler, placement, shipped
        self._compiled: Recent[Any] = Recent(COMPILED_MODELS)
        self._all_taps: set[str] = set()
        self._is_faithful: bool | None = None

    def choose_taps(self, tappable: list[str]) -> list[str]:
        chosen = [name for name in self._tappable(tappable) if name in self._program.nodes]
        self._all_taps = set(chosen)
        return chosen

    def record(self, inputs: Arrays, taps: list[str], disabled: list[str]) -> _core.Recording:
        """Fewer taps than all are asked for to find a fault that only the untapped run has. If the
        copy lacks that fault even without taps, only hooks in the user's module can show it."""
        is_untapped = set(taps) <= self._program.outputs.keys()
        is_sparse = not is_untapped and not set(taps) >= self._all_taps
        if self._shipped and self._shipped.can_tap and is_sparse and self._is_faithful is None:
            self._is_faithful = self._is_like(self._shipped, inputs)
        if self._shipped and (is_untapped or self._is_faithful is False):
            return recording_of(self._shipped.run(inputs, taps))
        return recording_of(self._run(inputs, taps))

    def _is_like(self, shipped: Hooked, inputs: Arrays) -> bool:
        outputs = shipped.run(inputs, ())
        copied = self._run(inputs, list(outputs))
        return _core.all_meet(outputs, copied, _core.default_budget("fp32"))

    def _run(self, inputs: Arrays, taps: Sequence[str]) -> Tensors:
        program = self._program
        names = [name for name in taps if name in program.nodes]
        with self._placement.running(inputs) as tensors:
            compiled = self._compiled.get(
                tuple(names), lambda: self._compiler(program.returning(names).module())
            )
            results = compiled(*program.flat_arguments(tensors))
            return dict(zip(names, map(to_array, results), strict=True))
