"""The options of ONNX Runtime. The safe ones name no file and no library."""

from ...contracts.switch import Switch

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

SAFE_OPTIONS = (
    *SESSION_KEYS,
    # Ours.
    "optimization",
    "threads",
    "disable",
    "timeout",
    # The CUDA and TensorRT providers'.
    "device_id",
    "use_tf32",
    "prefer_nhwc",
    "cudnn_conv_algo_search",
    "trt_fp16_enable",
    "trt_bf16_enable",
    "trt_int8_enable",
    # The OpenVINO provider's.
    "device_type",
    "precision",
    # The Core ML provider's, in lower case.
    "modelformat",
    "mlcomputeunits",
    "requirestaticinputshapes",
    "enableonsubgraphs",
    "allowlowprecisionaccumulationongpu",
    # The XNNPACK provider's.
    "intra_op_num_threads",
    # The QNN provider's.
    "soc_model",
    "htp_arch",
    "vtcm_mb",
    "enable_htp_fp16_precision",
    "htp_performance_mode",
    "htp_graph_finalization_optimization_mode",
    "offload_graph_io_quantization",
)

LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",  # From version 1.23.
    "all": "ORT_ENABLE_ALL",
}
"""ONNX Runtime's name for each value of `optimization`."""

UNOPTIMISED = Switch("turn the optimiser off", {"optimization": "none"}, ("defect", "failure"))

WIDE_PAIR_SUMS = Switch(
    "make both operands unsigned", {"session.x64quantprecision": "1"}, ("saturation",)
)
