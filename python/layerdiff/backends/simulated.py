"""The targets that the core's interpreter simulates."""

from __future__ import annotations

from .. import _core
from .encodings import read_encodings
from .live import Context, Live

_BITS = {"sim:int8": (8, 8), "sim:w8a16": (8, 16), "sim:w4a16": (4, 16)}


def start(name: str, context: Context) -> Live:
    exact = _core.simulator(context.interpreter, "", "")
    if name in _BITS:
        return Live(name, exact, "model", graph=_quantised(name, context))
    if name == "reference":
        context.allow_only(name)
        return Live(name, exact, "model")
    context.allow_only(name, "accumulator")
    storage = name.removeprefix("sim:")
    accumulator = context.options.get("accumulator") or context.accumulator or "fp32"
    if accumulator not in ("fp32", storage) or accumulator == "bf16":
        raise _core.InputError(
            f"{name} cannot accumulate in '{accumulator}': use fp32, or fp16 with sim:fp16"
        )
    return Live(
        name, _core.simulator(context.interpreter, storage, accumulator), storage, accumulator
    )


def _quantised(name: str, context: Context) -> _core.Graph:
    context.allow_only(name, "encodings")
    model = context.model
    if "encodings" in context.options:
        return _core.quantised(
            model.graph, read_encodings(context.options["encodings"], model.proto.graph)
        )
    calibrator = _core.Calibrator(model.graph, context.interpreter)
    for sample in context.samples():
        calibrator.observe(sample)
    return _core.quantised(model.graph, calibrator.encodings(*_BITS[name]))
