"""Finding the JSON that describes a converted model.

A DLC's own format is private, so only the SDK's tool reads it.
"""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from ..._core import InputError
from ...common import system
from ...common.files import first_bytes, readable
from ...contracts.live import with_last_lines
from . import net_json, sdk
from .backend_choice import flag
from .net_json import Net

_TOOL = "qairt-dlc-to-json"
_TOOL_SECONDS = 3600
_ZIP_SIGNATURE = b"PK\x03\x04"


def is_dlc(file: Path) -> bool:
    return file.suffix.lower() == ".dlc"


def find(
    options: Mapping[str, str], *sources: Path | None, notes: list[str] | None = None
) -> Net | None:
    """By the option `net_json`, else by the option `model`, else beside one of the `sources`.

    If a DLC in `model` cannot be read, that is a note if there are `notes`, and else an error.
    """
    if named := options.get("net_json"):
        file = readable(named, "converter's file")
        if is_dlc(file) or first_bytes(file).startswith(_ZIP_SIGNATURE):
            return _of_dlc(file, options)
        return net_json.read(file)
    converted = Path(options["model"]) if options.get("model") else None
    if not converted or not is_dlc(converted):
        return net_json.find(None, converted, *sources)
    # A file beside the source model is the older converter's, whose layouts are not the DLC's.
    try:
        return _of_dlc(converted, options)
    except InputError as error:
        if beside := net_json.find(None, converted):
            return beside
        if notes is None:
            raise
        notes.append(f"{error}. Until then its encodings are unknown")
        return None


def _of_dlc(dlc: Path, options: Mapping[str, str]) -> Net:
    readable(dlc, "DLC")
    root = sdk.find(options)
    by_hand = shlex.join([_TOOL, "-i", str(dlc), "-o", f"{dlc.stem}.json"])
    remedy = f"run `{by_hand}` where it works, and give that file as net_json"
    if root is None:
        raise InputError(
            f"only the SDK's {_TOOL} can read {dlc.name}: {sdk.HOW_TO_NAME}, or {remedy}"
        )
    if not sdk.tool(root, _TOOL).is_file():
        raise InputError(f"{sdk.tool(root, _TOOL)} is needed to read {dlc.name}; {remedy}")
    if flag(options, "dry_run"):
        raise InputError(f"a dry run does not read {dlc.name}; {remedy}")
    found = _translated(root, dlc.absolute(), dlc.stat().st_mtime_ns)
    if isinstance(found, str):
        raise InputError(with_last_lines(found, f"{_TOOL} could not read {dlc.name}; {remedy}"))
    return found


@lru_cache(maxsize=1)
def _translated(root: Path, dlc: Path, _modified: int) -> Net | str:
    """The description, or else what the tool printed. An input list needs it a second time."""
    with tempfile.TemporaryDirectory(prefix="layerdiff-") as folder:
        file = Path(folder, "dlc.json")
        command = sdk.command(root, _TOOL, "-i", dlc, "-o", file)
        exit_code, output = system.run_command(command, _TOOL_SECONDS)
        if exit_code != 0 or not file.is_file():
            return output
        return replace(net_json.read(file), file=dlc)
