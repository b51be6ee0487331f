"""From the user's arguments to the low-precision model that is to be tuned."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import onnx

from .. import _core
from ..contracts.backend import Arrays
from ..contracts.live import Context
from ..contracts.target_spec import REFERENCE, TargetSpec
from ..driving import registry, starting
from ..models.onnx.editing import QUANTISERS, constants, from_core, in_opset, opset_of, producers
from ..models.onnx.encodings import able_to_hold, encodings_of_quantisers, encodings_text
from ..models.onnx.halving import Halving
from ..models.onnx.model import OnnxModel, require_onnx
from ..models.onnx.restoring import Restoring, computes_with_codes
from ..models.onnx.sharing import Kind, Kinds
from ..models.onnx.unquantising import Unquantising
from ..models.onnx.variants import Variants
from ..models.onnx.weights import Pack
from ..runs.setup import Setup
from .overrides import Lowering

_INTEGER_PRECISIONS = ("int16", "int8", "int4")


class Form(NamedTuple):
    precision: str
    variants: Variants
    lowering: Lowering | None
    """None if no overrides can describe this form."""
    target: Any
    """What runs the variants. They hold their own quantisers, so in place of a simulated integer
    target this is the reference."""
    options: Mapping[str, str]


def simulator_named(target: Any) -> TargetSpec | None:
    spec = registry.find(target) if isinstance(target, str) else None
    return spec if spec and spec.simulates else None


class Workshop(NamedTuple):
    """What making and starting the variants takes."""

    setup: Setup
    model: OnnxModel
    pack: Pack
    samples: Callable[[], Iterable[Arrays]]
    """Those that a target may calibrate on."""

    def context(self, stack: ExitStack, model: OnnxModel, options: Mapping[str, str]) -> Context:
        return Context(
            model=model,
            source=self.model,
            interpreter=self.setup.interpreter,
            options=dict(options),
            accumulator=None,
            samples=self.samples,
            stack=stack,
            names={},
            notes=[],
        )

    def kinds(self, model: OnnxModel) -> Kinds:
        """Of the inputs and of each tensor that the reference can compute, on the first sample."""
        sample = next(iter(self.samples()))
        values = model.evaluate(self.setup.interpreter, sample, model.computed)
        given = {
            x.name: Kind(x.dtype, sample[x.name].shape) for x in model.inputs if x.name in sample
        }
        return given | {name: Kind(x.dtype, x.shape) for name, x in values.items()}

    def floats(self) -> set[str]:
        """The model's tensors in float32."""
        fixed = constants(self.model.proto.graph)
        found = {name for name, x in fixed.items() if x.data_type == onnx.TensorProto.FLOAT}
        return found | {k for k, x in self.kinds(self.model).items() if x.dtype == np.float32}


def prepare(shop: Workshop, target: Any, options: Mapping[str, str], precision: str | None) -> Form:
    setup, model = shop.setup, shop.model
    simulator = simulator_named(target)
    simulated = simulator.simulates if simulator else None
    in_integers = simulated in _INTEGER_PRECISIONS
    if setup.executed is not model:
        precision = _core.precision_of(setup.executed.graph)
        if precision != "fp16":
            quantised = require_onnx(setup.executed, "tune")
            found = _given(shop, quantised, precision)
            return Form(*found, REFERENCE if in_integers else target, options)
        setup.notes.append("the fp16 model was made anew from the float one")
    if in_integers:
        return Form(*_calibrated(shop, simulated, options), REFERENCE, {})
    if precision in _INTEGER_PRECISIONS:
        return Form(*_calibrated(shop, precision, {}), target, options)
    if precision not in (None, "fp16") or simulated not in (None, "fp16"):
        raise _core.InputError("tune knows the precisions fp16, int16, int8 and int4")
    halving = Halving(model, shop.floats(), shop.pack)
    lowering = Lowering(halving, encodings_text({}, model), halving.halved())
    return Form("fp16", halving, lowering, target, options)


def _given(
    shop: Workshop, quantised: OnnxModel, precision: str
) -> tuple[str, Variants, Lowering | None]:
    if not computes_with_codes(quantised):
        unquantising = Unquantising(shop.model, quantised, shop.pack)
        if unquantising.nodes:
            return precision, unquantising, _stated_by(shop, quantised, unquantising)
    model = in_opset(shop.model, opset_of(quantised.proto), f"{quantised.name} has")
    restoring = Restoring(model, quantised, shop.kinds(model), shop.kinds(quantised), shop.pack)
    _require_nodes(restoring, quantised)
    return restoring.packed_precision or precision, restoring, None


def _require_nodes(variants: Variants, quantised: OnnxModel) -> None:
    if not variants.nodes:
        raise _core.InputError(
            f"{quantised.name} has no quantised node between tensors that are named as in the model; "
            "give the float model that it was made from"
        )


def _stated_by(shop: Workshop, quantised: OnnxModel, variants: Unquantising) -> Lowering:
    quantisers = variants.quantisers()
    encodings = encodings_of_quantisers(quantised, quantisers)
    graph = quantised.proto.graph
    made = {name for name, node in producers(graph).items() if node.op_type in QUANTISERS}
    rounded = {node.input[0] for node in graph.node if node.op_type in QUANTISERS} - made
    if lacking := rounded - {quantisers[name].input[0] for name in encodings}:
        shop.setup.notes.append(
            f"the overrides lack {len(lacking)} encodings of {quantised.name}, such as that of "
            f"'{min(lacking)}': the model has no such tensor, or the scale is not fixed"
        )
    return Lowering(variants, encodings_text(encodings, shop.model))


def _calibrated(
    shop: Workshop, precision: str | None, options: Mapping[str, str]
) -> tuple[str, Variants, Lowering]:
    """Takes the quantised model from the simulator of that precision."""
    simulator = registry.simulator_of(precision)
    assert simulator
    with ExitStack() as stack:
        live = starting.start(simulator.name, shop.context(stack, shop.model, options))
    model = able_to_hold(live.encodings, shop.model)
    graph = live.graph if model is shop.model else _core.quantised(model.graph, live.encodings)
    assert graph
    quantised = model.sibling(from_core(graph, model, shop.pack))
    variants = Unquantising(model, quantised, shop.pack)
    _require_nodes(variants, quantised)
    return _core.precision_of(graph), variants, Lowering(variants, live.option_files()["encodings"])
