"""Optional dependencies."""

from __future__ import annotations

import importlib.util
from typing import Any

from ._core import InputError


def require(module: str, extra: str) -> None:
    """Check that `module` is installed, without the time that importing it takes."""
    if importlib.util.find_spec(module) is None:
        load(module, extra)


def load(module: str, extra: str) -> Any:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{error}; install it with: pip install 'layerdiff[{extra}]'") from None
