"""Running a decoder with a KV cache for several steps, on the reference's tokens."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from ..contracts.backend import Arrays
from ..contracts.model import InputSpec, Model
from ..contracts.model_format import OutsideEvaluator

_TOKENS = ("input_ids", "decoder_input_ids", "tokens")
# The sizes that a head is tried with, the usual ones first.
_HEAD_SIZES = tuple(dict.fromkeys((64, 128, 32, 96, 80, 256, *range(1, 513))))


class Decoder:
    """Finds the parts of a decoder by the names that exporters give them."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._head_sizes: dict[str, int] = {}
        """By the name of the dynamic dimension that follows a cache's length."""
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
        """The sample with the inputs that it lacks."""
        for name in sorted(self._cache.keys() - sample.keys()):
            dimension = _head_dimension(self._specs[name])
            if dimension and dimension not in self._head_sizes:
                self._head_sizes[dimension] = self._find_head_size(sample, name, dimension)
        return self._completed(sample, self._head_sizes)

    def _find_head_size(self, sample: Arrays, name: str, dimension: str) -> int:
        """The size with which the reference can append to the cache `name`."""
        interpreter, present = _core.Interpreter(OutsideEvaluator()), self._cache[name]
        for size in _HEAD_SIZES:
            sizes = {_head_dimension(spec): size for spec in self._specs.values()}
            inputs = self._completed(sample, sizes | self._head_sizes)
            with suppress(_core.InputError):
                found = self._model.evaluate(interpreter, inputs, [present])
                if present not in found:
                    break
                if found[present].shape[-1] == size:
                    return size
        raise _core.InputError(
            f"the size of '{dimension}' in the cache {self._specs[name]} could not be worked out; "
            "give an empty cache with the inputs"
        )

    def _completed(self, sample: Arrays, head_sizes: Mapping[str, int]) -> dict[str, NDArray[Any]]:
        batch, count = sample[self._tokens].shape
        inputs = dict(sample)
        for name in self._cache.keys() - sample.keys():
            inputs[name] = _empty(self._specs[name], batch, head_sizes)
        lengths = [
            inputs[name].shape[_length_axis(self._specs[name]) or -2]
            for name in self._cache
            if "encoder" not in name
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


def _length_axis(spec: InputSpec) -> int:
    """The last axis but one if that is dynamic, or else the last that is. 0 if there is none."""
    shape = spec.shape or ()
    free = [axis for axis, extent in enumerate(shape) if axis > 0 and isinstance(extent, str)]
    if len(shape) - 2 in free:
        return len(shape) - 2
    return max(free, default=0)


def _head_dimension(spec: InputSpec) -> str:
    """The name of the last axis, if that is dynamic and not the length."""
    shape = spec.shape or ()
    if 0 < _length_axis(spec) < len(shape) - 1 and isinstance(shape[-1], str):
        return shape[-1]
    return ""


def _empty(spec: InputSpec, batch: int, head_sizes: Mapping[str, int]) -> NDArray[Any]:
    if not _length_axis(spec):
        raise _core.InputError(
            f"the cache {spec} has no dynamic length; only a cache that grows can be stepped"
        )
    # Any other dynamic axis is the batch.
    sizes = [batch if isinstance(extent, str) else extent for extent in spec.shape or ()]
    sizes[_length_axis(spec)] = 0
    if dimension := _head_dimension(spec):
        sizes[-1] = head_sizes[dimension]
    return np.zeros(sizes, spec.dtype)
