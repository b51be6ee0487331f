"""What the loop over samples and cluster.py agree on. Dask is not needed to import it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..contracts.backend import Arrays
from ..tensor_files.trace import Taken


@dataclass(frozen=True)
class Cluster:
    """Where samples are examined: on new local workers, a scheduler's, or a client's."""

    workers: int | None = None
    scheduler: str | None = None
    client: Any = None


Outcome = tuple[Arrays, list[Taken] | bytes]
"""A sample that is now in the diagnosis, and its tensors."""
