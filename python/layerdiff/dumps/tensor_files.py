"""Named tensors in the files of other tools: safetensors, Polygraphy's JSON, and folders of .npy."""

from __future__ import annotations

import base64
import io
import json
import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._core import InputError
from .._files import natural, read_json
from .numpy_files import read_npy, read_stream

Readers: TypeAlias = "dict[str, Callable[[], NDArray[Any]]]"
"""One sample, whose tensors are read on demand."""

_SAFETENSORS: dict[str, Any] = {
    "BOOL": np.bool_,
    "F16": np.float16,
    "BF16": "bfloat16",
    "F32": np.float32,
    "F64": np.float64,
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{
        f"{sign}{bits}": np.dtype(f"{sign.lower()}{bits // 8}")
        for sign in "IU"
        for bits in (8, 16, 32, 64)
    },
}


def safetensors(file: Path) -> Readers:
    """A length, a JSON header and the bytes."""

    def read(dtype: Any, shape: list[int], offset: int) -> NDArray[Any]:
        return np.fromfile(file, dtype, math.prod(shape), offset=offset).reshape(shape)

    import ml_dtypes  # noqa: F401  # It registers the names of the small types.

    size = file.stat().st_size
    readers: Readers = {}
    try:
        with file.open("rb") as stream:
            start = 8 + int.from_bytes(stream.read(8), "little")
            header = json.loads(stream.read(min(start, size) - 8))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            dtype, shape = np.dtype(_SAFETENSORS[entry["dtype"]]), [int(n) for n in entry["shape"]]
            begin, end = entry["data_offsets"]
            if (
                min(begin, *shape, 0) < 0
                or start + end > size
                or end - begin != math.prod(shape) * dtype.itemsize
            ):
                raise ValueError(f"'{name}' is cut short")
            readers[name] = partial(read, dtype, shape, start + begin)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{file} is not a whole safetensors file ({error}); save it again"
        ) from None
    return readers


def npy_folder(folder: Path) -> list[Readers]:
    """A file's path is its tensor's name. Subfolders that all hold the same names are samples."""

    def sample(root: Path) -> Readers:
        files = [
            f for f in root.rglob("*") if f.suffix.lower() == ".npy" and not f.name.startswith("._")
        ]
        return {
            f.relative_to(root).with_suffix("").as_posix(): partial(read_npy, f)
            for f in sorted(files, key=natural)
        }

    whole = sample(folder)
    parts = [sample(path) for path in sorted(folder.iterdir(), key=natural) if path.is_dir()]
    numbered = all(
        path.name[-1].isdigit() and "." not in path.name
        for path in folder.iterdir()
        if path.is_dir()
    )
    if (
        parts
        and numbered
        and sum(map(len, parts)) == len(whole)
        and all(p.keys() == parts[0].keys() for p in parts)
    ):
        return parts if whole else []
    return [whole] if whole else []


def polygraphy(file: Path, runner: str | None = None) -> list[Readers]:
    """What `--save-inputs` or `--save-outputs` wrote."""
    document = read_json(file, "JSON file")
    try:
        if isinstance(document, Mapping):
            runners = dict(document["lst"])
            if runner not in runners and (runner or len(runners) != 1):
                raise InputError(
                    f"{file} has the runners {', '.join(runners)}; pick one with -O runner=NAME"
                )
            document = [
                iteration["outputs"] for iteration in runners[runner or next(iter(runners))]
            ]
        return [
            {name: partial(_decode, value, f"'{name}' in {file}") for name, value in sample.items()}
            for sample in document
        ]
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(
            f"{file} is not what Polygraphy's --save-inputs or --save-outputs writes"
        ) from None


def _decode(value: Any, origin: str) -> NDArray[Any]:
    try:
        value = value.get("values", value)
        if "tensor" in value:
            raise InputError(
                f"{origin} is a pickled PyTorch tensor, which is never loaded; save NumPy arrays"
            )
        data = base64.b64decode(value["array"], validate=True)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(f"{origin} is not an array as Polygraphy writes one") from None
    return read_stream(io.BytesIO(data), origin)
