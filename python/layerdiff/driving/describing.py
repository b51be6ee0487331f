"""What the specs add to a report, which knows no runtime by itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import registry


def version_keys() -> list[str]:
    """The keys of a result's environment under which runtimes give their versions."""
    keys = (spec.version_key for spec in registry.specs())
    return list(dict.fromkeys(key for key in keys if key))


def is_known_target(name: str) -> bool:
    return registry.find(name) is not None


def with_runtimes(document: Mapping[str, Any]) -> dict[str, Any]:
    """A result, a reproducer's manifest or a tuning result, as the reports take it.

    `runtimes` is added. It has the `versions` that the environment gives, and the key of the
    target's `own` version among them.
    """
    environment = document["environment"]
    versions = {key: environment[key] for key in version_keys() if key in environment}
    spec = registry.find(str(environment.get("target"))) if versions else None
    own = spec.version_key if spec else None
    return {**document, "runtimes": {"versions": versions, "own": own}}
