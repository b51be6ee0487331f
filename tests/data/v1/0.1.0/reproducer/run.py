"""Shows the fault with only NumPy and the target's runtime. Exits 1 while it is there.

python run.py               runs the target that repro.json names
python run.py OUTPUTS.npz   judges outputs that were computed elsewhere
python run.py --saver       writes QNN Saver's files to ./saver_output
"""

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent


def run(target: str, options: dict[str, str], outputs: list[str]) -> Any:
    model, inputs = HERE / "target_model.onnx", dict(np.load(HERE / "inputs.npz"))
    model = model if model.exists() else HERE / "model.onnx"
    runtime, _, variant = target.partition(":")
    if runtime == "openvino":
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # So that it sends nothing.
        core = importlib.import_module("openvino").Core()
        found = core.compile_model(model, variant.upper() or "CPU", options)(inputs)
        return [found[name] for name in outputs]

    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    ort = importlib.import_module("onnxruntime")
    settings = ort.SessionOptions()
    level = options.pop("optimization", "all").upper()
    level = "ORT_DISABLE_ALL" if level == "NONE" else f"ORT_ENABLE_{level}"
    settings.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    settings.intra_op_num_threads = int(options.pop("threads", 0))
    disabled = options.pop("disable", "").split(",")
    for key in [key for key in options if "." in key]:
        settings.add_session_config_entry(key, options.pop(key))
    providers = None
    if runtime == "qnn":
        qnn = importlib.import_module("onnxruntime_qnn")
        ort.register_execution_provider_library("QNNExecutionProvider", qnn.get_library_path())
        options["backend_path"] = getattr(qnn, f"get_qnn_{variant or 'htp'}_path")()
        if "--saver" in sys.argv:
            options["qnn_saver_path"] = str(
                Path(qnn.get_library_path()).with_name("libQnnSaver.so")
            )
        devices = [d for d in ort.get_ep_devices() if d.ep_name == "QNNExecutionProvider"]
        settings.add_provider_for_devices(devices, options)
    else:
        providers = [(variant, options)]
    session = ort.InferenceSession(model, settings, providers, disabled_optimizers=disabled)
    types = {value.name: value.type for value in session.get_inputs()}
    inputs = {k: x.astype("float16") if "float16" in types[k] else x for k, x in inputs.items()}
    return session.run(outputs, inputs)


def error(expected: Any, found: Any) -> float:
    """The relative L2 error; infinite for another shape or pattern of NaN and Inf."""
    if expected.shape != found.shape:
        return np.inf
    x, y = expected.astype(np.longdouble), found.astype(np.longdouble)
    finite = np.isfinite(x) & np.isfinite(y)
    if not np.array_equal(x[~finite], y[~finite], equal_nan=True):
        return np.inf
    return float(np.linalg.norm(x[finite] - y[finite]) / (np.linalg.norm(x[finite]) or 1))


def main() -> int:
    runtime = json.loads((HERE / "repro.json").read_bytes())["runtime"]
    expected, actual = (np.load(HERE / name) for name in ("expected.npz", "actual.npz"))
    if sys.argv[1:] not in ([], ["--saver"]):
        found = [np.load(sys.argv[1])[name] for name in expected]
    elif runtime:
        found = run(runtime["target"], runtime["options"], list(expected))
    else:
        print("No runtime to run: these are the recorded outputs. See `layerdiff replay`.")
        found = [actual[name] for name in expected]
    errors = [error(expected[name], y) for name, y in zip(expected, found, strict=True)]
    reported = max(error(expected[name], actual[name]) for name in expected)
    fails = max(errors) > min(reported / 2, 0.1)
    print("FAIL" if fails else "PASS", f"relative error {max(errors):.3g}; reported {reported:.3g}")
    return int(fails)


if __name__ == "__main__":
    sys.exit(main())
