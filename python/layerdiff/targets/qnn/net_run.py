"""The target `qnn-net-run`: the user's own SDK, on this host or on a device."""

from __future__ import annotations

import numpy as np

from ... import _core
from ...contracts.backend import Arrays
from ...contracts.live import Context, Live, Lost, Runner
from ...contracts.raw_form import laid_out
from ...inputs.layouts import Orders, choose_orders, is_uniform
from . import conversion, deployment, feeding, launcher, saver_net
from .deployment import Deployment
from .feeding import Feeder
from .launcher import Launcher
from .lowering import Lowering
from .output_tree import OutputTree

OPTIONS = (*deployment.OPTIONS, *launcher.OPTIONS, *feeding.OPTIONS, "net_json", "batch")
_NO_TAPS = (
    "the context binary was built without taps, so the whole model is judged as one layer; "
    "build it again with qnn-context-binary-generator --enable_intermediate_outputs"
)


class NetRun(Runner):
    def __init__(self, context: Context) -> None:
        context.allow_only("qnn-net-run", *OPTIONS)
        options = context.options
        self._context = context
        self.deployment = Deployment(options, context.notes)
        self.profile = "htp" if self.deployment.choice.backend == "htp" else None
        net = saver_net.net_of(context.model) or conversion.find(
            options, context.model.path, context.source.path, notes=context.notes
        )
        self.lowering = Lowering(context.model, net, dict(context.names))
        context.names.clear()
        self._graph = self.lowering.graph or context.model.graph
        self._outputs = self.lowering.outputs
        self._taps = {
            self.lowering.tap(own, bool(net.tensors[name].quantiser)): name
            for name, own in self.lowering.aligned.items()
            if net and not net.tensors[name].is_input
        }
        batch = options.get("batch", "0")
        if not batch.isdecimal() or (int(batch) and not net):
            raise _core.InputError(
                "batch is a number of taps (tensors to read) per run, and needs the model's _net.json"
            )
        self._batch = int(batch)
        is_quantised = net and any(tensor.quantiser for tensor in net.tensors.values())
        self._lack_of_fp16 = None if is_quantised else self.deployment.choice.lack_of_fp16
        if net and self._lack_of_fp16:
            context.notes.append(self._lack_of_fp16)
        self.launcher = Launcher(self.deployment, context)
        self._feeder = Feeder(context, self.deployment, self.lowering, self.launcher)
        self._trees: list[OutputTree] = []
        self._tapped_all = False
        self._failure = ""

    def observe(self, inputs: Arrays) -> _core.Observation:
        self.launcher.forget_runs()  # The sample before has been judged.
        if self.launcher.dry_run:
            return self._rehearse(inputs)
        try:
            observation = self._observe(inputs)
            if self._finds_other_layouts(inputs, observation):
                observation = self._observe(inputs)
            return self._annotated(observation)
        except _core.TargetError as error:
            lines = [str(error)]
            if self._lack_of_fp16 and not isinstance(error, Lost):
                lines.append(self._lack_of_fp16)
            if self.launcher.keep_what_was_pulled():
                lines.append(f"what was pulled is kept in {self.launcher.local}")
            raise _core.TargetError("\n".join(lines)) from None

    def _observe(self, inputs: Arrays) -> _core.Observation:
        self._trees, self._tapped_all = [], False
        if not self.deployment.is_context:
            return _core.observe(_core.Backend(self), self._graph, inputs)
        recording = self._run(inputs, [])
        if self._outputs.issuperset(recording.names()):
            self._context.notes.append(_NO_TAPS)
        return _core.Observation([_core.Batch(0, recording)], None)

    def _annotated(self, observation: _core.Observation) -> _core.Observation:
        """With what the folders of all its runs say of their tensors."""
        parts = [tree.observation(0) for tree in self._trees]
        observation.opaque = self.lowering.opaque
        observation.files = {tap: file for part in parts for tap, file in part.files.items()}
        observation.maybe_channel_last = set().union(*(p.maybe_channel_last for p in parts))
        observation.in_own_layout = set().union(*(part.in_own_layout for part in parts))
        return observation

    def _finds_other_layouts(self, inputs: Arrays, observation: _core.Observation) -> bool:
        """Settles the layouts that equal extents leave open. True if one was guessed wrongly."""
        choices = self._feeder.open_layouts(inputs)
        choices = {name: orders for name, orders in choices.items() if not is_uniform(inputs[name])}
        if not choices:
            return False

        def take(orders: Orders) -> None:
            for tree in self._trees:
                tree.take_orders(orders)

        def reading(orders: Orders) -> tuple[Arrays, _core.Observation]:
            seen = dict(inputs)
            for name, order in orders.items():
                written = inputs[name].transpose(np.argsort(choices[name][0]))
                seen[name] = written.reshape(laid_out(inputs[name].shape, order)).transpose(order)
            take(orders)
            return seen, self._annotated(observation)

        orders = choose_orders(
            self._context.interpreter, self._graph, self.profile, choices, reading
        )
        take(orders)
        self._feeder.settle(orders)
        wrong = [name for name in choices if orders[name] != choices[name][0]]
        for name in wrong:
            held = laid_out(tuple(range(inputs[name].ndim)), orders[name])
            self._context.notes.append(
                f"the values show that the converted model takes the axes of '{name}' "
                f"in the order {list(held)}, so it was run again that way"
            )
        return bool(wrong)

    def _rehearse(self, inputs: Arrays) -> _core.Observation:
        if self.deployment.is_context:
            self._feeder.rehearse(inputs, [])
        else:
            _core.observe(_core.Backend(self), self._graph, inputs)
        self.launcher.device.close()
        raise Lost(
            f"a dry run: nothing was run. The files that the commands use are in {self.launcher.local}"
        )

    def choose_taps(self, tappable: list[str]) -> list[str]:
        return list(self._taps) or tappable

    def record(self, inputs: Arrays, taps: list[str], disabled: list[str]) -> _core.Recording:
        inner = [name for name in taps if name not in self._outputs]
        if 0 < self._batch < len(inner):
            raise _core.TargetError(
                f"a layer needs more taps than batch={self._batch} allows; raise -O batch"
            )
        flags = []
        if inner and not self._batch and not self._tapped_all:
            self._tapped_all = True
            flags = ["--debug"]
        elif inner and not self._taps:
            raise Lost(
                f"{self._failure}\n--debug failed, and tapping in batches needs the model's _net.json"
            )
        elif inner:
            names = ",".join(self._taps[name] for name in inner)
            flags = ["--set_output_tensors", f"{self._feeder.graph}:{names}"]
        if self.launcher.dry_run:
            self._feeder.rehearse(inputs, flags)
            return _core.Recording([], inputs.__getitem__)
        try:
            return self._run(inputs, flags)
        except _core.TargetError as error:
            self._failure = str(error)
            raise

    def _run(self, inputs: Arrays, flags: list[str]) -> _core.Recording:
        self._trees.append(self._feeder.run(inputs, flags))
        return self._trees[-1].observation(0).tapped[0].recording


def start(context: Context) -> Live:
    given = dict(context.options)
    runner = NetRun(context)
    choice = runner.deployment.choice
    facts: dict[str, object] = {
        "backend": choice.backend,
        "platform": choice.platform,
        "options": given,
    }
    if choice.chip:
        facts["soc_model"] = choice.chip.name
    if runner.launcher.dry_run:
        facts["commands"] = runner.launcher.device.commands
    return Live(
        "qnn-net-run",
        precision=choice.precision,
        accumulator=choice.accumulator,
        graph=runner.lowering.graph,
        describe=lambda: facts,
        observe=runner.observe,
        simulated=choice.is_simulated,
        profile=runner.profile,
    )
