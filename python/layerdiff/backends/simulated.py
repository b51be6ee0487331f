"""The targets that the core's interpreter simulates."""

from __future__ import annotations

from .. import _core
from .encodings import read_encodings
from .live import Context, Live

MIXED = "layerdiff.mixed_precision"
"""Marks a model that says itself which of its nodes are in fp16."""

BITS = {"sim:int8": (8, 8), "sim:w8a16": (8, 16), "sim:w4a16": (4, 16)}


def start(name: str, context: Context) -> Live:
    exact = _core.simulator(context.interpreter, "", "")
    if name in BITS:
        encodings = _encodings(name, context)
        graph = _core.quantised(context.model.graph, encodings)
        return Live(name, exact, "model", graph=graph, encodings=encodings)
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
    if storage == "fp16" and any(e.key == MIXED for e in context.model.proto.metadata_props):
        context.notes.append("the model is from `layerdiff tune`, so its fp32 nodes stay in fp32")
        return Live(
            name, _core.simulator(context.interpreter, "fp32", accumulator), "model", accumulator
        )
    return Live(
        name, _core.simulator(context.interpreter, storage, accumulator), storage, accumulator
    )


def _encodings(name: str, context: Context) -> dict[str, _core.TensorEncoding]:
    context.allow_only(name, "encodings")
    model = context.model
    if "encodings" in context.options:
        return read_encodings(context.options["encodings"], model.proto.graph)
    calibrator = _core.Calibrator(model.graph, context.interpreter)
    for sample in context.samples():
        calibrator.observe(sample)
    return calibrator.encodings(*BITS[name])
