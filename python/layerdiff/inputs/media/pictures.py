"""A picture as a model's input."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._core import InputError
from ...contracts.model import InputSpec
from . import picture_files, processors
from .fitting import choose_input, fixed_extent
from .recipe import Recipe

_RGB, _GREY = 3, 1
_MASK = "pixel_mask"
_LONGEST_SIDE = 16384
_NORMALISATIONS = {
    "imagenet": "0.485,0.456,0.406/0.229,0.224,0.225",
    "0..1": "0/1",
    "-1..1": "0.5/0.5",
}
_CHOICES = f"{', '.join(_NORMALISATIONS)}, none (0..255), or MEAN/STD"


@dataclass(frozen=True)
class _Layout:
    channels: int
    is_channel_last: bool
    height: int | None
    width: int | None


def _layout(spec: InputSpec) -> _Layout | None:
    """None if the input is no picture. Where the shape leaves it open, channels come first."""
    if spec.shape is None:
        return _Layout(_RGB, False, None, None)
    if len(spec.shape) not in (3, 4) or "mask" in spec.name.lower():
        return None
    first, middle, last = (fixed_extent(spec, axis) for axis in (-3, -2, -1))
    for channels in (_RGB, _GREY):
        if first == channels:
            return _Layout(channels, False, middle, last)
        if last == channels:
            return _Layout(channels, True, first, middle)
    if last is None and "channel" in str(spec.shape[-1]).lower():
        return _Layout(_RGB, True, first, middle)
    if first is None:
        has_channels = len(spec.shape) == 4 or "channel" in str(spec.shape[0]).lower()
        return _Layout(_RGB if has_channels else _GREY, False, middle, last)
    return None


def _mean_and_deviation(text: str, channels: int) -> list[NDArray[Any]]:
    try:
        parts = _NORMALISATIONS.get(text, text).split("/")
        mean, deviation = (np.array([float(x) for x in part.split(",")]) for part in parts)
    except ValueError:
        raise InputError(f"--preprocess normalize takes {_CHOICES}, not '{text}'") from None
    if not {len(mean), len(deviation)} <= {1, channels}:
        raise InputError(
            f"--preprocess normalize={text} does not fit a model with {channels} channel(s)"
        )
    if not (np.all(abs(mean) <= 1) and np.all((deviation > 0) & (deviation <= 1))):
        raise InputError(
            f"--preprocess normalize={text} must be for values from 0 to 1, with STD above 0; "
            "divide figures for 0 to 255 by 255"
        )
    return [mean, deviation]


def _size(text: str, layout: _Layout, spec: InputSpec) -> tuple[int | None, int | None]:
    """The width and the height."""
    if text == "original":
        return None, None
    match = re.fullmatch(r"([1-9]\d{0,4})(?:x([1-9]\d{0,4}))?", text)
    width, height = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not match or max(width, height) > _LONGEST_SIDE:
        raise InputError(
            f"--preprocess size takes WIDTHxHEIGHT, one side of a square, or original, not '{text}'; "
            f"a side has at most {_LONGEST_SIDE} pixels"
        )
    if layout.width not in (None, width) or layout.height not in (None, height):
        raise InputError(f"--preprocess size={text} (WIDTHxHEIGHT) does not fit the input {spec}")
    return width, height


class Pictures:
    """The user's keys set the size and the normalisation. The model's configuration sets the rest."""

    def __init__(
        self, recipe: Recipe, inputs: Sequence[InputSpec], named: InputSpec | None
    ) -> None:
        able = [spec for spec in ([named] if named else inputs) if _layout(spec)]
        self._recipe = recipe
        self._spec = spec = choose_input("pictures", able, inputs)
        self._mask = next((other for other in inputs if other.name == _MASK), None)
        layout = _layout(spec)
        assert layout
        self._layout = layout
        self._order = "grey" if layout.channels == _GREY else recipe.take("channels") or "rgb"
        if layout.channels == _RGB and self._order not in ("rgb", "bgr"):
            raise InputError(f"--preprocess channels takes rgb or bgr, not '{self._order}'")

        self._normalize, size = recipe.take("normalize"), recipe.take("size")
        if spec.dtype.kind in "iu":
            if self._normalize not in (None, "none"):
                raise InputError(f"the input {spec} takes whole pixels, so leave out normalize")
            self._normalize = "none"
        self._scale = None
        if self._normalize not in (None, "none"):
            self._scale = _mean_and_deviation(self._normalize or "", layout.channels)

        file = recipe.find(*processors.FILES) if None in (self._normalize, size) else None
        self._size: tuple[int | None, int | None] | None = None
        """None if the processor sets it. A side that is None follows from the picture."""
        if size is not None:
            self._size = _size(size, layout, spec)
        elif not file and (layout.width or layout.height):
            self._size = layout.width, layout.height
        self._processor = None
        if file:
            self._processor = processors.Processor(
                file, recipe, "AutoImageProcessor", backend="pil"
            )
        else:
            self._require_keys()
        recipe.say(f"pictures became '{spec.name}': {', '.join(self._steps())}")

    def _require_keys(self) -> None:
        lacking = []
        if self._normalize is None:
            lacking.append(f"--preprocess normalize=NAME, which is {_CHOICES}")
        if self._size is None:
            lacking.append(f"--preprocess size=WIDTHxHEIGHT, since {self._spec} has no fixed size")
        if lacking:
            raise InputError(
                f"there is no {processors.FILES[0]} beside the model to say how it takes pictures; "
                f"name one with --preprocess from=PATH, or give {'; and '.join(lacking)}"
            )

    def _steps(self) -> list[str]:
        width, height = self._size or (None, None)
        if self._size is None:
            size = f"sized as {self._processor} says"
        elif width and height:
            size = f"stretched to {width}x{height}"
        elif width or height:
            size = f"scaled to a {'width' if width else 'height'} of {width or height}"
        else:
            size = "at their own size"
        if self._scale:
            values = f"divided by 255, then {_described(*self._scale)}"
        elif self._normalize:
            values = "values from 0 to 255"
        else:
            assert self._processor
            settings = self._processor.settings
            values = f"normalised as {self._processor if self._size else 'it'} says"
            if settings.get("do_normalize") and settings.get("image_std") is not None:
                values += f" ({_described(settings.get('image_mean', 0), settings['image_std'])})"
        layout = "channels last" if self._layout.is_channel_last else "channels first"
        return [
            size,
            "grey" if self._order == "grey" else f"{self._order.upper()}, {layout}",
            values,
        ]

    def _resized(self, image: Any) -> Any:
        width, height = self._size or (None, None)
        if not width and not height:
            return image
        factor = width / image.width if width else (height or 0) / image.height
        return picture_files.resized(
            image,
            width or max(round(image.width * factor), 1),
            height or max(round(image.height * factor), 1),
        )

    def _processed(self, image: Any, **switches: bool) -> dict[str, Any]:
        assert self._processor
        if self._size is not None:
            switches |= {"do_resize": False, "do_center_crop": False}
        known = {key: x for key, x in switches.items() if key in self._processor.settings}
        arrays = self._processor(image, **known)
        if np.shape(arrays.get("pixel_values", ()))[:-2] != (1, _RGB):
            raise InputError(
                f"{self._processor} does not make one RGB picture of each file; "
                "give --preprocess size and normalize, or give tensors"
            )
        return arrays

    def _decoded(self, file: Path) -> Any:
        image = picture_files.decode(file)
        return self._resized(image.convert("L").convert("RGB") if self._order == "grey" else image)

    def seen(self, file: Path) -> Any:
        """The picture that the model gets, before its values are normalised."""
        image = self._decoded(file)
        if self._size is not None:
            return image
        plain = {"do_rescale": False, "do_normalize": False, "do_flip_channel_order": False}
        pixels = self._processed(image, **plain)["pixel_values"][0]
        return picture_files.from_pixels(np.moveaxis(pixels, 0, -1))

    def read(self, file: Path) -> dict[str, NDArray[Any]]:
        made = {}
        if self._normalize is None:
            made = self._processed(self._decoded(file))
            pixels = np.moveaxis(made["pixel_values"][0], 0, -1)
        else:
            pixels = np.asarray(self.seen(file))
        height, width, _ = pixels.shape
        self._require_size(file, width, height)
        pixels = pixels[..., ::-1] if self._order == "bgr" else pixels[..., : self._layout.channels]
        if self._scale:
            mean, deviation = self._scale
            pixels = ((pixels / 255 - mean) / deviation).astype(np.float32)
        if not self._layout.is_channel_last:
            pixels = np.moveaxis(pixels, -1, 0)
        has_batch = self._spec.shape is None or len(self._spec.shape) > pixels.ndim
        arrays = {self._spec.name: np.ascontiguousarray(pixels[None] if has_batch else pixels)}
        if self._mask:
            extents = fixed_extent(self._mask, -2) or height, fixed_extent(self._mask, -1) or width
            mask = made.get(_MASK)
            fits = mask is not None and mask.shape[1:] == extents
            arrays[_MASK] = np.asarray(mask) if fits else np.ones((1, *extents), np.int64)
        return arrays

    def _require_size(self, file: Path, width: int, height: int) -> None:
        wanted = self._layout.width or width, self._layout.height or height
        if wanted != (width, height):
            raise InputError(
                f"{file} is {width}x{height} once it is {self._steps()[0]}, but the input is "
                f"{self._spec}; give --preprocess size={wanted[0]}x{wanted[1]}"
            )


def _described(mean: Any, deviation: Any) -> str:
    means, deviations = (" ".join(f"{x:g}" for x in np.ravel(v)) for v in (mean, deviation))
    return f"mean {means}, std {deviations}"
