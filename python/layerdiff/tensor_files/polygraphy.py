"""The JSON in which Polygraphy saves inputs and outputs."""

from __future__ import annotations

import base64
import io
import zipfile
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from .._core import InputError
from ..common.files import read_json
from ..contracts.dump import Readers
from .numpy_files import read_stream

_ZIP_SIGNATURE = b"PK\x03\x04"
_RAW_SIGNATURES = ("\x93NUMPY", _ZIP_SIGNATURE.decode())


def read(file: Path, runner: str | None = None) -> list[Readers]:
    """What `--save-inputs` or `--save-outputs` wrote."""
    document = read_json(file, "JSON file")
    try:
        if isinstance(document, Mapping) and not isinstance(document.get("lst"), list):
            document = [_one_iteration(document)]
        elif isinstance(document, Mapping):
            runners = dict(document["lst"])
            if not runner and len(runners) == 1:
                (runner,) = runners
            if runner not in runners:
                raise InputError(
                    f"{file} has the runners {', '.join(runners)}; pick one with -O runner=NAME"
                )
            document = [iteration["outputs"] for iteration in runners[runner]]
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


def _one_iteration(inputs: Mapping[str, Any]) -> Mapping[str, Any]:
    """A file of the folder that `--save-inputs` writes for a path without an extension."""
    if not inputs or not all(value.keys() & {"array", "tensor"} for value in inputs.values()):
        raise ValueError
    return inputs


def _payload(text: str) -> bytes:
    """Old versions wrote the bytes as Latin-1."""
    if text.startswith(_RAW_SIGNATURES):
        return text.encode("latin-1")
    return base64.b64decode(text, validate=True)


def _decode(value: Any, origin: str) -> NDArray[Any]:
    try:
        value = value.get("values", value)
        if "tensor" in value:
            raise InputError(
                f"{origin} is a pickled PyTorch tensor, which is never loaded; save NumPy arrays"
            )
        data = _payload(value["array"])
        if data.startswith(_ZIP_SIGNATURE):  # Old versions wrote an .npz of one array.
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                data = archive.read(archive.namelist()[0])
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{origin} is not an array as Polygraphy writes one") from None
    return read_stream(io.BytesIO(data), origin)
