"""A lowered program, and a copy of it with more results.

The copy has the same instructions and delegates. It returns each tensor that a step writes, and
each one inside an XNNPACK delegate. These have no names, so the core pairs them by their values.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from executorch.exir import schema
from executorch.exir._serialize import _program as serialising

from ..._core import InputError
from ...models.pytorch.program import exporting
from .script import executed
from .xnnpack_graph import XnnpackGraph

_ALIGNMENT = 64
_WIDEST_TYPE = 8  # Bytes.
_FLOATS = (schema.ScalarType.FLOAT, schema.ScalarType.HALF, schema.ScalarType.BFLOAT16)


class Pte:
    def __init__(self, content: bytes, method: str | None = None) -> None:
        self._content = content
        with exporting("read the .pte file, which may be cut short"):
            self._file = serialising.deserialize_pte_binary(content)
        plans = {plan.name: plan for plan in self._file.program.execution_plan}
        self._method = method or ("forward" if "forward" in plans else next(iter(plans)))
        if self._method not in plans:
            raise InputError(f"the .pte file has no method '{method}', but {', '.join(plans)}")
        plan = self._plan = plans[self._method]
        self.input_count, self.result_count = len(plan.inputs), len(plan.outputs)
        data = self._file.program.backend_delegate_data
        self._graphs = {
            index: XnnpackGraph(data[delegate.processed.index].data)
            for index, delegate in enumerate(plan.delegates)
            if delegate.id == "XnnpackBackend"
        }
        self._encodings: list[tuple[float, int] | None] = []
        """For each further result of the copy, its scale and its zero point if it holds codes."""

    @property
    def is_quantised(self) -> bool:
        return any(graph.is_quantised for graph in self._graphs.values()) or any(
            "quantized" in operator.name for operator in self._plan.operators
        )

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        return executed(self._content, arguments, self._method)

    def run_tapped(self, arguments: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The results, and the further tensors as real numbers, in the order of execution."""
        results = executed(self._tapped, arguments, self._method)
        further = zip(results[self.result_count :], self._encodings, strict=True)
        reals = [(x.float() - codes[1]) * codes[0] if codes else x for x, codes in further]
        return results[: self.result_count], reals

    @cached_property
    def _tapped(self) -> bytes:
        plan = self._plan
        plan.non_const_buffer_sizes.append(0)
        plan.operators.append(schema.Operator("aten::alias_copy", "out"))
        written = set(plan.inputs)
        for chain in plan.chains:
            steps = [instruction.instr_args for instruction in chain.instructions]
            # Further steps would move those that a jump leads to.
            if not any(isinstance(step, schema.JumpFalseCall) for step in steps):
                tapped = [new for step in steps for new in self._with_taps(step, written)]
                chain.instructions = list(map(schema.Instruction, tapped))
        return bytes(serialising.serialize_pte_binary(self._file, extract_delegate_segments=True))

    def _with_taps(self, step: Any, written: set[int]) -> list[Any]:
        """The step, and a copy of each of its results, whose memory will be used again."""
        values = self._plan.values
        results: list[int] = []
        if isinstance(step, schema.KernelCall):
            results = getattr(values[step.args[-1]].val, "items", [step.args[-1]])
        elif isinstance(step, schema.DelegateCall):
            results = [index for index in step.args if index not in written]
        written.update(results)
        if isinstance(step, schema.DelegateCall) and step.delegate_index in self._graphs:
            return self._with_taps_inside(step)
        floats = [i for i in results if getattr(values[i].val, "scalar_type", None) in _FLOATS]
        return [step, *(self._copying(index, None) for index in floats)]

    def _with_taps_inside(self, step: Any) -> list[Any]:
        graph, copies = self._graphs[step.delegate_index], []
        like = self._plan.values[step.args[-1]].val
        for tensor in graph.expose_all():
            if tensor.argument < len(step.args):
                copies.append(self._copying(step.args[tensor.argument], tensor.encoding))
                continue
            spec = replace(
                like,
                scalar_type=schema.ScalarType[tensor.type],
                sizes=tensor.shape,
                dim_order=list(range(len(tensor.shape))),
                shape_dynamism=schema.TensorShapeDynamism.DYNAMIC_BOUND,
            )
            step.args.append(self._new_result(spec, tensor.encoding))
        data = self._file.program.backend_delegate_data
        reference = self._plan.delegates[step.delegate_index].processed
        data[reference.index].data = graph.content()
        return [step, *copies]

    def _copying(self, index: int, encoding: tuple[float, int] | None) -> Any:
        result = self._new_result(self._plan.values[index].val, encoding)
        return schema.KernelCall(len(self._plan.operators) - 1, [index, result, result])

    def _new_result(self, like: Any, encoding: tuple[float, int] | None) -> int:
        """Adds a tensor with memory of its own to the results, and returns its index."""
        plan, tensor = self._plan, copy.deepcopy(like)
        sizes = plan.non_const_buffer_sizes
        high, low = divmod(sizes[-1], 1 << 32)
        tensor.allocation_info = schema.AllocationDetails(len(sizes) - 1, low, high)
        tensor.data_buffer_idx, tensor.extra_tensor_info = 0, None
        sizes[-1] += (math.prod(tensor.sizes) * _WIDEST_TYPE // _ALIGNMENT + 1) * _ALIGNMENT
        plan.values.append(schema.EValue(tensor))
        plan.outputs.append(len(plan.values) - 1)
        self._encodings.append(encoding)
        return len(plan.values) - 1
