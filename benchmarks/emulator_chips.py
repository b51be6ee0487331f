"""What Qualcomm's emulator makes of a float convolution as each chip.

python benchmarks/emulator_chips.py 30 57 93

Prints each soc_model with the SQNR against the CPU in dB, or "refused". The provider is called
directly, so this is a check of layerdiff's table of chips.
"""

import multiprocessing
import sys

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_qnn as qnn

_PROVIDER = "QNNExecutionProvider"
_MODEL = """<ir_version: 8, opset_import: ["": 17]>
g (float[1,3,8,8] x) => (float[1,8,6,6] y) { y = Conv(x, w) }"""
_ONLY_FATAL = 4


def measure(soc_model: str) -> str:
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(_MODEL)
    weights = random.standard_normal((8, 3, 3, 3), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    inputs = {"x": random.standard_normal((1, 3, 8, 8), np.float32)}
    (exact,) = ort.InferenceSession(model.SerializeToString()).run(None, inputs)
    ort.set_default_logger_severity(_ONLY_FATAL)
    ort.register_execution_provider_library(_PROVIDER, qnn.get_library_path())
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    devices = [device for device in ort.get_ep_devices() if device.ep_name == _PROVIDER]
    settings = {"backend_path": qnn.get_qnn_htp_path(), "soc_model": soc_model}
    options.add_provider_for_devices(devices, settings)
    try:
        (actual,) = ort.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    except ort.capi.onnxruntime_pybind11_state.Fail:
        return "refused"
    return f"{20 * np.log10(np.linalg.norm(exact) / np.linalg.norm(actual - exact)):.0f}"


if __name__ == "__main__":
    # Each chip gets a process of its own, so that none inherits the emulator of another.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for number in sys.argv[1:]:
            print("soc_model", number, pool.apply(measure, [number]), flush=True)
