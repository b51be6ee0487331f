"""Running a vendor's runtime in a child process, where it may abort and print.

Requests and replies are lines of JSON on the child's standard streams. Tensors go by exchange.py.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from .. import _core
from ..common.files import scratch_folder
from ..common.system import Helper
from ..contracts.backend import ONNX, Arrays
from ..contracts.live import Context, Live, Lost, Runner, with_last_lines
from ..contracts.target_spec import TargetSpec
from ..models.onnx.model import OnnxModel
from . import exchange, launcher

NO_ANSWER = "the target gave no answer"

_LAST_BYTES = 8000
_LISTING_SECONDS = 600
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Child(Runner):
    def __init__(
        self,
        spec: TargetSpec,
        opening: dict[str, Any],
        scratch: Path,
        timeout: float,
        worth_tapping: Callable[[list[str]], list[str]] = list,
        tell: Callable[[str], None] = lambda _note: None,
    ) -> None:
        """`opening` is the first request to each new process. `tell` takes a note for the user,
        which a backend describes under the key "note"."""
        self._tell = tell
        self.facts: dict[str, Any] = {}
        self._fallen_back: dict[str, str] = {}
        self._withheld: set[str] = set()
        self._spec = spec
        self._opening = {"do": "open", "scratch": str(scratch), **opening}
        self._scratch = scratch
        self._mailbox = exchange.Mailbox(scratch)
        self._timeout = timeout
        self._worth_tapping = worth_tapping
        self._process: Helper | None = None

    def open(self) -> None:
        self._process = launcher.take_worker(self._spec)
        self._ask(self._opening)

    def close(self) -> None:
        if self._process is not None:
            self._process.end()
            self._process = None

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        if self._process is None:
            self.open()
        reply = self._exchange(request)
        if "refusal" in reply:
            raise _core.InputError(reply["refusal"])
        if "error" in reply:
            raise _core.TargetError(self._with_last_output(reply["error"]))
        if note := reply["facts"].pop("note", None):
            self._tell(note)
        self.facts.update(reply["facts"])
        self._fallen_back.update(reply["fallen_back"])
        self._withheld.update(reply["withheld"])
        return reply

    def _exchange(self, request: dict[str, Any]) -> dict[str, Any]:
        assert self._process
        self._process.send(json.dumps(request))
        failure: _core.TargetError
        try:
            reply: dict[str, Any] = json.loads(self._process.receive(self._timeout))
            return reply
        except TimeoutError:
            message = f"{NO_ANSWER} in {self._timeout:g} s; -O timeout=SECONDS allows more"
            failure = Lost(self._with_last_output(message))
        except EOFError as ending:
            failure = _core.TargetError(self._with_last_output(f"the target's process {ending}"))
        self.close()
        raise failure

    def _with_last_output(self, message: str) -> str:
        assert self._process
        return with_last_lines(_COLOUR.sub("", self._process.end_of_log(_LAST_BYTES)), message)

    def choose_taps(self, tappable: list[str]) -> list[str]:
        return [name for name in self._worth_tapping(tappable) if name not in self._withheld]

    def passes(self) -> list[str]:
        return list(self._ask({"do": "passes"})["passes"])

    def fallen_back(self) -> dict[str, str]:
        return self._fallen_back

    def record(self, inputs: Arrays, taps: list[str], disabled: list[str]) -> _core.Recording:
        sent, answer = self._scratch / "inputs.bin", self._mailbox.file_for(len(taps))
        index: exchange.Index = {}
        with exchange.writing(sent, index) as sink:
            for name, array in inputs.items():
                sink(name, array)
        files = {"inputs": str(sent), "index": index, "answer": str(answer)}
        reply = self._ask({"do": "run", "taps": taps, "disabled": disabled, **files})
        return self._mailbox.take(answer, reply["index"])


def start(name: str, spec: TargetSpec, form: str | None, context: Context) -> Live:
    model, scratch = context.model, scratch_folder(context.stack)
    timeout = context.timeout()
    opening: dict[str, Any] = {"variant": name.partition(":")[2], "options": dict(context.options)}
    if form:
        opening |= {"form": form, "model": str(model.original(form, scratch).absolute())}
    if form == ONNX and isinstance(model, OnnxModel) and model.files:
        opening["weights"] = str(model.files.model.resolve())
    child = Child(spec, opening, scratch, timeout, model.worth_tapping, context.notes.append)
    context.stack.callback(child.close)
    # A child that dies at once will do so again on the first run, where that becomes the verdict.
    try:
        child.open()
    except _core.TargetError:
        child.close()
    backend = _core.Backend(child)
    live = Live(
        name,
        backend,
        child.facts.get("precision"),
        describe=lambda: {**child.facts, "options": context.options},
        quantises_blindly=bool(child.facts.get("quantises_blindly")),
    )
    if spec.verbatim:
        return live
    # Its tensors are read as those of a dump, whose layouts are found from the values.
    return replace(live, backend=None, observe=partial(_core.observe, backend, model.graph))


def variants(spec: TargetSpec) -> dict[str, str]:
    """The targets that a backend offers on this machine, each with a description."""
    with ExitStack() as stack:
        opening = {"variant": "", "options": {}}
        child = Child(spec, opening, scratch_folder(stack), _LISTING_SECONDS)
        stack.callback(child.close)
        try:
            child.open()
        except (_core.TargetError, _core.InputError) as error:
            return {spec.name: f"not usable: {str(error).splitlines()[-1]}"}
    facts = [
        f"{key} {value}"
        for key, value in child.facts.items()
        if key not in ("variants", "precision")
    ]
    rows = {spec.name: ", ".join(facts)}
    for variant in child.facts.get("variants", "").split():
        rows[f"{spec.name}:{variant}"] = "installed"
    return rows
