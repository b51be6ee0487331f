"""A reproducer's folder, as `replay` and the HTML report read it. docs/formats.md gives the layout."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .._core import InputError
from ..common.files import read_json, readable
from ..contracts.steps import PROGRAM_FILE, WEIGHTS_FILE
from ..driving import registry
from ..driving.describing import is_known_target, version_keys, with_runtimes
from ..reports import redaction, ticket
from .settings import Settings

FORMAT, VERSION = "layerdiff-reproducer", 1
MANIFEST = "repro.json"
MODEL, TARGET_MODEL = "model.onnx", "target_model.onnx"
INPUTS, EXPECTED, ACTUAL = "inputs.npz", "expected.npz", "actual.npz"
SCRIPT, README = "run.py", "README.md"


def files(attachments: Iterable[str]) -> list[str]:
    """All that a reproducer may have. The manifest is written last, and marks the folder as whole."""
    return [
        MODEL,
        TARGET_MODEL,
        PROGRAM_FILE,
        WEIGHTS_FILE,
        INPUTS,
        EXPECTED,
        ACTUAL,
        SCRIPT,
        README,
        *attachments,
        MANIFEST,
    ]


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


def _redacted_files(folder: Path, manifest: dict[str, Any], present: list[str]) -> dict[str, str]:
    """The text of the files that tell of the user's run."""
    if manifest["private"]:
        raise InputError(
            f"{folder} has your own values in '{manifest['private'][0]}', so a redacted report "
            "cannot hold it; try `layerdiff repro --random`"
        )
    public = redaction.redacted_manifest(manifest, is_known_target, version_keys())
    readme = ticket.readme(with_runtimes(public), present, registry.attachments())
    return {MANIFEST: json.dumps(public, indent=1) + "\n", README: readme}


def zipped(folder: Path, redacted: bool) -> bytes:
    manifest, _ = read_manifest(folder)
    present = [
        name
        for name in files(registry.attachments())
        if (folder / name).is_file() and not (folder / name).is_symlink()
    ]
    replaced = _redacted_files(folder, manifest, present) if redacted else {}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in present:
            data = replaced.get(name) or (folder / name).read_bytes()
            archive.writestr(f"reproducer/{name}", data)
    return content.getvalue()
