"""Putting the variants to the core's search, and holding some samples out of it."""

from __future__ import annotations

from collections.abc import Callable, Collection

from .. import _core
from .bench import Bench, Choice

_HELD_OUT = 3  # Every third sample, or the second of two.
# A plot has so many steps up to the chosen variant, and looks at least so many nodes beyond it.
_STEPS_BEFORE, _FURTHER_NODES = 4, 4


def split(count: int) -> tuple[list[int], list[int]]:
    """The samples to search on, and those to hold out."""
    held_out = list(range(_HELD_OUT - 1, count, _HELD_OUT)) or list(range(1, count))
    return [i for i in range(count) if i not in held_out], held_out


class Search:
    def __init__(
        self, bench: Bench, nodes: list[str], raisable: Collection[str], count: int, pools: bool
    ) -> None:
        """`pools` says that the budget lets good samples make up for a bad one."""
        self._bench, self._nodes, self._raisable = bench, nodes, frozenset(raisable)
        self._pools = pools
        self.samples, self.held_out = split(count)

    def run(self) -> Choice | None:
        """None if not even float meets the budget.

        If a choice fails on the held-out samples, the worst of them joins the search. The last one
        always stays held out.
        """
        chosen = self._choose()
        while chosen is not None and len(self.held_out) > 1 and not self.holds(chosen):
            errors = {i: self._bench.measured(chosen, [i]).error for i in self.held_out}
            worst = max(errors, key=errors.__getitem__)
            self.held_out.remove(worst)
            self.samples.append(worst)
            chosen = self._choose()
        return chosen

    def holds(self, choice: Choice) -> bool:
        return self._bench.measured(choice, self.held_out).within_budget

    def _choose(self) -> Choice | None:
        """First the nodes that need float even if all others have more bits. Then those of the
        others that need the bits."""
        if self._raisable and self._bench.measured(Choice(), self.samples).within_budget:
            return Choice()
        with_floats = self._few(
            _core.choose_promoted, self._nodes, lambda few: Choice(few, self._raisable - few)
        )
        if with_floats is None or not with_floats.raised:
            return with_floats
        others = [name for name in self._nodes if name in with_floats.raised]
        return self._few(_core.choose_raised, others, lambda few: Choice(with_floats.promoted, few))

    def _few(
        self,
        choose: Callable[..., set[int] | None],
        nodes: list[str],
        variant: Callable[[frozenset[str]], Choice],
    ) -> Choice | None:
        def choice(positions: set[int]) -> Choice:
            return variant(frozenset(nodes[i] for i in positions))

        groups = [self.samples] if self._pools else [[sample] for sample in self.samples]
        found = choose(
            len(nodes),
            len(groups),
            lambda positions, i: self._bench.predicted(choice(positions), groups[i]),
            lambda positions, i: self._bench.measured(choice(positions), groups[i]),
        )
        return None if found is None else choice(found)

    def path_through(self, chosen: Choice) -> list[Choice]:
        """Variants from the low-precision model, through the chosen one, to float. The nodes are
        changed in the order of their harm."""
        changed = chosen.changed()
        ranked = self._most_harmful(2 * len(changed) + _FURTHER_NODES)
        order = [name for name in ranked if name in changed]
        order += [name for name in self._nodes if name in changed and name not in order]
        further = [name for name in ranked if name not in changed]
        steps = [order[: len(order) * i // _STEPS_BEFORE] for i in range(_STEPS_BEFORE + 1)]
        steps += [order + further[: len(further) // 2], order + further]
        if self._raisable:
            steps.append([*changed, *self._raisable])

        def choice(names: frozenset[str]) -> Choice:
            raised = (names & self._raisable) - chosen.promoted
            return Choice(names - raised, raised)

        path = [choice(frozenset(names)) for names in steps]
        return list(dict.fromkeys([*path, Choice(frozenset(self._nodes))]))

    def _most_harmful(self, count: int) -> list[str]:
        worst = max(self.samples, key=lambda i: self._bench.measured(Choice(), [i]).error)

        def predicted(positions: set[int], sample: int) -> _core.Trial:
            promoted = frozenset(self._nodes[i] for i in positions)
            return self._bench.predicted(Choice(promoted), [sample])

        return [
            self._nodes[i] for i in _core.most_harmful(len(self._nodes), count, worst, predicted)
        ]
