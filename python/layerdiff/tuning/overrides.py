"""The tuned model as overrides for a converter. They are read back and simulated before use."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from .. import _core
from ..contracts.model import Model
from ..models.onnx.encodings import (
    encodings_in,
    encodings_of_quantisers,
    float_encoding,
    with_changes,
)
from ..models.onnx.halving import Halving
from ..models.onnx.model import OnnxModel
from ..models.onnx.unquantising import Unquantising

_ONE_DECIBEL = 10**0.1  # As a ratio of squared errors.


class Overrides(NamedTuple):
    text: str | None
    """None if no overrides stand for the tuned model."""
    notes: list[str]


class Changes(NamedTuple):
    """To the tensors of the promoted nodes, and of the raised ones."""

    floats: list[str]
    wider: Mapping[str, _core.TensorEncoding]


class Lowering(NamedTuple):
    """The model's tensors before any node is promoted."""

    variants: Halving | Unquantising
    encodings: str
    """The text of an encodings file."""
    halved: Collection[str] = ()
    """Those in fp16 without an entry, as a converter's option makes them."""

    def changes(
        self, promoted: list[str], raised: list[str], tuned: OnnxModel, floats: Collection[str]
    ) -> Changes:
        """`floats` are the model's tensors in float32."""
        tensors = [
            name for name in dict.fromkeys(self.variants.tensors(promoted)) if name in floats
        ]
        if isinstance(self.variants, Halving):
            return Changes(tensors, {})
        wider = self.variants.widened(promoted, raised)
        quantisers = {name: each.nodes[0] for name, each in wider.items()}
        return Changes(tensors, encodings_of_quantisers(tuned, quantisers))


def checked_overrides(
    model: Model,
    lowering: Lowering,
    changes: Changes,
    tuned: _core.Trial,
    simulate: Callable[[_core.Graph], _core.Trial],
) -> Overrides:
    """`tuned` is how the tuned model does in the simulation."""
    half = float_encoding(16)
    try:
        stated = encodings_in(json.loads(lowering.encodings), model, "the overrides")
        # Promotion takes quantisers away, but leaves an entry's rounding to fp16.
        floats = [n for n in changes.floats if n not in stated or stated[n].float_type != "float16"]
        text = with_changes(lowering.encodings, floats, changes.wider, model)
        encodings = dict.fromkeys(lowering.halved, half)
        encodings |= encodings_in(json.loads(text), model, "the overrides")
        as_written = simulate(_core.quantised(model.graph, encodings))
        narrowed = [name for name in floats if not lowering.halved or name in lowering.halved]
        in_fp16 = simulate(_core.quantised(model.graph, encodings | dict.fromkeys(narrowed, half)))
    except _core.InputError as error:
        return Overrides(None, [f"no overrides were written: {error}"])
    if not as_written.within_budget and not as_written.error <= tuned.error * _ONE_DECIBEL:
        reason = "the model's own weights with the same encodings miss the budget, when simulated"
        return Overrides(None, [f"no overrides were written: {reason}"])
    notes = []
    if floats:
        outcome = "meet the budget too" if in_fp16.within_budget else "miss the budget"
        notes.append(
            "the overrides say fp32, as was verified; Qualcomm's NPU computes fp32 in fp16, "
            f"and simulated that way they {outcome}"
        )
    return Overrides(text, notes)
