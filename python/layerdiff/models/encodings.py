"""The encodings JSON that AIMET writes and Qualcomm's converters read, versions 0.x and 1.0.

There, real = scale * (code + offset) with unsigned codes, so the zero point is minus the offset.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from .. import _core
from ..common.files import read_json
from ..contracts.model import Model

_WIDTHS = (4, 8, 16)  # The core has quantisers of these only.


def read_encodings(path: str, model: Model) -> dict[str, _core.TensorEncoding]:
    document = read_json(path, "encodings file")
    if (
        not isinstance(document, dict)
        or not {"activation_encodings", "param_encodings"} & document.keys()
    ):
        raise _core.InputError(
            f"{path} has no activation_encodings or param_encodings; export version 0.6 or 1.0"
        )
    tensors = {*(spec.name for spec in model.inputs), *model.weights, *model.computed}
    encodings = {}
    name = ""
    try:
        for name, channels, block_size in _entries(document):
            if name not in tensors:
                raise ValueError("the model has no such tensor")
            if str(channels[0].get("dtype", "int")).lower() != "float":
                scales, zero_points = zip(*map(_channel, channels), strict=True)
                bits = int(channels[0]["bitwidth"])
                encodings[name] = _core.TensorEncoding(
                    bits, list(scales), list(zero_points), block_size
                )
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise _core.InputError(f"cannot use the encoding of '{name}' in {path}: {reason}") from None
    return encodings


def encodings_text(
    encodings: Mapping[str, _core.TensorEncoding],
    model: Model,
    floats: Mapping[str, int] | None = None,
) -> str:
    """Version 0.6.1. `floats` are tensors to hold as floats instead, with their widths."""
    entries: dict[str, list[dict[str, Any]]] = {
        name: [
            {
                "bitwidth": e.bits,
                "dtype": "int",
                "is_symmetric": str(zero == 2 ** (e.bits - 1)),
                "scale": scale,
                "offset": -int(zero),
                "min": -zero * scale,
                "max": (2**e.bits - 1 - zero) * scale,
            }
            for scale, zero in zip(e.scales, e.zero_points, strict=True)
        ]
        for name, e in encodings.items()
    }
    entries |= {name: [{"bitwidth": n, "dtype": "float"}] for name, n in (floats or {}).items()}
    weights = model.weights
    document = {
        "version": "0.6.1",
        "activation_encodings": {name: x for name, x in entries.items() if name not in weights},
        "param_encodings": {name: x for name, x in entries.items() if name in weights},
    }
    return json.dumps(document, indent=1) + "\n"


def _entries(document: dict[str, Any]) -> Iterator[tuple[str, list[dict[str, Any]], int]]:
    """Each tensor's name, its channels as version 0.x writes them, and its block size."""
    for section in (document.get("activation_encodings", {}), document.get("param_encodings", {})):
        if isinstance(section, dict):
            yield from ((name, channels, 0) for name, channels in section.items())
            continue
        for entry in section:
            if entry.get("enc_type") == "LPBQ":
                raise ValueError(f"'{entry['name']}' uses LPBQ, which is not supported")
            common = {"bitwidth": entry["bw"], "dtype": entry.get("dtype", "int")}
            pairs = zip(entry.get("scale", ()), entry.get("offset", ()), strict=True)
            channels = [{**common, "scale": scale, "offset": offset} for scale, offset in pairs]
            yield entry["name"], channels or [common], int(entry.get("block_size", 0))


def _channel(entry: dict[str, Any]) -> tuple[float, float]:
    """The scale and the zero point."""
    if int(entry["bitwidth"]) not in _WIDTHS:
        raise ValueError("the width must be 4, 8 or 16 bits")
    top = 2 ** int(entry["bitwidth"]) - 1
    if "scale" in entry:
        scale, zero_point = float(entry["scale"]), -float(entry["offset"])
    else:
        low, high = min(float(entry["min"]), 0), max(float(entry["max"]), 0)
        scale = (high - low) / top
        zero_point = round(-low / scale) if scale else 0
    if not (0 < scale < math.inf and 0 <= zero_point <= top):
        raise ValueError(f"the scale must be positive and the offset from {-top} to 0")
    return scale, zero_point
