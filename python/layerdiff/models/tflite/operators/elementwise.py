"""Operators that work on each element by itself."""

from __future__ import annotations

import math

from ai_edge_litert.schema_py_generated import ActivationFunctionType as Activation

from ...onnx.building import Inexpressible
from ..step import Rule, Step, same_as

_LIMITS = {Activation.RELU_N1_TO_1: (-1, 1), Activation.RELU6: (0, 6)}


def _clipped(step: Step, x: str, low: float, high: float) -> str:
    return step.add("Clip", x, step.like(x, low), step.like(x, high))


def fused_activation(step: Step, result: str) -> str:
    activation = step.option("fusedActivationFunction", Activation.NONE)
    if activation == Activation.NONE:
        return result
    if activation == Activation.RELU:
        return step.add("Relu", result)
    if activation in _LIMITS:
        return _clipped(step, result, *_LIMITS[activation])
    raise Inexpressible(
        "its fused activation is no clamp, and kernels differ in what they make of it"
    )


def _clamp(low: float, high: float) -> Rule:
    return Rule(lambda step: _clipped(step, step.operand(), low, high))


def _squared(step: Step, x: str) -> str:
    return step.add("Mul", x, x)


def _gelu(step: Step) -> str:
    form = "tanh" if step.option("approximate", False) else "none"
    return step.add("Gelu", step.operand(), approximate=form)


def _floor_mod(step: Step) -> str:
    """The result has the divisor's sign. ONNX has that for integers only."""
    x, y = step.operands()
    if not step.result.is_float:
        return step.add("Mod", x, y)
    rest, zero = step.add("Mod", x, y, fmod=1), step.like(x, 0)
    signs = step.add("Mul", step.add("Sign", rest), step.add("Sign", y))
    return step.add("Where", step.add("Less", signs, zero), step.add("Add", rest, y), rest)


def _floor_div(step: Step) -> str:
    x, y = step.operands()
    if step.result.is_float:
        return step.add("Floor", step.add("Div", x, y))
    return step.add("Div", step.add("Sub", x, step.add("Mod", x, y)), y)


def _atan2(step: Step) -> str:
    y, x = step.operands()
    zero = step.like(x, 0)
    at_origin = step.add("And", step.add("Equal", x, zero), step.add("Equal", y, zero))
    angle = step.add("Atan", step.add("Where", at_origin, zero, step.add("Div", y, x)))
    is_below = step.add("Less", y, zero)
    turn = step.add("Where", is_below, step.like(x, -math.pi), step.like(x, math.pi))
    return step.add("Where", step.add("Less", x, zero), step.add("Add", angle, turn), angle)


def _select(step: Step) -> str:
    """The first SELECT lets a condition of one axis choose whole rows."""
    condition, yes, no = step.operands()
    if step.rank(0) == 1 and step.rank(1) > 1:
        condition = step.add("Unsqueeze", condition, step.constant(range(1, step.rank(1))))
    return step.add("Where", condition, yes, no)


def _sum(step: Step) -> str:
    total, *others = step.operands()
    for other in others:
        total = step.add("Add", total, other)
    return total


RULES = {
    "ABS": same_as("Abs"),
    "ADD": same_as("Add"),
    "ADD_N": Rule(_sum),
    "ATAN2": Rule(_atan2),
    "BITWISE_XOR": same_as("BitwiseXor"),
    "CAST": Rule(lambda step: step.cast(step.builder.as_held(step.tensor(0)), step.result.dtype)),
    "CEIL": same_as("Ceil"),
    "COS": same_as("Cos"),
    # The quantisers that are added around every rule are all that these three do.
    "DENSIFY": Rule(Step.operand),
    "DEQUANTIZE": Rule(Step.operand),
    "QUANTIZE": Rule(Step.operand),
    "DIV": same_as("Div"),
    "ELU": same_as("Elu"),
    "EQUAL": same_as("Equal"),
    "EXP": same_as("Exp"),
    "FLOOR": same_as("Floor"),
    "FLOOR_DIV": Rule(_floor_div),
    "FLOOR_MOD": Rule(_floor_mod),
    "GELU": Rule(_gelu),
    "GREATER": same_as("Greater"),
    "GREATER_EQUAL": same_as("GreaterOrEqual"),
    "HARD_SWISH": same_as("HardSwish"),
    "LEAKY_RELU": Rule(
        lambda step: step.add("LeakyRelu", step.operand(), alpha=step.option("alpha", 0.0))
    ),
    "LESS": same_as("Less"),
    "LESS_EQUAL": same_as("LessOrEqual"),
    "LOG": same_as("Log"),
    "LOGICAL_AND": same_as("And"),
    "LOGICAL_NOT": same_as("Not"),
    "LOGICAL_OR": same_as("Or"),
    "LOGISTIC": same_as("Sigmoid"),
    "MAXIMUM": same_as("Max"),
    "MINIMUM": same_as("Min"),
    "MUL": same_as("Mul"),
    "NEG": same_as("Neg"),
    "NOT_EQUAL": Rule(lambda step: step.add("Not", step.add("Equal", *step.operands()))),
    "POW": same_as("Pow"),
    "PRELU": same_as("PRelu"),
    "RELU": same_as("Relu"),
    "RELU6": _clamp(0, 6),
    "RELU_0_TO_1": _clamp(0, 1),
    "RELU_N1_TO_1": _clamp(-1, 1),
    "ROUND": same_as("Round"),
    "RSQRT": Rule(lambda step: step.add("Reciprocal", step.add("Sqrt", step.operand()))),
    "SELECT": Rule(_select),
    "SELECT_V2": same_as("Where"),
    "SIGN": same_as("Sign"),
    "SIN": same_as("Sin"),
    "SQRT": same_as("Sqrt"),
    "SQUARE": Rule(lambda step: _squared(step, step.operand())),
    "SQUARED_DIFFERENCE": Rule(lambda step: _squared(step, step.add("Sub", *step.operands()))),
    "SUB": same_as("Sub"),
    "TANH": same_as("Tanh"),
}
