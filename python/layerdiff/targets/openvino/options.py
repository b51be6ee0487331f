"""Our options as OpenVINO's properties."""

from __future__ import annotations

from collections.abc import Iterable

from ..._core import InputError
from ...contracts.switch import Switch

PRECISION_HINT = "INFERENCE_PRECISION_HINT"
_HINTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}
_MODES = ("PERFORMANCE_HINT", "EXECUTION_MODE_HINT")  # Their values are in capitals too.

PASSES = {"snippets": ("SNIPPETS_MODE", "DISABLE"), "low_precision": ("LP_TRANSFORMS_MODE", "NO")}
"""The rewrites that the CPU plug-in can leave out, each with its property, which it does not list:
the fusion of elementwise nodes, and the running of quantised nodes on integers."""

SWITCHES = (
    Switch(
        "compute in fp32",
        {"precision": "fp32"},
        ("precision", "low_precision", "accumulation", "overflow", "failure"),
    ),
    Switch(
        "leave activations unquantised", {"dynamic_quantization_group_size": "0"}, ("MatMulNBits",)
    ),
    Switch("turn its optional passes off", {"disable": ",".join(PASSES)}, ("defect",)),
)

SAFE_OPTIONS = (
    "timeout",
    "precision",
    "disable",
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
    config |= {key: config[key].upper() for key in _MODES if key in config}
    disabled = config.pop("DISABLE", "").split(",")
    return config | without(filter(None, disabled))


def without(passes: Iterable[str]) -> dict[str, str]:
    names = list(passes)
    if unknown := set(names) - PASSES.keys():
        raise InputError(f"OpenVINO can disable {' and '.join(PASSES)}, not '{min(unknown)}'")
    return dict(PASSES[name] for name in names)
