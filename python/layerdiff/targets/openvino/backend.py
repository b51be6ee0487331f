"""OpenVINO, on any of its devices."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from ..._core import InputError
from ...common import extras
from ...common.recent import COMPILED_MODELS, Recent
from ...contracts.backend import Arrays, Backend, Sink
from ...models.onnx.tapping import with_outputs
from .options import PASSES, PRECISION_HINT, properties, without

_VIRTUAL_DEVICES = ("AUTO", "HETERO", "MULTI")
_CACHE_FOLDER = "CACHE_DIR"  # The core's own property, which the CPU does not list.


def _families(device: str) -> list[str]:
    """AUTO, GPU and CPU for "AUTO:GPU.1,-CPU"."""
    return re.findall(r"[A-Z_]+", device) or [device]


class OpenVino(Backend, optimising=True):
    """Options: `precision`, `disable`, and the device's own properties."""

    def __init__(self, variant: str, options: dict[str, str]) -> None:
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # So that it sends nothing.
        self._openvino = extras.load("openvino", "openvino")
        self._core = self._openvino.Core()
        self._device = variant.upper() or "CPU"
        devices = self._core.available_devices
        family, *members = _families(self._device)
        present = {_families(name)[0] for name in devices}
        if family not in (*_VIRTUAL_DEVICES, *present) or not present.issuperset(members):
            raise InputError(
                f"OpenVINO has no device '{variant}' here; it has {', '.join(devices)}"
            )
        self._is_virtual = family in _VIRTUAL_DEVICES
        self._config = properties(options)
        self._passes = list(PASSES) if family == "CPU" else []
        # A virtual device answers only under its bare name, and hands properties on to the others.
        asked = [family, *(members or present)] if self._is_virtual else [self._device]
        known = {PRECISION_HINT, _CACHE_FOLDER, *without(self._passes)}
        for device in asked:
            known.update(self._core.get_property(device, "SUPPORTED_PROPERTIES"))
        if unknown := self._config.keys() - known:
            raise InputError(
                f"OpenVINO's {self._device} has no option '{min(unknown).lower()}'; "
                "it takes precision, disable and its properties"
            )
        self._compiled: Recent[Any] = Recent(COMPILED_MODELS)
        self._facts = {
            "openvino": self._openvino.get_version().partition("-")[0],
            "variants": " ".join(devices),
        }

    def describe(self) -> dict[str, Any]:
        return self._facts

    def prepare(self, model: onnx.ModelProto) -> None:
        """Reads the precision from the compiled kernels. OpenVINO may ignore a hint, and its
        default depends on the CPU."""
        if not model.graph.output:
            return
        compiled = self._compile(model, [value.name for value in model.graph.output])
        used = set()
        if not self._is_virtual:
            used.add(str(compiled.get_property(PRECISION_HINT).get_type_name()))
        for node in compiled.get_runtime_model().get_ops():
            info = node.get_rt_info()
            if "runtimePrecision" in info:
                used.add(info["runtimePrecision"].astype(str).lower())
        if "bf16" in used:
            self.precision = "bf16"
        elif used & {"f16", "fp16"}:
            self.precision = "fp16"
        else:
            self.precision = "model"
        devices = compiled.get_property("EXECUTION_DEVICES")
        self._facts["devices"] = devices if isinstance(devices, str) else " ".join(devices)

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

    def passes(self, model: onnx.ModelProto) -> list[str]:
        return self._passes

    def _compile(self, model: onnx.ModelProto, taps: Sequence[str]) -> Any:
        def make() -> Any:
            read = self._core.read_model(with_outputs(model, taps))
            return self._core.compile_model(
                read, self._device, self._config | without(self.disabled)
            )

        return self._compiled.get((tuple(taps), tuple(self.disabled)), make)
