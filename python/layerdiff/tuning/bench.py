"""Running variants, on the target and on the reference. No question is answered twice."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, NamedTuple

from .. import _core
from ..common.progress import Meter
from ..common.recent import Recent
from ..driving import starting
from ..inputs.spool import Spool
from ..models.onnx.model import Held, OnnxModel
from ..models.onnx.weights import Files
from .forms import Form, Workshop
from .judge import Judge


class Choice(NamedTuple):
    """One variant: the nodes in float, and those with more bits."""

    promoted: frozenset[str] = frozenset()
    raised: frozenset[str] = frozenset()

    def changed(self) -> frozenset[str]:
        return self.promoted | self.raised


class _Question(NamedTuple):
    choice: Choice
    sample: int
    on_target: bool


class Bench:
    def __init__(
        self,
        stack: ExitStack,
        shop: Workshop,
        form: Form,
        judge: Judge,
        samples: Spool,
        expected: Spool,
        meter: Meter,
    ) -> None:
        self._shop, self._form, self._judge, self._meter = shop, form, judge, meter
        self._samples, self._expected = samples, expected
        self._answers: dict[_Question, _core.Trial] = {}
        """The core's search asks many questions again, and remembers none itself."""
        self._built: Recent[OnnxModel] = Recent(1)
        """The search takes one variant through its samples before it turns to the next."""
        self._target_stack = stack.enter_context(ExitStack())
        self._running: tuple[Choice, _core.Backend, OnnxModel] | None = None
        self.facts: dict[str, Any] = {}
        """What the target has said of itself."""
        self.fallen_back: dict[Choice, dict[str, str]] = {}
        self.sizes: dict[Choice, int] = {}
        """These two have an entry for each variant that the target has run."""

    @property
    def target_runs(self) -> int:
        return sum(question.on_target for question in self._answers)

    def variant(self, choice: Choice) -> OnnxModel:
        def build() -> OnnxModel:
            proto = self._form.variants.build(choice.promoted, choice.raised)
            return self._shop.model.sibling(Held(proto, Files(self._shop.pack.file), "variant"))

        return self._built.get(choice, build)

    def measured(self, choice: Choice, samples: Iterable[int]) -> _core.Trial:
        """The worst that the target does on these samples."""
        return _worst(self._answer(_Question(choice, i, on_target=True)) for i in samples)

    def predicted(self, choice: Choice, samples: Iterable[int]) -> _core.Trial:
        return _worst(self._answer(_Question(choice, i, on_target=False)) for i in samples)

    def simulated(self, graph: _core.Graph, samples: Iterable[int]) -> _core.Trial:
        """With each tensor rounded to its own type."""
        rounding = _core.simulator(self._shop.setup.interpreter, "fp32", "fp32")
        return _worst(self._try(rounding, graph, i) for i in samples)

    def _answer(self, question: _Question) -> _core.Trial:
        if question in self._answers:
            return self._answers[question]
        choice, sample, on_target = question
        if on_target:
            backend, model = self._start(choice)
            trial = self._try(backend, model.graph, sample)
            self.fallen_back[choice] = backend.fallen_back()
        else:
            self._meter("ranking nodes by impact", 0, 1)
            trial = self.simulated(self.variant(choice).graph, [sample])
        self._answers[question] = trial
        return trial

    def _try(self, backend: _core.Backend, graph: _core.Graph, sample: int) -> _core.Trial:
        inputs = self._samples[sample]
        given = backend.record(graph, inputs, self._shop.model.outputs)
        outputs = {name: given.read(name) for name in given.names()}
        return self._judge.trial(sample, inputs, self._expected[sample], outputs)

    def _start(self, choice: Choice) -> tuple[_core.Backend, OnnxModel]:
        """The target stays up until another variant is asked for."""
        if self._running is None or self._running[0] != choice:
            self._target_stack.close()
            self._meter(f"running the target with {len(choice.changed())} nodes promoted", 0, 1)
            model = self.variant(choice)
            context = self._shop.context(self._target_stack, model, self._form.options)
            live = starting.start(self._form.target, context)
            if not live.backend:
                raise _core.InputError(f"tune cannot run changed models on {live.name}")
            self.facts = {"target": live.name, **live.describe()}
            self.sizes[choice] = model.size()
            self._running = choice, live.backend, model
        _, backend, model = self._running
        return backend, model


def _worst(trials: Iterable[_core.Trial]) -> _core.Trial:
    worst = _core.Trial()
    for trial in trials:
        worst.merge(trial)
    return worst
