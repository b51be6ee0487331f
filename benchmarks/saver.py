"""Round trips: a model, Qualcomm's Saver backend, layerdiff's reader, and the model's outputs again.

python benchmarks/saver.py FOLDER [NAME]...

Each FOLDER/NAME has a model.onnx and a real.npz, as benchmarks/models.py writes them.
"""

from __future__ import annotations

import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime.quantization.execution_providers.qnn import qnn_preprocess_model

import layerdiff
from emulator import for_qnn
from layerdiff import _core
from layerdiff.contracts.model_format import OutsideEvaluator
from layerdiff.models.onnx.model import OnnxModel
from saver_recording import outputs_of, record


def by_onnxruntime(model: onnx.ModelProto, inputs: dict[str, Any], optimised: bool) -> Any:
    settings = ort.SessionOptions()
    if not optimised:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), settings).run(None, inputs)[0]


def by_reference(model: onnx.ModelProto, inputs: dict[str, Any]) -> Any:
    """With the same kernels on both sides, no code is rounded otherwise by chance."""
    outside, output = OutsideEvaluator(), model.graph.output[0].name
    loaded = OnnxModel(model, "model", outside)
    return loaded.evaluate(_core.Interpreter(outside), inputs, [output])[output]


def decibels(expected: Any, found: Any) -> str:
    noise = np.sum((expected.astype(np.float64) - found) ** 2)
    return (
        f"{10 * np.log10(np.sum(expected.astype(np.float64) ** 2) / noise):.1f} dB"
        if noise
        else "exact"
    )


def round_trip(title: str, model: onnx.ModelProto, inputs: dict[str, Any], folder: Path) -> None:
    file = record(folder, model, inputs)
    expected = by_onnxruntime(model, inputs, optimised=False)
    found = outputs_of(file)[model.graph.output[0].name]
    print(
        f"{title}: read back {decibels(expected, found)},",
        f"and {decibels(by_reference(model, inputs), found)} against the reference on the model;",
        f"ONNX Runtime's optimiser {decibels(expected, by_onnxruntime(model, inputs, True))}",
    )
    for kind, source, given in (("Saver's files", file, None), ("the model", model, inputs)):
        result = layerdiff.check(source, "qnn:htp", given)
        findings = Counter(f"{f.op} {f.kind}" for f in result.findings)
        unchecked = sum(layer.status == "unchecked" for layer in result.layers)
        print(f"    {kind}: {result.verdict}, {unchecked} unchecked", dict(findings), flush=True)


def main(folder: Path, names: list[str]) -> None:
    for name in names or ("resnet50", "minilm"):
        source, inputs = folder / name / "model.onnx", dict(np.load(folder / name / "real.npz"))
        with tempfile.TemporaryDirectory() as scratch:
            round_trip(f"{name} float", onnx.load(source), inputs, Path(scratch, "float"))
            # ONNX Runtime's recipe. Without it, each Erf is left to the CPU and splits the graph.
            fused = Path(scratch, "fused.onnx")
            model = onnx.load(
                fused if qnn_preprocess_model(source, fused, fuse_layernorm=True) else source
            )
            for activations in ("QUInt16", "QUInt8"):
                quantised = for_qnn(model, inputs, activations)
                round_trip(f"{name} {activations}", quantised, inputs, Path(scratch, activations))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
