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
_COMMAND = re.compile(r"(?<![^\r\n])command:[^\r\n]*")

FILE = "execution_metadata.yaml"


@dataclass(frozen=True)
class Metadata:
    """What the file says of one graph."""

    file: Path
    graph_name: str
    inferences: int
    command: str
    inputs: dict[str, RawForm]
    """In the order in which the graph takes them."""
    outputs: dict[str, RawForm]
    fixed_point: set[str]

    @property
    def on_htp(self) -> bool:
        return "libQnnHtp.so" in self.command

    @property
    def of_dlc(self) -> bool:
        return "--dlc_path" in self.command


def graphs_in(folder: Path) -> list[Metadata]:
    """Every graph in order, skipped ones too. Empty if the folder has no such file."""
    if not (file := folder / FILE).is_file():
        return []
    # The command is written unquoted, and so need not be valid YAML.
    text = read_text(file, "metadata")
    command = "".join(_COMMAND.findall(text))
    try:
        document = yaml.load(_COMMAND.sub("", text), yaml.BaseLoader)
        inferences = int(document["inferences_completed"])
        return [_metadata(file, inferences, command, graph) for graph in document["graphs"]]
    except (
        yaml.YAMLError,
        KeyError,
        TypeError,
        ValueError,
        AttributeError,
        RecursionError,
    ) as error:
        reason = (
            f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        )
        raise InputError(f"cannot use {file}: {reason}; copy it again, or remove it") from None


def _metadata(file: Path, inferences: int, command: str, graph: dict[str, Any]) -> Metadata:
    inputs, outputs = graph["input_tensors"], graph["output_tensors"]
    return Metadata(
        file,
        graph["graph_name"],
        inferences,
        command,
        {entry["tensor_name"]: _form(entry) for entry in inputs},
        {entry["tensor_name"]: _form(entry) for entry in outputs},
        {entry["tensor_name"] for entry in outputs if "FIXED" in entry["datatype"]},
    )


def _form(entry: dict[str, Any]) -> RawForm:
    family, _, bits = entry["datatype"].removeprefix("QNN_DATATYPE_").rpartition("_")
    dtype = np.dtype(f"{_FAMILIES.get(family, 'uint')}{max(int(bits), 8)}")
    return RawForm(tuple(int(extent) for extent in entry["dimensions"]), dtype=dtype)
