"""Has Qualcomm's Saver backend record a model, as an application would, and reads that back.

python benchmarks/saver_recording.py MODEL.onnx INPUTS.npz...    writes ./saver_output
"""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

PROVIDER = "QNNExecutionProvider"
SM8650 = "57"


def record(folder: Path, model: Any, *samples: Mapping[str, Any]) -> Path:
    """Saver writes to the working folder, once in a process. Returns its saver_output.c."""
    import onnx

    folder.mkdir(parents=True, exist_ok=True)
    fixed = onnx.ModelProto.FromString(model.SerializeToString())
    del fixed.graph.value_info[:]
    for value in fixed.graph.input:
        if value.name in samples[0]:
            kind, shape = value.type.tensor_type.elem_type, samples[0][value.name].shape
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, shape))
    onnx.save(fixed, folder / "model.onnx")
    for number, sample in enumerate(samples):
        np.savez(folder / f"{number}.npz", **sample)
    files = [f"{number}.npz" for number in range(len(samples))]
    command = [sys.executable, __file__, "model.onnx", *files]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return folder / "saver_output/saver_output.c"


def outputs_of(file: Path, graph: str | None = None, sample: int = 0) -> dict[str, Any]:
    """What layerdiff's reference computes from Saver's files alone."""
    from layerdiff import _core
    from layerdiff.contracts.model_format import OutsideEvaluator
    from layerdiff.models.saver.model import SaverModel

    outside = OutsideEvaluator()
    model = SaverModel(file, graph, "model", outside)
    return model.evaluate(_core.Interpreter(outside), model.samples[sample], model.outputs)


def main(model: str, *samples: str) -> None:
    import onnxruntime as ort
    import onnxruntime_qnn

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
