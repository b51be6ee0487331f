"""`layerdiff tune`: searches for a variant that meets the budget, describes it, and writes it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from .. import _core
from ..common.environment import environment
from ..common.files import require_room, scratch_folder
from ..common.progress import Meter
from ..contracts.backend import Arrays
from ..driving.describing import with_runtimes
from ..inputs.generated import generate
from ..inputs.spool import Spool
from ..models.onnx.model import require_onnx
from ..models.onnx.weights import Pack
from ..reports import trade_off
from ..runs.settings import Settings
from ..runs.setup import Setup
from .bench import Bench, Choice
from .forms import Workshop, prepare, simulator_named
from .judge import Judge
from .overrides import Overrides, checked_overrides
from .saving import FORMAT, Destination
from .search import Search, split

_GENERATED = 6

_NAMING = 'for i, n in enumerate(model.graph.node): n.name = n.name or f"{n.op_type}_{i}"'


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
        raise_bits: bool,
    ) -> None:
        self._setup, self._meter = setup, meter
        self._model = require_onnx(setup.model, "tune")
        self._simulator = simulator_named(target)
        scratch = scratch_folder(stack)
        require_room(scratch, self._model.size(), "set TMPDIR to another folder")
        spool = Spool(scratch / "inputs.h5", samples)
        expected = Spool(scratch / "outputs.h5", map(self._reference, spool))
        self._samples = range(len(spool))
        searched = split(len(spool))[0]
        self._shop = Workshop(
            setup, self._model, Pack(scratch), lambda: (spool[i] for i in searched)
        )
        self._form = prepare(self._shop, target, options, settings.precision)
        self._variants = self._form.variants
        self._judge = Judge(self._model, setup.interpreter, settings, self._form.precision)
        self._bench = Bench(stack, self._shop, self._form, self._judge, spool, expected, meter)
        raisable = self._variants.raisable if raise_bits else {}
        if raise_bits and not raisable:
            setup.notes.append(
                "no node was raised: this kind of model has no format between its own precision and float"
            )
        self._search = Search(
            self._bench, self._variants.nodes, raisable, len(spool), self._judge.pools_samples
        )

    def _reference(self, sample: Arrays) -> Arrays:
        model = self._model
        outputs = model.evaluate(self._setup.interpreter, sample, model.outputs)
        if missing := set(model.outputs) - outputs.keys():
            raise _core.InputError(f"the reference cannot compute the output '{min(missing)}'")
        return outputs

    def run(self, destination: Destination) -> dict[str, Any]:
        self._judge.require_tested(self._bench.measured(Choice(), self._samples))
        chosen = self._search.run()
        if chosen is None:
            everything = Choice(frozenset(self._variants.nodes))
            return {**self._summary(everything, "unreachable"), "files": []}
        if not self._search.holds(chosen):
            return {**self._summary(chosen, "overfitted"), "files": []}
        found = self._summary(chosen, "fixed" if chosen.changed() else "unneeded")
        path = self._search.path_through(chosen) if destination.plot else [Choice(), chosen]
        found["points"] = [self._point(choice, chosen) for choice in dict.fromkeys(path)]
        promoted, raised = map(self._in_order, chosen)
        found["quantiser"], notes = self._calls(promoted, raised)
        overrides, more_notes = self._overrides(chosen)
        found["notes"] += notes + more_notes
        plot = trade_off.render(with_runtimes(found)) if destination.plot else None
        return destination.write(self._bench.variant(chosen), found, overrides, plot)

    def _in_order(self, names: frozenset[str]) -> list[str]:
        return [name for name in self._variants.nodes if name in names]

    def _calls(
        self, promoted: list[str], raised: list[str]
    ) -> tuple[list[dict[str, Any]], list[str]]:
        """For the user's own quantiser, with notes."""
        if not promoted and not raised:
            return [], []
        calls = self._variants.calls(promoted, raised)
        notes = [note for call in calls for note in call.notes]
        nodes = self._model.proto.graph.node
        ours = {node.name for node in nodes} - self._model.given_names
        unnamed = [name for call in calls for name in call.nodes if name in ours]
        by_position = {x.name for i, x in enumerate(nodes) if x.name == f"{x.op_type}_{i}"}
        if strays := [name for name in unnamed if name not in by_position]:
            return [], [
                f"no list can be given to {calls[0].tool}: the node that is called '{strays[0]}' "
                f"here has no name of its own in {self._model.name}; name the nodes, and tune again"
            ]
        if unnamed:
            notes.insert(0, f"the list has nodes that lack a name, so first run: {_NAMING}")
        listed = [{"tool": x.tool, "arguments": x.arguments, "nodes": x.nodes} for x in calls]
        return listed, notes

    def _overrides(self, chosen: Choice) -> Overrides:
        bench, lowering = self._bench, self._form.lowering
        if lowering is None:
            return Overrides(None, [])
        self._meter("simulating the overrides", 0, 1)
        promoted, raised = map(self._in_order, chosen)
        return checked_overrides(
            self._model,
            lowering,
            lowering.changes(promoted, raised, bench.variant(chosen), self._shop.floats()),
            bench.predicted(chosen, self._samples),
            lambda graph: bench.simulated(graph, self._samples),
        )

    def _gain(self, choice: Choice, samples: list[int]) -> dict[str, Any] | None:
        if not samples:
            return None
        before, after = (self._bench.measured(x, samples) for x in (Choice(), choice))
        return self._judge.gain(len(samples), before, after)

    def _point(self, choice: Choice, chosen: Choice) -> dict[str, Any]:
        """How the target does with one variant, on all samples."""
        gain = self._gain(choice, list(self._samples))
        assert gain
        task = gain.get("task")
        return {
            "promoted": len(choice.promoted),
            "raised": len(choice.raised),
            "bytes": self._bench.sizes[choice],
            "sqnr_db": gain["after_db"],
            "task": task and {"metric": task["metric"], "score": task["after"]},
            "within_budget": self._bench.measured(choice, self._samples).within_budget,
            "chosen": choice == chosen,
        }

    def _summary(self, choice: Choice, outcome: str) -> dict[str, Any]:
        search = self._gain(choice, self._search.samples)
        held_out = self._gain(choice, self._search.held_out)
        facts = {**environment(), **self._bench.facts, "model_sha256": self._model.sha256}
        if self._simulator:
            facts |= {"target": self._simulator.name, "simulated": True}
        notes = list(self._setup.notes)
        if fallen := self._bench.fallen_back[choice]:
            notes.append(f"the target left {len(fallen)} nodes to the CPU, such as {min(fallen)}")
        listed = Choice() if outcome == "unreachable" else choice
        return {
            "format": FORMAT,
            "version": 1,
            "outcome": outcome,
            "nodes": self._in_order(listed.promoted),
            "formats": {
                name: f"int{self._variants.raisable[name]}" if name in listed.raised else "fp32"
                for name in self._in_order(listed.changed())
            },
            "candidates": len(self._variants.nodes),
            "precision": self._form.precision,
            "budget": self._judge.budget,
            "search": search,
            "held_out": held_out,
            "variants": len(self._bench.fallen_back),
            "target_runs": self._bench.target_runs,
            "points": [],
            "quantiser": [],
            "notes": notes,
            "environment": facts,
        }


def generated(setup: Setup, sizes: Mapping[str, int], seed: int) -> list[Arrays]:
    setup.notes.append("no inputs were given, so the fix holds only for seeded random ones")
    return [generate(setup.model, sizes, seed + i)[0] for i in range(_GENERATED)]
