"""What `matrix` returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._core import InputError, TargetError
from ..common.files import PathLike, write_text
from ..driving.describing import with_runtimes
from ..reports import matrix as report
from .result import Result

_VERDICTS = ("match", "inconclusive", "divergent", "error")
"""From best to worst."""


@dataclass(frozen=True)
class Variant:
    name: str
    result: Result | None
    """None if it could not be checked."""
    error: Exception | None
    """Why not."""
    file_bytes: int | None

    @property
    def verdict(self) -> str:
        """That of its result, or "error" where `check` would have raised one."""
        if self.result:
            return self.result.verdict
        return "inconclusive" if isinstance(self.error, TargetError) else "error"


class Matrix:
    """What `matrix` returns. `str()` of it is the terminal's table."""

    def __init__(self, variants: list[Variant], tensors: list[str]) -> None:
        self.variants = variants
        self._tensors = tensors

    @property
    def verdict(self) -> str:
        """The verdict of the worst variant."""
        return max((variant.verdict for variant in self.variants), key=_VERDICTS.index)

    def save_html(self, path: PathLike) -> None:
        """Write the table, a map of layers by variants, and each variant's summary."""
        write_text(path, report.page(self._document()))

    def __str__(self) -> str:
        return report.table(self._document())

    def _document(self) -> dict[str, Any]:
        variants = [_entry(variant) for variant in self.variants]
        return {"verdict": self.verdict, "variants": variants, "tensors": self._tensors}


def _entry(variant: Variant) -> Mapping[str, Any]:
    is_expected = isinstance(variant.error, InputError | TargetError | OSError)
    return {
        "name": variant.name,
        "verdict": variant.verdict,
        "result": with_runtimes(variant.result.to_dict()) if variant.result else None,
        "error": str(variant.error) if is_expected else f"internal error: {variant.error!r}",
        "file_bytes": variant.file_bytes,
    }
