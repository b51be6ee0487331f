"""Quantising a program as Qualcomm's ExecuTorch examples do, on the user's samples."""

from __future__ import annotations

import contextlib
import io
import os

import torch

from ..._core import InputError
from ...common import extras
from ...contracts.live import Context
from ...contracts.model import Model
from ...models.pytorch.model import ProgramModel
from ...models.pytorch.program import Program, exporting, returning
from .script import DEFAULT_SOC

_QUANTISED = {"int8": "use_8a8w", "w8a16": "use_16a8w"}
"""The names that the backend has for the precisions."""


def for_qualcomm(context: Context) -> Model:
    """The model itself, unless the option `precision` asks for codes."""
    model, precision = context.model, context.options.get("precision", "fp16")
    if "QNN_SDK_ROOT" not in os.environ:  # ExecuTorch would start to download the SDK.
        raise InputError(
            "executorch:qnn needs Qualcomm's SDK: source its bin/envsetup.sh, which sets "
            "QNN_SDK_ROOT and LD_LIBRARY_PATH"
        )
    if precision not in ("fp16", *_QUANTISED):
        raise InputError(f"precision is one of fp16, {', '.join(_QUANTISED)}, not '{precision}'")
    with exporting("import ExecuTorch's Qualcomm backend"):
        schema = extras.load("executorch.backends.qualcomm.serialization.qc_schema", "executorch")
    chips, soc = schema.QcomChipset.__members__, context.options.get("soc_model", DEFAULT_SOC)
    if soc.upper() not in chips:
        raise InputError(f"soc_model is one of {', '.join(list(chips)[1:])}, not '{soc}'")
    if "precision" not in context.options:
        return model
    if not isinstance(model, ProgramModel) or model.program.is_quantised:
        raise InputError(f"{model.name} is quantised or lowered already, so leave out precision")
    if precision not in _QUANTISED:
        return model

    program = model.program
    # The quantiser prints each operator that it leaves in float.
    with exporting("quantise the program"), contextlib.redirect_stdout(io.StringIO()):
        backend = extras.load("executorch.backends.qualcomm.quantizer.quantizer", "executorch")
        pt2e = extras.load("torchao.quantization.pt2e.quantize_pt2e", "executorch")
        quantiser = backend.QnnQuantizer(soc_model=chips[soc.upper()])
        quantiser.set_default_quant_config(
            backend.QuantDtype[_QUANTISED[precision]], is_conv_per_channel=True
        )
        results = program.original.graph_signature.user_outputs
        module = returning(program.original, results[: len(results) - len(program.extra)]).module()
        prepared = pt2e.prepare_pt2e(module, quantiser)
        for sample in context.samples():
            arguments = tuple(program.flat_arguments(model.tensors_of(sample)))
            prepared(*arguments)
        exported = torch.export.export(pt2e.convert_pt2e(prepared), arguments)
        quantised = Program(exported, list(program.inputs), list(program.outputs))
    return model.derived(quantised, f"{model.name} in {precision}")
