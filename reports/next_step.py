"""The command to type after a verdict."""

from __future__ import annotations

import shlex
from typing import Any

_Json = dict[str, Any]

_TUNABLE = ("fp16", "int16", "int8", "int4")
_BEYOND_PRECISION = ("branch_cut", "length")


def next_step(result: _Json, lead: _Json | None) -> str | None:
    """`lead` is the finding that the summary explains."""
    environment = result["environment"]
    if environment.get("redacted") or not result["budget"]:
        return None
    if "evaluator" in environment:  # Only a graph of the reference's operators can be edited.
        return None
    command = environment.get("command")
    if _is_for_tune(result, lead):
        if command:
            return str(environment["tune_command"]) if environment.get("tune_command") else None
        return 'layerdiff.tune(model, target, inputs, output="tuned.onnx"), with the same arguments'
    if lead is None or lead["kind"] not in ("defect", "conversion"):
        return None
    if not command:
        layer = "" if lead is result["findings"][0] else f", layer={lead['layer']!r}"
        return f'check with out="run", then layerdiff.repro("run", output="repro"{layer})'
    if any(word.partition("=")[0] == "--out" for word in shlex.split(command)):
        return None  # The command itself ends by naming the reproducer's.
    return f"{command} --out run; {repro_command(result, lead, 'run')}"


def offers_tune(result: _Json, lead: _Json) -> bool:
    return next_step(result, lead) is not None and _is_for_tune(result, lead)


def repro_command(result: _Json, lead: _Json, run: str) -> str:
    layer = [] if lead is result["findings"][0] else ["--layer", lead["layer"]]
    folder = f"./{run}" if run.startswith("-") else run  # Or it would be read as a flag.
    return shlex.join(["layerdiff", "repro", folder, *layer, "-o", "repro"])


def _is_for_tune(result: _Json, lead: _Json | None) -> bool:
    environment, precision = result["environment"], result["precision"] or {}
    # `tune` needs a float model to start from, and a target that it can run.
    has_float_source = (
        precision.get("source") != "model"
        or "target_model" in environment
        or environment.get("simulated")
    )
    can_run = "recorded_on" not in environment and not result.get("steps")
    can_run = can_run and environment.get("takes_onnx", True)
    if not (has_float_source and can_run and precision.get("format") in _TUNABLE):
        return False
    if lead is None:
        return bool(result["spread"])
    return lead["kind"] == "precision" and lead["cause"]["id"] not in _BEYOND_PRECISION
