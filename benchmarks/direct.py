"""Running a model on a runtime without layerdiff, to establish what is true of it."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray

Feeds = Mapping[str, NDArray[Any]]
Outputs = list[NDArray[Any]]

SM8650 = "57"  # The chip that layerdiff has the emulator imitate.


def showing(model: onnx.ModelProto, tensors: Iterable[str]) -> onnx.ModelProto:
    """With these as further outputs."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    shown = {value.name for value in copy.graph.output}
    copy.graph.output.extend(onnx.ValueInfoProto(name=n) for n in tensors if n not in shown)
    return copy


def _quiet_options() -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = 4
    return options


def on_onnxruntime(model: Path | bytes, feeds: Feeds, optimise: bool = True) -> Outputs:
    options = _quiet_options()
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return list(ort.InferenceSession(model, options).run(None, dict(feeds)))


def on_openvino(model: Path | bytes, feeds: Feeds, precision: str | None) -> tuple[Outputs, str]:
    """Also returns the format that it computed in, whose default depends on the CPU."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # So that it sends nothing.
    import openvino

    core = openvino.Core()
    hint = "INFERENCE_PRECISION_HINT"
    config = {hint: precision.replace("fp", "f")} if precision else {}
    compiled = core.compile_model(core.read_model(model), "CPU", config)
    read = {name for port in compiled.inputs for name in port.get_names()}
    results = compiled({name: x for name, x in feeds.items() if name in read})
    used = compiled.get_property(hint).get_type_name()
    outputs = [np.array(results[i]) for i in range(len(compiled.outputs))]
    return outputs, {"f32": "fp32", "f16": "fp16"}.get(used, used)


def _htp_session(file: Path, feeds: Feeds, options: Any) -> Any:
    """On Qualcomm's emulator, which needs static shapes."""
    import onnxruntime_qnn

    model = onnx.load(file)
    for value in model.graph.input:
        if value.name in feeds:
            kind = value.type.tensor_type.elem_type
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, feeds[value.name].shape))
    provider = "QNNExecutionProvider"
    if all(device.ep_name != provider for device in ort.get_ep_devices()):
        ort.register_execution_provider_library(provider, onnxruntime_qnn.get_library_path())
    settings = {
        "backend_path": onnxruntime_qnn.get_qnn_htp_path(),
        "soc_model": SM8650,
        "offload_graph_io_quantization": "0",
    }
    devices = [device for device in ort.get_ep_devices() if device.ep_name == provider]
    options.add_provider_for_devices(devices, settings)
    return ort.InferenceSession(model.SerializeToString(), options)


def on_htp(file: Path, feeds: Feeds) -> Outputs:
    return list(_htp_session(file, feeds, _quiet_options()).run(None, dict(feeds)))


def on_target(target: str, file: Path, feeds: Feeds) -> tuple[Outputs, str]:
    """By the zoo's name for it. Also returns the float format that it computed in."""
    if target.startswith("openvino"):
        return on_openvino(file, feeds, target.partition("-")[2] or None)
    if target == "htp":
        return on_htp(file, feeds), "fp16"
    return on_onnxruntime(file, feeds), "fp32"


def htp_takes_all(file: Path, feeds: Feeds) -> bool:
    """Whether the model loads if no node may fall back to the CPU."""
    options = _quiet_options()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        _htp_session(file, feeds, options)
    except Exception as error:
        if "fallback to CPU" not in str(error):
            raise
        return False
    return True


def sqnr(expected: Outputs, actual: Outputs) -> float:
    """Of the worst output, in dB. Another shape, or a stray NaN or Inf, is minus infinity."""
    worst = np.inf
    for x, y in zip(expected, actual, strict=True):
        x, y = x.astype(np.float64), y.astype(np.float64)
        finite = np.isfinite(x)
        if x.shape != y.shape or not np.array_equal(finite, np.isfinite(y)):
            return -np.inf
        if noise := np.sum((x[finite] - y[finite]) ** 2):
            with np.errstate(divide="ignore"):
                worst = min(worst, 10 * np.log10(np.sum(x[finite] ** 2) / noise))
    return float(worst)
