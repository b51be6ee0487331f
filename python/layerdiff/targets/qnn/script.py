"""The part of run.py that chooses Qualcomm's provider.

python run.py --saver       writes QNN Saver's files to ./saver_output
"""

import importlib
import sys
from pathlib import Path
from typing import Any

from ..onnxruntime.script_session import import_onnxruntime, run_session, session_settings


def run(
    model: Path, inputs: dict[str, Any], outputs: list[str], variant: str, options: dict[str, str]
) -> Any:
    settings, disabled = session_settings(options)
    ort, qnn = import_onnxruntime(), importlib.import_module("onnxruntime_qnn")
    ort.register_execution_provider_library("QNNExecutionProvider", qnn.get_library_path())
    options["backend_path"] = getattr(qnn, f"get_qnn_{variant or 'htp'}_path")()
    if "--saver" in sys.argv:
        options["qnn_saver_path"] = str(Path(qnn.get_library_path()).with_name("libQnnSaver.so"))
    devices = [d for d in ort.get_ep_devices() if d.ep_name == "QNNExecutionProvider"]
    settings.add_provider_for_devices(devices, options)
    return run_session(model, inputs, outputs, settings, disabled)
