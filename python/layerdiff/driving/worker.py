"""The child process's side of child.py."""

from __future__ import annotations

import json
import pkgutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx

from .. import _core
from ..common import system
from ..contracts.backend import ONNX
from ..contracts.target_spec import TargetSpec
from ..models.onnx.weights import Files
from . import exchange, launcher, registry
from .driver import Driver


def _open(factory_name: str, request: dict[str, Any]) -> Driver:
    launcher.orphaned.append(request["scratch"])
    factory = pkgutil.resolve_name(factory_name)
    if isinstance(factory, TargetSpec):
        raise _core.InputError(
            f"{factory_name} is a TargetSpec, so its name must end in {registry.SPEC_SUFFIX}"
        )
    driver = Driver(factory(request["variant"], request["options"]))
    if request.get("form") == ONNX:
        _load_onnx(driver, Path(request["model"]), request.get("weights"))
    elif "model" in request:
        driver.load(Path(request["model"]))
    return driver


def _load_onnx(driver: Driver, file: Path, weights: str | None) -> None:
    """`weights` is the user's own model file, beside which the external data lies."""
    model = onnx.ModelProto.FromString(file.read_bytes())
    if weights is None:
        driver.load(model)
    elif driver.reads_external_data:
        driver.load(model, Path(weights).parent)
    else:
        driver.load(Files(Path(weights)).inlined(model))


def _run(driver: Driver, request: dict[str, Any]) -> exchange.Index:
    given = exchange.Received(Path(request["inputs"]), request["index"])
    inputs = {name: given.read(name).copy() for name in request["index"]}
    index: exchange.Index = {}
    with exchange.writing(Path(request["answer"]), index) as sink:
        driver.run(inputs, request["taps"], request["disabled"], sink)
    return index


def serve(factory_name: str, *imports: str) -> None:
    # The runtime gets neither of the protocol's streams: what it prints goes to the log.
    requests, replies = system.take_standard_streams()
    # Import the runtime while the parent is still busy. A failure comes again on the first request.
    with suppress(Exception):
        for name in (factory_name, *imports):
            pkgutil.resolve_name(name)
    for line in requests:
        request = json.loads(line)
        reply: dict[str, Any] = {}
        try:
            if request["do"] == "open":
                driver = _open(factory_name, request)
            elif request["do"] == "run":
                reply["index"] = _run(driver, request)
            else:
                reply["passes"] = driver.passes()
            reply["fallen_back"] = driver.fallen_back()
            reply["withheld"] = driver.withheld()
            reply["facts"] = {**driver.backend.describe(), "precision": driver.backend.precision}
        except _core.InputError as error:
            reply = {"refusal": str(error)}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply, default=str), file=replies, flush=True)
