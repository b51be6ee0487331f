"""The base class of everything that runs a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]
Sink = Callable[[str, NDArray[Any]], None]

ONNX = "onnx"
"""The form of a model that a backend takes unless it says otherwise."""

_OPTIMISING_DEFAULTS: dict[str, Any] = {
    "reads_external_data": False,
    "weights_folder": None,
    "disabled": (),
    "fallen_back": MappingProxyType({}),
    "withheld": (),
    "prepare": lambda self, model: None,
    "passes": lambda self, model: [],
}


class Backend(ABC):
    """Something that runs a model. Subclass it and pass an instance as the target.

    A backend that rewrites the graph, or leaves parts of it to the CPU, is declared as
    `class Npu(Backend, optimising=True)`. Only such a class has the members that are marked
    "optimising" below. Any other subclass may use their names as it likes.

    `class Npu(Backend, model_forms=[...])` names the forms of a model that an instance takes, as
    `TargetSpec.model_forms` does for a named target. `class Npu(Backend, profile=NAME)` names an
    instance's profile.
    """

    precision: str | None = None
    """The format it computes in, such as "fp16", or "model" if just as the model declares. With
    None it is inferred from the values."""

    fallen_back: Mapping[str, str]
    """Optimising. The nodes that another device has run, each with the reason."""
    withheld: Collection[str]
    """Optimising. The tensors that it would rather not have tapped, known after its first run."""
    prepare: Callable[[Any], None]
    """Optimising. Called with the model before the first run, and before `precision` is read."""
    passes: Callable[[Any], list[str]]
    """Optimising. Called with the model, returns the optimiser passes that may change it."""
    disabled: Sequence[str]
    """Optimising. Set before each run: the passes to leave out."""
    reads_external_data: bool
    """Optimising. Whether it takes an ONNX model whose large weights are still in files."""
    weights_folder: Path | None
    """Optimising. Set before `prepare`, if it reads external data: the folder of those files."""

    _layerdiff_optimising = False
    _layerdiff_model_forms: Sequence[str] = (ONNX,)
    _layerdiff_profile: str | None = None

    def __init_subclass__(
        cls,
        *,
        optimising: bool = False,
        model_forms: Sequence[str] = (),
        profile: str | None = None,
        **keywords: Any,
    ) -> None:
        super().__init_subclass__(**keywords)
        if model_forms:
            cls._layerdiff_model_forms = tuple(model_forms)
        if profile:
            cls._layerdiff_profile = profile
        if optimising:
            cls._layerdiff_optimising = True
            for name, default in _OPTIMISING_DEFAULTS.items():
                if not hasattr(cls, name):
                    setattr(cls, name, default)

    @abstractmethod
    def run(self, model: Any, inputs: Arrays, taps: Sequence[str], sink: Sink) -> None:
        """Run the model once, and call `sink(name, array)` for each tensor that `taps` names.

        `model` is an `onnx.ModelProto`, or the path of a file for any other form. Do not change it.
        The taps include the model's outputs. Giving more or fewer is fine.
        """

    def describe(self) -> dict[str, Any]:
        """Versions and settings, for the report.

        An interrupted run is resumed only if they have not changed.
        """
        return {}


def is_optimising(backend: Backend) -> bool:
    """A factory may return any object that has `run`, `describe` and `precision`."""
    return isinstance(backend, Backend) and backend._layerdiff_optimising


def profile_of(backend: Backend) -> str | None:
    return backend._layerdiff_profile


def model_forms_of(backend: Backend) -> Sequence[str]:
    return backend._layerdiff_model_forms
