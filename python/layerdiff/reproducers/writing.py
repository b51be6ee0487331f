"""Writing a reproducer's folder, with the script and the attachments of its target."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..common.files import empty_folder, scratch_folder, write_bytes, write_text
from ..contracts.steps import PROGRAM_FILE, WEIGHTS_FILE, Steps
from ..contracts.target_spec import TargetSpec
from ..driving.describing import with_runtimes
from ..reports import ticket
from ..runs import reproducer_folder as layout
from ..tensor_files.numpy_files import npz_content
from .case import Case

# The parts of a script import from each other, and the first has the import from __future__.
_NEEDLESS_IMPORT = re.compile(r"^from (\.[\w.]*|__future__) import (\([^)]*\)|.*)\n", re.MULTILINE)


def _script(spec: TargetSpec | None) -> str:
    """One file that needs nothing of ours: the common part, and then the target's."""
    files = spec.script if spec else ()
    parts = [Path(__file__).with_name("script_main.py").read_text("utf-8")]
    parts += [_NEEDLESS_IMPORT.sub("", Path(file).read_text("utf-8")) for file in files]
    parts.append(f'if __name__ == "__main__":\n    sys.exit(main({"run" if files else None}))\n')
    return "\n\n".join(parts)


def write_steps(steps: Steps, folder: Path) -> Path:
    write_bytes(folder / WEIGHTS_FILE, npz_content(steps.weights))
    write_text(folder / PROGRAM_FILE, json.dumps(steps.document, indent=1) + "\n")
    return folder / PROGRAM_FILE


def _write_case(
    case: Case, manifest: dict[str, Any], spec: TargetSpec | None, folder: Path
) -> None:
    write_bytes(folder / layout.MODEL, case.model.SerializeToString())
    if case.target_model:
        write_bytes(folder / layout.TARGET_MODEL, case.target_model.SerializeToString())
    if case.original:
        translation = folder / (layout.TARGET_MODEL if case.target_model else layout.MODEL)
        file = case.original.file
        write_bytes(translation.with_suffix(f".{file.form}"), file.content)
    if case.steps:
        write_steps(case.steps, folder)
    write_bytes(folder / layout.INPUTS, npz_content(case.inputs))
    write_bytes(folder / layout.EXPECTED, npz_content(case.expected))
    write_bytes(folder / layout.ACTUAL, npz_content(case.actual))
    write_text(folder / layout.SCRIPT, _script(spec))
    write_text(folder / layout.MANIFEST, json.dumps(manifest, indent=1) + "\n")


def write(
    stack: ExitStack, case: Case, manifest: dict[str, Any], spec: TargetSpec | None, output: Path
) -> None:
    """`spec` is that of the target which the manifest names."""
    output = empty_folder(output).resolve()
    staging = tempfile.TemporaryDirectory(".partial", ".layerdiff-", output.parent)
    stage = Path(stack.enter_context(staging))
    attachments = spec.attachments if spec else {}
    if spec and spec.attach:
        copy = scratch_folder(stack)
        _write_case(case, manifest, spec, copy)
        if note := spec.attach(copy):
            manifest["notes"].append(note)
        for name in attachments:
            if (copy / name).exists():
                shutil.copyfile(copy / name, stage / name)
    _write_case(case, manifest, spec, stage)
    readme = ticket.readme(with_runtimes(manifest), os.listdir(stage), attachments)
    write_text(stage / layout.README, readme)
    for name in layout.files(attachments):
        if (stage / name).exists():
            (stage / name).replace(output / name)
