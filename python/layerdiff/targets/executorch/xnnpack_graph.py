"""The graph in an XNNPACK delegate of a .pte file, and making its inner tensors results."""

from __future__ import annotations

import json
import re
import struct
import tempfile
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from executorch.backends.xnnpack import serialization
from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import XNNHeader
from executorch.exir._serialize import _flatbuffer

_TYPES = {"xnn_datatype_fp32": "FLOAT", "xnn_datatype_fp16": "HALF", "xnn_datatype_qint8": "CHAR"}
"""Those that can be results, with ExecuTorch's names."""
_IS_RESULT = 2  # XNN_VALUE_FLAG_EXTERNAL_OUTPUT
_ALIGNMENT = 16
_FLAGS = ["--raw-binary"]


@dataclass(frozen=True)
class Computed:
    """A tensor that a node writes."""

    argument: int
    """Its place among the arguments of the delegate."""
    type: str
    shape: list[int]
    encoding: tuple[float, int] | None


def _through_flatc(tool: Any, content: bytes, given: str, made: str, *flags: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        schema, file = Path(folder, "schema.fbs"), Path(folder, f"graph.{given}")
        # flatc writes floats with six decimals, so they pass through as their bits.
        fields = resources.files(serialization).joinpath("schema.fbs").read_bytes()
        schema.write_bytes(re.sub(rb"(:\s*\[?)float\b", rb"\1uint", fields))
        file.write_bytes(content)
        tool(folder, str(schema), str(file), *flags)
        return file.with_suffix(f".{made}").read_bytes()


class XnnpackGraph:
    def __init__(self, content: bytes) -> None:
        header = XNNHeader.from_bytes(content[: XNNHeader.EXPECTED_LENGTH])
        self._constants = content[header.constant_data_offset :][: header.constant_data_size]
        binary = content[header.flatbuffer_offset :][: header.flatbuffer_size]
        text = _through_flatc(_flatbuffer._flatc_decompile, binary, "bin", "json", _FLAGS)
        self._graph = json.loads(text)

    @property
    def is_quantised(self) -> bool:
        return any("tensor_value" in value["xvalue_union"] for value in self._graph["xvalues"])

    def expose_all(self) -> list[Computed]:
        """In the order of execution. Those that were no results get further arguments."""
        graph, found = self._graph, []
        values = {}
        for entry in graph["xvalues"]:
            value = entry["xvalue_union"]
            tensor = value.get("tensor_value", value)
            values[tensor["id_out"]] = tensor, value.get("quant_params")
        for node in graph["xnodes"]:
            if "output_id" not in node["xnode_union"]:
                continue
            tensor, codes = values[node["xnode_union"]["output_id"]]
            if tensor["datatype"] not in _TYPES:
                continue
            if not tensor["flags"] & _IS_RESULT:
                tensor.update(flags=_IS_RESULT, external_id=graph["num_externs"])
                graph["num_externs"] += 1
                graph["output_ids"].append(tensor["id_out"])
            encoding = (_float_of(codes["scale"]), codes["zero_point"]) if codes else None
            kind = _TYPES[tensor["datatype"]]
            found.append(Computed(tensor["external_id"], kind, tensor["dims"], encoding))
        return found

    def content(self) -> bytes:
        text = json.dumps(self._graph).encode()
        binary = _through_flatc(_flatbuffer._flatc_compile, text, "json", "bin")
        start = _aligned(XNNHeader.EXPECTED_LENGTH)
        end = start + _aligned(len(binary))
        header = XNNHeader(start, len(binary), end, len(self._constants)).to_bytes()
        return bytes((header.ljust(start, b"\0") + binary).ljust(end, b"\0") + self._constants)


def _float_of(bits: int) -> float:
    return float(struct.unpack("<f", struct.pack("<I", bits))[0])


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
