"""The files, flags and paths that qnn-net-run needs for a backend on a platform."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from ..._core import InputError
from . import backend_choice, op_packages, sdk
from .backend_choice import BackendChoice, flag
from .user_config import EXTENSIONS, UserConfig, merged

OPTIONS = (
    "model",
    "sdk",
    *backend_choice.OPTIONS,
    "signed",
    "signed_dir",
    "skeleton_dir",
    "config_file",
    "op_packages",
    "device_options",
)
_SYSTEM_DSP_PATHS = (
    "/vendor/dsp/cdsp;/vendor/lib/rfsa/adsp;/system/lib/rfsa/adsp;/usr/lib/rfsa/adsp;/dsp"
)
_FASTRPC_FOLDER, _FASTRPC_SERVICE = "/usr/share/fastrpc", "fastrpc-rm"


class Deployment:
    def __init__(self, options: Mapping[str, str], notes: list[str]) -> None:
        self._notes = notes
        self.user = UserConfig(options.get("config_file"))
        self.choice = choice = BackendChoice(self.user.completed(options), notes)
        self.model = Path(options.get("model", ""))
        if self.model.suffix.lower() not in (".so", ".dlc", ".bin"):
            raise InputError(
                "qnn-net-run needs -O model=FILE: a model library (.so), a .dlc or a context binary (.bin)"
            )
        self.sdk = sdk.require(options)
        self.is_context = self.model.suffix.lower() == ".bin"
        if choice.backend == "lpai" and not self.is_context:
            raise InputError(
                "LPAI runs only context binaries; make one with qnn-context-binary-generator"
            )
        self.packages = op_packages.parse(options.get("op_packages", ""), "device" in options)
        self._library = f"libQnn{choice.backend.title()}"
        self._extensions = f"{self._library}NetRunExtensions.so"

        lpai_on_device = choice.backend == "lpai" and not choice.on_host
        in_adsp = choice.is_direct or (lpai_on_device and choice.path_ends_in_adsp)
        self._dsp_folder = "adsp/" if in_adsp else ""
        self._backend_folder = "adsp/" if choice.is_direct else ""
        self._device_options = self._merged_device_options(
            options.get("device_options", ""),
            {"device_id": "0"}
            if lpai_on_device and choice.is_sa8797 and not choice.is_direct
            else {},
        )
        self._signed_dir = options.get("signed_dir")
        usually_signed = lpai_on_device and (
            choice.is_sa8797 or (self.sdk / "lib" / f"lpai-{choice.lpai}" / "signed").is_dir()
        )
        self.is_signed = flag(options, "signed", usually_signed or bool(self._signed_dir))

        uses_dsp = not choice.on_host and choice.backend in ("htp", "lpai")
        on_its_linux = uses_dsp and choice.is_sa8797 and "android" not in choice.platform
        self.service = _FASTRPC_SERVICE if on_its_linux else None
        """A process that must be running on the device."""
        usual_folder = _FASTRPC_FOLDER if on_its_linux and choice.backend == "htp" else ""
        self._skeleton_dir = options.get("skeleton_dir", usual_folder)

    def _merged_device_options(self, text: str, ours: dict[str, str]) -> str:
        theirs = {}
        for entry in filter(None, map(str.strip, text.split(";"))):
            key, _, value = entry.partition(":")
            if not key or not value:
                raise InputError(f"device_options takes KEY:VALUE;..., not '{entry}'")
            theirs[key.strip()] = value.strip()
        return ";".join(f"{k}:{v}" for k, v in merged(theirs, ours, self._notes).items())

    def files(self) -> dict[str, Path]:
        """Each file that is needed, by its name in the working folder.

        The model gets a fixed name, so that no flag has to hold the user's.
        """
        choice = self.choice
        files = {
            "qnn-net-run": self.sdk / "bin" / choice.platform / "qnn-net-run",
            self._model_name: self.model,
        }
        libraries = self._stubs()
        if self._model_name != "libmodel.so":
            libraries.append("libQnnSystem.so")
        if self._model_name == "model.dlc":
            libraries.append("libQnnModelDlc.so")
        if not choice.is_direct:
            libraries.append(f"{self._library}.so")
            if self._has_settings:
                libraries.append(self._extensions)
        files.update({name: self.sdk / "lib" / choice.platform / name for name in libraries})
        files.update({self._dsp_folder + file.name: file for file in self.dsp_libraries()})
        if own := self.user.own_library(self._extensions):
            files[self._backend_folder + self._extensions] = own
        if clashes := files.keys() & self.packages.files.keys():
            raise InputError(f"the op package {min(clashes)} is named like one of ours; rename it")
        return files | self.user.files | self.packages.files

    def installed(self) -> dict[PurePosixPath, Path]:
        """The files that the device looks for outside the working folder, by their paths there."""
        libraries = [*self.dsp_libraries(), *self.packages.for_dsp] if self._skeleton_dir else []
        return {PurePosixPath(self._skeleton_dir, file.name): file for file in libraries}

    def _stubs(self) -> list[str]:
        """The libraries that call the DSP."""
        choice = self.choice
        if choice.on_host or choice.backend in ("cpu", "gpu"):
            return []
        if choice.is_direct:
            return [f"libQnnNetRunDirectV{choice.hexagon}Stub.so"]
        if choice.backend == "lpai":
            return ["libQnnLpaiStub.so"]
        stub = f"{self._library}V{choice.hexagon}Stub.so"
        compiles = choice.backend == "htp" and not self.is_context
        return [stub, "libQnnHtpPrepare.so"] if compiles else [stub]

    def dsp_libraries(self) -> list[Path]:
        """The libraries that run on the DSP."""
        choice = self.choice
        hexagon, lpai = f"hexagon-v{choice.hexagon}", f"lpai-{choice.lpai}"
        if choice.on_host or choice.backend in ("cpu", "gpu"):
            return []
        if choice.is_direct:
            return [
                self._dsp_library("libQnnLpai.so", lpai),
                self._dsp_library(self._extensions, lpai),
                self._dsp_library("libQnnHexagonSkel_dspApp.so", hexagon, lpai),
                self._dsp_library(f"libQnnNetRunDirectV{choice.hexagon}Skel.so", hexagon, lpai),
            ]
        if choice.backend == "lpai":
            return [self._dsp_library("libQnnLpaiSkel.so", lpai)]
        return [self._dsp_library(f"{self._library}V{choice.hexagon}Skel.so", hexagon)]

    def _dsp_library(self, name: str, *folders: str) -> Path:
        """The first of the SDK's `folders` is its own. A signed copy may lie in any of them."""
        if not self.is_signed:
            return self.sdk / "lib" / folders[0] / "unsigned" / name
        if self._signed_dir:
            return Path(self._signed_dir, name)
        places = [self.sdk / "lib" / folder / "signed" / name for folder in folders]
        return next((place for place in places if place.exists()), places[0])

    @property
    def _has_settings(self) -> bool:
        return bool(self.choice.settings("") or self.user.settings)

    @property
    def _model_name(self) -> str:
        suffix = self.model.suffix.lower()
        return "libmodel.so" if suffix == ".so" else f"model{suffix}"

    def configuration(self, folder: PurePosixPath, within: str, graph: str) -> dict[str, Any]:
        """The JSON files for one run, by name."""
        config: dict[str, Any] = {}
        files = {}
        if self._has_settings:
            ours = self.choice.settings(graph)
            if self.user.graph_names():
                ours.pop("graph_names", None)
            files["backend.json"] = merged(self.user.settings, ours, self._notes)
            config[EXTENSIONS] = {
                "shared_library_path": f"{folder}/{self._backend_folder}{self._extensions}",
                "config_file_path": f"{folder}/{within}/backend.json",
            }
        if self.choice.is_direct:
            config["context_configs"] = {"is_persistent_binary": True}
        if config := merged(self.user.config, config, self._notes):
            files["config.json"] = config
        return files

    def arguments(self, folder: PurePosixPath) -> list[str]:
        model = f"{folder}/{self._model_name}"
        flags = {
            "libmodel.so": ["--model", model],
            "model.dlc": ["--model", f"{folder}/libQnnModelDlc.so", "--dlc_path", model],
            "model.bin": ["--retrieve_context", model],
        }[self._model_name]
        if self._has_settings or self.user.config:
            flags += ["--config_file", "config.json"]
        if self.packages.flag:
            flags += ["--op_packages", self.packages.flag]
        if self._device_options:
            flags += ["--device_options", self._device_options]
        if self.choice.is_direct:
            flags.append("--direct_mode")
        backend = f"{folder}/{self._backend_folder}{self._library}.so"
        return [f"{folder}/qnn-net-run", "--backend", backend, *flags]

    def library_paths(self, folder: PurePosixPath) -> dict[str, str]:
        if self.choice.on_host:
            return {"LD_LIBRARY_PATH": f"{folder}:{self.sdk}/lib/{sdk.HOST}"}
        own = f"{folder}:{folder}/adsp" if self.choice.is_direct else str(folder)
        dsp = f"{folder};{_SYSTEM_DSP_PATHS}"
        if self._dsp_folder:  # On some devices, FastRPC adds "adsp" to the path by itself.
            dsp = f"{folder}/adsp" if self.choice.path_ends_in_adsp else str(folder)
        return {"LD_LIBRARY_PATH": own, "ADSP_LIBRARY_PATH": dsp}
