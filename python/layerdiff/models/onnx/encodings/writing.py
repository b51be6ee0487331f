"""Writing encodings, in the forms that `reading` takes."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .... import _core
from ....contracts.model import Model
from .entries import FLOAT8_TYPES
from .reading import SECTIONS


def encodings_text(encodings: Mapping[str, _core.TensorEncoding], model: Model) -> str:
    """Version 0.6.1, which every converter reads, or 2.0.0 if only that can hold them.

    Those with blocks must state their axis, and have no scales of a second level.
    """
    document: dict[str, Any]
    if all(_fits_version_0(name, e, model) for name, e in encodings.items()):
        document = {"version": "0.6.1", "activation_encodings": {}, "param_encodings": {}}
        weights = model.weights
        for name, encoding in encodings.items():
            document[_section(name, weights)][name] = _version_0(encoding)
    else:
        entries = [{"name": name, **_version_2(e)} for name, e in encodings.items()]
        document = {"version": "2.0.0", "encodings": entries}
    return _text(document)


def with_changes(
    text: str, floats: Collection[str], wider: Mapping[str, _core.TensorEncoding], model: Model
) -> str:
    """The same file in the same version, but with some tensors in float32, and others encoded anew.

    Version 2 has no entry for a float, and leaves the tensor out.
    """
    document = json.loads(text)
    changed = {*floats, *wider}
    for key in document.keys() & SECTIONS:
        section = document[key]
        if isinstance(section, dict):
            document[key] = {name: entry for name, entry in section.items() if name not in changed}
        else:
            document[key] = [entry for entry in section if entry["name"] not in changed]
    if "encodings" in document:
        document["encodings"] += [{"name": name, **_version_2(e)} for name, e in wider.items()]
        return _text(document)
    listed = any(isinstance(document.get(key), list) for key in SECTIONS)
    weights = model.weights
    for name in (*floats, *wider):
        e = wider.get(name)
        if e and not _fits_version_0(name, e, model):
            raise _core.InputError(f"the wider encoding of '{name}' needs a file of version 2.0")
        section = document.setdefault(_section(name, weights), [] if listed else {})
        if isinstance(section, dict):
            section[name] = _version_0(e) if e else [{"bitwidth": 32, "dtype": "float"}]
        else:
            entry = _version_1(e) if e else {"bw": 32, "dtype": "FLOAT", "enc_type": "PER_TENSOR"}
            section.append({"name": name, **entry})
    return _text(document)


def _text(document: dict[str, Any]) -> str:
    return json.dumps(document, indent=1) + "\n"


def _section(name: str, weights: Collection[str]) -> str:
    return "param_encodings" if name in weights else "activation_encodings"


def _fits_version_0(name: str, e: _core.TensorEncoding, model: Model) -> bool:
    if e.block_size or e.float_type:
        return False
    count = len(e.scales)
    return count == 1 or e.axis is None or e.axis == _core.implied_axis(model.graph, name, count)


def _is_symmetric(e: _core.TensorEncoding) -> bool:
    return all(zero == 2 ** (e.bits - 1) for zero in e.zero_points)


def _version_0(e: _core.TensorEncoding) -> list[dict[str, Any]]:
    symmetric = _is_symmetric(e)
    return [
        {
            "bitwidth": e.bits,
            "dtype": "int",
            "is_symmetric": str(symmetric),
            "scale": scale,
            "offset": -int(zero),
            "min": -zero * scale,
            "max": (2**e.bits - 1 - zero) * scale,
        }
        for scale, zero in zip(e.scales, e.zero_points, strict=True)
    ]


def _version_1(e: _core.TensorEncoding) -> dict[str, Any]:
    return {
        "bw": e.bits,
        "dtype": "INT",
        "enc_type": "PER_CHANNEL" if len(e.scales) > 1 else "PER_TENSOR",
        "is_sym": _is_symmetric(e),
        "scale": e.scales,
        "offset": [-int(zero) for zero in e.zero_points],
    }


def _version_2(e: _core.TensorEncoding) -> dict[str, Any]:
    shape = e.scale_shape if e.block_size or len(e.scales) > 1 else []
    scales = np.reshape(e.scales, shape)
    zero_points = np.reshape(e.zero_points, shape).astype(np.int64)
    entry: dict[str, Any] = {"y_scale": scales.tolist()}
    if e.float_type:
        entry["output_dtype"] = next(k for k, v in FLOAT8_TYPES.items() if v == e.float_type)
    elif np.all(zero_points == 2 ** (e.bits - 1)):
        entry["output_dtype"] = f"int{e.bits}"
    else:
        entry |= {"output_dtype": f"uint{e.bits}", "y_zero_point": zero_points.tolist()}
    if scales.ndim:
        entry["axis"] = e.axis
    if e.block_size:
        entry["block_size"] = e.block_size
    return entry
