"""The backend, the chip and the versions that the options of qnn-net-run come to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..._core import InputError
from . import sdk
from .chips import CHIPS, emulated_chip, stated_chip

OPTIONS = (
    "backend",
    "platform",
    "soc_model",
    "hexagon",
    "precision_mode",
    "lpai_version",
    "lpai_target_env",
    "direct_mode",
    "dsp_path",
)
_BACKENDS = ("cpu", "gpu", "htp", "dsp", "lpai")
# The formats of tensors and of sums.
_GPU_MODES: dict[str, tuple[str | None, str | None]] = {
    "fp32": ("fp32", None),
    "fp16": ("fp16", "fp16"),
    "hybrid": ("fp16", "fp32"),
}
_DSP_HEXAGON = "66"  # The DSP backend is for this version only.
_USUAL_LPAI = "v6"


def flag(options: Mapping[str, str], key: str, default: bool = False) -> bool:
    text = options.get(key, str(default)).lower()
    if text not in ("0", "1", "false", "true"):
        raise InputError(f"the option {key} is 0 or 1, not '{text}'")
    return text in ("1", "true")


def _one_of(options: Mapping[str, str], key: str, allowed: Sequence[str], default: str) -> str:
    text = options.get(key, default).lower()
    if text not in allowed:
        raise InputError(f"unknown {key} '{text}': use {', '.join(allowed)}")
    return text


class BackendChoice:
    def __init__(self, options: Mapping[str, str], notes: list[str]) -> None:
        self.backend = _one_of(options, "backend", _BACKENDS, "htp")
        self.platform = options.get(
            "platform", "aarch64-android" if "device" in options else sdk.HOST
        )
        self.on_host = self.platform == sdk.HOST
        self.is_simulated = self.on_host and self.backend in ("htp", "dsp", "lpai")
        self.chip = stated_chip(options.get("soc_model"))
        self.hexagon = options.get("hexagon", "").lower().removeprefix("v")
        """Such as "75". Empty if it is not known."""
        if self.on_host and self.backend == "htp" and not self.chip:
            self.chip = emulated_chip(self.hexagon)
            notes.append(f"the HTP is simulated as an {self.chip.name}; -O soc_model names another")
        if not self.hexagon and self.backend == "dsp":
            self.hexagon = _DSP_HEXAGON
        elif not self.hexagon and self.chip and self.chip.htp_arch:
            self.hexagon = str(self.chip.htp_arch)
        self.is_sa8797 = bool(self.chip and self.chip.soc_model == CHIPS["SA8797"].soc_model)
        """Qualcomm's tutorial for it departs from the others."""

        self.is_direct = flag(options, "direct_mode")
        self.lpai = options.get("lpai_version") or (self.chip and self.chip.lpai) or _USUAL_LPAI
        self._lpai_place = _one_of(
            options, "lpai_target_env", ("adsp", "arm", "x86"), "x86" if self.on_host else "adsp"
        )
        usual_path = "adsp" if self.is_sa8797 else "parent"
        self.path_ends_in_adsp = (
            _one_of(options, "dsp_path", ("adsp", "parent"), usual_path) == "adsp"
        )
        self._gpu_mode = options.get("precision_mode")
        self.precision, self.accumulator = _GPU_MODES.get(self._gpu_mode or "", (None, None))
        self._check()

    def _check(self) -> None:
        if self._gpu_mode and (self.backend != "gpu" or self._gpu_mode not in _GPU_MODES):
            raise InputError(
                f"precision_mode is for backend=gpu, and one of {', '.join(_GPU_MODES)}"
            )
        if self.is_direct and (self.backend != "lpai" or self.on_host):
            raise InputError("direct_mode is for backend=lpai on a device")
        if not self.on_host and (self.backend == "htp" or self.is_direct) and not self.hexagon:
            raise InputError(
                "the device's Hexagon version is needed: give -O soc_model=NAME or -O hexagon=v75"
            )

    @property
    def lack_of_fp16(self) -> str | None:
        return self.chip.lack_of_fp16 if self.chip and self.backend == "htp" else None

    def settings(self, graph: str) -> dict[str, Any]:
        """What the backend's extensions library is to be told."""
        if self._gpu_mode:
            return {"graph_names": [graph], "precision_mode": self._gpu_mode}
        if self.backend == "htp":
            device: dict[str, Any] = {}
            if self.chip:
                device["soc_model"] = self.chip.soc_model
            if self.hexagon:
                device["dsp_arch"] = f"v{self.hexagon}"
            return {"devices": [device]}
        if self.backend == "lpai":
            return {"lpai_backend": {"target_env": self._lpai_place, "enable_hw_ver": self.lpai}}
        return {}
