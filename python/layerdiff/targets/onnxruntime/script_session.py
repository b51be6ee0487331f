"""The part of run.py that drives ONNX Runtime, whatever the provider."""

import importlib
import os
from pathlib import Path
from typing import Any


def import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return importlib.import_module("onnxruntime")


def session_settings(options: dict[str, str]) -> tuple[Any, list[str]]:
    """Returns the settings and the disabled passes. The provider's own options stay in `options`."""
    ort = import_onnxruntime()
    settings = ort.SessionOptions()
    level = options.pop("optimization", "all").upper()
    level = "ORT_DISABLE_ALL" if level == "NONE" else f"ORT_ENABLE_{level}"
    settings.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    settings.intra_op_num_threads = int(options.pop("threads", 0))
    for key in [key for key in options if "." in key]:
        settings.add_session_config_entry(key, options.pop(key))
    return settings, options.pop("disable", "").split(",")


def run_session(
    model: Path,
    inputs: dict[str, Any],
    outputs: list[str],
    settings: Any,
    disabled: list[str],
    providers: Any = None,
) -> Any:
    ort = import_onnxruntime()
    session = ort.InferenceSession(
        model, settings, providers, disabled_optimizers=disabled, enable_fallback=0
    )
    session.disable_fallback()
    for provider, _ in providers or ():
        if provider not in session.get_providers():
            raise RuntimeError(f"{provider} did not start, and ONNX Runtime fell back to the CPU")
    for value in session.get_inputs():
        if "float16" in value.type:  # A converted model may take its inputs in another type.
            inputs[value.name] = inputs[value.name].astype("float16")
    return session.run(outputs, inputs)
