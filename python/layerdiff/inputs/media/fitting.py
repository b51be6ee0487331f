"""What pictures, sound and text share: choosing their input, and their length."""

from __future__ import annotations

from collections.abc import Sequence

from ..._core import InputError
from ...contracts.model import InputSpec
from .recipe import Recipe

_USUAL_NAMES = ("pixel_values", "input_features", "input_values", "input_ids")


def choose_input(what: str, able: Sequence[InputSpec], inputs: Sequence[InputSpec]) -> InputSpec:
    """The one of `able` that takes `what`."""
    usual = [spec for spec in able if spec.name in _USUAL_NAMES]
    if len(usual or able) == 1:
        return (usual or able)[0]
    listing = ", ".join(map(str, inputs)) or "none"
    if able:
        raise InputError(
            f"cannot tell which input takes {what}; give NAME=PATH. The model takes {listing}"
        )
    raise InputError(f"no input has the type and shape for {what}. The model takes {listing}")


def fixed_extent(spec: InputSpec, axis: int) -> int | None:
    extent = spec.shape[axis] if spec.shape else None
    return extent if isinstance(extent, int) else None


def wanted_length(recipe: Recipe, spec: InputSpec, axis: int) -> int | None:
    fixed, asked = fixed_extent(spec, axis), recipe.count("length")
    if fixed and asked and fixed != asked:
        raise InputError(f"--preprocess length={asked} does not fit the input {spec}")
    return fixed or asked
