"""An ETDump and its debug buffer, aligned with an ETRecord by debug handle."""

from __future__ import annotations

import math
from collections import Counter
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ... import _core
from ...common import extras
from ...common.files import readable
from ...contracts.dump import Dump
from ...contracts.live import Context
from ...models.pytorch.etrecord import RecordedModel
from ...models.pytorch.program import exporting

_TYPES = {
    "BYTE": np.uint8,
    "CHAR": np.int8,
    "SHORT": np.int16,
    "INT": np.int32,
    "LONG": np.int64,
    "HALF": np.float16,
    "FLOAT": np.float32,
    "DOUBLE": np.float64,
    "BOOL": np.bool_,
    "BFLOAT16": ml_dtypes.bfloat16,
    "UINT16": np.uint16,
    "BITS16": np.uint16,
    "UINT32": np.uint32,
}


def open_etdump(file: Path, context: Context | None) -> Dump:
    if context is None or not isinstance(context.model, RecordedModel):
        raise _core.InputError(
            f"the ETDump {file} needs its ETRecord: give that as the model, or as the target model"
        )
    model = context.model
    if "debug_buffer" not in context.options:
        raise _core.InputError(
            f"the tensors of {file} are in its debug buffer; give -O debug_buffer=FILE"
        )
    buffer = readable(context.options["debug_buffer"], "debug buffer")
    runs = [Run(model, events) for events in debug_events(file)]
    fitting = [run for run in runs if run.fits and run.tensors]
    if not fitting:
        raise _core.InputError(
            f"no run in {file} has tensors of the method '{model.method}'; dump intermediate outputs, "
            "and give the ETRecord of the same export, with -O method=NAME if it has several"
        )
    if len(fitting) < len(runs):
        context.notes.append(
            f"{len(runs) - len(fitting)} runs in {file.name} are of another method, and were left out"
        )
    if unaligned := fitting[0].unaligned:
        context.notes.append(
            f"{unaligned} tensors in {file.name} could not be matched to a node by their "
            "debug handles, and were left out"
        )

    def observation(index: int) -> _core.Observation:
        tensors = fitting[index].tensors
        recording = _core.Recording(list(tensors), lambda name: read_tensor(buffer, *tensors[name]))
        return _core.Observation([_core.Batch(0, recording)], None)

    return Dump(file.name, len(fitting), observation, options=("debug_buffer",))


def debug_events(file: Path) -> list[list[Any]]:
    """Those of each run that has any."""
    with exporting(f"read the ETDump {file}"):
        serialiser = extras.load("executorch.devtools.etdump.serialize", "executorch")
        data = file.read_bytes()
        # The runtime puts the size in front, and the serialiser for Python does not.
        has_size = data[4:6] != b"ED"
        blocks = serialiser.deserialize_from_etdump_flatcc(data, has_size).run_data
    logged = ([x.debug_event for x in block.events or () if x.debug_event] for block in blocks)
    return [events for events in logged if events]


