"""Running the target again on one sample, untapped, with one thing changed."""

from __future__ import annotations

from contextlib import ExitStack

from ... import _core
from ...contracts.backend import Arrays
from ...contracts.live import Context
from ...contracts.model import Model
from ...contracts.switch import Switch
from ...driving import registry, starting
from ..setup import Setup


def switches_for(setup: Setup, *occasions: str) -> list[Switch]:
    """The target's own that suit, but for those that the user has set already."""
    spec = registry.find(setup.sources.target)
    return [
        switch
        for switch in (spec.switches if spec else ())
        if set(occasions) & set(switch.suits)
        and not switch.options.items() <= setup.options.items()
    ]


def without_passes(passes: list[str]) -> str:
    return f"disable the optimiser pass {','.join(passes)}"


class Reruns:
    """Each method raises `TargetError` or `InputError` if the target cannot run that way."""

    def __init__(self, setup: Setup, backend: _core.Backend, sample: Arrays) -> None:
        self.setup = setup
        self.sample = sample
        self._backend = backend
        self._graph = setup.converted or setup.executed.graph

    def as_it_is(self) -> _core.Recording:
        return self.without([])

    def without(self, passes: list[str]) -> _core.Recording:
        return _core.run_untapped(self._backend, self._graph, self.sample, passes)

    def failing_passes(self) -> list[str]:
        return _core.passes_that_fail(self._backend, self._graph, self.sample)

    def switched(self, switch: Switch) -> _core.Recording:
        options = {**self.setup.target_options, **switch.options}
        return self.anew(self.setup.sources.target, self.setup.executed, options)

    def anew(self, target: object, model: Model, options: dict[str, str]) -> _core.Recording:
        """Starts a target for this one run."""
        with ExitStack() as stack:
            context = Context(
                model=model,
                source=self.setup.model,
                interpreter=self.setup.interpreter,
                options=dict(options),
                accumulator=getattr(self.setup.target, "accumulator", None),
                samples=lambda: [self.sample],
                stack=stack,
                names={},
                notes=[],
            )
            live = starting.start(target, context)
            if not live.backend:
                raise _core.InputError(f"{live.name} cannot be run again")
            return _core.run_untapped(live.backend, live.graph or model.graph, self.sample, [])
