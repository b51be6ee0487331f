"""From a run's folder to cuts around one of its findings, on the values that the target saw."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from .. import _core
from ..common.files import readable, scratch_folder
from ..contracts.backend import Arrays
from ..contracts.dump import Readers
from ..contracts.model_file import FileModel
from ..driving import registry, trust
from ..models.onnx.editing import from_core, producers
from ..models.onnx.model import require_onnx
from ..models.onnx.weights import Pack
from ..runs import folder as run_folder
from ..runs.checker import core_options
from ..runs.sessions import read_sessions
from ..runs.settings import Settings
from ..runs.setup import Setup
from ..tensor_files.trace import Trace
from .case import Case
from .cutting import Cutter, counterpart
from .cutting_files import cut_conversion, cut_file, tensor_of_file
from .cutting_steps import cut_steps, dequantised

_MOST_FINDINGS_NAMED = 8


def _choose(run: Path, findings: list[dict[str, Any]], layer: str | None) -> dict[str, Any]:
    if not findings:
        raise _core.InputError(
            f"the run in {run} blames no layer, so there is nothing to reproduce"
        )
    chosen = next((f for f in findings if layer in (None, f["layer"], f["tensor"])), None)
    if chosen is None:
        names = ", ".join(finding["layer"] for finding in findings[:_MOST_FINDINGS_NAMED])
        raise _core.InputError(f"the run in {run} has no finding at '{layer}'; it blames {names}")
    if chosen["kind"] == "input":
        raise _core.InputError(
            f"the target got another input '{chosen['layer']}' than the model, which no layer "
            "can reproduce; mend that and check again"
        )
    return chosen


def _is_verbatim(target: str | None) -> bool:
    """Whether the trace has the model's own names and layouts. Those of a dump may be any."""
    if target is None:
        return False
    spec = registry.find(target)
    return spec is None or spec.verbatim