class Run:
    """The debug events of one execution."""

    def __init__(self, model: RecordedModel, events: list[Any]) -> None:
        self.tensors: dict[str, tuple[Any, Any]] = {}
        """Each tap's place in the buffer, and its shape if it is to be viewed in another."""
        self.unaligned = 0
        self._model = model
        self._by_handle: dict[int, list[Any]] = {}
        for node in model.tensors:
            self._by_handle.setdefault(node.meta.get("debug_handle"), []).append(node)
        results: list[Any] = []
        steps: dict[tuple[str, str | None], list[Any]] = {}
        for event in events:
            value = event.debug_entry
            tensors = tensors_in(value)
            if value.output and value.output.bool_val:
                results += tensors
            else:
                key = (str(event.instruction_id), id_in_delegate(event))
                steps.setdefault(key, []).extend(tensors)
        outputs = model.program.outputs
        self.fits = all(step in model.handles for step, _ in steps)
        if results:
            results = results[-len(outputs) :]  # Changed buffers come first.
            if len(results) != len(outputs) or not all(
                map(_has_size_of, results, outputs.values())
            ):
                self.fits = False
        if not self.fits:
            return
        for (step, inner), tensors in steps.items():
            if inner is not None:
                handles = model.delegates.get(step, {}).get("delegate_map", {}).get(inner, ())
                self._place(handles, tensors, in_delegate=True)
            elif step in model.delegates:
                count = model.delegate_results.get(step, 1)
                self._place(model.handles[step], tensors[-count:], in_delegate=False)
            else:
                self._place(model.handles[step], tensors, in_delegate=False)
        self.tensors.update(
            {name: (tensor, None) for name, tensor in zip(outputs, results, strict=False)}
        )

    def _place(self, handles: Any, tensors: list[Any], in_delegate: bool) -> None:
        """The results of a step are the tensors of its handles that something else reads.

        One operator may take several steps. The tensor of the last is kept.
        """
        handles = set(handles) if isinstance(handles, list | tuple) else {handles}
        leaving = [
            node
            for handle in sorted(handles)
            for node in self._by_handle.get(handle, ())
            if any(user.meta.get("debug_handle") not in handles for user in node.users)
        ]
        kinds = Counter((math.prod(t.sizes), t.scalar_type) for t in tensors)
        for tensor in tensors:
            nodes = [
                n
                for n in leaving
                if _has_size_of(tensor, n) and (in_delegate or has_type_of(tensor, n))
            ]
            if len(nodes) != 1 or kinds[math.prod(tensor.sizes), tensor.scalar_type] > 1:
                if nodes:
                    self.unaligned += 1
                continue
            node = self._model.tensors[nodes[0]]
            if not has_type_of(tensor, node):
                # A backend that quantises logs codes under the operator's handle.
                quantisers = [
                    n
                    for n in (*node.users, *node.all_input_nodes[:1])
                    if ".quantize_per" in str(n.target)
                ]
                node = next(iter(quantisers), node)
            name = self._model.program.names.get(node)
            if name in self._model.program.nodes:
                self.tensors[name] = (tensor, None if in_delegate else node.meta["val"].shape)


def tensors_in(value: Any) -> list[Any]:
    if value.tensor:
        return [value.tensor]
    return list(value.tensor_list.tensors) if value.tensor_list else []


def id_in_delegate(event: Any) -> str | None:
    """What a delegate calls its own step. None if the runtime logged the event."""
    if event.delegate_debug_id_str:
        return str(event.delegate_debug_id_str)
    return str(event.delegate_debug_id_int) if event.delegate_debug_id_int >= 0 else None


def _has_size_of(tensor: Any, node: Any) -> bool:
    count = node.meta["val"].numel()
    return not isinstance(count, int) or count == math.prod(tensor.sizes)


def has_type_of(tensor: Any, node: Any) -> bool:
    is_float = tensor.scalar_type.name in ("HALF", "FLOAT", "DOUBLE", "BFLOAT16")
    return bool(node.meta["val"].is_floating_point() == is_float)


def read_tensor(buffer: Path, tensor: Any, shape: Any = None) -> NDArray[Any]:
    if tensor.scalar_type.name not in _TYPES:
        raise _core.InputError(
            f"{buffer} holds a tensor of type {tensor.scalar_type.name}, which cannot be read"
        )
    dtype = np.dtype(_TYPES[tensor.scalar_type.name])
    count = math.prod(tensor.sizes)
    if (
        tensor.offset is None
        or not 0 <= tensor.offset <= buffer.stat().st_size - count * dtype.itemsize
    ):
        raise _core.InputError(
            f"the debug buffer {buffer} is cut short, or was too small on the device"
        )
    array = np.fromfile(buffer, dtype, count, offset=tensor.offset)
    # Dense, but perhaps with the channels last. QNN logs strides of zero, which keeps the order.
    order = sorted(range(len(tensor.sizes)), key=lambda axis: -tensor.strides[axis])
    array = array.reshape([tensor.sizes[axis] for axis in order]).transpose(np.argsort(order))
    if shape is not None and all(isinstance(n, int) for n in shape):
        return array.reshape(shape)
    return array
