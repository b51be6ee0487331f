"""A reproducer in memory and in its folder. docs/formats.md gives the layout."""

from __future__ import annotations

import io
import json
import tempfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx

from .._core import InputError
from .._files import read_json, readable, write_bytes, write_text
from .._options import Settings
from ..backends.base import Arrays
from ..dumps.numpy_files import npz_content

FORMAT, VERSION = "layerdiff-reproducer", 1
MANIFEST = "repro.json"
MODEL, TARGET_MODEL = "model.onnx", "target_model.onnx"
INPUTS, EXPECTED, ACTUAL = "inputs.npz", "expected.npz", "actual.npz"
SCRIPT, README = "run.py", "README.md"
SAVER = ("saver_output.c", "params.bin")
FILES = (MODEL, TARGET_MODEL, INPUTS, EXPECTED, ACTUAL, SCRIPT, README, *SAVER, MANIFEST)


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    target_model: onnx.ModelProto | None
    inputs: Arrays
    actual: Arrays
    """The target's outputs. If it was recorded, its other tensors too."""
    expected: Arrays = field(default_factory=dict)
    """The reference's outputs, under the target's names."""
    random: frozenset[str] = frozenset()
    """The inputs and weights that are no longer the user's."""

    @property
    def executed(self) -> onnx.ModelProto:
        return self.target_model or self.model


def write(case: Case, folder: Path, manifest: dict[str, Any]) -> None:
    """Writes all but the README."""
    write_bytes(folder / MODEL, case.model.SerializeToString())
    if case.target_model:
        write_bytes(folder / TARGET_MODEL, case.target_model.SerializeToString())
    for name, arrays in ((INPUTS, case.inputs), (EXPECTED, case.expected), (ACTUAL, case.actual)):
        write_bytes(folder / name, npz_content(arrays))
    write_bytes(folder / SCRIPT, Path(__file__).with_name("script.py").read_bytes())
    write_text(folder / MANIFEST, json.dumps(manifest, indent=1) + "\n")


def staging(folder: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=".layerdiff-", suffix=".partial", dir=folder.parent)


def read_manifest(folder: Path) -> tuple[dict[str, Any], Settings]:
    file = folder / MANIFEST
    if not file.exists():
        raise InputError(f"{folder} has no {MANIFEST}; make a reproducer with `layerdiff repro`")
    manifest = read_json(readable(file, "reproducer"), "reproducer")
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise InputError(f"{file} is not a layerdiff reproducer")
    try:
        if manifest["version"] > VERSION:
            raise InputError(
                f"{file} has format version {manifest['version']} and this release reads up to "
                f"{VERSION}; upgrade layerdiff"
            )
        manifest["target"] = str(manifest["target"]) if manifest["target"] else None
        manifest["options"] = {key: str(value) for key, value in manifest["options"].items()}
        manifest["private"] = list(manifest["private"])
        return manifest, Settings.from_stored(manifest["settings"])
    except (TypeError, AttributeError, KeyError) as error:
        raise InputError(f"{file} is damaged ({error!r}); copy it again") from None


def zipped(folder: Path, redacted: bool) -> bytes:
    private = read_manifest(folder)[0]["private"]
    if redacted and private:
        raise InputError(
            f"{folder} has your own values in '{private[0]}', so a redacted report cannot hold it; "
            "try `layerdiff repro --random`"
        )
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in FILES:
            if (folder / name).is_file() and not (folder / name).is_symlink():
                archive.writestr(f"reproducer/{name}", (folder / name).read_bytes())
    return content.getvalue()
