"""A cache of the few things that were used last."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")

COMPILED_MODELS = 2
"""How many a backend keeps. Each sample is run untapped, and then tapped."""


class Recent(Generic[_Value]):
    """Unlike `functools.lru_cache`, it frees the oldest before it makes another, as they are large."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: dict[Hashable, _Value] = {}

    def get(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        if key in self._values:
            self._values[key] = self._values.pop(key)  # It is now the newest.
        else:
            if len(self._values) == self._size:
                del self._values[next(iter(self._values))]
            self._values[key] = make()
        return self._values[key]

    def clear(self) -> None:
        self._values.clear()
