"""Keeping a sample from being put together from the files of different samples' folders."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .._core import InputError


class Place(NamedTuple):
    file: Path
    argument: str
    """The path or glob under which the user gave it."""


class Folders:
    """Follows the files as they are gathered into samples.

    Two inputs may come from different folders only if the user gave each by an argument of its own,
    neither folder has a file for the other input, and they share a folder in no other sample.
    """

    def __init__(self, inputs: Iterable[str]) -> None:
        self._waiting: dict[str, deque[Place | None]] = {name: deque() for name in sorted(inputs)}
        self._seen: set[tuple[str, Path]] = set()
        self._together: set[tuple[str, str]] = set()
        self._apart: dict[tuple[str, str], tuple[Path, Path]] = {}

    def add(self, name: str, place: Place | None) -> None:
        """`place` is None for what is no file of tensors."""
        if name in self._waiting:
            self._waiting[name].append(place)
            if place:
                self._seen.add((name, place.file.parent))

    def take_sample(self) -> None:
        """Raises `InputError` if the next file of each input does not make a sample."""
        places = {
            name: place for name, queue in self._waiting.items() if (place := queue.popleft())
        }
        for pair in itertools.permutations(places, 2):
            one, other = places[pair[0]], places[pair[1]]
            if one.file.parent == other.file.parent:
                self._together.add(pair)
            elif one.argument == other.argument or (pair[0], other.file.parent) in self._seen:
                raise _mixed(pair, one.file, other.file)
            else:
                self._apart.setdefault(pair, (one.file, other.file))
            if pair in self._together and pair in self._apart:
                raise _mixed(pair, *self._apart[pair])


def _mixed(inputs: tuple[str, str], one: Path, other: Path) -> InputError:
    return InputError(
        f"{one} and {other} would make one sample, but are in different folders; "
        f"give each sample's folder a file for both '{inputs[0]}' and '{inputs[1]}'"
    )
