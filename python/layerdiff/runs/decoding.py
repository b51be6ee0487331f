"""Running a decoder with a KV cache for several steps, on the reference's tokens."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from ..contracts.backend import Arrays
from ..contracts.model import InputSpec, Model

_TOKENS = ("input_ids", "decoder_input_ids", "tokens")


class Decoder:
    """Finds the parts of a decoder by the names that exporters give them."""

    def __init__(self, model: Model) -> None:
        self._specs = {spec.name: spec for spec in model.inputs}
        self._cache = {
            name: present
            for name in self._specs
            for present in (
                re.sub(r"past(_key_values)?", "present", name),
                name.replace("past", "present"),
                f"{name}_out",
                f"new_{name}",
            )
            if present in model.outputs and present != name
        }
        self._tokens = next((name for name in _TOKENS if name in self._specs), "")
        self._logits = next((name for name in model.outputs if "logit" in name), model.outputs[0])
        if not self._cache or not self._tokens:
            raise _core.InputError(
                "steps need a decoder with the input input_ids, and a cache such as the input "
                "past_key_values.0.key with the output present.0.key"
            )
        self.optional = {
            *self._cache,
            "attention_mask",
            "position_ids",
            "cache_position",
            "use_cache_branch",
        } & self._specs.keys()
        """The inputs that the first step may lack."""

    def first(self, sample: Arrays) -> dict[str, NDArray[Any]]:
        batch, count = sample[self._tokens].shape
        inputs = dict(sample)
        for name in self._cache.keys() - sample.keys():
            inputs[name] = _empty(self._specs[name], batch)
        lengths = [
            x.shape[-2]
            for name, x in inputs.items()
            if name in self._cache and "encoder" not in name
        ]
        past = lengths[0] if lengths else 0
        positions = np.arange(past, past + count)
        usual = {
            "attention_mask": np.ones((batch, past + count)),
            "position_ids": np.tile(positions, (batch, 1)),
            "cache_position": positions,
            "use_cache_branch": np.array([past > 0]),
        }
        return {**self._typed(usual), **inputs}

    def following(self, inputs: Arrays, reference: _core.Recording) -> dict[str, NDArray[Any]]:
        """The next step's inputs, all but the cache."""
        logits = reference.read(self._logits)
        changed = {
            self._tokens: logits.reshape(len(logits), -1, logits.shape[-1])[:, -1:].argmax(-1),
            "use_cache_branch": np.array([True]),
        }
        if "attention_mask" in inputs:
            changed["attention_mask"] = np.pad(
                inputs["attention_mask"], ((0, 0), (0, 1)), constant_values=1
            )
        for name in inputs.keys() & {"position_ids", "cache_position"}:
            changed[name] = inputs[name][..., -1:] + 1
        kept = {name: x for name, x in inputs.items() if name not in self._cache}
        return kept | self._typed(changed)

    def cache(self, inputs: Arrays, outputs: _core.Recording) -> dict[str, NDArray[Any]]:
        """One side's own cache. A merged decoder returns an empty encoder cache once it has one."""
        if missing := set(self._cache.values()) - set(outputs.names()):
            raise _core.TargetError(f"it did not give the output '{min(missing)}'")
        presents = {name: outputs.read(present) for name, present in self._cache.items()}
        return self._typed({name: x if x.size else inputs[name] for name, x in presents.items()})

    def _typed(self, arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        return {
            name: x.astype(self._specs[name].dtype)
            for name, x in arrays.items()
            if name in self._specs
        }


def _empty(spec: InputSpec, batch: int) -> NDArray[Any]:
    shape = list(spec.shape or ())
    free = [axis for axis, extent in enumerate(shape) if isinstance(extent, str)]
    if not free or free[-1] == 0:
        raise _core.InputError(
            f"the cache {spec} has no dynamic length; only a cache that grows can be stepped"
        )
    # The last dynamic axis is the length, and any other is the batch.
    sizes = [batch if isinstance(extent, str) else extent for extent in shape]
    sizes[free[-1]] = 0
    return np.zeros(sizes, spec.dtype)
