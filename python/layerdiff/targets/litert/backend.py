"""LiteRT as a backend."""

from __future__ import annotations

import importlib.metadata
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ..._core import InputError
from ...common.recent import COMPILED_MODELS, Recent
from ...contracts.backend import Arrays, Backend, Sink
from ...models.tflite.flatbuffer import Unreadable
from ...models.tflite.guide import Guide
from ...models.tflite.names import TFLITE
from ...models.tflite.network import CUSTOM, DEFAULT_SIGNATURE, Network
from ...models.tflite.tensors import Tensor
from ...reports.wording import some
from .copies import Copy, key_of, stand_in
from .gpu_driver import find_gpu
from .loading import Loaded, NotLoaded, load_with_log
from .placement import UNSURE, left_by_gpu, left_by_xnnpack, refusals
from .runners import GPU, XNNPACK, Compiled

_UNRESOLVED = re.compile(r"unresolved custom op: (.+?)\.?$", re.MULTILINE)
_NOT_A_MODEL = re.compile(r".*(not a valid Flatbuffer|invalidly specified|Invalid tensor index).*")
_READABLE_TYPES = ("FLOAT32", "FLOAT16", "BFLOAT16", "INT8", "UINT8", "INT32", "INT64", "BOOL")
"""Those that Python can read from the buffers of a CompiledModel."""
_Values = dict[Tensor, NDArray[Any]]


