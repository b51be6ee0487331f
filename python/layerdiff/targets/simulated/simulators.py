"""Starting the core's interpreter as a target."""

from __future__ import annotations

from ... import _core
from ...common.files import read_text
from ...contracts.live import Context, Live
from ...contracts.model import MIXED_PRECISION

_PROFILE = "plain"


def start_reference(name: str, context: Context) -> Live:
    context.allow_only(name)
    return Live(name, _core.simulator(context.interpreter, "", ""), "model", profile=_PROFILE)


def start_floats(storage: str, name: str, context: Context) -> Live:
    context.allow_only(name, "accumulator")
    accumulator = context.options.get("accumulator") or context.accumulator or "fp32"
    possible = ("fp32", "fp16") if storage == "fp16" else ("fp32",)
    if accumulator not in possible:
        raise _core.InputError(
            f"{name} cannot accumulate in '{accumulator}': use fp32, or fp16 with sim:fp16"
        )
    precision = storage
    if storage == "fp16" and MIXED_PRECISION in context.model.metadata:
        context.notes.append("the model is from `layerdiff tune`, so its fp32 nodes stay in fp32")
        storage, precision = "fp32", "model"
    backend = _core.simulator(context.interpreter, storage, accumulator)
    return Live(name, backend, precision, accumulator, simulated=True, profile=_PROFILE)


def start_integers(weight_bits: int, activation_bits: int, name: str, context: Context) -> Live:
    from ...models.onnx.encodings import encodings_text, read_encodings  # onnx is slow to import.

    context.allow_only(name, "encodings")
    model, file = context.model, context.options.get("encodings")
    if file is not None:
        encodings = read_encodings(file, model)
        if all(encoding.float_type == "float32" for encoding in encodings.values()):
            raise _core.InputError(
                f"the encodings file {file} lists no tensor narrower than fp32, "
                f"so {name} would quantise nothing"
            )
        if turned := [tensor for tensor, e in encodings.items() if e.in_weights_order]:
            context.notes.append(
                f"the block scales of '{turned[0]}' fit the weights only in the weights' own order, "
                "and were read so; a converter may expect them by output channel, so export version 2.0"
            )
    else:
        calibrator = _core.Calibrator(model.graph, context.interpreter)
        for sample in context.samples():
            calibrator.observe(sample)
        encodings = calibrator.encodings(weight_bits, activation_bits)

    def option_files() -> dict[str, str]:
        """A worker sees only some of the samples, so it must not calibrate for itself."""
        if not encodings:
            return {}
        if file is not None:
            return {"encodings": read_text(file, "encodings file")}
        return {"encodings": encodings_text(encodings, model)}

    return Live(
        name,
        _core.simulator(context.interpreter, "", ""),
        "model",
        graph=_core.quantised(model.graph, encodings),
        simulated=True,
        encodings=encodings,
        option_files=option_files,
        profile=_PROFILE,
    )
