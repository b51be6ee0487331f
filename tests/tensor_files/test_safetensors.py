import json

import ml_dtypes
import numpy as np
import pytest

import layerdiff
from layerdiff.tensor_files import safetensors_files

TYPES = {
    "BOOL": np.bool_,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F32": np.float32,
    "F64": np.float64,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def written(file, kind, array):
    entry = {"dtype": kind, "shape": array.shape, "data_offsets": [0, array.nbytes]}
    header = json.dumps({"x": entry}).encode()
    file.write_bytes(len(header).to_bytes(8, "little") + header + array.tobytes())
    return file


@pytest.mark.parametrize("kind", TYPES)
def test_every_element_type_is_read(kind, tmp_path):
    array = np.arange(6).reshape(2, 3).astype(TYPES[kind])
    found = safetensors_files.read(written(tmp_path / "x.safetensors", kind, array))["x"]()
    assert (found.dtype, found.shape, found.tobytes()) == (array.dtype, (2, 3), array.tobytes())


def test_a_type_that_we_lack_is_named(tmp_path):
    file = written(tmp_path / "x.safetensors", "C64", np.zeros(2, np.complex64))
    with pytest.raises(layerdiff.InputError, match="C64"):
        safetensors_files.read(file)
