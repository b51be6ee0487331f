"""Running a converted model whose graphs and inputs are known only as far as its JSON tells.

The rest is guessed. If the tool's metadata shows that a guess was wrong, the model is run again.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ... import _core
from ...contracts.backend import Arrays
from ...contracts.live import Context
from ...contracts.raw_form import Order, RawForm, channel_first, possible_orders
from ...inputs import input_list
from . import conversion, graphs, metadata
from .backend_choice import flag
from .deployment import Deployment
from .devices import Failed
from .launcher import SKIPPED, Launcher
from .lowering import Lowering
from .output_tree import OutputTree

OPTIONS = ("graph", "graphs", "channel_last")
_WRONG_INPUT_COUNT = re.compile(r"Expected: (\d+), received: \d+")
_WRONG_LIST_COUNT = re.compile(r"(?i)input[ _]?lists?\b|no inputs available|(of|\d) graphs")
_MOST_GRAPHS = 8  # Chosen: each count that is tried costs runs that fail.


class Feeder:
    def __init__(
        self, context: Context, plan: Deployment, lowering: Lowering, launcher: Launcher
    ) -> None:
        options = context.options
        self._plan, self._lowering, self._launcher = plan, lowering, launcher
        self._notes = context.notes
        self._forms = lowering.input_forms()
        self._settled: dict[str, Order] = {}
        self._channel_last = flag(options, "channel_last", not conversion.is_dlc(plan.model))
        self._wanted = options.get("graph", "")
        self._graphs = [name.strip() for name in options.get("graphs", "").split(",") if name]
        converted_name = lowering.net.graph_name if lowering.net else ""
        self.graph = self._wanted or converted_name or plan.model.stem.removeprefix("lib")
        if self._graphs:
            self.graph = graphs.choose(dict.fromkeys(self._graphs), self._wanted, lowering, [])
        self._has_run = False

    def rehearse(self, inputs: Arrays, flags: Sequence[str]) -> None:
        self._launch(inputs, flags, self._lists())

    def run(self, inputs: Arrays, flags: Sequence[str]) -> OutputTree:
        guessed = self._guesses(inputs)
        try:
            output = self._launch(inputs, flags, self._lists())
        except Failed as failure:
            if self._has_run or not self._learn_after(failure, inputs):
                raise
            guessed = self._guesses(inputs)
            output = self._launch(inputs, flags, self._lists())
        self._has_run = True
        self._learn(output, inputs)
        if self._guesses(inputs) != guessed:
            output = self._launch(inputs, flags, self._lists())
        try:
            found = graphs.find(output, self.graph if len(self._graphs) > 1 else "", None, [])
            tree = OutputTree(found, self._lowering, self._notes, _shapes(inputs))
        except _core.InputError as error:
            raise _core.TargetError(str(error)) from None
        tree.take_orders(self._settled)
        return tree

    def open_layouts(self, inputs: Arrays) -> dict[str, list[Order]]:
        """The inputs that the tool may have read in another layout. The one written comes first."""
        choices = {}
        for name, array in inputs.items():
            form, written = self._forms[name], self._order(name, array.ndim)
            if form.dropped or form.order is not None or name in self._settled:
                continue
            held = form.shape and (array.shape[0], *form.shape[1:])
            orders = possible_orders(array.shape, held)
            if len(orders) > 1:
                choices[name] = [written, *(order for order in orders if order != written)]
        return choices

    def settle(self, orders: Mapping[str, Order]) -> None:
        self._settled.update(orders)

    def _order(self, name: str, rank: int) -> Order:
        """A DLC keeps the model's layout, and the older converter makes inputs channel-last."""
        usual = channel_first(rank) if self._channel_last else tuple(range(rank))
        return self._forms[name].order or self._settled.get(name, usual)

    def _written_forms(self, inputs: Arrays) -> dict[str, RawForm]:
        return {n: replace(self._forms[n], order=self._order(n, x.ndim)) for n, x in inputs.items()}

    def _lists(self) -> list[str]:
        return [
            input_list.FILE if g == self.graph else SKIPPED for g in self._graphs or [self.graph]
        ]

    def _guesses(self, inputs: Arrays) -> object:
        """All that shapes a run's results. Inputs go by name, so their order does not."""
        forms = self._written_forms(inputs).items()
        entries = {input_list.label_of(n, f): (n, f.order) for n, f in forms if not f.dropped}
        return entries, self._lists(), self._plan.choice.settings(self.graph)

    def _launch(self, inputs: Arrays, flags: Sequence[str], lists: Sequence[str]) -> Path:
        for name, array in inputs.items():
            held = self._forms[name].shape
            if held and array.size != math.prod(held) and not _is_part(array.shape, held):
                raise _core.InputError(
                    f"the converted model takes '{name}' as {list(held)}, but the sample has "
                    f"{list(array.shape)}; give inputs of that size, or set it with --dim"
                )
        return self._launcher.run(inputs, self._written_forms(inputs), self.graph, lists, flags)

    def _learn(self, output: Path, inputs: Arrays) -> bool:
        """Takes over what the metadata in `output` says. Returns whether there is any."""
        listed = {graph.graph_name: graph for graph in metadata.graphs_in(output)}
        if not listed:
            return False
        wanted = self._wanted if len(listed) > 1 else ""
        self.graph = graphs.choose({**listed}, wanted, self._lowering, self._notes)
        self._graphs = list(listed)
        self._forms = self._lowering.input_forms(listed[self.graph].inputs, _shapes(inputs))
        if self._wanted not in ("", self.graph) and not wanted:
            self._notes.append(f"the only graph is called {self.graph}, not {self._wanted}")
        named = self._plan.user.graph_names()
        if named and self.graph not in named:
            self._notes.append(
                f"your configuration is for the graph {', '.join(named)}, "
                f"so the tool ignores that part of it for {self.graph}"
            )
        return True

    def _learn_after(self, failure: Failed, inputs: Arrays) -> bool:
        """If the first run failed on the number of inputs or of graphs, tries to find those out."""
        expected = _WRONG_INPUT_COUNT.search(failure.output)
        if not expected and not _WRONG_LIST_COUNT.search(failure.output):
            return False
        if self._learn(self._launcher.last_output(), inputs):
            return True
        left_some_out = any(form.dropped for form in self._forms.values())
        if left_some_out and expected and int(expected[1]) == len(inputs):
            self._forms = {name: replace(form, dropped=False) for name, form in self._forms.items()}
            return True
        # The metadata lists every graph, even one that is skipped.
        for count in range(1, _MOST_GRAPHS + 1):
            for first in (SKIPPED, input_list.FILE) if count > 1 else (SKIPPED,):
                with suppress(Failed):
                    self._launch(inputs, [], [first, *[SKIPPED] * (count - 1)])
                if self._learn(self._launcher.last_output(), inputs):
                    return True
        raise Failed(
            str(failure),
            "for a model with several graphs, give all in order as -O graphs=A,B and the one to "
            "check as -O graph=B; for its inputs, give -O net_json=FILE",
        )


def _shapes(inputs: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in inputs.items()}


def _is_part(shape: tuple[int, ...], held: tuple[int, ...]) -> bool:
    """Whether a sample is a part of the converted model's batch, which the tool fills with zeros."""
    return all(shape) and math.prod(held) % math.prod(shape) == 0 and shape[:1] < held[:1]
