"""A module that does not export, as a graph of the calls of its submodules.

Each tensor that enters or leaves a call is a node. PyTorch computes it, by making the call that it
arises in once more: from given arguments, and with given results in place of those of the calls
before. So the code between two submodules is judged too, and may branch on its data.
"""

from __future__ import annotations

import copy
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ... import _core
from ...contracts.backend import Arrays
from ...contracts.model import InputSpec, Model
from ...contracts.model_format import OutsideEvaluator
from .borders import Borders, source_of_module
from .calls import Call
from .hooks import Crossing, hooks_on, modules_by_path, undisturbed
from .kinds import MODULE
from .program import exporting
from .tensors import in_order, leaves, order_in_memory, to_array, to_tensor

_NOT_REACHED = np.zeros((0,) * 8, np.float32)
"""The value of a node on a sample that takes another branch. No real tensor has this shape."""
_NARROW = {"float16": torch.float16, "bfloat16": torch.bfloat16}

_Hook = Callable[[str, int, bool, Any], Any]
"""Takes a module's path, its call's number, whether the call is over, and its arguments or result.
May return a replacement for those."""


@dataclass
class _Visit:
    """One call of one module."""

    path: str
    number: int
    arguments: Any
    calls_before: Counter[str]
    known: list[Crossing]
    """What its code has been given so far: its arguments, and the results of its own calls."""


@dataclass
class _Step:
    crossing: Crossing
    call: tuple[str, int]
    """That whose code computes it."""
    known: list[Crossing]


def _merged(traces: Sequence[list[_Step]]) -> list[_Step]:
    """A step that earlier samples lack goes behind the one that it followed."""
    merged: list[_Step] = []
    for trace in traces:
        position = 0
        for step in trace:
            crossings = [other.crossing for other in merged]
            if step.crossing in crossings:
                position = crossings.index(step.crossing)
                merged[position].known = list(dict.fromkeys(merged[position].known + step.known))
            else:
                merged.insert(position, step)
            position += 1
    return merged


class _Reached(BaseException):
    """Ends a call early. The user's code does not catch it."""


def _hooked(
    modules: Mapping[str, Any], calls: Counter[str], hook: _Hook
) -> AbstractContextManager[None]:
    def before(path: str, _module: Any, args: Any, kwargs: Any) -> Any:
        calls[path] += 1
        return hook(path, calls[path], False, (args, kwargs))

    def after(path: str, _module: Any, _args: Any, result: Any) -> Any:
        return hook(path, calls[path], True, result)

    return hooks_on({path: x for path, x in modules.items() if path}, before, after)


def _with_tensors(value: Any, new: Callable[[str, Any], Any], modules: Mapping[str, Any]) -> Any:
    """A deep copy of arguments or of a result, in which `new(leaf, tensor)` stands for each tensor."""
    memo = {id(module): module for module in modules.values()}
    memo.update({id(x): new(leaf, x) for leaf, x in leaves(value)})
    return copy.deepcopy(value, memo)


