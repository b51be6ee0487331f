"""Reading a picture as a viewer shows it, and writing a small copy for a page."""

from __future__ import annotations

import base64
import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from ..._core import InputError
from ...common.files import readable

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # Pillow hands EPS to a program.
_LARGEST_16_BIT = 65535
_THUMBNAIL_SIDE = 320
_THUMBNAIL_QUALITY = 80


def decode(path: Path, roughly: bool = False) -> Any:
    """An upright RGB image. `roughly` is faster, and only shows that the whole file decodes."""
    file = readable(path, "picture")
    try:
        with warnings.catch_warnings(), Image.open(file, formats=_FORMATS) as image:
            warnings.simplefilter("ignore")  # Of damaged metadata, and of dropping transparency.
            if roughly:
                image.draft(None, (1, 1))
            return _in_8_bits(ImageOps.exif_transpose(image)).convert("RGB")
    except UnidentifiedImageError:
        reason = f"it is not {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]}"
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        reason = str(error).rstrip(".")
    raise InputError(f"the picture {file} does not decode: {reason}; save it again as JPEG or PNG")


def _in_8_bits(image: Any) -> Any:
    """Pillow's own conversion would clip 16-bit grey at 255."""
    if image.mode == "F":
        raise ValueError("its pixels are floats, of no known range")
    if not image.mode.startswith("I"):
        return image
    values = np.asarray(image)
    if values.min() < 0 or values.max() > _LARGEST_16_BIT:
        raise ValueError("its pixels have more than 16 bits")
    return Image.fromarray((values >> 8).astype(np.uint8))


def resized(image: Any, width: int, height: int) -> Any:
    return image.resize((width, height), Image.Resampling.BILINEAR)


def from_pixels(pixels: NDArray[Any]) -> Any:
    """Takes rows of RGB, from 0 to 255."""
    return Image.fromarray(np.rint(pixels.clip(0, 255)).astype(np.uint8))


def data_uri(image: Any) -> str:
    small, stream = image.copy(), io.BytesIO()
    small.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    small.info.clear()  # A camera's comment is not for the page.
    small.save(stream, "JPEG", quality=_THUMBNAIL_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
