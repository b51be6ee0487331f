"""Has Qualcomm's Saver backend record a model, as an application would.

python benchmarks/saver_recording.py MODEL.onnx INPUTS.npz...    writes ./saver_output
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import onnxruntime_qnn

PROVIDER = "QNNExecutionProvider"
SM8650 = "57"


def main(model: str, *samples: str) -> None:
    library = Path(onnxruntime_qnn.get_library_path())
    ort.register_execution_provider_library(PROVIDER, str(library))
    settings = ort.SessionOptions()
    settings.add_provider_for_devices(
        [device for device in ort.get_ep_devices() if device.ep_name == PROVIDER],
        {
            "backend_path": onnxruntime_qnn.get_qnn_htp_path(),
            "qnn_saver_path": str(library.with_name("libQnnSaver.so")),
            "soc_model": SM8650,
            "offload_graph_io_quantization": "0",
        },
    )
    session = ort.InferenceSession(model, settings)
    for sample in samples:
        session.run(None, dict(np.load(sample)))


if __name__ == "__main__":
    main(*sys.argv[1:])
