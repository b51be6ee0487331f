"""The converters to .tflite name a tensor by all that was fused into it, joined with semicolons, and by
the full class of each module above it. That takes hundreds of characters."""

from __future__ import annotations

import re

_LONG_WORD = re.compile(r"\S{120,}")
_PACKAGES = re.compile(r"\b(\w+\.)+(?=[A-Z])")
_KEPT = 70  # Characters. The end of such a name is the operator's own.
_READ = 1000  # Enough for those, however long the packages are.


def shortened(text: str) -> str:
    def short(word: re.Match[str]) -> str:
        if ";" not in word[0]:
            return word[0]
        return "..." + _PACKAGES.sub("", word[0][-_READ:])[-_KEPT:]

    return _LONG_WORD.sub(short, text)


def with_short_names(lines: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(label, shortened(text)) for label, text in lines]
