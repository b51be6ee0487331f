"""For `layerdiff selftest`: converts its model with the user's SDK, and describes the SDK and the device."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ..._core import InputError, TargetError
from ...common.files import empty_folder, write_text
from ...contracts.backend import Arrays
from ...contracts.live import with_last_lines
from ...inputs import input_list
from . import devices, sdk
from .backend_choice import BackendChoice, flag
from .user_config import EXTENSIONS, UserConfig

_TOOL_SECONDS, _QUESTION_SECONDS = 600, 30
_DEVICE_QUESTIONS = (
    "uname -a; id; cat /etc/os-release",
    "getprop ro.soc.model; getprop ro.build.version.release",
    "cat /sys/devices/soc0/machine /sys/devices/soc0/soc_id",
    "ls -l /dev/*rpc* /usr/share/fastrpc; ps -A | grep -i rpc",
    # Only the lines of the DSP's loader and of QNN, since a log holds much that is private.
    "(logcat -d; journalctl -b --no-pager) | grep -i -E 'fastrpc|dsprpc|qnn' | tail -n 200",
)


@contextmanager
def prepared(model: Path, inputs: Arrays, options: dict[str, str]) -> Iterator[dict[str, str]]:
    folder, root = model.parent, sdk.require(options)
    if "keep" in options or flag(options, "dry_run"):
        raise InputError("the self-test takes neither keep nor dry_run")
    choice = BackendChoice(UserConfig(options.get("config_file")).completed(options), [])
    _describe_sdk(root, choice, folder)
    try:
        converted = options.get("model") or str(_convert(root, choice, model, inputs))
        extra = {"model": converted, "keep": str(folder / "runs")}
        dlcs = sorted(folder.glob("*.dlc"))
        if choice.backend == "lpai" and dlcs:  # The binary has no JSON of its own.
            extra["net_json"] = str(dlcs[-1])
        yield extra | options
    finally:
        if "device" in options:
            _describe_device(options, folder)


def _convert(root: Path, choice: BackendChoice, model: Path, inputs: Arrays) -> Path:
    """To a DLC, which is quantised if the backend has no floats. LPAI needs a context binary."""
    folder = model.parent

    def run(tool: str, *arguments: object, made: Path) -> Path:
        command = sdk.command(root, tool, *arguments)
        exit_code, output = devices.run_logged(command, _TOOL_SECONDS, folder / devices.LOG)
        if exit_code != 0 or not made.is_file():
            message = (
                f"the SDK's {tool} failed. Run this in the SDK's Python environment, or convert the "
                f"report's {model.name} yourself and give it as -O model=FILE"
            )
            raise TargetError(with_last_lines(output, message))
        return made

    dlc = folder / "model.dlc"
    run("qairt-converter", "--input_network", model, "--output_path", dlc, made=dlc)
    if choice.backend in ("dsp", "lpai") or choice.lack_of_fp16:
        listing = input_list.write(empty_folder(folder / "calibration"), [inputs], {})
        write_text(listing, listing.read_text().replace(":=", f":={listing.parent}/"))
        quantised = folder / "model_quantised.dlc"
        flags = ["--input_dlc", dlc, "--input_list", listing, "--output_dlc", quantised]
        dlc = run("qairt-quantizer", *flags, made=quantised)
    if choice.backend != "lpai":
        return dlc
    libraries = root / "lib" / sdk.HOST
    settings, config = folder / "lpai.json", folder / "lpai_config.json"
    extensions = {
        "shared_library_path": str(libraries / "libQnnLpaiNetRunExtensions.so"),
        "config_file_path": str(settings),
    }
    write_text(settings, json.dumps(choice.settings("")))
    write_text(config, json.dumps({EXTENSIONS: extensions}))
    return run(
        "qnn-context-binary-generator",
        *("--backend", libraries / "libQnnLpai.so", "--dlc_path", dlc, "--config_file", config),
        *("--binary_file", "model", "--output_dir", folder),
        made=folder / "model.bin",
    )


def _describe_sdk(root: Path, choice: BackendChoice, folder: Path) -> None:
    """Its version, and the names and sizes of its programs and libraries. None of them is copied."""
    with suppress(OSError):
        shutil.copyfile(root / "sdk.yaml", folder / "sdk.yaml")
    patterns = [
        f"{kind}/{name}/*" for kind in ("bin", "lib") for name in (sdk.HOST, choice.platform)
    ]
    patterns += ["lib/hexagon-*/*/*", "lib/lpai-*/*/*"]
    files = sorted({file for pattern in patterns for file in root.glob(pattern) if file.is_file()})
    lines = [f"{file.stat().st_size:>12} {file.relative_to(root)}" for file in files]
    platforms = " ".join(sorted(path.name for path in root.glob("lib/*")))
    write_text(folder / "sdk.txt", "\n".join([str(root), platforms, *lines, ""]))


def _describe_device(options: Mapping[str, str], folder: Path) -> None:
    """Its answers go into the log of commands."""
    device = devices.connect(options, folder, _QUESTION_SECONDS, dry_run=False)
    with suppress(TargetError, InputError):
        for question in _DEVICE_QUESTIONS:
            device.ask(question)
