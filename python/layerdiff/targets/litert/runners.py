"""Running a .tflite file's bytes on LiteRT. This needs nothing of layerdiff."""

from __future__ import annotations

import functools
import importlib
import math
from typing import Any

BUILT_IN, XNNPACK, GPU = "", "xnnpack", "gpu"
FORCE_FP16 = 0x4  # Among XNNPACK's flags.


class Interpreted:
    """On the CPU. Only outputs are read, since the memory of other tensors is used again."""

    def __init__(self, content: bytes, signature: str | None, variant: str) -> None:
        module = importlib.import_module("ai_edge_litert.interpreter")
        kinds = module.OpResolverType
        kernels = kinds.BUILTIN if variant == XNNPACK else kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self.interpreter = module.Interpreter(
            model_content=content, experimental_op_resolver_type=kernels
        )
        self.interpreter.allocate_tensors()
        self.signature = signature

    def __call__(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """By the signature's keys. Without one, inputs and outputs go in the file's order."""
        interpreter = self.interpreter
        if self.signature is not None:
            return dict(interpreter.get_signature_runner(self.signature)(**inputs))
        indices = [detail["index"] for detail in interpreter.get_input_details()]
        for index, array in zip(indices, inputs.values(), strict=True):
            interpreter.resize_tensor_input(index, array.shape)
        interpreter.allocate_tensors()
        for index, array in zip(indices, inputs.values(), strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        outputs = enumerate(interpreter.get_output_details())
        return {str(i): interpreter.get_tensor(detail["index"]) for i, detail in outputs}


@functools.cache
def litert_environment() -> Any:
    """It holds the GPU's device, which takes long to open."""
    return importlib.import_module("ai_edge_litert.environment").Environment.create()


class Compiled:
    """Through LiteRT's CompiledModel, which alone has the GPU and XNNPACK's flags."""

    def __init__(
        self, content: bytes, signature: str | None, variant: str, precision: str | None
    ) -> None:
        api = importlib.import_module("ai_edge_litert.compiled_model")
        options = api.Options(api.HardwareAccelerator.CPU)
        if variant == GPU:
            options.hardware_accelerators |= api.HardwareAccelerator.GPU
            options.gpu_options.enforce_f32 = precision == "fp32"
        else:
            options.cpu_options.xnnpack_flags = FORCE_FP16
        self.content = content  # LiteRT does not copy it.
        self.model = api.CompiledModel.from_buffer(
            content, environment=litert_environment(), options=options
        )
        self.has_keys = signature is not None
        self.index = self.model.get_signature_index(signature) if self.has_keys else 0

    def __call__(self, inputs: dict[str, Any]) -> dict[str, Any]:
        model, signature = self.model, self.model.get_signature_by_index(self.index)
        arrays = [inputs[key] for key in (signature["inputs"] if self.has_keys else inputs)]
        sent = model.create_input_buffers(self.index)
        for position, array in enumerate(arrays):
            if tuple(sent[position].get_tensor_details()["shape"]) != array.shape:
                model.resize_input_tensor(position, array.shape, self.index)
                sent = model.create_input_buffers(self.index)
        for buffer, array in zip(sent, arrays, strict=True):
            buffer.write(array)
        received = model.create_output_buffers(self.index)
        model.run_by_index(self.index, sent, received)
        keys = signature["outputs"] if self.has_keys else map(str, range(len(received)))
        return {key: read_buffer(buffer) for key, buffer in zip(keys, received, strict=True)}


def read_buffer(buffer: Any) -> Any:
    details = buffer.get_tensor_details()
    return buffer.read(math.prod(details["shape"]), details["dtype"]).reshape(details["shape"])


def load(
    content: bytes, signature: str | None, variant: str, precision: str | None
) -> Interpreted | Compiled:
    if variant == GPU or precision == "fp16":
        return Compiled(content, signature, variant, precision)
    return Interpreted(content, signature, variant)