class LiteRt(Backend, optimising=True, model_forms=[TFLITE]):
    """The untapped run is of the user's own bytes. Tapped runs are of a copy with more outputs."""

    def __init__(self, variant: str, precision: str) -> None:
        self._variant, self._float_format = variant, precision
        self._loaded: Recent[Loaded] = Recent(COMPILED_MODELS)
        self._facts = {"litert": importlib.metadata.version("ai-edge-litert")}
        self._notes: list[str] = []
        self._on_gpu: set[Tensor] = set()
        if variant == GPU:
            device, is_software = find_gpu()
            self._facts["devices"] = f"{device}, a software driver" if is_software else device
            if is_software:
                self._notes.append(
                    f"the GPU is the software driver {device}: LiteRT's own kernels ran, but a "
                    "real GPU may round otherwise, and have faults of its own"
                )

    def describe(self) -> dict[str, Any]:
        if self.precision is None:  # It has no model, and is only asked what it offers.
            variants = XNNPACK
            with suppress(InputError):
                find_gpu()
                variants += f" {GPU}"
            return {**self._facts, "variants": variants}
        note, self._notes = "; ".join(self._notes), []  # It is told once.
        return {**self._facts, "note": note} if note else self._facts

    def prepare(self, model: Path) -> None:
        self._guide, self._content = Guide.beside(model), model.read_bytes()
        try:
            self._network = network = Network(self._content, self._guide.signature)
            self._copy = Copy(network)
            self._leave_out_missing_operators()
            self._find_placement()
        except Unreadable as error:
            raise InputError(f"{self._guide.name} {error}") from None
        except NotLoaded as error:
            if refusal := _NOT_A_MODEL.search(str(error)):
                raise InputError(f"LiteRT finds {self._guide.name} damaged: {refusal[0]}") from None
            raise
        if isinstance(self._load(()).runner, Compiled):
            types = {name: network.tensors[i].type_name for name, i in self._guide.taps.items()}
            self.withheld = [name for name, kind in types.items() if kind not in _READABLE_TYPES]
        # With dynamic-range weights, kernels on the CPU round their float operands to 8 bits.
        rounds_operands = self._variant != GPU and any(x.is_hybrid for x in network.operators)
        self.precision = "int8" if rounds_operands else "model"
        if self._float_format == "fp16":
            self.precision = "fp16"

    def _leave_out_missing_operators(self) -> None:
        """Loads the model. LiteRT names one custom operator that it lacks each time."""
        custom = [operator for operator in self._network.operators if operator.kind == CUSTOM]
        lacking: list[str] = []
        while True:
            try:
                self._load(())
                break
            except NotLoaded as error:
                found = _UNRESOLVED.search(str(error))
                if not found or found[1] in lacking or all(x.label != found[1] for x in custom):
                    raise
                lacking.append(found[1])
                self._copy = Copy(self._network, [x for x in custom if x.label in lacking])
        if lacking:
            self._notes.append(
                f"LiteRT cannot run the file as it is, since it lacks {some(lacking)}. A copy was "
                "checked in which random numbers stand for what those compute"
            )

    def _find_placement(self) -> None:
        network, shipped = self._network, self._load(())
        if self._variant == XNNPACK and (left := left_by_xnnpack(self._copy)):
            kinds = ", ".join(f"{n} {kind}" for kind, n in Counter(x.label for x in left).items())
            self._notes.append(
                f"XNNPACK left {kinds} to the built-in kernels, which were checked in its place: "
                f"{some([operator.name for operator in left])}"
            )
        if self._variant != GPU:
            return
        assert isinstance(shipped.runner, Compiled)
        on_cpu = {}
        if not shipped.runner.model.is_fully_accelerated():
            on_cpu = left_by_gpu(self._copy, shipped.log, self._float_format)
        if refused := {x.kind for x in network.preparing} & refusals(shipped.log).keys():
            self._notes.append(
                f"the GPU left the {' and '.join(sorted(refused))} of weights to the CPU"
            )
        self.fallen_back = {operator.name: reason for operator, reason in on_cpu.items()}
        if not any(tensor.dynamic_axes for tensor in network.inputs.values()):
            maybe_there = (x for x in network.operators if on_cpu.get(x, UNSURE) == UNSURE)
            self._on_gpu = {tensor for operator in maybe_there for tensor in operator.outputs}

    def _load(self, taps: Sequence[Tensor]) -> Loaded:
        def make() -> Loaded:
            content, signature = self._content, self._network.signature
            if taps or self._copy.missing:
                extract = self._copy.extract()
                # On the GPU, being an output can spoil a tensor that is also read (LiteRT's issue
                # 8599). A copy of it is read by nothing.
                for tensor in filter(self._on_gpu.__contains__, taps):
                    extract.add_copy(tensor)
                content, signature = self._copy.content(extract, taps), DEFAULT_SIGNATURE
            return load_with_log(content, signature, self._variant, self._float_format)

        return self._loaded.get(tuple(taps), make)

    def run(self, model: Path, inputs: Arrays, taps: Sequence[str], sink: Sink) -> None:
        network, guide = self._network, self._guide
        values = {tensor: stand_in(tensor) for tensor in self._copy.supplied}
        for port in guide.inputs:
            tensor = network.inputs[port.key]
            values[tensor] = port.to_file(inputs[port.name], tensor)
        wanted = {name: network.tensors[guide.taps[name]] for name in taps if name in guide.taps}
        known = {*values, *network.outputs.values()}
        values |= self._compute(values, [t for t in wanted.values() if t not in known])
        for tensor, array in values.items():
            if array.dtype != tensor.dtype:
                raise InputError(
                    f"{guide.name} says that '{tensor.name}' is {tensor.dtype}, but LiteRT computes "
                    f"it as {array.dtype}; convert the model again"
                )
        for port in guide.outputs:
            tensor = network.outputs[port.key]
            sink(port.name, port.from_file(values[tensor], tensor))
            wanted.pop(port.name, None)
        for name, tensor in wanted.items():
            sink(name, values[tensor])

    def _compute(self, given: _Values, taps: list[Tensor]) -> _Values:
        network = self._network
        if any(tensor.is_variable or tensor.defect for tensor in network.tensors.values()):
            self._loaded.clear()  # The model may have a state, and each run starts afresh.
        runner = self._load(taps).runner
        if taps or self._copy.missing:
            found = runner({key_of(tensor): array for tensor, array in given.items()})
            return {t: found[key_of(t)] for t in (*network.outputs.values(), *taps)}
        found = runner({key: given[tensor] for key, tensor in network.inputs.items()})
        keys = network.outputs if network.signature is not None else found
        return {t: found[key] for key, t in zip(keys, network.outputs.values(), strict=True)}
