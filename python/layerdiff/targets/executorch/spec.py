"""Registers ExecuTorch's runtime, and the reader of its ETDump."""

from __future__ import annotations

from pathlib import Path

from ...common import extras
from ...common.files import first_bytes
from ...contracts.dump import Dump
from ...contracts.live import Context
from ...contracts.target_spec import TargetSpec
from ...models.pytorch.kinds import EXPORTED_PROGRAM

_SIGNATURE_OFFSET = 8  # After the file's size, and FlatBuffers' offset of the root.


def _read_etdump(file: Path, context: Context | None) -> Dump | None:
    is_signed = first_bytes(file).startswith(b"ED", _SIGNATURE_OFFSET)
    if not is_signed and file.suffix.lower() not in (".etdp", ".etdump"):
        return None
    with extras.needed("executorch"):
        from . import etdump
    return etdump.open_etdump(file, context)


SPECS = [
    TargetSpec(
        name="executorch",
        summary="ExecuTorch's runtime, as :xnnpack or :portable, for a module",
        position=30,
        backend=f"{__package__}.backend:ExecuTorch",
        model_forms=(EXPORTED_PROGRAM,),
        wrong_form="ExecuTorch runs PyTorch programs, not ONNX models; "
        "call layerdiff.check(module, ...) from Python",
        version_key="executorch",
        dump_files={"ETDump": _read_etdump},
    )
]
