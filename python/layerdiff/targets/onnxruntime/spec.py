"""Registers ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ...contracts.target_spec import CallLog, TargetSpec
from .options import SAFE_OPTIONS, UNOPTIMISED, WIDE_PAIR_SUMS

SESSION_SCRIPT = Path(__file__).with_name("script_session.py")


def _record(log: CallLog) -> AbstractContextManager[None]:
    from . import recording  # onnxruntime is slow to import.

    return recording.listening(log)


def _script_arguments(
    target: str, options: dict[str, str], facts: Mapping[str, Any]
) -> tuple[str, dict[str, str]]:
    return f"onnxruntime:{facts['provider']}", options


SPECS = [
    TargetSpec(
        name="onnxruntime",
        summary="ONNX Runtime, on the CPU or as :PROVIDER",
        position=10,
        backend=f"{__package__}.backend:OnnxRuntime",
        child_environment={"ORT_DISABLE_TELEMETRY": "1"},
        profiles=dict.fromkeys(("", "cpu", "cpuexecutionprovider"), "onnxruntime"),
        version_key="onnxruntime",
        switches=(WIDE_PAIR_SUMS, UNOPTIMISED),
        safe_options=SAFE_OPTIONS,
        record=_record,
        script=(SESSION_SCRIPT, Path(__file__).with_name("script.py")),
        script_arguments=_script_arguments,
    )
]
