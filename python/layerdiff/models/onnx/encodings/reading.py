"""An encodings file as a whole: which kind it is, and whether it belongs to the model."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .... import _core
from ....common.files import read_json, readable
from ....contracts.model import Model
from .entries import encoding_of

SECTIONS = ("activation_encodings", "param_encodings", "encodings")
"""Version 2 has only the last. Version 0 keys its entries by name, and the others list them."""

_WHAT = "encodings file"
_TORCH_ENDING = "_torch.encodings"
_YAML_SUFFIXES = (".yaml", ".yml")


def read_encodings(path: str, model: Model) -> dict[str, _core.TensorEncoding]:
    file = readable(path, _WHAT)
    try:
        document = read_json(path, _WHAT)
    except _core.InputError:
        if file.suffix.lower() not in _YAML_SUFFIXES:
            raise
        raise _core.InputError(
            f"{path} is YAML; give the JSON that AIMET wrote beside it, {_right_file(file)}"
        ) from None
    if _names_modules(document, file, model):
        raise _core.InputError(
            f"{path} names PyTorch's modules, not the model's tensors; "
            f"give the file that AIMET wrote beside the ONNX model, {_right_file(file)}"
        )
    return encodings_in(document, model, path)


def encodings_in(document: Any, model: Model, origin: str) -> dict[str, _core.TensorEncoding]:
    """`document` is the file's JSON, and `origin` what messages call it."""
    tensors = _tensors(model)
    encodings = {}
    seen: dict[str, Any] = {}
    for name, entry in _entries(document, origin):
        try:
            if name not in tensors:
                raise ValueError("the model has no such tensor; use the model exported with it")
            if seen.setdefault(name, entry) != entry:
                raise ValueError("it is listed twice, with different values")
            encoding = encoding_of(entry, _core.is_weights(model.graph, name))
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise _core.InputError(
                f"cannot use the encoding of '{name}' in {origin}: {reason}"
            ) from None
        encoding.in_weights_order = _core.fits_only_weights_order(model.graph, name, encoding)
        encodings[name] = encoding
    return encodings


def _tensors(model: Model) -> set[str]:
    return {*(spec.name for spec in model.inputs), *model.weights, *model.computed}


def _entries(document: Any, origin: str) -> Iterator[tuple[str, Any]]:
    """Each tensor's name and its entry."""
    if not isinstance(document, dict) or document.keys().isdisjoint(SECTIONS):
        raise _core.InputError(
            f"{origin} has no activation_encodings, param_encodings or encodings; "
            "export version 0.6, 1.0 or 2.0"
        )
    for key in SECTIONS:
        section = document.get(key, {})
        if isinstance(section, dict):
            yield from section.items()
        elif isinstance(section, list) and all(map(_is_named, section)):
            yield from ((entry["name"], entry) for entry in section)
        else:
            raise _core.InputError(f"{key} in {origin} must list entries that each have a name")


def _is_named(entry: Any) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("name"), str)


def _names_modules(document: Any, file: Path, model: Model) -> bool:
    """Whether this is the file from which AIMET restores its own simulation of a PyTorch model."""
    if not isinstance(document, dict):
        return False
    activations, parameters = document.get(SECTIONS[0]), document.get(SECTIONS[1])
    if isinstance(activations, dict) and any(
        isinstance(entry, dict) and entry.keys() & {"input", "output"}
        for entry in activations.values()
    ):
        return True
    unknown = isinstance(parameters, dict) and not parameters.keys() <= _tensors(model)
    return unknown and file.name.endswith(_TORCH_ENDING)


def _right_file(file: Path) -> str:
    """AIMET writes NAME.encodings, NAME_torch.encodings, and once wrote both as YAML too."""
    name = file.stem if file.suffix.lower() in _YAML_SUFFIXES else file.name
    stem = name.removesuffix(_TORCH_ENDING).removesuffix(".encodings")
    right = file.with_name(f"{stem}.encodings")
    return f"not NAME{_TORCH_ENDING} but NAME.encodings" if right == file else str(right)
