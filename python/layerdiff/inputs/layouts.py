"""The layouts in which a target read its inputs, where only the values can tell."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import chain, islice, product
from typing import Any

from numpy.typing import NDArray

from .. import _core
from ..contracts.backend import Arrays
from ..contracts.raw_form import Order, channel_first

_MOST_READINGS = 16  # Chosen: each costs a replay of the model.

Orders = dict[str, Order]


def is_uniform(array: NDArray[Any]) -> bool:
    """Such an input is the same in every layout, and so tells nothing."""
    return not array.size or bool(array.min() == array.max())


def choose_orders(
    interpreter: _core.Interpreter,
    graph: _core.Graph,
    profile: str | None,
    choices: Mapping[str, list[Order]],
    reading: Callable[[Orders], tuple[Arrays, _core.Observation]],
) -> Orders:
    """Of each input's `choices`, the one that fits the target's tensors best, or else the first.

    `reading` gives the inputs as a target with those layouts saw them, and that target's tensors.
    """
    lists = list(choices.values())
    # Converters mostly treat all inputs alike, or all those of one rank.
    ranks = sorted({len(orders[0]) for orders in lists})
    alike = []
    for moved in product((False, True), repeat=len(ranks)):
        usual = {
            rank: channel_first(rank) if moves else tuple(range(rank))
            for rank, moves in zip(ranks, moved, strict=True)
        }
        alike.append(tuple(o if (o := usual[len(x[0])]) in x else x[0] for x in lists))
    firsts = tuple(orders[0] for orders in lists)
    combinations = chain([firsts], alike, islice(product(*lists), _MOST_READINGS))
    candidates = [dict(zip(choices, orders, strict=True)) for orders in dict.fromkeys(combinations)]
    options = _core.Options()
    options.profile = profile or ""
    chosen = _core.choose_input_reading(
        graph, interpreter, options, len(candidates), lambda index: reading(candidates[index])
    )
    return candidates[chosen]
