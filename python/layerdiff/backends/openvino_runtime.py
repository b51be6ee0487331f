"""OpenVINO, on any of its devices."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from .. import _extras
from .._core import InputError
from .base import Arrays, Optimising, Sink, with_outputs

_HINT = "INFERENCE_PRECISION_HINT"
_HINTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}


def properties(options: dict[str, str]) -> dict[str, str]:
    config = {key.upper(): value for key, value in options.items()}
    if hint := config.pop("PRECISION", config.get(_HINT)):
        if hint not in (*_HINTS, *_HINTS.values()):
            raise InputError(f"OpenVINO's precision is one of {', '.join(_HINTS)}, not '{hint}'")
        config[_HINT] = _HINTS.get(hint, hint)
    return config


class OpenVino(Optimising):
    """Options: `precision`, and the device's own properties."""

    def __init__(self, variant: str, options: dict[str, str]) -> None:
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # So that it sends nothing.
        self._openvino = _extras.load("openvino", "openvino")
        self._core = self._openvino.Core()
        self._device = variant.upper() or "CPU"
        devices = self._core.available_devices
        family = self._device.partition(":")[0].partition(".")[0]
        if family not in ("AUTO", "HETERO", "MULTI", *(name.partition(".")[0] for name in devices)):
            raise InputError(
                f"OpenVINO has no device '{variant}' here; it has {', '.join(devices)}"
            )
        self._config = properties(options)
        known = self._core.get_property(self._device, "SUPPORTED_PROPERTIES")
        for key in self._config.keys() - {*known, _HINT}:
            raise InputError(
                f"OpenVINO's {self._device} has no option '{key.lower()}'; it takes precision and its properties"
            )
        self._compiled: dict[tuple[str, ...], Any] = {}
        self._facts = {
            "openvino": self._openvino.get_version().partition("-")[0],
            "variants": " ".join(devices),
        }

    def describe(self) -> dict[str, Any]:
        return self._facts

    def prepare(self, model: onnx.ModelProto) -> None:
        """A hint is only a wish, and the default depends on the CPU, so the compiled kernels are asked."""
        if not model.graph.output:
            return
        compiled = self._compile(model, [value.name for value in model.graph.output])
        used = (
            {str(compiled.get_property(_HINT).get_type_name())} if self._device != "AUTO" else set()
        )
        kernels = [node.get_rt_info() for node in compiled.get_runtime_model().get_ops()]
        used = {
            info["runtimePrecision"].astype(str).lower()
            for info in kernels
            if "runtimePrecision" in info
        } | used
        self.precision = "bf16" if "bf16" in used else "fp16" if used & {"f16", "fp16"} else "model"
        self._facts["devices"] = " ".join(compiled.get_property("EXECUTION_DEVICES"))

    def passes(self, model: onnx.ModelProto) -> list[str]:
        return []

    def run(self, model: onnx.ModelProto, inputs: Arrays, taps: Sequence[str], sink: Sink) -> None:
        compiled = self._compile(model, taps)
        feeds = {
            name: inputs[name]
            for port in compiled.inputs
            for name in port.get_names()
            if name in inputs
        }
        results = compiled(feeds)
        outputs = [value.name for value in model.graph.output]
        for index, name in enumerate([*outputs, *(name for name in taps if name not in outputs)]):
            array = results[index]
            if compiled.output(index).get_element_type() == self._openvino.Type.bf16:
                array = array.view(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
            sink(name, np.asarray(array))

    def _compile(self, model: onnx.ModelProto, taps: Sequence[str]) -> Any:
        # Each sample runs untapped and tapped, so the last two are kept.
        key = tuple(sorted(taps))
        compiled = self._compiled.pop(key, None)
        if compiled is None or list(taps) != compiled[0]:
            read = self._core.read_model(with_outputs(model, taps))
            compiled = list(taps), self._core.compile_model(read, self._device, self._config)
        self._compiled = {**dict(list(self._compiled.items())[-1:]), key: compiled}
        return compiled[1]
