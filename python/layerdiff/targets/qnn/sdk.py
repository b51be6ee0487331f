"""Where Qualcomm's SDK is, and how its tools are run on this host."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from ..._core import InputError

HOST = "x86_64-linux-clang"
HOW_TO_NAME = "set QNN_SDK_ROOT, or give -O sdk=FOLDER"


def find(options: Mapping[str, str]) -> Path | None:
    root = options.get("sdk") or os.environ.get("QNN_SDK_ROOT") or os.environ.get("QAIRT_SDK_ROOT")
    return Path(root).absolute() if root else None


def require(options: Mapping[str, str]) -> Path:
    if root := find(options):
        return root
    raise InputError(f"qnn-net-run needs Qualcomm's SDK: {HOW_TO_NAME}")


def tool(root: Path, name: str) -> Path:
    return root / "bin" / HOST / name


def command(root: Path, name: str, *arguments: object) -> list[str]:
    """A tool's command line, with the paths that the SDK's envsetup.sh sets."""
    settings = [f"QNN_SDK_ROOT={root}"]
    for key, folder in (("PYTHONPATH", "python"), ("LD_LIBRARY_PATH", HOST)):
        paths = filter(None, (str(root / "lib" / folder), os.environ.get(key)))
        settings.append(f"{key}={os.pathsep.join(paths)}")
    # `env` would take a program with "=" in its path for a setting, so a shell starts it.
    starter = ["sh", "-c", 'exec "$0" "$@"']
    return ["env", *settings, *starter, str(tool(root, name)), *map(str, arguments)]
