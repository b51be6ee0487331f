"""The child process's side of child.py."""

from __future__ import annotations

import json
import os
import pkgutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx

from .. import _core
from ..importers.onnx_weights import Files
from . import Factory, launcher
from .base import Optimising


class Worker:
    def __init__(self, request: dict[str, Any]) -> None:
        factory: Factory = pkgutil.resolve_name(request["factory"])
        self.backend = factory(request["variant"], request["options"])
        self._model = onnx.ModelProto()
        if request["model"]:
            launcher.orphaned.append(str(Path(request["model"]).parent))
            self._model.ParseFromString(Path(request["model"]).read_bytes())
        if weights := request["weights"]:
            if isinstance(self.backend, Optimising) and self.backend.reads_external_data:
                self.backend.weights_folder = Path(weights).parent
            else:
                self._model = Files(Path(weights)).inlined(self._model)
        if isinstance(self.backend, Optimising):
            self.backend.prepare(self._model)

    def run(self, request: dict[str, Any]) -> None:
        given = _core.TraceReader(request["inputs"]).group("inputs")
        inputs = {name: given.read(name).copy() for name in given.names()} if given else {}
        if isinstance(self.backend, Optimising):
            self.backend.disabled = request["disabled"]
        writer = _core.TraceWriter(Path(request["trace"]))
        try:
            writer.add_group("taps")
            self.backend.run(
                self._model,
                inputs,
                request["taps"],
                lambda name, array: writer.write("taps", name, array),
            )
            writer.commit(durable=False)
        finally:
            writer.discard()

    def passes(self) -> list[str]:
        return self.backend.passes(self._model) if isinstance(self.backend, Optimising) else []


def serve(factory: str) -> None:
    # The runtime gets neither of the protocol's streams: what it prints goes to the log.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    with suppress(Exception):  # It fails again when it is asked for, and is reported then.
        pkgutil.resolve_name(factory)
    for line in requests:
        request = json.loads(line)
        reply: dict[str, Any] = {}
        try:
            if request["do"] == "open":
                worker = Worker(request)
            elif request["do"] == "run":
                worker.run(request)
            else:
                reply["passes"] = worker.passes()
            if isinstance(worker.backend, Optimising):
                reply["fallen_back"] = dict(worker.backend.fallen_back)
                reply["withheld"] = list(worker.backend.withheld)
            reply["facts"] = {**worker.backend.describe(), "precision": worker.backend.precision}
        except _core.InputError as error:
            reply = {"refusal": str(error)}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply, default=str), file=replies, flush=True)
