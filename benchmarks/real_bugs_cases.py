"""The cases of tests/data whose right result is known: reading them, running them and judging."""

from __future__ import annotations

import json
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import layerdiff
from layerdiff import _core
from layerdiff.contracts.live import Live
from layerdiff.runs.setup import Setup

DATA = Path(__file__).parents[1] / "tests/data"

_MOST_INNOCENT = 2
_LACKING = {"no VNNI": "vnni", "no AVX-512": "avx512f"}
"""What a case may need of the CPU, with the flag that must be absent."""
_EQUAL_DB, _EQUAL_DB_IF_NARROW = 80, 30
"""Outputs count as equal from this SQNR on: in fp32, and in 16 bits or fewer."""


@dataclass(frozen=True)
class Case:
    folder: Path
    facts: dict[str, Any]
    """Its case.json, which tests/data/field/README.md describes."""

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def right(self) -> dict[str, Any]:
        if "right" in self.facts:
            return dict(self.facts["right"])
        return {"verdict": "divergent", "culprits": self.facts["culprit_nodes"]}

    @property
    def is_recorded(self) -> bool:
        return (self.folder / "target.npz").exists()

    def _arguments(self) -> tuple[tuple[Path, str, Path], dict[str, Any]]:
        keywords = dict(self.facts.get("keywords", {}))
        if (self.folder / "target_model.onnx").exists():
            keywords["target_model"] = self.folder / "target_model.onnx"
        target = self.facts.get("target", "onnxruntime")
        return (self.folder / "model.onnx", target, self.folder / "inputs.npz"), keywords

    def check_live(self) -> layerdiff.Result:
        arguments, keywords = self._arguments()
        return layerdiff.check(*arguments, **keywords)

    def check_apart(self) -> layerdiff.Result:
        """The same in a new process, so that the reference too is on the CPU of `cpu_for`."""
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "result.json")
            subprocess.run([sys.executable, __file__, self.folder, file], check=True)
            return layerdiff.load(file)

    def check_recorded(self) -> layerdiff.Result:
        (model, _, inputs), _ = self._arguments()
        return layerdiff.check(model, self.folder / "target.npz", inputs)

    def runtime_is_right(self) -> bool:
        """Whether the runtime's own untapped outputs are the expected ones, as NumPy sees them.

        Raises `TargetError` if it does not run.
        """
        arguments, keywords = self._arguments()
        with ExitStack() as stack:
            setup = Setup(stack, *arguments, **keywords)
            assert isinstance(setup.target, Live) and setup.target.backend
            sample = next(iter(setup.samples))
            run = _core.run_untapped(setup.target.backend, setup.executed.graph, sample, [])
            is_quantised = _core.precision_of(setup.executed.graph) != "fp32"
            least = (
                _EQUAL_DB_IF_NARROW
                if is_quantised or setup.target.precision == "fp16"
                else _EQUAL_DB
            )
            expected = np.load(self.folder / "expected.npz")
            return all(_is_equal(run.read(name), expected[name], least) for name in expected)


def _is_equal(actual: Any, expected: Any, least_db: float) -> bool:
    finite = np.isfinite(expected)
    if actual.shape != expected.shape or not np.array_equal(np.isfinite(actual), finite):
        return False
    error = np.linalg.norm(actual[finite].astype(float) - expected[finite])
    return bool(error <= 10 ** (-least_db / 20) * np.linalg.norm(expected[finite]))


def case_at(folder: Path) -> Case:
    return Case(folder, json.loads((folder / "case.json").read_text()))


def cases_in(collection: str) -> list[Case]:
    return [case_at(file.parent) for file in sorted((DATA / collection).glob("*/case.json"))]


def faults_of(result: layerdiff.Result, right: dict[str, Any]) -> list[str]:
    """The keys of a case's right result that do not hold."""
    first = result.to_dict()["first_divergent"] or {}
    cause, nodes = first.get("cause", {}), first.get("nodes", [])
    guilty = [n for n in nodes if any(fnmatch(n, name) for name in right.get("culprits", ()))]
    text = str(result)
    holds: dict[str, Any] = {
        "verdict": lambda wanted: result.verdict == wanted,
        "not_verdict": lambda wanted: result.verdict != wanted,
        "culprits": lambda _: guilty and len(nodes) - len(guilty) <= _MOST_INNOCENT,
        "kind": lambda wanted: first.get("kind") == wanted,
        "cause": lambda wanted: cause.get("id") == wanted,
        "not_confirmed": lambda wanted: not (cause.get("id") == wanted and cause["confirmed"]),
        "says": lambda pattern: re.search(pattern, text),
        "never_says": lambda pattern: not re.search(pattern, text),
    }
    return [key for key, wanted in right.items() if not holds[key](wanted)]


@contextmanager
def cpu_for(case: Case) -> Iterator[bool]:
    """Within the block, targets run on a CPU that suits the case. Gives False if there is none.

    If this CPU has what the case must lack, their processes run on an emulated Haswell.
    """
    flag = _LACKING.get(case.facts.get("needs", ""))
    cpu = Path("/proc/cpuinfo")
    emulator = shutil.which("qemu-x86_64")
    if flag and (platform.machine() != "x86_64" or not cpu.exists()):
        yield False
    elif not flag or flag not in cpu.read_text():
        yield True
    elif not emulator:
        yield False
    else:
        with tempfile.TemporaryDirectory() as folder:
            python = Path(folder, "python")
            command = shlex.join([emulator, "-cpu", "Haswell", sys.executable])
            python.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            python.chmod(0o755)
            with mock.patch.object(sys, "executable", str(python)):
                yield True


def main(folder: str, result_file: str) -> None:
    """The other process of `check_apart`. An emulator does not follow it into its children."""
    case = case_at(Path(folder))
    with cpu_for(case):
        case.check_live().save_json(result_file)


if __name__ == "__main__":
    main(*sys.argv[1:])