class Evidence:
    def __init__(self, stack: ExitStack, run: Path, layer: str | None) -> None:
        if not run.is_dir():
            raise _core.InputError(f"{run} is not a folder from `layerdiff check --out`")
        self._result = run_folder.load(run).to_dict()
        self.environment: dict[str, Any] = self._result["environment"]
        self.finding = finding = _choose(run, self._result["findings"], layer)
        if not self._result["budget"]:
            raise _core.InputError(f"the run in {run} had no model; use `layerdiff check`")
        trace = Trace(readable(run / run_folder.TRACE, "trace"))
        self.session = session = read_sessions(trace, scratch_folder(stack))[0]
        origin = (finding["sample"], finding.get("step"))
        if origin not in trace.origins:
            raise _core.InputError(f"{trace.file} lacks the sample of that finding; check again")
        index = trace.origins.index(origin)
        self._inputs = trace.inputs(index)
        self._setup = setup = Setup(
            stack,
            session.source(in_own_form=True),
            trace.dump([index]),
            self._inputs,
            target_model=session.converted(in_own_form=True),
            names=session.settings.map,
        )
        options = core_options(setup, session.settings)
        diagnosis = _core.Diagnosis(setup.model.graph, setup.interpreter, options)
        observation = setup.observe(setup.target, 0, self._inputs)
        observation.verbatim = _is_verbatim(session.target)
        self._seen = diagnosis.aligned(self._inputs, observation)
        self._model = require_onnx(setup.model, "repro")
        self._executed = require_onnx(setup.executed, "repro")
        self.has_quantisers_of_ours = setup.target.graph is not None
        """Whether the target ran a graph to which the core had added quantisers."""
        runs_file = session.file is not None and trust.needs_own_form(session.target)
        if setup.target.graph and not runs_file:
            held = from_core(setup.target.graph, self._executed, Pack(scratch_folder(stack)))
            self._executed = self._model.sibling(held)
        self._kernel = finding.get("kernel_layer")
        self.nodes: list[str] = (self._kernel or finding)["nodes"]

    def settings(self) -> Settings:
        """The run's settings. What was inferred from the whole model is stated, since a cut
        might give another answer."""
        precision, stored = self._result["precision"], self.session.settings
        own_budget = stored.budget is None and not self._result["budget"].startswith("sqnr_db>=")
        of_model = replace(
            stored,
            precision="model" if precision["source"] == "model" else precision["format"],
            budget=None if own_budget or self._kernel else self._result["budget"],
            profile=(self._result.get("profile") or {}).get("name"),
            ignore=[],
            map={},
        )
        return of_model.for_any_tensor()

    def cuts(self, in_own_form: bool) -> Iterator[Case]:
        """A fault of the target's own kernel needs only the target's model.

        `in_own_form` says that the cuts are for a target that takes no ONNX.
        """
        executed = bool(self._kernel)
        model = self._executed if executed else self._model
        cutter = Cutter(model, self._seen.names(executed))
        paired = not executed and self._executed is not model
        target = Cutter(self._executed, self._seen.names(True)) if paired else cutter
        for region in cutter.regions(self._tensor(cutter), self.nodes):
            names, outputs = cutter.ends(region)
            if self.session.steps and self.has_steps:
                outputs = [dequantised(self.session.steps, name) for name in outputs]
            types = model.evaluate(self._setup.interpreter, self._inputs, names)
            given = {name: self._seen.read(name, executed) for name in names}
            given = {k: x.astype(types[k].dtype) if k in types else x for k, x in given.items()}
            if in_own_form and isinstance(self._executed, FileModel):
                with suppress(
                    _core.InputError
                ):  # The file has no such cut, but may have a wider one.
                    yield self._cut_of_file(self._executed, cutter, target, given, outputs)
                continue
            fixed = cutter.shapes_among(names)
            cut, other = cutter.cut(given, outputs, fixed), None
            renamed: dict[str, str] = {}
            if paired:
                other, renamed = counterpart(cut, target, self._seen.anchors(), given)
            inside = producers((other or cut).graph)
            actual = {
                renamed.get(name, name): self._seen.read(name, executed or paired)
                for name in self._seen.names(executed or paired)
                if renamed.get(name, name) in inside
            }
            if other:
                pairs = zip(outputs, other.graph.output, strict=True)
                actual |= {v.name: self._seen.read(name, False) for name, v in pairs}
            case = Case(cut, other, {k: x for k, x in given.items() if k not in fixed}, actual)
            yield self._with_steps(case, cutter.seen - region, outputs) if self.has_steps else case

    def _cut_of_file(
        self, file: FileModel, cutter: Cutter, target: Cutter, given: Arrays, outputs: list[str]
    ) -> Case:
        if cutter is target:
            return cut_file(file, given, outputs, {})
        source = Case(cutter.cut(given, outputs), None, given, {})
        anchors = self._seen.anchors()
        inner = [name for name in given if name not in self._inputs]
        theirs = {n: tensor_of_file(target, anchors.get(n, n)) for n in (*inner, *outputs)}
        seen = {name: self._seen.read(theirs[name], True) for name in inner}
        return cut_conversion(source, file, theirs, {**given, **seen})

    @property
    def has_own_form(self) -> bool:
        return self.has_steps or self.session.file is not None

    @property
    def has_steps(self) -> bool:
        """Those of the target's model show a fault of its kernels, and none of its conversion."""
        is_converted = self._executed is not self._model
        return self.session.steps is not None and (bool(self._kernel) or not is_converted)

    def _with_steps(self, case: Case, known: set[str], outputs: list[str]) -> Case:
        assert self.session.steps
        values: Readers = {
            name: partial(self._seen.read, name, bool(self._kernel)) for name in known
        }
        steps, inputs = cut_steps(self.session.steps, values, outputs)
        return replace(case, steps=steps, inputs={**inputs, **case.inputs})

    def _tensor(self, cutter: Cutter) -> str:
        """A finding inside an If, Loop or Scan is cut out with that whole node."""
        tensor: str = (self._kernel or self.finding)["tensor"]
        if tensor in cutter.makers:
            return tensor
        for name, node in cutter.makers.items():
            is_inside = self.finding["layer"].startswith((f"{node.name}[", f"{node.name}/"))
            if is_inside and name in cutter.seen:
                self.nodes = [*self.nodes, node.name]
                return name
        raise _core.InputError(f"the model has no tensor '{tensor}' at which to cut")