class HookedModel(Model):
    forms = (MODULE,)
    framework = evaluator = "eager PyTorch"

    def __init__(
        self,
        module: Any,
        call: Call,
        samples: Sequence[Arrays],
        reason: str,
        outside: OutsideEvaluator,
    ) -> None:
        """The graph has the calls of all `samples`. `reason` says why it is not an export."""
        self.name = type(module).__name__
        self.notes = [f"layers are whole calls of submodules, judged roughly: {reason}"]
        self.inputs = [InputSpec(k, to_array(x).dtype, None) for k, x in call.example.items()]
        self._module, self._call, self._outside = module, call, outside
        self._modules = modules_by_path(module)
        self._copies = {None: module}
        self._visits: dict[tuple[str, int], _Visit] = {}
        """Those of the current sample."""
        self._names = {Crossing("", 1, False, name): name for name in call.example}
        self._nodes: list[dict[str, Any]] = []
        steps = _merged([self._trace(sample) for sample in samples])
        for step in steps:
            self._add_node(step)
        outputs = [step.crossing.leaf for step in steps if not step.crossing.module]
        if not outputs:
            raise _core.InputError("the model returns no tensor")
        inputs = [{"name": spec.name, "type": spec.dtype.name} for spec in self.inputs]
        graph = {"inputs": inputs, "outputs": outputs, "constants": {}, "nodes": self._nodes}
        self.graph = _core.Graph(json.dumps(graph), {})
        inner = {crossing: name for crossing, name in self._names.items() if crossing.module}
        self.borders = Borders(module, call, inner, outputs, lambda *_: None)

    @property
    def sha256(self) -> str:
        digest = hashlib.sha256(repr(self._module).encode())
        for weight in self._module.parameters():
            digest.update(to_array(weight).tobytes())
        return digest.hexdigest()

    def original(self, form: str, scratch: Path) -> Path:
        raise _core.InputError(
            "a module has no file, so a backend cannot be given it; export it to ONNX first"
        )

    def tensors_of(self, sample: Arrays) -> list[Any]:
        example = self._call.example
        return [in_order(to_tensor(sample[k]), order_in_memory(x)) for k, x in example.items()]

    def begin_sample(self, sample: Arrays) -> None:
        """The arguments that are not tensors may differ from those of the sample before."""
        self._trace(sample)

    def _trace(self, sample: Arrays) -> list[_Step]:
        """Runs the module, and notes its calls."""
        steps: list[_Step] = []

        def meet(crossing: Crossing, visit: _Visit) -> None:
            steps.append(_Step(crossing, (visit.path, visit.number), list(visit.known)))

        calls: Counter[str] = Counter()
        given = [Crossing("", 1, False, name) for name in self._call.example]
        stack = [_Visit("", 1, None, Counter(), given)]
        self._visits = {("", 1): stack[0]}

        def hook(path: str, number: int, is_result: bool, value: Any) -> None:
            crossings = [Crossing(path, number, is_result, leaf) for leaf, _ in leaves(value)]
            for crossing in crossings:
                meet(crossing, stack[-1])
            if is_result:
                stack.pop()
                stack[-1].known += crossings
            else:
                kept = _with_tensors(value, lambda _, x: x.clone(), self._modules)
                stack.append(_Visit(path, number, kept, calls.copy(), crossings))
                self._visits[path, number] = stack[-1]

        with (
            exporting("run the module"),
            undisturbed(self._module),
            _hooked(self._modules, calls, hook),
        ):
            results = self._call(self._module, self.tensors_of(sample))
        for name in results:
            meet(Crossing("", 1, True, name), stack[0])
        return steps

    def _add_node(self, step: _Step) -> None:
        crossing, caller = step.crossing, step.call[0]
        known = [earlier for earlier in step.known if earlier in self._names]
        path, leaf = crossing.module, crossing.leaf
        name = leaf
        if path:
            place = path if crossing.call == 1 else f"{path}[call {crossing.call}]"
            part = f"output.{leaf}" if crossing.is_result else f"input.{leaf.partition('.')[2]}"
            name = f"{place}/{part.rstrip('.')}"
        self._names[crossing] = name
        self.sources[name] = source_of_module(caller, self._modules[caller])
        compute = partial(self._compute, crossing, step.call, known)
        self._nodes.append(
            {
                "name": name,
                "op": type(self._modules[caller]).__name__,
                "domain": "torch",
                "opset": 1,
                "inputs": [self._names[earlier] for earlier in known],
                "outputs": [name],
                "attributes": {"computes_in_any_type": {"int": 1}},
                "origin": self._outside.register(compute),
            }
        )

    def _in_type(self, dtype: Any) -> Any:
        """The core gives 16-bit floats to see what their range does inside a call."""
        if dtype not in self._copies:
            self._copies[dtype] = copy.deepcopy(self._module).to(dtype)
        return self._copies[dtype]

    def _compute(
        self, wanted: Crossing, call: tuple[str, int], known: list[Crossing], arrays: list[Any]
    ) -> list[NDArray[Any]]:
        given = {k: x for k, x in zip(known, arrays, strict=True) if x.shape != _NOT_REACHED.shape}
        if call not in self._visits and given:
            raise _core.Unsupported("the target took a branch that the reference did not")
        if call not in self._visits:
            return [_NOT_REACHED]
        visit = self._visits[call]
        narrow = next((_NARROW[x.dtype.name] for x in arrays if x.dtype.name in _NARROW), None)
        module = self._in_type(narrow)

        def tensor(path: str, number: int, is_result: bool, leaf: str, own: Any) -> Any:
            array = given.get(Crossing(path, number, is_result, leaf))
            dtype = narrow if narrow and own.is_floating_point() else own.dtype
            return (own.clone() if array is None else to_tensor(array)).to(own.device, dtype)

        def hook(path: str, number: int, is_result: bool, value: Any) -> Any:
            if (path, number, is_result) == wanted[:-1]:
                raise _Reached(dict(leaves(value)))
            if any(crossing[:-1] == (path, number, is_result) for crossing in given):
                return _with_tensors(value, partial(tensor, path, number, is_result), modules)
            return None

        argument = partial(tensor, *call, False)
        modules, calls = modules_by_path(module), visit.calls_before.copy()
        try:
            with undisturbed(module), _hooked(modules, calls, hook):
                if not visit.path:
                    example = self._call.example.items()
                    found = self._call(module, [argument(*pair) for pair in example])
                else:
                    calls[visit.path] -= 1
                    args, kwargs = _with_tensors(visit.arguments, argument, modules)
                    modules[visit.path](*args, **kwargs)
                    found = {}
        except _Reached as reached:
            found = reached.args[0]
        except Exception as error:
            raise _core.Unsupported(f"the module fails on the target's values: {error}") from None
        return [to_array(found[wanted.leaf]) if wanted.leaf in found else _NOT_REACHED]
