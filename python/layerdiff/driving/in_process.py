"""Running a `Backend` in this process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from .. import _core
from ..common.files import scratch_folder
from ..contracts.backend import ONNX, Arrays, Backend
from ..contracts.dump import recording_of
from ..contracts.live import Context, Live, Runner
from ..contracts.model import Model
from ..models.onnx.model import OnnxModel
from ..tensor_files.numpy_files import as_array
from .driver import Driver


@contextmanager
def _as_target_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _core.TargetError(f"{type(error).__name__}: {error}") from error


class _InProcess(Runner):
    def __init__(self, driver: Driver, model: Model, failure: Exception | None) -> None:
        """`failure` is what the backend raised when it was given the model."""
        self._driver = driver
        self._model = model
        self._failure = failure
        self._fallen_back: dict[str, str] = {}

    def choose_taps(self, tappable: list[str]) -> list[str]:
        withheld = set(self._driver.withheld())
        return [name for name in self._model.worth_tapping(tappable) if name not in withheld]

    def passes(self) -> list[str]:
        with _as_target_error():
            return self._driver.passes()

    def fallen_back(self) -> dict[str, str]:
        return self._fallen_back

    def record(self, inputs: Arrays, taps: list[str], disabled: list[str]) -> _core.Recording:
        tensors: dict[str, NDArray[Any]] = {}

        def sink(tensor: str, array: NDArray[Any]) -> None:
            # Runtimes reuse their buffers.
            tensors[tensor] = as_array(array, f"the tensor '{tensor}'").copy()

        with _as_target_error():
            if self._failure:
                raise self._failure
            self._driver.run({key: x.copy() for key, x in inputs.items()}, taps, disabled, sink)
            self._fallen_back.update(self._driver.fallen_back())
        return recording_of(tensors)


def _original(driver: Driver, form: str | None, context: Context) -> tuple[Any, Path | None]:
    """What the backend gets as the model, and the folder of its external data."""
    model = context.model
    if form is None:
        return None, None
    if form != ONNX:
        return model.original(form, scratch_folder(context.stack)), None
    assert isinstance(model, OnnxModel)
    if model.files and driver.reads_external_data:
        return model.files.portable(model.proto), model.files.model.resolve().parent
    return model.whole, None


def start(name: str, backend: Backend, form: str | None, context: Context) -> Live:
    driver = Driver(backend)
    original, weights_folder = _original(driver, form, context)
    failure = None
    try:
        driver.load(original, weights_folder)
    except _core.InputError:
        raise
    except Exception as error:
        failure = error  # The first run raises it, and there it becomes the verdict.
    runner = _InProcess(driver, context.model, failure)
    return Live(name, _core.Backend(runner), backend.precision, describe=backend.describe)
