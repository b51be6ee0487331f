"""ONNX Runtime's own converters, with their default settings. Each reads a file and writes one."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime as ort
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer

from zoo_models import Sample


class OneSample(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, sample: Sample) -> None:
        self._left = [sample]

    def get_next(self) -> Sample | None:
        return self._left.pop() if self._left else None


def half(source: Path, file: Path, _: Sample) -> None:
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), file)


def static(source: Path, file: Path, sample: Sample) -> None:
    quantization.quantize_static(source, file, OneSample(sample))


def dynamic(source: Path, file: Path, _: Sample) -> None:
    quantization.quantize_dynamic(source, file)


def four_bits(source: Path, file: Path, _: Sample) -> None:
    quantiser = MatMulNBitsQuantizer(onnx.load(source))
    quantiser.process()
    onnx.save(quantiser.model.model, file)


def normal_float(source: Path, file: Path, _: Sample) -> None:
    quantiser = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, block_size=64)
    quantiser.process()
    onnx.save(quantiser.model.model, file)


def optimised(source: Path, file: Path, _: Sample) -> None:
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(file)
    options.log_severity_level = 3
    ort.InferenceSession(source, options)


def fused_transformer(source: Path, file: Path, _: Sample) -> None:
    optimizer.optimize_model(str(source)).save_model_to_file(str(file))


Convert = Callable[[Path, Path, Sample], None]

CONVERTERS: dict[str, tuple[Convert, set[str]]] = {
    "fp16": (half, set()),
    "qdq": (static, {"QuantizeLinear"}),
    "dynamic": (dynamic, {"DynamicQuantizeLinear", "DynamicQuantizeLSTM"}),
    "int4": (four_bits, {"MatMulNBits"}),
    "bnb4": (normal_float, {"MatMulBnb4"}),
    "optimised": (optimised, set()),
    "transformer": (fused_transformer, {"Attention", "SkipLayerNormalization"}),
}
"""By name: the converter, and operators of which one shows that it did work."""
