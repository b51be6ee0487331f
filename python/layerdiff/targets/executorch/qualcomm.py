"""Qualcomm's backend. It is tapped by its own dump, since further results would change its graph."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

from executorch.exir.backend.utils import DelegateMappingBuilder

from ...contracts.backend import Arrays
from ...models.pytorch.program import is_quantiser, is_tensor
from . import etdump
from .programs import Exported, Tensors, named_results
from .script import DEFAULT_SOC

_TAP = "layerdiff_tap"
"""The key of a node's name among its custom notes, which lowering hands on to what it becomes."""
_BYTES_PER_VALUE = 16
"""In the debug buffer. Chosen: a float, logged as an argument and as a result, in two layouts."""
_SPARE_BYTES = 1 << 24
_MAPPING_BUILDER = "executorch.backends.qualcomm.qnn_preprocess.DelegateMappingBuilder"


class _MappingByPartition(DelegateMappingBuilder):  # type: ignore[misc]
    """The backend of ExecuTorch 1.5 uses one builder for all partitions, and so fails on a tensor's
    name that two of them have. This one starts anew when a partition has taken its mapping."""

    def get_delegate_mapping(self) -> Any:
        mapping = super().get_delegate_mapping()
        self._debug_handle_map.clear()
        return mapping


class OnHtp(Exported):
    def __init__(self, file: Path, variant: str, options: Mapping[str, str]) -> None:
        super().__init__(file, variant, options)
        self.precision = "model" if self.described["quantised"] else "fp16"
        by_name = {node.name: node for node in self.exported.graph.nodes}
        self._taps = {tap: by_name[name] for tap, name in self.nodes.items()}
        for tap, node in self._taps.items():
            node.meta["custom"] = {**node.meta.get("custom", {}), _TAP: tap}
            # Of an operator with several results, only the operator keeps its notes.
            if not is_tensor(node.all_input_nodes[0]) and node.args[1:] == (0,):
                node.all_input_nodes[0].meta["custom"] = node.meta["custom"]
        self._soc = options.get("soc_model", DEFAULT_SOC).upper()
        self._dumping: Any = None
        self._tap_of_handle: dict[int, str] = {}
        self._buffer_size = _SPARE_BYTES

    def run(self, inputs: Arrays, taps: Sequence[str]) -> Tensors:
        if self.can_tap and not self.is_untapped(taps):
            try:
                return self._run_with_dump(self.arguments(inputs))
            except Exception as error:
                self.give_up_tapping(error)
        found = super().run(inputs, self.outputs)
        self.facts["soc_model"] = self._soc
        return found

    def _run_with_dump(self, arguments: Sequence[Any]) -> Tensors:
        from executorch.runtime import Runtime

        self._dumping = self._dumping or self._lower_for_dump(arguments)
        program = Runtime.get().load_program(
            self._dumping.buffer, enable_etdump=True, debug_buffer_size=self._buffer_size
        )
        results = program.load_method("forward").execute(arguments)
        with tempfile.TemporaryDirectory() as folder:
            dump, buffer = Path(folder, "run.etdp"), Path(folder, "run.bin")
            program.write_etdump_result_to_file(str(dump), str(buffer))
            logged = self._best_of(list(self._logged(dump)))
            found = {name: etdump.read_tensor(buffer, tensor) for name, tensor in logged.items()}
        return found | named_results(self.outputs, results)

    def _lower_for_dump(self, arguments: Sequence[Any]) -> Any:
        with patch(_MAPPING_BUILDER, _MappingByPartition):
            program = self.lower(self.outputs, arguments, dumps=True)
        top = program.exported_program().graph_module
        delegates = [m for m in top.children() if hasattr(m, "original_module")]
        for graph in (top.graph, *(m.original_module.graph for m in delegates)):
            for node in graph.nodes:
                if node.op == "call_function" and is_tensor(node):
                    self._buffer_size += _BYTES_PER_VALUE * node.meta["val"].numel()
                tap, handle = node.meta.get("custom", {}).get(_TAP), node.meta.get("debug_handle")
                if tap and handle and "call_delegate" not in str(node.target):
                    self._tap_of_handle.setdefault(handle, tap)
        return program

    def _logged(self, dump: Path) -> Iterator[tuple[str, Any]]:
        """Each logged tensor, with the tap that its step was made from."""
        steps = self._dumping.debug_handle_map["forward"]
        delegates = self._dumping.delegate_map["forward"]
        for event in (event for run in etdump.debug_events(dump) for event in run):
            step, inner = event.instruction_id, etdump.id_in_delegate(event)
            inside = delegates.get(step)
            handles = inside["delegate_map"].get(inner, ()) if inside else steps.get(step, ())
            handles = handles if isinstance(handles, list | tuple) else [handles]
            tensors = etdump.tensors_in(event.debug_entry)
            if len(handles) == 1 and handles[0] in self._tap_of_handle and tensors:
                yield self._tap_of_handle[handles[0]], tensors[0]

    def _best_of(self, logged: list[tuple[str, Any]]) -> dict[str, Any]:
        """A node may become several steps. Its tensor is the last with its shape, or else with its
        extents in another order. Codes belong to the quantiser that follows the node."""
        found: dict[str, Any] = {}
        for in_any_order in (sorted, list):
            for tap, tensor in logged:
                node = self._taps[tap]
                if in_any_order(tensor.sizes) == in_any_order(node.meta["val"].shape):
                    found[tap] = tensor
        named = {}
        for tap, tensor in found.items():
            node = self._taps[tap]
            quantisers = [user for user in node.users if is_quantiser(user)]
            if etdump.has_type_of(tensor, node):
                named[tap] = tensor
            elif len(quantisers) == 1:
                named[quantisers[0].meta["custom"][_TAP]] = tensor
        return named
