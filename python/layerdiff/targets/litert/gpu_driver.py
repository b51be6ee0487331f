"""Finding out which device LiteRT's GPU accelerator gets, if any."""

from __future__ import annotations

import functools
import re

from ai_edge_litert import schema_py_generated as schema

from ..._core import InputError
from ...models.tflite.flatbuffer import pack
from .loading import NotLoaded, load_with_log
from .runners import GPU, Compiled

_ADAPTER = re.compile(r"Selected adapter: (.+?), arch=.*")
_SOFTWARE = "adapterType=CPU"
_SCHEMA_VERSION = 3


def _smallest_model() -> bytes:
    tanh = schema.BuiltinOperator.TANH
    tensors = [schema.TensorT([1, 4], name=name) for name in ("x", "y")]
    graph = schema.SubGraphT(tensors, [0], [1], [schema.OperatorT(0, [0], [1])])
    codes = [schema.OperatorCodeT(tanh, builtinCode=tanh)]
    return pack(schema.ModelT(_SCHEMA_VERSION, codes, [graph], None, [schema.BufferT()]))


@functools.cache  # LiteRT names the device only the first time.
def find_gpu() -> tuple[str, bool]:
    """Its name, and whether it is a software driver."""
    try:
        loaded = load_with_log(_smallest_model(), None, GPU, "fp32")
    except NotLoaded as error:
        reason = next(iter(str(error).splitlines()), "")
    else:
        assert isinstance(loaded.runner, Compiled)
        if loaded.runner.model.is_fully_accelerated():
            adapter = _ADAPTER.search(loaded.log)
            return (adapter[1], _SOFTWARE in adapter[0]) if adapter else ("unnamed", False)
        reason = "it ran a test model on the CPU"
    raise InputError(
        f"LiteRT finds no GPU that it can use ({reason}). On Linux, install the Vulkan loader "
        "(libvulkan1) and your GPU's Vulkan driver. Without a GPU, install conda-forge's "
        "mesa-lavapipe, and set VK_DRIVER_FILES to its lvp_icd JSON file"
    )
