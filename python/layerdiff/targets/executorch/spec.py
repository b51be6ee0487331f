"""Registers ExecuTorch's runtime, and the reader of its ETDump."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ...common import extras
from ...common.files import first_bytes
from ...contracts.dump import Dump
from ...contracts.live import Context
from ...contracts.model import Model
from ...contracts.target_spec import TargetSpec
from ...models.pytorch.kinds import EXPORTED_PROGRAM, LOWERED_PROGRAM, STEPS_SCRIPT

_SIGNATURE_OFFSET = 8  # After the file's size, and FlatBuffers' offset of the root.


def _read_etdump(file: Path, context: Context | None) -> Dump | None:
    is_signed = first_bytes(file).startswith(b"ED", _SIGNATURE_OFFSET)
    if not is_signed and file.suffix.lower() not in (".etdp", ".etdump"):
        return None
    with extras.needed("executorch"):
        from . import etdump
    return etdump.open_etdump(file, context)


def _for_qualcomm(context: Context) -> Model:
    with extras.needed("executorch"):
        from . import quantising
    return quantising.for_qualcomm(context)


_RUNTIME = TargetSpec(
    name="executorch",
    summary="ExecuTorch's runtime, as :xnnpack or :portable, for a module, a .pt2 or a .pte file",
    position=30,
    backend=f"{__package__}.backend:ExecuTorch",
    slow_imports=[f"{__package__}.programs", "executorch.runtime", "torchao.quantization"],
    model_forms=(EXPORTED_PROGRAM, LOWERED_PROGRAM),
    wrong_form="ExecuTorch runs PyTorch programs, not ONNX models; give a .pt2 file, or "
    "call layerdiff.check(module, ...) from Python",
    profiles={"": "xnnpack", "xnnpack": "xnnpack"},
    version_key="executorch",
    safe_options=("soc_model", "timeout"),
    dump_files={"ETDump": _read_etdump},
    script=[STEPS_SCRIPT, Path(__file__).with_name("script.py")],
)

_QUALCOMM = replace(
    _RUNTIME,
    name="executorch:qnn",
    summary="ExecuTorch's Qualcomm backend on the HTP or its emulator, for a module or a .pt2 file",
    position=29,  # It must be found before the spec of all variants.
    model_forms=(EXPORTED_PROGRAM,),
    wrong_form="executorch:qnn lowers a module or a .pt2 file itself; for a .pte file, give its "
    "ETRecord and an ETDump",
    convert=_for_qualcomm,
    verbatim=False,
    profiles={"qnn": "htp"},
    dump_files={},
)

SPECS = [_RUNTIME, _QUALCOMM]
