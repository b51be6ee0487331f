"""Loading a model while listening to LiteRT, which tells only its log what became of it."""

from __future__ import annotations

from dataclasses import dataclass

from ...common.system import standard_error_of
from .runners import Compiled, Interpreted, load


class NotLoaded(RuntimeError):
    """Its text has the errors that LiteRT logged."""


@dataclass(frozen=True)
class Loaded:
    runner: Interpreted | Compiled
    log: str


def load_with_log(content: bytes, signature: str | None, variant: str, precision: str) -> Loaded:
    outcome: list[Interpreted | Compiled | Exception] = []

    def attempt() -> None:
        try:
            outcome.append(load(content, signature, variant, precision))
        except (RuntimeError, ValueError) as error:
            outcome.append(error)

    log = standard_error_of(attempt)
    if isinstance(outcome[0], Exception):
        errors = [line for line in log.splitlines() if line and not line.startswith(("INFO", "I0"))]
        raise NotLoaded("\n".join([*errors, str(outcome[0]).strip()]))
    return Loaded(outcome[0], log)
