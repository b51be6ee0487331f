"""What a trace or a reproducer, which may come from a stranger, is allowed to start.

Options can name libraries and files to write, so only those listed here are taken from a file.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

import onnx

from .._core import InputError
from ..importers.onnx_outside import subgraphs

_TARGETS = re.compile(r"(onnxruntime|openvino|qnn)(:[\w.]+)?|sim:(fp16|bf16)|reference")
_VALUE = re.compile(r"[\w,.+-]*")

SESSION_KEYS = (
    "session.disable_prepacking",
    "session.disable_quant_qdq",
    "session.disable_double_qdq_remover",
    "session.disable_aot_function_inlining",
    "session.enable_quant_qdq_cleanup",
    "session.qdqisint8allowed",
    "session.qdq_matmulnbits_accuracy_level",
    "session.set_denormal_as_zero",
    "session.x64quantprecision",
    "optimization.disable_specified_optimizers",
    "optimization.enable_gelu_approximation",
    "optimization.enable_cast_chain_elimination",
    "mlas.enable_gemm_fastmath_arm64_bfloat16",
)
_OPTIONS = {
    *SESSION_KEYS,
    *("optimization", "threads", "disable", "timeout", "accumulator", "precision"),
    *("soc_model", "htp_arch", "vtcm_mb", "enable_htp_fp16_precision", "htp_performance_mode"),
    *("htp_graph_finalization_optimization_mode", "offload_graph_io_quantization"),
    *("device_id", "use_tf32", "prefer_nhwc", "cudnn_conv_algo_search"),
    *("trt_fp16_enable", "trt_bf16_enable", "trt_int8_enable"),
    *(
        "inference_precision_hint",
        "execution_mode_hint",
        "performance_hint",
        "inference_num_threads",
    ),
    *("dynamic_quantization_group_size", "kv_cache_precision"),
}


def is_admitted(target: str) -> bool:
    return bool(_TARGETS.fullmatch(target))


def harmless(options: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in options.items() if k.lower() in _OPTIONS and _VALUE.fullmatch(v)}


def admitted(
    target: str | None, stored: Mapping[str, str], given: Mapping[str, str], notes: list[str]
) -> tuple[str | None, dict[str, str]]:
    """A file's target, or None for its recorded tensors, and its options with the user's."""
    if target is None or not is_admitted(target):
        if target:
            notes.append(f"{target} was not run; name it with --target to run it")
        return None, dict(given)
    options = harmless(stored) | dict(given)
    if dropped := stored.keys() - options.keys():
        notes.append(
            f"options that a file may not set were left out; give them with -O: {', '.join(sorted(dropped))}"
        )
    return target, options


def require_no_code(graph: onnx.GraphProto | onnx.FunctionProto) -> None:
    for node in graph.node:
        if node.op_type == "EPContext":
            raise InputError(f"the node '{node.name}' holds compiled code, which is never replayed")
        for inner in subgraphs(node):
            require_no_code(inner)
