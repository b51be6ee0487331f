"""Listening to an application's own calls to ONNX Runtime."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import onnx
import onnxruntime as ort
from google.protobuf.message import DecodeError

from ..._core import InputError
from ...contracts.target_spec import CallLog
from ...tensor_files.numpy_files import as_array
from .options import LEVELS, SESSION_KEYS
from .values import to_array


def _arrays(values: Mapping[str, Any]) -> dict[str, Any]:
    """Copies, since the application may reuse its buffers."""
    return {
        name: as_array(to_array(x) if isinstance(x, ort.OrtValue) else x, f"'{name}'").copy()
        for name, x in values.items()
    }


def _model(session: Any) -> Any:
    try:
        return session._model_path or onnx.ModelProto.FromString(session._model_bytes)
    except DecodeError as error:
        raise InputError(str(error)) from None


def _provider(session: Any) -> str:
    """The first that computes. The CPU's wheels list Azure's first, which takes no node."""
    return str(next(name for name in session.get_providers() if name != "AzureExecutionProvider"))


def _options(session: Any, disabled: Any) -> dict[str, str]:
    settings, provider = session.get_session_options(), _provider(session)
    levels = {theirs: ours for ours, theirs in LEVELS.items()}
    options = {
        "optimization": levels.get(settings.graph_optimization_level.name, "all"),
        "threads": str(settings.intra_op_num_threads),
        "disable": ",".join(sorted(disabled or ())),
        **session.get_provider_options().get(provider, {}),
    }
    for key in SESSION_KEYS:  # They can be asked for, but not listed.
        with suppress(RuntimeError):
            options[key] = settings.get_session_config_entry(key)
    return {key: str(value) for key, value in options.items() if value != ""}


class _Listener:
    """Each public method stands in for one of ONNX Runtime's, which `call` calls."""

    def __init__(self, log: CallLog) -> None:
        self._log = log
        self._sessions: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._bound: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()

    def _number(self, session: Any, disabled: Any = None) -> int:
        if session not in self._sessions:
            provider = _provider(session)
            target = "qnn" if provider.startswith("QNN") else f"onnxruntime:{provider}"
            self._sessions[session] = self._log.add_session(
                _model(session), target, _options(session, disabled)
            )
        return self._sessions[session]

    def created(self, call: Callable[[], Any], session: Any, *_: Any, **keywords: Any) -> None:
        call()
        with self._log.guarded():  # The model is stored now, since its file may be a temporary one.
            self._number(session, keywords.get("disabled_optimizers"))

    def moved(self, call: Callable[[], Any], session: Any, *_: Any, **__: Any) -> None:
        """`set_providers` starts the session anew, without its disabled passes."""
        call()
        self._sessions.pop(session, None)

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
            # They come in the order of binding, which we cannot see. So only a single one is kept.
            found = binding.copy_outputs_to_cpu()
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
        with self._log.guarded():
            wanted = {value.name for value in session.get_inputs()}
            if odd := wanted ^ set(feed):
                raise InputError(
                    f"the input '{min(odd)}' is missing, replaces a weight, or is bound by address"
                )
            inputs = _arrays(feed)
        found = call()
        with self._log.guarded():
            if inputs is not None and self._log.is_open:
                number = self._number(session)
                tensors = {k: x for k, x in outputs(found).items() if not isinstance(x, list)}
                self._log.add_call(number, inputs, _arrays(tensors))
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
def listening(log: CallLog) -> Iterator[None]:
    log.facts |= {"target": "onnxruntime", "onnxruntime": ort.__version__}
    listener = _Listener(log)
    with ExitStack() as stack:
        _patch(stack, ort.InferenceSession, "__init__", listener.created)
        _patch(stack, ort.InferenceSession, "set_providers", listener.moved)
        _patch(stack, ort.InferenceSession, "run", listener.ran)
        _patch(stack, ort.InferenceSession, "run_with_ort_values", listener.ran)
        _patch(stack, ort.InferenceSession, "run_with_iobinding", listener.ran_bound)
        _patch(stack, ort.InferenceSession, "run_async", listener.ran_later)
        _patch(stack, ort.IOBinding, "bind_cpu_input", listener.bound)
        _patch(stack, ort.IOBinding, "bind_ortvalue_input", listener.bound)
        yield
