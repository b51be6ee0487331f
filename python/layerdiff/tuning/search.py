"""`layerdiff tune`: runs the variants that the core's search asks for, and writes the best."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import EncodeError

from .. import _core, backends
from .._environment import environment
from .._files import check_destination, read_json, scratch_folder, write_bytes, write_text
from .._progress import Meter
from .._setup import Setup
from ..backends.base import Arrays
from ..backends.encodings import encodings_text
from ..backends.live import Context
from ..backends.simulated import BITS
from ..importers.onnx_editing import from_core
from ..importers.onnx_model import Held, Model
from ..importers.onnx_weights import Files, Pack
from ..inputs.generated import generate
from ..inputs.spool import Spool
from .halving import Halving
from .unquantising import Unquantising

_FORMAT = "layerdiff-tuning"
_SIMULATORS = {"int8": "sim:int8", "int16": "sim:w8a16", "int4": "sim:w4a16"}
_GENERATED = 6
_HELD_OUT = 3  # Every third sample, or the second of two.


def companions(output: Path, sources: Iterable[object]) -> tuple[Path, Path]:
    """Where the list of nodes and the overrides go. Nobody asked to replace other files there."""
    listing, overrides = output.with_suffix(".nodes.json"), output.with_suffix(".overrides.json")
    ours = False
    with suppress(ValueError, AttributeError):
        ours = read_json(listing, "list").get("format") == _FORMAT
    for file in (output, listing, overrides):
        check_destination(file, sources)
        if file != output and file.exists() and not ours:
            raise _core.InputError(f"{file} exists and is not from layerdiff; pick another name")
    return listing, overrides


class Tuner:
    def __init__(
        self,
        stack: ExitStack,
        setup: Setup,
        target: Any,
        options: Mapping[str, str],
        precision: str | None,
        budget: str | None,
        samples: Iterable[Arrays],
        meter: Meter,
    ) -> None:
        self._setup, self._meter, self._options = setup, meter, dict(options)
        self._target = self._name = target
        scratch = scratch_folder(stack)
        self._pack = Pack(scratch)
        self._samples = Spool(scratch / "inputs.h5", samples)
        self._expected = Spool(scratch / "outputs.h5", map(self._reference, self._samples))
        count = len(self._samples)
        self._held_out = list(range(_HELD_OUT - 1, count, _HELD_OUT)) or list(range(1, count))
        self._search = [i for i in range(count) if i not in self._held_out]
        self._encodings: dict[str, _core.TensorEncoding] = {}
        self._precision, self._variants = self._prepare(precision)
        self._budget = budget or _core.default_budget(self._precision)
        _core.try_outputs({}, {}, self._budget)
        self._measured: dict[tuple[frozenset[int], int], _core.Trial] = {}
        self._facts: dict[str, Any] = {}
        self._target_stack = stack.enter_context(ExitStack())
        self._running: tuple[frozenset[int], _core.Backend, Model] | None = None
        self._fallen_back: dict[frozenset[int], dict[str, str]] = {}

    def _reference(self, sample: Arrays) -> Arrays:
        model = self._setup.model
        outputs = model.evaluate(self._setup.interpreter, sample, model.outputs)
        if missing := set(model.outputs) - outputs.keys():
            raise _core.InputError(f"the reference cannot compute the output '{min(missing)}'")
        return outputs

    def _prepare(self, precision: str | None) -> tuple[str, Halving | Unquantising]:
        setup, model = self._setup, self._setup.model
        simulated = isinstance(self._target, str) and self._target in BITS
        if setup.executed is not model:
            precision = _core.precision_of(setup.executed.graph)
            if precision != "fp16":
                self._target = "reference" if simulated else self._target
                return precision, Unquantising(model, setup.executed, self._pack)
            setup.notes.append("the fp16 model was made anew from the float one")
        simulator = self._target if simulated else _SIMULATORS.get(precision or "")
        if simulator:
            with ExitStack() as stack:
                own = self._options if simulated else {}
                live = backends.start(simulator, self._context(stack, model, own))
            self._encodings = live.encodings
            if simulated:
                self._target, self._options = "reference", {}
            assert live.graph
            quantised = model.sibling(from_core(live.graph, model, self._pack))
            return _core.precision_of(live.graph), Unquantising(model, quantised, self._pack)
        if precision not in (None, "fp16") or self._target == "sim:bf16":
            raise _core.InputError("tune knows the precisions fp16, int16, int8 and int4")
        values = model.evaluate(setup.interpreter, self._samples[0], model.computed)
        floats = {k for k, x in {**values, **self._samples[0]}.items() if x.dtype == np.float32}
        return "fp16", Halving(model, floats, self._pack)

    def _context(self, stack: ExitStack, model: Model, options: dict[str, str]) -> Context:
        setup = self._setup
        samples = (self._samples[i] for i in self._search)
        return Context(
            model,
            setup.model,
            setup.interpreter,
            dict(options),
            None,
            lambda: samples,
            stack,
            {},
            [],
        )

    def _names(self, promoted: Iterable[int]) -> list[str]:
        return [self._variants.nodes[i] for i in sorted(promoted)]

    def _variant(self, promoted: Iterable[int]) -> Model:
        proto = self._variants.build(set(self._names(promoted)))
        return self._setup.model.sibling(Held(proto, Files(self._pack.file), "variant"))

    def _predict(self, promoted: set[int], sample: int) -> _core.Trial:
        self._meter("ranking nodes by impact", 0, 1)
        model = self._variant(promoted)
        rounding = _core.simulator(self._setup.interpreter, "fp32", "fp32")
        return self._try(rounding, model, sample)

    def _try(self, backend: _core.Backend, model: Model, sample: int) -> _core.Trial:
        given = backend.record(model.graph, self._samples[sample], model.outputs)
        outputs = {name: given.read(name) for name in given.names()}
        return _core.try_outputs(self._expected[sample], outputs, self._budget)

    def _start(self, key: frozenset[int]) -> tuple[_core.Backend, Model]:
        """The target stays up until another variant is asked for."""
        if self._running is None or self._running[0] != key:
            self._target_stack.close()
            self._meter(f"running the target with {len(key)} nodes promoted", 0, 1)
            model = self._variant(key)
            live = backends.start(
                self._target, self._context(self._target_stack, model, self._options)
            )
            if not live.backend:
                raise _core.InputError(f"tune cannot run changed models on {live.name}")
            self._facts = {"target": live.name, **live.describe()}
            self._running = key, live.backend, model
        return self._running[1:]

    def _measure(self, promoted: Iterable[int], samples: list[int]) -> _core.Trial:
        key, trial = frozenset(promoted), _core.Trial()
        for sample in samples:
            if (key, sample) not in self._measured:
                backend, model = self._start(key)
                self._measured[key, sample] = self._try(backend, model, sample)
                self._fallen_back[key] = backend.fallen_back()
            trial.merge(self._measured[key, sample])
        return trial

    def _choose(self) -> set[int] | None:
        return _core.choose_promoted(
            len(self._variants.nodes),
            len(self._search),
            lambda promoted, i: self._predict(promoted, self._search[i]),
            lambda promoted, i: self._measure(promoted, [self._search[i]]),
        )

    def run(self, output: Path, listing: Path, overrides: Path) -> dict[str, Any]:
        chosen = self._choose()
        # A sample that shows the choice to be too narrow joins the search, while another is left.
        while chosen is not None and not self._measure(chosen, self._held_out).within_budget:
            if len(self._held_out) == 1:
                break
            worst = max(
                self._held_out, key=lambda sample: self._measure(chosen or (), [sample]).error
            )
            self._held_out.remove(worst)
            self._search.append(worst)
            chosen = self._choose()
        promoted = set(range(len(self._variants.nodes))) if chosen is None else chosen
        holds = chosen is not None and self._measure(chosen, self._held_out).within_budget
        failure = "unreachable" if chosen is None else "overfitted"
        found = self._summary(promoted, ("fixed" if promoted else "unneeded") if holds else failure)
        if holds:
            try:
                content = self._variant(promoted).whole.SerializeToString()
            except EncodeError:
                raise _core.InputError("tune cannot write a model of over 2 GB") from None
            floats = dict.fromkeys(
                self._variants.tensors(found["nodes"]), self._variants.float_bits
            )
            write_text(listing, json.dumps(found, indent=1) + "\n")
            write_text(overrides, encodings_text(self._encodings, self._setup.model, floats))
            write_bytes(output, content)
        return {**found, "files": [str(file) for file in (output, listing, overrides) if holds]}

    def _summary(self, promoted: set[int], outcome: str) -> dict[str, Any]:
        def decibels(nodes: Iterable[int], samples: list[int]) -> float | str:
            error = self._measure(nodes, samples).error
            return (
                -10 * math.log10(error)
                if 0 < error < math.inf
                else "-Infinity"
                if error
                else "Infinity"
            )

        search, held_out = (
            {"samples": len(s), "before_db": decibels((), s), "after_db": decibels(promoted, s)}
            if s
            else None
            for s in (self._search, self._held_out)
        )
        facts = {**environment(), **self._facts, "model_sha256": self._setup.model.sha256}
        if isinstance(self._name, str) and self._name.startswith("sim:"):
            facts |= {"target": self._name, "simulated": True}
        notes = list(self._setup.notes)
        if fallen := self._fallen_back[frozenset(promoted)]:
            notes.append(f"the target left {len(fallen)} nodes to the CPU, such as {min(fallen)}")
        return {
            "format": _FORMAT,
            "version": 1,
            "outcome": outcome,
            "nodes": [] if outcome == "unreachable" else self._names(promoted),
            "candidates": len(self._variants.nodes),
            "precision": self._precision,
            "budget": self._budget,
            "search": search,
            "held_out": held_out,
            "variants": len(self._fallen_back),
            "target_runs": len(self._measured),
            "notes": notes,
            "environment": facts,
        }


def generated(setup: Setup, sizes: Mapping[str, int], seed: int) -> list[Arrays]:
    setup.notes.append("no inputs were given, so the fix holds only for seeded random ones")
    return [generate(setup.model, sizes, seed + i)[0] for i in range(_GENERATED)]
