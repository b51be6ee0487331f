"""Running a vendor's runtime in a child process, where it may abort and print.

Requests and replies are lines of JSON on the child's standard streams. Tensors go by trace files.
"""

from __future__ import annotations

import json
import os
import re
import select
import signal
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from .. import _core, _extras
from .._files import scratch_folder
from . import launcher
from .base import Arrays
from .live import Context, Live, Lost, Runner

_LAST_LINES = 20
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Child(Runner):
    def __init__(
        self,
        opening: dict[str, Any],
        scratch: Path,
        timeout: float = 600,
        worth_tapping: Callable[[list[str]], list[str]] = list,
    ) -> None:
        self.facts: dict[str, Any] = {}
        self._fallen_back: dict[str, str] = {}
        self._withheld: set[str] = set()
        self._timeout = timeout
        self._worth_tapping = worth_tapping
        self._opening = opening
        self._scratch = scratch
        self._log: IO[bytes] | None = None
        self._process: subprocess.Popen[str] | None = None

    def open(self) -> None:
        self._process, self._log = launcher.take(self._opening["factory"])
        self.ask(self._opening)

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            with suppress(BrokenPipeError), self._process:
                self._process = None

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        if self._process is None:
            self.open()
        process = self._process
        assert process is not None and process.stdin and process.stdout
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=process.stdin, flush=True)
        if not select.select([process.stdout], [], [], self._timeout)[0]:
            self.close()
            raise Lost(
                self._with_last_output(
                    f"the target gave no answer in {self._timeout:g} s; -O timeout=SECONDS allows more"
                )
            )
        line = process.stdout.readline()
        if not line.endswith("\n"):
            code = process.wait()
            self.close()
            ending = (
                f"was killed by signal {-code} ({signal.strsignal(-code)})"
                if code < 0
                else f"exited with code {code}"
            )
            raise _core.TargetError(self._with_last_output(f"the target's process {ending}"))
        reply: dict[str, Any] = json.loads(line)
        if "refusal" in reply:
            raise _core.InputError(reply["refusal"])
        if "error" in reply:
            raise _core.TargetError(self._with_last_output(reply["error"]))
        self.facts.update(reply.get("facts", {}))
        self._fallen_back.update(reply.get("fallen_back", {}))
        self._withheld.update(reply.get("withheld", ()))
        return reply

    def _with_last_output(self, message: str) -> str:
        assert self._log
        end = os.fstat(self._log.fileno()).st_size
        last = os.pread(self._log.fileno(), 8000, max(0, end - 8000))
        lines = _COLOUR.sub("", last.decode(errors="replace")).splitlines()
        return "\n".join([*lines[-_LAST_LINES:], message])

    def choose_taps(self, tappable: list[str]) -> list[str]:
        return [name for name in self._worth_tapping(tappable) if name not in self._withheld]

    def passes(self) -> list[str]:
        return list(self.ask({"do": "passes"})["passes"])

    def fallen_back(self) -> dict[str, str]:
        return self._fallen_back

    def record(self, inputs: Arrays, taps: list[str], disabled: list[str]) -> _core.Recording:
        sent, received = self._scratch / "inputs.h5", self._scratch / "taps.h5"
        writer = _core.TraceWriter(sent)
        writer.add_group("inputs")
        for name, array in inputs.items():
            writer.write("inputs", name, array)
        writer.commit(durable=False)
        self.ask(
            {
                "do": "run",
                "inputs": str(sent),
                "taps": taps,
                "disabled": disabled,
                "trace": str(received),
            }
        )
        recording = _core.TraceReader(received).group("taps")
        received.unlink()  # The open file lives on for as long as the recording does.
        assert recording is not None
        return recording


def start(name: str, factory: str, context: Context) -> Live:
    scratch = scratch_folder(context.stack)
    # What the runtime reads was checked by us, and holds only references to the large weights.
    path, files = scratch / "model.onnx", context.model.files
    proto = files.portable(context.model.proto) if files else context.model.proto
    path.write_bytes(proto.SerializeToString())
    timeout = context.timeout()
    options = dict(context.options)
    if name.partition(":")[0] == "executorch":
        _extras.require("executorch", "executorch")
        options["program"] = str(scratch / "program")
        context.model.save_program(options["program"])
    opening = {
        "do": "open",
        "factory": factory,
        "variant": name.partition(":")[2],
        "options": options,
        "model": str(path),
        "weights": str(files.model.resolve()) if files else None,
    }
    child = Child(opening, scratch, timeout, context.model.worth_tapping)
    context.stack.callback(child.close)
    # A child that dies at once will do so again on the first run, where that becomes the verdict.
    try:
        child.open()
    except _core.TargetError:
        child.close()
    return Live(
        name,
        _core.Backend(child),
        child.facts.get("precision"),
        describe=lambda: {**child.facts, "options": context.options},
    )


def variants(name: str, factory: str) -> dict[str, str]:
    """The targets that a runtime offers here, each with a description."""
    with tempfile.TemporaryDirectory(prefix="layerdiff-") as scratch:
        child = Child(
            {
                "do": "open",
                "factory": factory,
                "variant": "",
                "options": {},
                "model": None,
                "weights": None,
            },
            Path(scratch),
        )
        try:
            child.open()
        except (_core.TargetError, _core.InputError) as error:
            return {name: f"not usable: {str(error).splitlines()[-1]}"}
        finally:
            child.close()
    others = child.facts.get("variants", "").split()
    facts = ", ".join(
        f"{key} {value}"
        for key, value in child.facts.items()
        if key not in ("variants", "precision")
    )
    return {name: facts, **{f"{name}:{other}": "installed" for other in others}}
