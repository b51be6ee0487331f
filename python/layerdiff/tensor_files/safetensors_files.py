"""The safetensors format."""

from __future__ import annotations

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from .._core import InputError
from ..contracts.dump import Readers

_LAZY_TYPES = {
    *("BOOL", "F16", "BF16", "F32", "F64"),
    *("I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64"),
}
# The library makes no NumPy array of these. It gives their bytes only with those of the whole file.
_FLOAT8_TYPES = {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}


def read(file: Path) -> Readers:
    import ml_dtypes  # noqa: F401  # It registers the names of the small types, and is slow to import.

    @cache
    def whole_file() -> dict[str, Any]:
        return dict(safetensors.deserialize(file.read_bytes()))

    def read_float8(name: str) -> NDArray[Any]:
        entry = whole_file()[name]
        return np.frombuffer(entry["data"], _FLOAT8_TYPES[entry["dtype"]]).reshape(entry["shape"])

    try:
        opened = safetensors.safe_open(file, "numpy")
    except safetensors.SafetensorError as error:
        raise _damaged(file, f"it is cut short or damaged: {error}") from None
    readers: Readers = {}
    for name in opened.offset_keys():
        dtype = opened.get_slice(name).get_dtype()
        if dtype in _LAZY_TYPES:
            readers[name] = partial(opened.get_tensor, name)
        elif dtype in _FLOAT8_TYPES:
            readers[name] = partial(read_float8, name)
        else:
            raise _damaged(file, repr(dtype))
    return readers


def _damaged(file: Path, reason: str) -> InputError:
    return InputError(f"{file} is not a whole safetensors file ({reason}); save it again")
