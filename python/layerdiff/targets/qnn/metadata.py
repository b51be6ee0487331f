"""The execution_metadata.yaml that qnn-net-run leaves beside its results."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ..._core import InputError
from ...common.files import read_text
from ...contracts.raw_form import RawForm

_FAMILIES = {"FLOAT": "float", "INT": "int", "SFIXED_POINT": "int"}


@dataclass(frozen=True)
class Metadata:
    file: Path
    graph_name: str
    inferences: int
    on_htp: bool
    inputs: dict[str, RawForm]
    outputs: dict[str, RawForm]
    fixed_point: set[str]


def find(folder: Path) -> Metadata | None:
    """With several graphs, each has a folder of its name, and the file lies above those."""
    for place in (folder, folder.resolve().parent):
        if not (file := place / "execution_metadata.yaml").is_file():
            continue
        # The command is written unquoted, and so need not be valid YAML.
        text = read_text(file, "metadata")
        on_htp = "libQnnHtp.so" in text
        text = re.sub(r"(?<![^\r\n])command:[^\r\n]*", "", text)
        try:
            document = yaml.load(text, yaml.BaseLoader)
            for graph in document["graphs"]:
                if place is folder or graph["graph_name"] == folder.resolve().name:
                    return _metadata(file, int(document["inferences_completed"]), on_htp, graph)
        except (yaml.YAMLError, KeyError, TypeError, ValueError, RecursionError) as error:
            reason = (
                f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
            )
            raise InputError(f"cannot use {file}: {reason}; copy it again, or remove it") from None
    return None


def _metadata(file: Path, inferences: int, on_htp: bool, graph: dict[str, Any]) -> Metadata:
    inputs, outputs = graph["input_tensors"], graph["output_tensors"]
    return Metadata(
        file,
        graph["graph_name"],
        inferences,
        on_htp,
        {entry["tensor_name"]: _form(entry) for entry in inputs},
        {entry["tensor_name"]: _form(entry) for entry in outputs},
        {entry["tensor_name"] for entry in outputs if "FIXED" in entry["datatype"]},
    )


def _form(entry: dict[str, Any]) -> RawForm:
    family, _, bits = entry["datatype"].removeprefix("QNN_DATATYPE_").rpartition("_")
    dtype = np.dtype(f"{_FAMILIES.get(family, 'uint')}{max(int(bits), 8)}")
    return RawForm(tuple(int(extent) for extent in entry["dimensions"]), dtype=dtype)
