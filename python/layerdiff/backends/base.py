from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

if TYPE_CHECKING:
    import onnx

Arrays = Mapping[str, NDArray[Any]]
Sink = Callable[[str, NDArray[Any]], None]


class Backend(ABC):
    """Something that runs a model. Subclass it and pass an instance as the target."""

    precision: str | None = None
    """The format it computes in, such as "fp16", or "model" if just as the model declares. With
    None it is inferred from the values."""

    @abstractmethod
    def run(self, model: onnx.ModelProto, inputs: Arrays, taps: Sequence[str], sink: Sink) -> None:
        """Run the model once, and call `sink(name, array)` for each of `taps`.

        The taps include the model's outputs. Giving more or fewer is fine. Do not change `model`.
        """

    def describe(self) -> dict[str, Any]:
        """Versions and settings, for the report."""
        return {}


def with_outputs(model: onnx.ModelProto, taps: Sequence[str]) -> bytes:
    """The serialised model with the taps as further outputs. Messages merge, so no weight is copied twice."""
    outputs = {value.name for value in model.graph.output}
    extra = type(model)()
    for name in taps:
        if name not in outputs:
            extra.graph.output.add(name=name)
    return bytes(model.SerializeToString() + extra.SerializeToString())


class Optimising(Backend):
    """A backend that rewrites the graph, and may leave parts of it to another device."""

    reads_external_data = False
    """Whether it takes a model whose weights are still in the files of `weights_folder`."""
    weights_folder: Path | None = None
    disabled: Sequence[str] = ()
    """The optimiser passes to leave out."""
    fallen_back: Mapping[str, str] = MappingProxyType({})
    """The nodes that another device has run, each with the reason."""
    withheld: Collection[str] = ()
    """The tensors that it would rather not have tapped, known after its first run."""

    def prepare(self, model: onnx.ModelProto) -> None:
        """Called before the first run, and before `precision` is read."""

    @abstractmethod
    def passes(self, model: onnx.ModelProto) -> list[str]:
        """The passes that may change this model."""
