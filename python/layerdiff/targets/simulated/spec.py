"""Registers the reference and the simulated formats."""

from functools import partial

from ...contracts.switch import Switch
from ...contracts.target_spec import REFERENCE, TargetSpec
from . import simulators

_POSITION = 70  # After the real targets.


def _floats(storage: str, summary: str) -> TargetSpec:
    return TargetSpec(
        name=f"sim:{storage}",
        summary=f"simulated: {summary}",
        position=_POSITION,
        start=partial(simulators.start_floats, storage),
        model_forms=(),
        simulates=storage,
        safe_options=("accumulator",),
        switches=[Switch("sum in fp32", {"accumulator": "fp32"}, ("accumulation",))],
    )


def _integers(
    variant: str, precision: str, weight_bits: int, activation_bits: int, summary: str
) -> TargetSpec:
    """A trace cannot start these. It holds too few samples to calibrate them as before."""
    return TargetSpec(
        name=f"sim:{variant}",
        summary=f"simulated: {summary}",
        position=_POSITION,
        start=partial(simulators.start_integers, weight_bits, activation_bits),
        model_forms=(),
        simulates=precision,
    )


SPECS = [
    TargetSpec(
        name=REFERENCE,
        summary="layerdiff's own interpreter in fp32, for capture and compare",
        position=_POSITION,
        start=simulators.start_reference,
        model_forms=(),
        safe_options=(),
    ),
    _floats("fp16", "fp16 storage; sums in fp32, or fp16 with --accumulator"),
    _floats("bf16", "bf16 storage, sums in fp32"),
    _integers("int8", "int8", 8, 8, "8-bit weights and activations"),
    _integers("w8a16", "int16", 8, 16, "8-bit weights, 16-bit activations"),
    _integers("w4a16", "int4", 4, 16, "4-bit weights, 16-bit activations"),
]
