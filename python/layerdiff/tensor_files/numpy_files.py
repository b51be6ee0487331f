"""NumPy's .npy and .npz files. Nothing is ever unpickled."""

from __future__ import annotations

import io
import reprlib
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from .._core import InputError

_LONGEST_ZIP_NAME = 0xFFFF  # Bytes.
_DAMAGE = (
    ValueError,
    OSError,
    EOFError,
    MemoryError,
    SyntaxError,
    RuntimeError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def is_numeric(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "biu" or array.dtype.name.startswith(
        ("float", "bfloat", "int", "uint")
    )


def as_array(value: Any, origin: str) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{origin} is not an array: {error}") from None
    if array.dtype == np.dtype("V2"):
        import ml_dtypes  # It is slow to import.

        array = array.view(ml_dtypes.bfloat16)  # NumPy saves bfloat16 as two opaque bytes.
    if not is_numeric(array):
        raise InputError(f"{origin} holds {array.dtype}, not real numbers")
    return array


def read_stream(stream: IO[bytes], origin: str) -> NDArray[Any]:
    try:
        array = np.lib.format.read_array(stream, allow_pickle=False)
    except _DAMAGE as error:
        if "pickle" in str(error):
            raise InputError(
                f"{origin} holds Python objects, which are never loaded; save plain arrays"
            ) from None
        raise InputError(f"{origin} is not a whole .npy array ({error}); save it again") from None
    return as_array(array, origin)


def read_npy(file: Path) -> NDArray[Any]:
    with file.open("rb") as stream:
        return read_stream(stream, str(file))


def _require_storable(name: str) -> None:
    if "\0" in name or len(f"{name}.npy".encode()) > _LONGEST_ZIP_NAME:
        raise InputError(
            f"the tensor name {reprlib.repr(name)} cannot be stored in an .npz file, since it "
            f"holds a NUL or is over {_LONGEST_ZIP_NAME:,} bytes long; rename it in the model"
        )


def npz_content(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """An .npz file, with names that `numpy.savez` would refuse too. Types that NumPy lacks are
    widened, which changes no value."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            _require_storable(name)
            wide = np.float32 if "float" in array.dtype.name else np.int8
            plain = array if array.dtype.isbuiltin == 1 else array.astype(wide)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, plain, allow_pickle=False)
    return content.getvalue()


class Archive:
    """An .npz file, read one array at a time."""

    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            self._zip = zipfile.ZipFile(file)
        except _DAMAGE:
            raise InputError(f"{file} is not a whole .npz file; save or copy it again") from None
        self.names = [
            name.removesuffix(".npy") for name in self._zip.namelist() if name.endswith(".npy")
        ]
        if not self.names:
            self._zip.close()
            raise InputError(f"{file} holds no arrays; write it with numpy.savez")

    def read(self, name: str) -> NDArray[Any]:
        try:
            stream = self._zip.open(f"{name}.npy")
        except _DAMAGE as error:
            raise InputError(
                f"{self._file} is damaged at '{name}' ({error}); copy it again"
            ) from None
        with stream:
            return read_stream(stream, f"'{name}' in {self._file}")

    def close(self) -> None:
        self._zip.close()
