"""The part of run.py that drives LiteRT."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from .runners import BUILT_IN, Interpreted, load

SIGNATURE = "serving_default"


def as_input(array: Any, details: dict[str, Any]) -> Any:
    """A converted model may take its channels last, and take codes for real numbers."""
    scale, zero_point = details["quantization"]
    if array.shape != tuple(details["shape"]):
        array = np.moveaxis(array, 1, -1)
    if scale and array.dtype.kind == "f":
        limits = np.iinfo(details["dtype"])
        array = np.clip(np.rint(array / np.float32(scale)) + zero_point, limits.min, limits.max)
    return np.asarray(array, details["dtype"], order="C")


def as_output(array: Any, details: dict[str, Any], shape: tuple[int, ...]) -> Any:
    """Real numbers, with the channels where the expected `shape` has them."""
    scale, zero_point = details["quantization"]
    if scale and array.dtype.kind in "iu":
        array = (array.astype(np.float32) - zero_point) * np.float32(scale)
    return np.moveaxis(array, -1, 1) if array.shape != shape and array.ndim > 1 else array


def run(
    model: Path, inputs: dict[str, Any], outputs: list[str], variant: str, options: dict[str, str]
) -> Any:
    content = model.with_suffix(".tflite").read_bytes()
    ends = Interpreted(content, SIGNATURE, BUILT_IN).interpreter.get_signature_runner(SIGNATURE)
    given = {name: as_input(inputs[name], x) for name, x in ends.get_input_details().items()}
    found = load(content, SIGNATURE, variant.lower(), options.get("precision"))(given)
    details, expected = ends.get_output_details(), np.load(model.with_name("expected.npz"))
    return [as_output(found[name], details[name], expected[name].shape) for name in outputs]
