"""Trained models on Qualcomm's HTP emulator: healthy, and with a planted fault.

python benchmarks/emulator.py FOLDER, after benchmarks/models.py has filled FOLDER.
"""

from __future__ import annotations

import logging
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

import layerdiff


def for_qnn(model: onnx.ModelProto, inputs: dict[str, Any], activations: str) -> onnx.ModelProto:
    """ONNX Runtime's recipe for QNN. Convolutions get signed weights with a scale per channel."""
    samples = iter([inputs])

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, Any] | None:
            return next(samples, None)

    logging.getLogger().setLevel(logging.ERROR)
    convolutions = any(node.op_type == "Conv" for node in model.graph.node)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "qdq.onnx")
        onnx.save(model, source)
        config = get_qnn_qdq_config(
            source,
            Reader(),
            activation_type=quantization.QuantType[activations],
            weight_type=quantization.QuantType["QInt8" if convolutions else "QUInt8"],
            per_channel=convolutions,
        )
        quantization.quantize(source, target, config)
        return onnx.load(target)


def scaled(model: onnx.ModelProto, ending: str, factor: float) -> onnx.ModelProto:
    """A copy in which the constants whose names end so are multiplied."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in copy.graph.initializer:
        if tensor.name.endswith(ending):
            values = onnx.numpy_helper.to_array(tensor) * np.float32(factor)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    return copy


def show(
    title: str,
    model: onnx.ModelProto,
    inputs: dict[str, Any],
    quantised: onnx.ModelProto | None = None,
) -> None:
    result = layerdiff.check(model, "qnn:htp", inputs, target_model=quantised)
    first = result.first_divergent
    print(
        f"{title}: {result.verdict}, {result.outputs[0].total.sqnr_db:.1f} dB",
        first and first.layer,
    )
    kinds = Counter((f.op, f.kind, f.cause.id, f.cause.confirmed) for f in result.findings)
    for kind, count in kinds.items():
        print("   ", count, *kind)
    print("   ", len(result.to_dict()["coverage"]["fallen_back"]), "nodes on the CPU", flush=True)


def main(folder: Path) -> None:
    for name in ("resnet50", "minilm"):
        model = onnx.load(folder / name / "model.onnx")
        inputs = dict(np.load(folder / name / "real.npz"))
        show(f"{name} float", model, inputs)
        for activations in ("QUInt16", "QUInt8"):
            quantised = for_qnn(model, inputs, activations)
            show(f"{name} {activations}", model, inputs, quantised)
        if name == "resnet50":
            scale = "stages.2/layers.1/layer/layer.2/convolution/Conv_output_0_scale"
            for factor in (64, 1 / 64):
                show(
                    f"{name} with {factor} times {scale}",
                    model,
                    inputs,
                    scaled(quantised, scale, factor),
                )
        else:
            show(
                f"{name} with a LayerNorm's gain 30000 times larger",
                scaled(model, "embeddings.LayerNorm.weight", 30000),
                inputs,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
