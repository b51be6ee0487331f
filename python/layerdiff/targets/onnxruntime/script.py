"""The part of run.py that chooses one of ONNX Runtime's own providers."""

from pathlib import Path
from typing import Any

from .script_session import run_session, session_settings


def run(
    model: Path, inputs: dict[str, Any], outputs: list[str], variant: str, options: dict[str, str]
) -> Any:
    settings, disabled = session_settings(options)
    return run_session(model, inputs, outputs, settings, disabled, [(variant, options)])
