"""Checks the variant and the options, and that LiteRT is installed."""

from __future__ import annotations

from ..._core import InputError
from ...common import extras
from ...contracts.backend import Backend
from .runners import BUILT_IN, GPU, XNNPACK

_PRECISIONS = {BUILT_IN: ("fp32",), XNNPACK: ("fp32", "fp16"), GPU: ("fp16", "fp32")}
"""Of each variant. The first is LiteRT's default."""


def start(variant: str, options: dict[str, str]) -> Backend:
    variant = variant.lower()
    if variant not in _PRECISIONS:
        raise InputError(f"LiteRT has no '{variant}'; use litert, litert:{XNNPACK} or litert:{GPU}")
    target, precisions = f"litert:{variant}".rstrip(":"), _PRECISIONS[variant]
    if unknown := options.keys() - {"precision"}:
        raise InputError(f"{target} has no option '{min(unknown)}'; it takes precision")
    precision = options.get("precision", precisions[0])
    if precision not in precisions:
        raise InputError(
            f"the precision of {target} is {' or '.join(precisions)}, not '{precision}'"
        )
    with extras.needed("litert"):
        from .backend import LiteRt
    return LiteRt(variant, precision)
