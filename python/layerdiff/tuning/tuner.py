"""`layerdiff tune`: runs the variants that the core's search asks for, and writes the best."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import EncodeError

from .. import _core
from ..common.environment import environment
from ..common.files import check_destination, read_json, scratch_folder, write_bytes, write_text
from ..common.progress import Meter
from ..common.recent import Recent
from ..contracts.backend import Arrays
from ..contracts.live import Context
from ..contracts.target_spec import REFERENCE
from ..driving import registry, starting
from ..inputs.generated import generate
from ..inputs.spool import Spool
from ..models.onnx.editing import QUANTISERS, from_core, producers
from ..models.onnx.encodings import able_to_hold, encodings_of_quantisers, encodings_text
from ..models.onnx.halving import Halving
from ..models.onnx.model import Held, OnnxModel, require_onnx
from ..models.onnx.unquantising import Unquantising
from ..models.onnx.weights import Files, Pack
from ..runs.settings import Settings
from ..runs.setup import Setup
from .judge import Judge
from .overrides import Lowering, Overrides, checked_overrides

_FORMAT = "layerdiff-tuning"
_INTEGER_PRECISIONS = ("int16", "int8", "int4")
_GENERATED = 6
_HELD_OUT = 3  # Every third sample, or the second of two.


def companions(output: Path, sources: Iterable[object]) -> tuple[Path, Path]:
    """Where the list of nodes and the overrides go. Files there are replaced only if they are ours."""
    listing, overrides = output.with_suffix(".nodes.json"), output.with_suffix(".overrides.json")
    ours = False
    with suppress(ValueError, AttributeError):
        ours = read_json(listing, "list").get("format") == _FORMAT
    for file in (output, listing, overrides):
        check_destination(file, sources)
        if file != output and file.exists() and not ours:
            raise _core.InputError(f"{file} exists and is not from layerdiff; pick another name")
    return listing, overrides


class _Question(NamedTuple):
    """How one variant does on one sample: on the target, or as the reference predicts it."""

    promoted: frozenset[int]
    sample: int
    on_target: bool


class Tuner:
    def __init__(
        self,
        stack: ExitStack,
        setup: Setup,
        target: Any,
        options: Mapping[str, str],
        settings: Settings,
        samples: Iterable[Arrays],
        meter: Meter,
    ) -> None:
        self._setup, self._meter, self._options = setup, meter, dict(options)
        self._model = require_onnx(setup.model, "tune")
        self._target = target
        spec = registry.find(target) if isinstance(target, str) else None
        self._simulator = spec if spec and spec.simulates else None
        """The user's target, if that is simulated."""
        scratch = scratch_folder(stack)
        self._pack = Pack(scratch)
        self._samples = Spool(scratch / "inputs.h5", samples)
        self._expected = Spool(scratch / "outputs.h5", map(self._reference, self._samples))
        count = len(self._samples)
        self._held_out = list(range(_HELD_OUT - 1, count, _HELD_OUT)) or list(range(1, count))
        self._search = [i for i in range(count) if i not in self._held_out]
        self._precision, self._variants, self._lowering = self._prepare(settings.precision)
        self._judge = Judge(self._model, settings, self._precision)
        self._answers: dict[_Question, _core.Trial] = {}
        """The core's search asks many questions again, and remembers none itself."""
        self._built: Recent[OnnxModel] = Recent(1)
        """The search takes one variant through its samples before it turns to the next."""
        self._facts: dict[str, Any] = {}
        self._target_stack = stack.enter_context(ExitStack())
        self._running: tuple[frozenset[int], _core.Backend, OnnxModel] | None = None
        """The variant that the target was started on."""
        self._fallen_back: dict[frozenset[int], dict[str, str]] = {}

    def _reference(self, sample: Arrays) -> Arrays:
        model = self._setup.model
        outputs = model.evaluate(self._setup.interpreter, sample, model.outputs)
        if missing := set(model.outputs) - outputs.keys():
            raise _core.InputError(f"the reference cannot compute the output '{min(missing)}'")
        return outputs

    def _prepare(self, precision: str | None) -> tuple[str, Halving | Unquantising, Lowering]:
        """Returns the low precision, what builds the variants in it, and the tensors' formats.

        The variants hold their own quantisers. So in place of a simulated integer target, the
        reference runs them.
        """
        setup, model = self._setup, self._model
        simulated = self._simulator.simulates if self._simulator else None
        in_integers = simulated in _INTEGER_PRECISIONS
        if setup.executed is not model:
            precision = _core.precision_of(setup.executed.graph)
            if precision != "fp16":
                if in_integers:
                    self._target = REFERENCE
                quantised = require_onnx(setup.executed, "tune")
                variants = Unquantising(model, quantised, self._pack)
                return precision, variants, self._stated_by(quantised, variants)
            setup.notes.append("the fp16 model was made anew from the float one")
        if in_integers:
            options = self._options
            self._target, self._options = REFERENCE, {}
            return self._quantise(simulated, options)
        if precision in _INTEGER_PRECISIONS:
            return self._quantise(precision, {})
        if precision not in (None, "fp16") or simulated not in (None, "fp16"):
            raise _core.InputError("tune knows the precisions fp16, int16, int8 and int4")
        halving = Halving(model, self._floats_among(model.computed), self._pack)
        return "fp16", halving, Lowering(encodings_text({}, model), halving.halved())

    def _floats_among(self, computed: list[str]) -> set[str]:
        """Those in float32, and the inputs that are."""
        values = self._model.evaluate(self._setup.interpreter, self._samples[0], computed)
        return {k for k, x in {**values, **self._samples[0]}.items() if x.dtype == np.float32}

    def _stated_by(self, quantised: OnnxModel, variants: Unquantising) -> Lowering:
        quantisers = variants.quantisers()
        encodings = encodings_of_quantisers(quantised, quantisers)
        graph = quantised.proto.graph
        made = {name for name, node in producers(graph).items() if node.op_type in QUANTISERS}
        rounded = {node.input[0] for node in graph.node if node.op_type in QUANTISERS} - made
        if lacking := rounded - {quantisers[name].input[0] for name in encodings}:
            self._setup.notes.append(
                f"the overrides lack {len(lacking)} encodings of {quantised.name}, such as that of "
                f"'{min(lacking)}': the model has no such tensor, or the scale is not fixed"
            )
        return Lowering(encodings_text(encodings, self._model))

    def _quantise(
        self, precision: str | None, options: dict[str, str]
    ) -> tuple[str, Unquantising, Lowering]:
        """Takes the quantised model from the simulator of that precision."""
        model, simulator = self._model, registry.simulator_of(precision)
        assert simulator
        with ExitStack() as stack:
            live = starting.start(simulator.name, self._context(stack, model, options))
        model = able_to_hold(live.encodings, model)
        graph = live.graph if model is self._model else _core.quantised(model.graph, live.encodings)
        assert graph
        quantised = model.sibling(from_core(graph, model, self._pack))
        variants = Unquantising(model, quantised, self._pack)
        return _core.precision_of(graph), variants, Lowering(live.option_files()["encodings"])

    def _context(self, stack: ExitStack, model: OnnxModel, options: dict[str, str]) -> Context:
        return Context(
            model=model,
            source=self._model,
            interpreter=self._setup.interpreter,
            options=dict(options),
            accumulator=None,
            samples=lambda: (self._samples[i] for i in self._search),
            stack=stack,
            names={},
            notes=[],
        )

    def _names(self, promoted: Iterable[int]) -> list[str]:
        return [self._variants.nodes[i] for i in sorted(promoted)]

    def _variant(self, promoted: frozenset[int]) -> OnnxModel:
        def build() -> OnnxModel:
            proto = self._variants.build(set(self._names(promoted)))
            return self._model.sibling(Held(proto, Files(self._pack.file), "variant"))

        return self._built.get(promoted, build)

    def _answer(self, promoted: Iterable[int], sample: int, on_target: bool) -> _core.Trial:
        key = frozenset(promoted)
        question = _Question(key, sample, on_target)
        if question in self._answers:
            return self._answers[question]
        if on_target:
            backend, model = self._start(key)
            trial = self._try(backend, model.graph, sample)
            self._fallen_back[key] = backend.fallen_back()
        else:
            self._meter("ranking nodes by impact", 0, 1)
            trial = self._simulate(self._variant(key).graph, [sample])
        self._answers[question] = trial
        return trial

    def _simulate(self, graph: _core.Graph, samples: Iterable[int]) -> _core.Trial:
        """The worst of these samples, with each tensor rounded to its own type."""
        rounding = _core.simulator(self._setup.interpreter, "fp32", "fp32")
        trial = _core.Trial()
        for sample in samples:
            trial.merge(self._try(rounding, graph, sample))
        return trial

    def _try(self, backend: _core.Backend, graph: _core.Graph, sample: int) -> _core.Trial:
        given = backend.record(graph, self._samples[sample], self._model.outputs)
        outputs = {name: given.read(name) for name in given.names()}
        return self._judge.trial(self._samples[sample], self._expected[sample], outputs)

    def _start(self, key: frozenset[int]) -> tuple[_core.Backend, OnnxModel]:
        """The target stays up until another variant is asked for."""
        if self._running is None or self._running[0] != key:
            self._target_stack.close()
            self._meter(f"running the target with {len(key)} nodes promoted", 0, 1)
            model = self._variant(key)
            live = starting.start(
                self._target, self._context(self._target_stack, model, self._options)
            )
            if not live.backend:
                raise _core.InputError(f"tune cannot run changed models on {live.name}")
            self._facts = {"target": live.name, **live.describe()}
            self._running = key, live.backend, model
        _, backend, model = self._running
        return backend, model

    def _measure(self, promoted: Iterable[int], samples: list[int]) -> _core.Trial:
        """The worst that the target does on these samples."""
        trial = _core.Trial()
        for sample in samples:
            trial.merge(self._answer(promoted, sample, on_target=True))
        return trial

    def _choose(self) -> set[int] | None:
        return _core.choose_promoted(
            len(self._variants.nodes),
            len(self._search),
            lambda promoted, i: self._answer(promoted, self._search[i], on_target=False),
            lambda promoted, i: self._measure(promoted, [self._search[i]]),
        )

    def run(self, output: Path, listing: Path, overrides: Path) -> dict[str, Any]:
        chosen = self._choose()
        # If the choice fails on the held-out samples, the worst of them joins the search. The last
        # one always stays held out.
        while chosen is not None and not self._measure(chosen, self._held_out).within_budget:
            if len(self._held_out) == 1:
                break
            worst = max(
                self._held_out, key=lambda sample: self._measure(chosen or (), [sample]).error
            )
            self._held_out.remove(worst)
            self._search.append(worst)
            chosen = self._choose()
        if chosen is None:
            everything = set(range(len(self._variants.nodes)))
            return {**self._summary(everything, "unreachable"), "files": []}
        if not self._measure(chosen, self._held_out).within_budget:
            return {**self._summary(chosen, "overfitted"), "files": []}
        found = self._summary(chosen, "fixed" if chosen else "unneeded")
        text, notes = self._overrides(frozenset(chosen))
        found["notes"] += notes
        try:
            content = self._variant(frozenset(chosen)).whole.SerializeToString()
        except EncodeError:
            raise _core.InputError("tune cannot write a model of over 2 GB") from None
        write_text(listing, json.dumps(found, indent=1) + "\n")
        write_bytes(output, content)
        if text is None:
            overrides.unlink(missing_ok=True)  # Those of an earlier run.
            return {**found, "files": [str(output), str(listing)]}
        write_text(overrides, text)
        return {**found, "files": [str(output), str(listing), str(overrides)]}

    def _overrides(self, chosen: frozenset[int]) -> Overrides:
        self._meter("simulating the overrides", 0, 1)
        samples = range(len(self._samples))
        tensors = dict.fromkeys(self._variants.tensors(self._names(chosen)))
        floats = self._floats_among([name for name in self._model.computed if name in tensors])
        floats |= self._model.weights
        tuned = _core.Trial()
        for sample in samples:
            tuned.merge(self._answer(chosen, sample, on_target=False))
        return checked_overrides(
            self._model,
            self._lowering,
            [name for name in tensors if name in floats],
            tuned,
            lambda graph: self._simulate(graph, samples),
        )

    def _gain(self, promoted: set[int], samples: list[int]) -> dict[str, Any] | None:
        if not samples:
            return None
        return self._judge.gain(
            len(samples), self._measure((), samples), self._measure(promoted, samples)
        )

    def _summary(self, promoted: set[int], outcome: str) -> dict[str, Any]:
        search, held_out = self._gain(promoted, self._search), self._gain(promoted, self._held_out)
        facts = {**environment(), **self._facts, "model_sha256": self._model.sha256}
        if self._simulator:
            facts |= {"target": self._simulator.name, "simulated": True}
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
            "budget": self._judge.budget,
            "search": search,
            "held_out": held_out,
            "variants": len(self._fallen_back),
            "target_runs": len([question for question in self._answers if question.on_target]),
            "notes": notes,
            "environment": facts,
        }


def generated(setup: Setup, sizes: Mapping[str, int], seed: int) -> list[Arrays]:
    setup.notes.append("no inputs were given, so the fix holds only for seeded random ones")
    return [generate(setup.model, sizes, seed + i)[0] for i in range(_GENERATED)]
