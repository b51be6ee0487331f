"""Optional dependencies."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._core import InputError


@contextmanager
def needed(extra: str) -> Iterator[None]:
    """Put it around an import: if that fails, the user is told which extra to install."""
    try:
        yield
    except ImportError as error:
        raise InputError(f"{error}; install it with: pip install 'layerdiff[{extra}]'") from None


def load(module: str, extra: str) -> Any:
    """Import another project's module, or say which extra brings it."""
    with needed(extra):
        return importlib.import_module(module)


def require(module: str, extra: str) -> None:
    """Check that `module` is installed, without the time that importing it takes."""
    if importlib.util.find_spec(module) is None:
        load(module, extra)
