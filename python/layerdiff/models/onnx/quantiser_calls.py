"""A choice of nodes as the arguments of ONNX Runtime's quantisers and of the fp16 converters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import onnx

STATIC, DYNAMIC = "quantize_static", "quantize_dynamic"
IN_BLOCKS, BNB4 = "MatMulNBitsQuantizer", "MatMulBnb4Quantizer"
_TO_FP16 = "convert_float_to_float16"


class Call(NamedTuple):
    tool: str
    arguments: str
    """Python, in ASCII."""
    nodes: list[str]
    """Those that the arguments name."""
    notes: tuple[str, ...] = ()


def excluding(tool: str, nodes: Iterable[str]) -> Call:
    names = list(dict.fromkeys(nodes))
    return Call(tool, f"nodes_to_exclude={names!a}", names)


def static(nodes: list[str], graph: onnx.GraphProto) -> Call:
    call = excluding(STATIC, nodes)
    if any(n.name in nodes and n.op_type in ("Conv", "ConvTranspose", "Gemm") for n in graph.node):
        note = (
            f"run what {STATIC} makes with disabled_optimizers=['WeightBiasQuantization'], "
            "or ONNX Runtime may quantise an excluded Conv or Gemm as it loads the model"
        )
        return call._replace(notes=(note,))
    return call


def blocking(names: list[str], are_joined: bool) -> Call:
    """`are_joined` says that one of the nodes reads the result of another."""
    note = (
        f"a converter may cast to fp16 and back between listed nodes; OnnxModel.{_TO_FP16} "
        "in onnxruntime.transformers removes those casts"
    )
    return Call(_TO_FP16, f"node_block_list={names!a}", names, (note,) if are_joined else ())


def in_blocks(promoted: list[str], raised: list[str]) -> list[Call]:
    """That quantiser has one width, so a second pass over its result makes the 8-bit nodes."""
    first = excluding(IN_BLOCKS, promoted + raised)
    if not raised:
        return [first]
    second = excluding(IN_BLOCKS, promoted)
    return [first, second._replace(arguments=f"bits=8, {second.arguments}")]


class Override(NamedTuple):
    bits: int
    signed: bool
    axis: int | None
    """That of the scales, for weights that have several."""


def with_overrides(call: Call, tensors: Mapping[str, Override]) -> Call:
    def entry(override: Override) -> str:
        kind = f"QuantType.Q{'' if override.signed else 'U'}Int{override.bits}"
        axis = "" if override.axis is None else f", 'axis': {override.axis}"
        return f"[{{'quant_type': {kind}{axis}}}]"

    if not tensors:
        return call
    entries = ", ".join(f"{name!a}: {entry(override)}" for name, override in tensors.items())
    options = f"extra_options={{'TensorQuantOverrides': {{{entries}}}}}"
    return call._replace(arguments=f"{call.arguments}, {options}")
