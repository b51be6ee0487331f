"""Registers Qualcomm's provider, qnn-net-run, and the folders that the latter writes.

The modules that read the converter's files are imported late, since they need onnx, which is slow.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ...contracts.backend import Arrays
from ...contracts.dump import Dump
from ...contracts.live import Context, Live
from ...contracts.model import Model
from ...contracts.raw_form import RawForm
from ...contracts.target_spec import TargetSpec
from ..onnxruntime.options import SAFE_OPTIONS, UNOPTIMISED
from ..onnxruntime.spec import SESSION_SCRIPT
from . import saver
from .chips import chip_named


def _script_arguments(
    target: str, options: dict[str, str], facts: Mapping[str, Any]
) -> tuple[str, dict[str, str]]:
    options = {"offload_graph_io_quantization": "0", **options}
    if "soc_model" in facts:
        options["soc_model"] = str(chip_named(facts["soc_model"]).soc_model)
    return target, options


def _start_net_run(target: str, context: Context) -> Live:
    from . import net_run

    return net_run.start(context)


def _read_results(folder: Path, context: Context | None) -> Dump | None:
    from . import graphs, output_tree

    if not graphs.has_results(folder):
        return None
    return output_tree.open_tree(folder, context)


def _input_forms(model: Model, options: Mapping[str, str]) -> dict[str, RawForm]:
    from . import intake

    return intake.forms_for_lists(model, options)


def _self_test(
    model: Path, inputs: Arrays, options: dict[str, str]
) -> AbstractContextManager[dict[str, str]]:
    from . import self_test

    return self_test.prepared(model, inputs, options)


SPECS = [
    TargetSpec(
        name="qnn",
        summary="Qualcomm's provider for ONNX Runtime, as :htp or :gpu",
        position=40,
        backend=f"{__package__}.provider:Qnn",
        switches=(UNOPTIMISED,),
        safe_options=SAFE_OPTIONS,  # It runs inside ONNX Runtime.
        profiles=dict.fromkeys(("", "htp"), "htp"),
        version_key="onnxruntime_qnn",
        script=(SESSION_SCRIPT, Path(__file__).with_name("script.py")),
        script_arguments=_script_arguments,
        attachments=saver.FILES,
        attach=saver.attach,
    ),
    TargetSpec(
        name="qnn-net-run",
        summary="Qualcomm's SDK, on this host or through adb",
        position=50,
        start=_start_net_run,
        verbatim=False,
        dump_folders={"a Result_0 from qnn-net-run": _read_results},
        input_forms=_input_forms,
        self_test=_self_test,
    ),
]
