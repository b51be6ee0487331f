"""ExecuTorch's own runtime, in the child process.

PyTorch and ExecuTorch are imported late: they are optional, and too slow for `layerdiff backends`.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._core import InputError
from ...common import extras
from ...contracts.backend import Arrays, Backend, Sink

if TYPE_CHECKING:
    from .programs import Runnable

_OPTIONS = {"portable": ("method",), "xnnpack": ("method",), "qnn": ("soc_model", "precision")}
"""By variant."""


class ExecuTorch(Backend, optimising=True):
    precision: str | None = "model"

    def __init__(self, variant: str, options: dict[str, str]) -> None:
        self._variant, self._options = variant or "xnnpack", options
        if self._variant not in _OPTIONS:
            names = ", ".join(f"executorch:{name}" for name in _OPTIONS)
            raise InputError(f"unknown target 'executorch:{variant}': use one of {names}")
        if unknown := options.keys() - _OPTIONS[self._variant]:
            taken = ", ".join(_OPTIONS[self._variant])
            raise InputError(f"executorch has no option '{min(unknown)}'; it takes {taken}")
        extras.require("executorch", "executorch")
        self._program: Runnable | None = None

    def describe(self) -> dict[str, Any]:
        facts = self._program.facts if self._program else {}
        return {
            "executorch": metadata.version("executorch"),
            "variants": "portable xnnpack",
            **facts,
        }

    def prepare(self, model: Path) -> None:
        warnings.simplefilter("ignore")  # They would crowd a failure out of the last output.
        from .programs import Exported, LoweredFile, OnXnnpack
        from .qualcomm import OnHtp

        if model.suffix == ".pte":
            self._program = LoweredFile(model, self._options.get("method"))
        elif "method" in self._options:
            raise InputError("the option 'method' is for a .pte file or an ETRecord")
        else:
            kind = {"portable": Exported, "xnnpack": OnXnnpack, "qnn": OnHtp}[self._variant]
            self._program = kind(model, self._variant, self._options)
        self.precision = self._program.precision

    def run(self, model: Path, inputs: Arrays, taps: Sequence[str], sink: Sink) -> None:
        assert self._program
        for name, array in self._program.run(inputs, taps).items():
            sink(name, array)
