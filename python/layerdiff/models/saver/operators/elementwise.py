"""Functions of each element, and changes of type."""

from __future__ import annotations

from functools import partial
from typing import Any

from onnx import helper

from ...onnx.building import Inexpressible
from ..step import Rule, Step

_HARMLESS_THRESHOLD = 20  # Above its threshold, QNN's Softplus is x. Above this, so is any in fp32.


def _as(op: str, **attributes: Any) -> Rule:
    return lambda step: step.result(op, *step.operands(), **attributes)


def _after(first: str, second: str) -> Rule:
    return lambda step: step.result(second, step.inner(first, *step.operands()))


def _squared_difference(step: Step) -> None:
    difference = step.inner("Sub", *step.operands())
    step.result("Mul", difference, difference)


def _floor_div(step: Step) -> None:
    if not step.tensor(0).encoding and step.tensor(0).dtype.kind in "iu":
        raise Inexpressible("it divides integers")
    step.result("Floor", step.inner("Div", *step.operands()))


def _clamp(step: Step, low: float | None = None, high: float | None = None) -> None:
    x = step.operand(0)
    ends = step.number("min_value", low), step.number("max_value", high)
    step.result("Clip", x, *(step.constant(end, step.builder.dtype(x)) for end in ends))


def _elu(step: Step) -> None:
    step.result("Elu", step.operand(0), alpha=step.number("alpha", 1))


def _hard_sigmoid(step: Step) -> None:
    step.result(
        "HardSigmoid", step.operand(0), alpha=step.number("alpha"), beta=step.number("beta")
    )


def _softplus(step: Step) -> None:
    threshold = step.number("threshold", _HARMLESS_THRESHOLD)
    if step.number("beta", 1) != 1 or threshold < _HARMLESS_THRESHOLD:
        raise Inexpressible("it has its own beta or threshold")
    step.result("Softplus", step.operand(0))


def _is_inf(step: Step) -> None:
    negative, positive = step.integer("detect_negative", 1), step.integer("detect_positive", 1)
    step.result("IsInf", step.operand(0), detect_negative=negative, detect_positive=positive)


def _cast(step: Step) -> None:
    """It takes codes as plain integers."""
    (output,) = step.node.outputs
    to = helper.np_dtype_to_tensor_dtype(output.dtype)
    (result,) = step.principal("Cast", [step.codes(0)], 1, to=to)
    step.rename(result, output)


def _convert(step: Step) -> None:
    """Quantize, Dequantize and Convert all keep the real numbers."""
    step.require("dynamic_input_data")
    step.require("dynamic_output_data")
    source, (output,) = step.tensor(0), step.node.outputs
    if output.encoding:
        step.finish(step.operand(0), output, step.name)
    elif source.encoding:
        step.finish(step.builder.dequantise(step.codes(0), source.encoding, node=step.name), output)
    else:
        _cast(step)


# Each of these three is in the order of the values of the parameter `operation`.
_UNARY = {
    "Abs": _as("Abs"),
    "Asin": _as("Asin"),
    "Atan": _as("Atan"),
    "Ceil": _as("Ceil"),
    "Cos": _as("Cos"),
    "Exp": _as("Exp"),
    "Floor": _as("Floor"),
    "Log": _as("Log"),
    "Neg": _as("Neg"),
    "Not": _as("Not"),
    "Reciprocal": _as("Reciprocal"),
    "Round": _as("Round"),
    "Rsqrt": _after("Sqrt", "Reciprocal"),
    "Sign": _as("Sign"),
    "Sin": _as("Sin"),
    "SquareRoot": _as("Sqrt"),
}
_BINARY = {
    "Add": _as("Add"),
    "And": _as("And"),
    "Divide": _as("Div"),
    "Equal": _as("Equal"),
    "FloorDiv": _floor_div,
    "Fmod": _as("Mod", fmod=1),
    "Greater": _as("Greater"),
    "GreaterEqual": _as("GreaterOrEqual"),
    "Less": _as("Less"),
    "LessEqual": _as("LessOrEqual"),
    "Maximum": _as("Max"),
    "Minimum": _as("Min"),
    "Mod": _as("Mod"),
    "Multiply": _as("Mul"),
    "NotEqual": _after("Equal", "Not"),
    "Or": _as("Or"),
    "Power": _as("Pow"),
    "SquaredDifference": _squared_difference,
    "Subtract": _as("Sub"),
    "Xor": _as("Xor"),
}
_NEURONS: dict[str, Rule] = {
    "Elu": _elu,
    "Gelu": _as("Gelu"),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _as("HardSwish"),
    "Relu": _as("Relu"),
    "ReluMinMax": _clamp,
    "Sigmoid": _as("Sigmoid"),
    "ElementWiseSoftplus": _softplus,
    "Tanh": _as("Tanh"),
}


def _one_of(rules: dict[str, Rule], step: Step) -> None:
    step.choice("operation", list(rules.values()), None)(step)
    # Qualcomm's converters write these for every neuron, also where they mean nothing.
    step.ignore("alpha", "beta", "min_value", "max_value", "threshold")


RULES: dict[str, Rule] = {
    **{f"ElementWise{name}": rule for name, rule in (_UNARY | _BINARY).items()},
    **_NEURONS,
    "ElementWiseUnary": partial(_one_of, _UNARY),
    "ElementWiseBinary": partial(_one_of, _BINARY),
    "ElementWiseNeuron": partial(_one_of, _NEURONS),
    "ElementWiseSelect": _as("Where"),
    "Relu1": partial(_clamp, low=-1, high=1),
    "Relu6": partial(_clamp, low=0, high=6),
    "Prelu": _as("PRelu"),
    "IsNan": _as("IsNaN"),
    "IsInf": _is_inf,
    "Cast": _cast,
    **dict.fromkeys(("Quantize", "Dequantize", "Convert"), _convert),
}
