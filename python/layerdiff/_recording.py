"""Recording an application's own calls to ONNX Runtime."""

from __future__ import annotations

import functools
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort
from google.protobuf.message import DecodeError

from . import _core
from ._environment import environment
from .backends import trust
from .backends.ort_values import to_array
from .dumps.dump import recording_of
from .dumps.numpy_files import as_array
from .dumps.sessions import store_model
from .dumps.trace import Recorder, Taken
from .importers.onnx_model import Model
from .importers.onnx_outside import OutsideEvaluator

_LEVELS = {
    "ORT_DISABLE_ALL": "none",
    "ORT_ENABLE_BASIC": "basic",
    "ORT_ENABLE_EXTENDED": "extended",
}
_ONE_RECORDING = threading.Lock()


def _arrays(values: Mapping[str, Any]) -> dict[str, Any]:
    """Copies, since the application may reuse its buffers."""
    return {
        name: as_array(to_array(x) if isinstance(x, ort.OrtValue) else x, f"'{name}'").copy()
        for name, x in values.items()
    }


def _options(session: Any, disabled: Any) -> dict[str, str]:
    settings, provider = session.get_session_options(), session.get_providers()[0]
    options = {
        "optimization": _LEVELS.get(settings.graph_optimization_level.name, "all"),
        "threads": str(settings.intra_op_num_threads),
        "disable": ",".join(sorted(disabled or ())),
        **session.get_provider_options().get(provider, {}),
    }
    for key in trust.SESSION_KEYS:  # They can be asked for, but not listed.
        with suppress(RuntimeError):
            options[key] = settings.get_session_config_entry(key)
    return {key: str(value) for key, value in options.items() if value != ""}


class _Listener:
    """Never fails the application's call: what it cannot record, it warns of and notes."""

    def __init__(self, recorder: Recorder) -> None:
        self.unrecorded: list[str] = []
        self.first: Model | None = None
        self.lock = threading.RLock()
        self.is_open = True
        self._recorder = recorder
        self._models: dict[str, dict[str, Any]] = {}
        self._sessions: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
        self._bound: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self.lock:
                yield
        except (_core.InputError, DecodeError, RuntimeError, TypeError) as error:
            if (note := f"a call was not recorded: {error}") not in self.unrecorded:
                self.unrecorded.append(note)
                warnings.warn(f"layerdiff: {note}", stacklevel=5)

    def _entry(self, session: Any, disabled: Any = None) -> dict[str, Any]:
        if session not in self._sessions:
            source = session._model_path or onnx.ModelProto.FromString(session._model_bytes)
            model = Model(source, "model", OutsideEvaluator())
            self.first = self.first or model
            key = f"{model.sha256} {model.weight_files()}"
            if key not in self._models:
                self._models[key] = store_model(self._recorder, model.held())
            provider = session.get_providers()[0]
            self._sessions[session] = {
                "model": self._models[key],
                "target_model": None,
                "target": "qnn" if provider.startswith("QNN") else f"onnxruntime:{provider}",
                "options": _options(session, disabled),
                "settings": {},
                "samples": [],
            }
        return self._sessions[session]

    def created(self, call: Callable[[], Any], session: Any, *_: Any, **keywords: Any) -> None:
        call()
        with self._guarded():  # Now, since its file may be a temporary one.
            self._entry(session, keywords.get("disabled_optimizers"))

    def ran(self, call: Callable[[], Any], session: Any, *arguments: Any, **keywords: Any) -> Any:
        given = dict(zip(("output_names", "input_feed"), arguments, strict=False)) | keywords
        feed = given.get("input_feed", given.get("input_dict_ort_values"))
        names = given.get("output_names") or [value.name for value in session.get_outputs()]
        return self._record(
            session, feed, call, lambda found: dict(zip(names, found, strict=False))
        )

    def bound(self, call: Callable[[], Any], binding: Any, *arguments: Any, **keywords: Any) -> Any:
        name, value = (*arguments, *keywords.values())[:2]
        self._bound.setdefault(binding, {})[name] = value
        return call()

    def ran_bound(
        self, call: Callable[[], Any], session: Any, *arguments: Any, **keywords: Any
    ) -> Any:
        binding = keywords.get("iobinding") or arguments[0]
        names = [value.name for value in session.get_outputs()]

        def outputs(_: object) -> dict[str, Any]:
            found = binding.copy_outputs_to_cpu()  # In the order of binding, which is not told.
            return {names[0]: found[0]} if len(names) == len(found) == 1 else {}

        return self._record(session, self._bound.get(binding, {}), call, outputs)

    def ran_later(
        self, call: Callable[[], Any], session: Any, *arguments: Any, **keywords: Any
    ) -> Any:
        return self._record(session, keywords.get("input_feed") or arguments[1], call, lambda _: {})

    def _record(
        self,
        session: Any,
        feed: Any,
        call: Callable[[], Any],
        outputs: Callable[[Any], dict[str, Any]],
    ) -> Any:
        inputs = None
        with self._guarded():
            wanted = {value.name for value in session.get_inputs()}
            if odd := wanted ^ set(feed):
                raise _core.InputError(
                    f"the input '{min(odd)}' is missing, replaces a weight, or is bound by address"
                )
            inputs = _arrays(feed)
        found = call()
        with self._guarded():
            if inputs is not None and self.is_open:
                entry, index = self._entry(session), len(self._recorder)
                tensors = {k: x for k, x in outputs(found).items() if not isinstance(x, list)}
                taps = recording_of(_arrays(tensors))
                self._recorder.add(
                    Taken(inputs, _core.Observation([_core.Batch(0, taps)], taps), index)
                )
                if not entry["samples"]:
                    self._recorder.sessions.append(entry)
                entry["samples"].append(index)
        return found


def _patch(stack: ExitStack, owner: type, name: str, listen: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def patched(*arguments: Any, **keywords: Any) -> Any:
        return listen(lambda: original(*arguments, **keywords), *arguments, **keywords)

    if name in vars(owner):
        stack.callback(setattr, owner, name, original)
    else:
        stack.callback(delattr, owner, name)
    setattr(owner, name, patched)


@contextmanager
def recording(path: Path) -> Iterator[None]:
    if not _ONE_RECORDING.acquire(blocking=False):
        raise _core.InputError("layerdiff.record is active already, and does not nest")
    with ExitStack() as stack:
        stack.callback(_ONE_RECORDING.release)
        recorder = stack.enter_context(Recorder(path))
        listener = _Listener(recorder)
        _patch(stack, ort.InferenceSession, "__init__", listener.created)
        _patch(stack, ort.InferenceSession, "run", listener.ran)
        _patch(stack, ort.InferenceSession, "run_with_ort_values", listener.ran)
        _patch(stack, ort.InferenceSession, "run_with_iobinding", listener.ran_bound)
        _patch(stack, ort.InferenceSession, "run_async", listener.ran_later)
        _patch(stack, ort.IOBinding, "bind_cpu_input", listener.bound)
        _patch(stack, ort.IOBinding, "bind_ortvalue_input", listener.bound)
        try:
            yield
        finally:  # The calls before a crash are the ones worth having.
            with listener.lock:
                listener.is_open = False
                facts = {"application": True, "unrecorded": listener.unrecorded}
                facts |= {"target": "onnxruntime", "onnxruntime": ort.__version__}
                if len(recorder) and listener.first:
                    recorder.commit(listener.first.graph, None, environment() | facts)
                else:
                    warnings.warn(
                        f"layerdiff: no call to record, so {path} was not written", stacklevel=3
                    )
