"""An ETRecord as a model: the edge program of one method, and the debug handles of its tensors."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ..._core import InputError
from ...common import extras
from ...common.files import readable
from ...contracts.model_format import ModelRequest, OutsideEvaluator
from .calls import as_arrays
from .loading import shared_names
from .model import ProgramModel
from .program import Program, exporting, named_nodes, register_quantisers


class RecordedModel(ProgramModel):
    def __init__(
        self,
        path: Path,
        method: str | None,
        inputs: Sequence[str],
        outputs: Sequence[str],
        outside: OutsideEvaluator,
    ) -> None:
        """`inputs` and `outputs` may give the names that the user's own model has for them."""
        if not zipfile.is_zipfile(readable(path, "ETRecord")):
            raise InputError(f"{path} is not a whole ETRecord; write or copy it again")
        with exporting(f"read the ETRecord {path}"):
            register_quantisers()
            record = extras.load("executorch.devtools.etrecord", "executorch").parse_etrecord(
                str(path)
            )
            programs = record.edge_dialect_program
            methods = list(record._debug_handle_map)
            method = method or ("forward" if "forward" in methods else methods[0])
            if method not in methods:
                raise InputError(f"{path} has no method '{method}'; it has {', '.join(methods)}")
            edge = programs[method] if isinstance(programs, dict) else programs
            # A backend's passes may have renumbered the handles, as Qualcomm's do.
            self.lowered = (record.graph_map.get(f"edge_after_transform/{method}") or edge).graph
            self.handles = record._debug_handle_map[method]
            self.delegates = (record._delegate_map or {}).get(method, {})
            self.delegate_results = (record._instruction_id_to_num_outs_map or {}).get(method, {})
            _as_aten(edge.graph)
            program = Program(edge, inputs, outputs, decomposes=False)
        super().__init__(program, path.name, "ETRecord", outside)
        self.method = method
        original = {name: node for node, name in named_nodes(edge.graph).items()}
        self.tensors = {
            node: original[name]
            for node, name in named_nodes(self.lowered).items()
            if name in original
            and (self.lowered is edge.graph or "." not in name or _is_result(node))
        }
        """The program's node for each of the lowered graph's, where they surely hold the same."""


def load(request: ModelRequest) -> tuple[RecordedModel, Any]:
    method = request.options.pop("method", None)
    model = RecordedModel(Path(request.source), method, *shared_names(request), request.outside)
    # The record's example inputs need not be those that the device ran on, so they are not used.
    return model, as_arrays(request.inputs, list(model.program.inputs))


def _is_result(node: Any) -> bool:
    return str(getattr(node.target, "__name__", "")) == "getitem"


def _as_aten(graph: Any) -> None:
    """Replaces the edge dialect's operators with ATen's, which the ONNX exporter knows."""
    aten = torch.ops.aten
    plain = {"_to_dim_order_copy": aten._to_copy.default, "_clone_dim_order": aten.clone.default}
    for node in graph.nodes:
        if hasattr(node.target, "_schema") and isinstance(
            getattr(node.target, "_op", None), torch._ops.OpOverload
        ):
            node.target = node.target._op
            if replacement := plain.get(node.target._opname):
                node.target = replacement
                node.kwargs = {key: value for key, value in node.kwargs.items() if key == "dtype"}
