"""The part of run.py that drives OpenVINO."""

import importlib
import sys
from pathlib import Path
from typing import Any


def run(
    model: Path, inputs: dict[str, Any], outputs: list[str], variant: str, options: dict[str, str]
) -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # So that it sends nothing.
    core = importlib.import_module("openvino").Core()
    found = core.compile_model(model, variant.upper() or "CPU", options)(inputs)
    return [found[name] for name in outputs]
