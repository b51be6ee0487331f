"""What a folder under models/ registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._core import Unsupported
from .model import Model

Evaluate = Callable[[list[Any]], list[Any]]
"""Takes the inputs of one node, and returns its outputs."""


class OutsideEvaluator:
    """Computes the nodes that the core cannot. All models of one interpreter share one."""

    def __init__(self) -> None:
        self._nodes: list[Evaluate] = []

    def register(self, evaluate: Evaluate) -> str:
        """Returns the node's `origin`, by which the core asks for it."""
        self._nodes.append(evaluate)
        return str(len(self._nodes) - 1)

    def __call__(self, origin: str, inputs: list[Any]) -> list[Any]:
        if not origin.isdigit() or int(origin) >= len(self._nodes):
            raise Unsupported("the reference has no operator for this node")
        return self._nodes[int(origin)](inputs)


@dataclass(frozen=True)
class ModelRequest:
    source: Any
    """A path or an object, as the user gave it."""
    inputs: Any
    """As the user gave them."""
    options: dict[str, str]
    """The target's options. A format takes its own out."""
    outside: OutsideEvaluator
    like: Model | None = None
    """Set for a target model: the user's model, whose names for inputs and outputs it should have."""
    target_forms: Sequence[str] = ()
    """The forms of a model that the target takes."""
    decodes: bool = False
    """Whether the model is to be run for several steps, with its cache."""

    @property
    def role(self) -> str:
        """What messages call the model."""
        return "target model" if self.like else "model"


@dataclass(frozen=True, kw_only=True)
class ModelFormat:
    summary: str
    """What the help calls a file of this format."""
    recognises: Callable[[Any], bool] | None
    """Whether a path or an object is of this format. With None, it gets what no other takes."""
    load: Callable[[ModelRequest], tuple[Model, Any]]
    """Returns the model, and the inputs as paths or as dicts of arrays."""
    needs_example: Callable[[Any], bool] | None = None
    """Whether loading this source reads a sample of the inputs."""
