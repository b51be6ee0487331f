"""The JSON in which Polygraphy saves inputs and outputs."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from .._core import InputError
from ..common.files import read_json
from ..contracts.dump import Readers
from .numpy_files import read_stream


def read(file: Path, runner: str | None = None) -> list[Readers]:
    """What `--save-inputs` or `--save-outputs` wrote."""
    document = read_json(file, "JSON file")
    try:
        if isinstance(document, Mapping):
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
