"""Arrays to and from ONNX Runtime's values, in the types that NumPy lacks too."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray

_PACKED_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4_e2m1fn": 4}


def to_value(array: NDArray[Any], element_type: int) -> Any:
    if array.dtype.isbuiltin == 1:
        return ort.OrtValue.ortvalue_from_numpy(np.require(array, requirements="C"))
    bits = np.require(array, requirements="C").view(f"u{array.itemsize}")
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, element_type)


def to_array(value: Any) -> NDArray[Any]:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.element_type())
    if dtype.isbuiltin == 1:
        return np.asarray(value.numpy())
    # NumPy has no such type, so the bytes are read as ONNX would store them.
    bits = _PACKED_BITS.get(dtype.name, 8 * dtype.itemsize)
    size = math.ceil(math.prod(value.shape()) * bits / 8)
    tensor = onnx.TensorProto(
        data_type=value.element_type(),
        dims=value.shape(),
        raw_data=ctypes.string_at(value.data_ptr(), size),
    )
    return onnx.numpy_helper.to_array(tensor)
