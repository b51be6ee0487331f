"""The files, flags and settings that qnn-net-run needs for a backend on a platform."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from ..._core import InputError
from .chips import chip_named

OPTIONS = (
    "model",
    "backend",
    "sdk",
    "platform",
    "soc_model",
    "hexagon",
    "precision_mode",
    "lpai_version",
    "direct_mode",
)
_HOST = "x86_64-linux-clang"
_BACKENDS = ("cpu", "gpu", "htp", "dsp", "lpai")
# The formats of tensors and of sums.
_GPU_MODES: dict[str, tuple[str | None, str | None]] = {
    "fp32": ("fp32", None),
    "fp16": ("fp16", "fp16"),
    "hybrid": ("fp16", "fp32"),
}
_DSP_HEXAGON = "66"  # The DSP backend is for this version only.
_SYSTEM_DSP_PATHS = (
    "/vendor/dsp/cdsp;/vendor/lib/rfsa/adsp;/system/lib/rfsa/adsp;/usr/lib/rfsa/adsp;/dsp"
)


def flag(options: Mapping[str, str], key: str, default: bool = False) -> bool:
    text = options.get(key, str(default)).lower()
    if text not in ("0", "1", "false", "true"):
        raise InputError(f"the option {key} is 0 or 1, not '{text}'")
    return text in ("1", "true")


class Deployment:
    def __init__(self, options: Mapping[str, str], on_device: bool) -> None:
        self.backend = options.get("backend", "htp").lower()
        if self.backend not in _BACKENDS:
            raise InputError(f"unknown backend '{self.backend}': use {', '.join(_BACKENDS)}")
        self.model = Path(options.get("model", ""))
        if self.model.suffix.lower() not in (".so", ".dlc", ".bin"):
            raise InputError(
                "qnn-net-run needs -O model=FILE: a model library (.so), a .dlc or a context binary (.bin)"
            )
        sdk = (
            options.get("sdk") or os.environ.get("QNN_SDK_ROOT") or os.environ.get("QAIRT_SDK_ROOT")
        )
        if not sdk:
            raise InputError(
                "qnn-net-run needs Qualcomm's SDK: set QNN_SDK_ROOT, or give -O sdk=FOLDER"
            )
        self.sdk = Path(sdk).absolute()
        self.platform = options.get("platform", "aarch64-android" if on_device else _HOST)
        self.is_context = self.model.suffix.lower() == ".bin"
        self._chip = chip_named(options["soc_model"]) if "soc_model" in options else None
        self._hexagon = self._hexagon_version(options.get("hexagon", ""))
        self._lpai = options.get("lpai_version", "v6")
        self._direct = flag(options, "direct_mode")
        self._mode = options.get("precision_mode")
        if self._mode and (self.backend != "gpu" or self._mode not in _GPU_MODES):
            raise InputError(
                f"precision_mode is for backend=gpu, and one of {', '.join(_GPU_MODES)}"
            )
        self.precision, self.accumulator = _GPU_MODES.get(self._mode or "", (None, None))
        if self._direct and (self.backend != "lpai" or self.platform == _HOST):
            raise InputError("direct_mode is for backend=lpai on a device")
        if self.backend == "lpai" and not self.is_context:
            raise InputError(
                "LPAI runs only context binaries; make one with qnn-context-binary-generator"
            )
        if self.platform != _HOST and (self.backend == "htp" or self._direct) and not self._hexagon:
            raise InputError(
                "the device's Hexagon version is needed: give -O soc_model=NAME or -O hexagon=v75"
            )
        self._library = f"libQnn{self.backend.title()}"
        self._dsp_folder = "adsp/" if self._direct else ""

    def _hexagon_version(self, option: str) -> str:
        """Such as "75". Empty if it is not known."""
        if stated := option.lower().removeprefix("v"):
            return stated
        if self.backend == "dsp":
            return _DSP_HEXAGON
        if self._chip and self._chip.htp_arch:
            return str(self._chip.htp_arch)
        return ""

    def files(self) -> dict[str, Path]:
        """Each file that is needed, by its name in the working folder.

        The model gets a fixed name, so that no flag has to hold the user's.
        """
        own = self.sdk / "lib" / self.platform
        files = {
            "qnn-net-run": self.sdk / "bin" / self.platform / "qnn-net-run",
            self._model_name: self.model,
        }
        libraries = []
        if self._model_name != "libmodel.so":
            libraries.append("libQnnSystem.so")
        if self._model_name == "model.dlc":
            libraries.append("libQnnModelDlc.so")
        if not self._direct:
            libraries.append(f"{self._library}.so")
            if self._has_settings:
                libraries.append(f"{self._library}NetRunExtensions.so")
        stubs, skeletons = ([], []) if self.platform == _HOST else self._remote_parts()
        files.update({name: own / name for name in (*libraries, *stubs)})
        return files | {self._dsp_folder + file.name: file for file in skeletons}

    def _remote_parts(self) -> tuple[list[str], list[Path]]:
        """The libraries that call the DSP, and those that run on it."""
        hexagon = self.sdk / "lib" / f"hexagon-v{self._hexagon}" / "unsigned"
        lpai = self.sdk / "lib" / f"lpai-{self._lpai}" / "unsigned"
        if self._direct:
            direct = f"libQnnNetRunDirectV{self._hexagon}"
            return [f"{direct}Stub.so"], [
                lpai / "libQnnLpai.so",
                lpai / "libQnnLpaiNetRunExtensions.so",
                hexagon / "libQnnHexagonSkel_dspApp.so",
                hexagon / f"{direct}Skel.so",
            ]
        if self.backend == "lpai":
            return ["libQnnLpaiStub.so"], [lpai / "libQnnLpaiSkel.so"]
        if self.backend in ("cpu", "gpu"):
            return [], []
        stem = f"{self._library}V{self._hexagon}"
        stubs = [f"{stem}Stub.so"]
        if self.backend == "htp" and not self.is_context:
            stubs.append("libQnnHtpPrepare.so")
        return stubs, [hexagon / f"{stem}Skel.so"]

    @property
    def _has_settings(self) -> bool:
        return bool(self._settings(""))

    @property
    def _model_name(self) -> str:
        suffix = self.model.suffix.lower()
        return "libmodel.so" if suffix == ".so" else f"model{suffix}"

    def _settings(self, graph: str) -> dict[str, Any]:
        if self._mode:
            return {"graph_names": [graph], "precision_mode": self._mode}
        if self.backend == "htp" and (self._chip or self._hexagon):
            device: dict[str, Any] = {}
            if self._chip:
                device["soc_model"] = self._chip.soc_model
            if self._hexagon:
                device["dsp_arch"] = f"v{self._hexagon}"
            return {"devices": [device]}
        if self.backend == "lpai":
            place = "x86" if self.platform == _HOST else "adsp"
            return {"lpai_backend": {"target_env": place, "enable_hw_ver": self._lpai}}
        return {}

    def configuration(self, folder: PurePosixPath, within: str, graph: str) -> dict[str, Any]:
        """The JSON files for one run, by name."""
        if not (settings := self._settings(graph)):
            return {}
        config: dict[str, Any] = {
            "backend_extensions": {
                "shared_library_path": f"{folder}/{self._dsp_folder}{self._library}NetRunExtensions.so",
                "config_file_path": f"{folder}/{within}/backend.json",
            }
        }
        if self._direct:
            config["context_configs"] = {"is_persistent_binary": True}
        return {"config.json": config, "backend.json": settings}

    def arguments(self, folder: PurePosixPath) -> list[str]:
        model = f"{folder}/{self._model_name}"
        flags = {
            "libmodel.so": ["--model", model],
            "model.dlc": ["--model", f"{folder}/libQnnModelDlc.so", "--dlc_path", model],
            "model.bin": ["--retrieve_context", model],
        }[self._model_name]
        if self._has_settings:
            flags += ["--config_file", "config.json"]
        if self._direct:
            flags.append("--direct_mode")
        return [
            f"{folder}/qnn-net-run",
            "--backend",
            f"{folder}/{self._dsp_folder}{self._library}.so",
            *flags,
        ]

    def library_paths(self, folder: PurePosixPath) -> dict[str, str]:
        if self.platform == _HOST:
            return {"LD_LIBRARY_PATH": f"{folder}:{self.sdk}/lib/{_HOST}"}
        if self._direct:  # FastRPC adds "adsp" to its path by itself.
            return {"LD_LIBRARY_PATH": f"{folder}:{folder}/adsp", "ADSP_LIBRARY_PATH": str(folder)}
        return {
            "LD_LIBRARY_PATH": str(folder),
            "ADSP_LIBRARY_PATH": f"{folder};{_SYSTEM_DSP_PATHS}",
        }
