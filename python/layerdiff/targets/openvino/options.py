"""Our options as OpenVINO's properties."""

from __future__ import annotations

from ..._core import InputError

PRECISION_HINT = "INFERENCE_PRECISION_HINT"
_HINTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}

SAFE_OPTIONS = (
    "timeout",
    "precision",
    "device_id",
    "inference_precision_hint",
    "execution_mode_hint",
    "performance_hint",
    "inference_num_threads",
    "dynamic_quantization_group_size",
    "kv_cache_precision",
)


def properties(options: dict[str, str]) -> dict[str, str]:
    config = {key.upper(): value for key, value in options.items()}
    if hint := config.pop("PRECISION", config.get(PRECISION_HINT)):
        if hint not in (*_HINTS, *_HINTS.values()):
            raise InputError(f"OpenVINO's precision is one of {', '.join(_HINTS)}, not '{hint}'")
        config[PRECISION_HINT] = _HINTS.get(hint, hint)
    return config
