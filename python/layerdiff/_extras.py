"""Optional dependencies."""

from __future__ import annotations

import importlib
from typing import Any

from ._core import InputError


def load(module: str, extra: str) -> Any:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{error}; install it with: pip install 'layerdiff[{extra}]'") from None
