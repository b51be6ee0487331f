"""A recording as a model's input."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from ..._core import InputError
from ...common.files import readable
from ...contracts.model import InputSpec
from . import processors
from .fitting import choose_input, fixed_extent, wanted_length
from .recipe import Recipe

_MASK = "attention_mask"
_INT16_SCALE = 32768
_VARIANCE_FLOOR = 1e-7  # That of wav2vec 2.0.
_HIGHEST_RATE = 768_000
_NORMALISATIONS = {
    "none": "values from -1 to 1",
    "standard": "mean 0 and variance 1",
    "int16": "values from -32768 to 32767",
}
_CHOICES = "; ".join(f"{name} ({meaning})" for name, meaning in _NORMALISATIONS.items())


def decode(path: Path) -> tuple[NDArray[np.float32], int, bool]:
    """The mean of the channels, from -1 to 1; the rate; and whether the header promises more."""
    file = readable(path, "sound")
    try:
        with file.open("rb") as stream, soundfile.SoundFile(stream) as sound:
            frames = sound.read(sound.frames, dtype="float32", always_2d=True)
            rate, log = sound.samplerate, sound.extra_info
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        raise InputError(f"the sound {file} does not decode: {reason}; save it as WAV") from None
    if not frames.size or not np.isfinite(frames).all():
        raise InputError(f"the sound {file} has no samples, or some that are NaN or infinite")
    return frames.mean(axis=1), rate, bool(re.search(r"data : \d+ \(should be", log))


def _time_axis(spec: InputSpec) -> int | None:
    """None unless the input can be a waveform: [time], [batch, time], or that with one channel."""
    rank = 2 if spec.shape is None else len(spec.shape)
    if rank in (1, 2):
        return -1
    if rank == 3 and fixed_extent(spec, -2) == 1:
        return -1
    return -2 if rank == 3 and fixed_extent(spec, -1) == 1 else None


class Sounds:
    """Follows the model's configuration, unless the user names a normalisation."""

    def __init__(
        self, recipe: Recipe, inputs: Sequence[InputSpec], named: InputSpec | None
    ) -> None:
        able = [
            spec
            for spec in ([named] if named else inputs)
            if ("float" in spec.dtype.name or spec.dtype == np.int16)
            and spec.shape != ()
            and "mask" not in spec.name
        ]
        waveforms = [spec for spec in able if _time_axis(spec)]
        self._recipe = recipe
        self._spec = spec = choose_input("sound", waveforms or able, inputs)
        self._has_mask = any(other.name == _MASK for other in inputs)
        self._axis = _time_axis(spec)
        self._length = wanted_length(recipe, spec, self._axis) if self._axis else None
        self._normalize, rate = recipe.take("normalize"), recipe.count("rate")
        if spec.dtype == np.int16:
            self._normalize = self._normalize or "int16"
        if self._normalize not in (None, *_NORMALISATIONS):
            raise InputError(f"--preprocess normalize for sound takes {_CHOICES}")

        file = recipe.find(*processors.FILES) if None in (self._normalize, rate) else None
        if not self._axis and (self._normalize or not file):
            raise InputError(
                f"the input {spec} is no waveform, so its features must come from a "
                f"{processors.FILES[0]}; name one with --preprocess from=PATH, without normalize"
            )
        self._processor = None
        if file:
            self._processor = processors.Processor(file, recipe, "AutoFeatureExtractor")
            stated = self._processor.settings.get("sampling_rate")
            if rate and stated and rate != stated:
                raise InputError(f"--preprocess rate={rate} contradicts the {stated} of {file}")
            rate = rate or stated
        if not isinstance(rate, int) or not (self._processor or self._normalize):
            raise InputError(
                f"there is no {processors.FILES[0]} beside the model to say how it takes sound; "
                "name one with --preprocess from=PATH, or give --preprocess rate=HERTZ and "
                f"--preprocess normalize=NAME, which is {_CHOICES}"
            )
        if not 0 < rate <= _HIGHEST_RATE:
            raise InputError(f"sound cannot have a rate of {rate} Hz")
        self._rate = rate
        values = _NORMALISATIONS.get(self._normalize or "", f"then as {self._processor} says")
        length = f", cut or padded to {self._length} samples" if self._length else ""
        recipe.say(f"sound became '{spec.name}': mono at {rate} Hz, {values}{length}")

    def read(self, file: Path) -> dict[str, NDArray[Any]]:
        wave, rate, ends_early = decode(file)
        if ends_early:  # No error, since a WAV that was written to a pipe looks the same.
            self._recipe.say(f"{file.name} is shorter than its header says, and may be cut off")
        if rate != self._rate:
            wave = soxr.resample(wave, rate, self._rate)
        kept = self._length or (self._processor and self._processor.settings.get("n_samples"))
        if kept and len(wave) > kept:
            self._recipe.say(f"of longer sounds, only the first {kept / self._rate:g} s were used")
            wave = wave[:kept]
        values, mask = self._features(wave)
        if self._axis:
            padding = (0, (self._length or values.size) - values.size)
            values, mask = np.pad(values.ravel(), padding), np.pad(mask.ravel(), padding)[None]
            shape = [1] * len(self._spec.shape or (1, 1))
            shape[self._axis] = -1
            values = values.reshape(shape)
        return {self._spec.name: values} | ({_MASK: mask} if self._has_mask else {})

    def _features(self, wave: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """With their mask."""
        mask = np.ones((1, len(wave)), np.int64)
        if self._normalize == "standard":
            return (wave - wave.mean()) / np.sqrt(wave.var() + _VARIANCE_FLOOR), mask
        if self._normalize == "int16":
            return np.rint(wave * _INT16_SCALE).clip(-_INT16_SCALE, _INT16_SCALE - 1), mask
        if self._normalize:
            return wave, mask
        assert self._processor
        masked = {"return_attention_mask": True} if self._has_mask and not self._axis else {}
        made = self._processor(wave, sampling_rate=self._rate, **masked)
        values = next(np.asarray(x) for name, x in made.items() if "mask" not in name)
        if self._axis and values.size != len(wave):
            raise InputError(
                f"{self._processor} makes features of shape {list(values.shape)}, "
                f"but the input {self._spec} is a waveform"
            )
        return values, np.asarray(made.get(_MASK, mask))
