"""An earlier result, which a run is held against."""

from __future__ import annotations

import json
import os
from typing import Any

from .. import _core
from ..common.files import PathLike
from . import folder
from .result import Result


def _encoded(data: dict[str, Any]) -> bytes:
    """A path in the environment need not be valid Unicode."""
    return json.dumps(data, ensure_ascii=False).encode("utf-8", "replace")


class Baseline:
    def __init__(self, source: PathLike | Result) -> None:
        """Raises `InputError` now, and not after the run, if `source` cannot serve."""
        if not isinstance(source, Result | str | os.PathLike):
            raise _core.InputError(
                f"the baseline must be a path or a Result, not {type(source).__name__}"
            )
        if not isinstance(source, Result) and not os.path.exists(source):
            raise _core.InputError(
                f"the baseline {source} does not exist; make one with --json, in a run without it"
            )
        data = (source if isinstance(source, Result) else folder.load(source)).to_dict()
        if data["layers"] and "model" not in data["environment"]:
            raise _core.InputError("the baseline is from `compare`; make one with `check --json`")
        self._json = _encoded(data)
        _core.compare_with_baseline(self._json, self._json)

    def add_to(self, data: dict[str, Any]) -> dict[str, Any]:
        """A whole result, with the key `baseline`."""
        compared = _core.compare_with_baseline(self._json, _encoded(data))
        return {**data, "baseline": json.loads(compared)}
