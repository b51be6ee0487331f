"""A module or an exported program as the user's model."""

from __future__ import annotations

import inspect
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch.utils import _pytree as pytree

from ... import _core
from ...contracts.backend import ONNX, Arrays
from ...contracts.model_format import ModelRequest, OutsideEvaluator
from ..onnx.model import OnnxModel
from .hooks import Crossing, undisturbed, watching
from .kinds import EXPORTED_PROGRAM, MODULE
from .program import Program, exporting, is_copy
from .tensors import arguments, leaves, to_array, to_tensor
from .to_onnx import WRAPPED, to_onnx


class ProgramModel(OnnxModel):
    """An exported program, which takes its tensors in the order of `inputs`."""

    forms: tuple[str, ...] = (ONNX, EXPORTED_PROGRAM)
    framework = "eager PyTorch"

    def __init__(self, program: Program, name: str, role: str, outside: OutsideEvaluator) -> None:
        super().__init__(to_onnx(program, name), role, outside)
        self.program = program
        self._tappable = {
            *program.outputs,
            *(n for n in program.taps if not is_copy(program.nodes[n])),
        }

    def worth_tapping(self, names: list[str]) -> list[str]:
        return [name for name in names if name in self._tappable]

    def adapt(self, inputs: Any) -> Any:
        """The user's inputs in a form that `read_samples` takes."""
        if inputs is None and self.program.exported.example_inputs:
            inputs = tuple(self.program.exported.example_inputs)
        if inputs is None or _is_path(inputs):
            return inputs
        found = (s if _is_path(s) else self._named(s) for s in samples_of(inputs))
        return found if isinstance(inputs, Iterator) else list(found)

    def _named(self, sample: Any) -> Arrays:
        args, kwargs = arguments(sample)
        names = list(self.program.inputs)
        tensors = [tensor for _, tensor in leaves(args)]
        named = dict(zip(names, tensors, strict=False)) | dict(leaves(kwargs))
        if len(tensors) > len(names):
            raise _core.InputError(
                f"a sample has {len(tensors)} tensors, but the model takes {', '.join(names)}"
            )
        return {name: to_array(tensor) for name, tensor in named.items()}

    def run_in_framework(self, sample: Arrays, tapped: bool) -> dict[str, NDArray[Any]]:
        """What PyTorch itself computes, by the graph's names."""
        names = self.program.taps if tapped else list(self.program.outputs)
        values = {node: to_tensor(sample[name]) for name, node in self.program.inputs.items()}
        flat = [values.get(node, node.meta.get("val")) for node in self.program.arguments]
        with exporting("run the exported program"):
            exported = self.program.returning(names)
            args, kwargs = pytree.tree_unflatten(flat, exported.call_spec.in_spec)
            return dict(zip(names, map(to_array, exported.module()(*args, **kwargs)), strict=True))

    def original(self, form: str, scratch: Path) -> Path:
        if form == ONNX:
            return super().original(form, scratch)
        if form != EXPORTED_PROGRAM:
            raise _core.InputError("a module has no file, so a backend cannot be given it")
        program, file = self.program, scratch / "program.pt2"
        inputs = {node: name for name, node in program.inputs.items()}
        with exporting("save the exported program"):
            torch.export.save(program.returning(program.taps), str(file))
        flat = [
            {"input": inputs[n]} if n in inputs else {"value": n.meta.get("val")}
            for n in program.arguments
        ]
        file.with_suffix(".json").write_text(json.dumps({"taps": program.taps, "arguments": flat}))
        return file


class ModuleModel(ProgramModel):
    """Exported on its first sample, with the borders of its submodules' calls marked."""

    forms = (*ProgramModel.forms, MODULE)

    def __init__(
        self, module: Any, method: str, samples: list[Any], role: str, outside: OutsideEvaluator
    ) -> None:
        self.module, self._method = module, method
        with exporting("call the module on these inputs"):
            self._args, self._kwargs = arguments(samples[0])
            names = _parameter_names(getattr(module, method), len(self._args))
        given = dict(leaves({**dict(zip(names, self._args, strict=True)), **self._kwargs}))
        self._input_names = list(given)
        crossings: list[Crossing] = []
        outputs: list[str] = []
        call = self.call

        class Flat(torch.nn.Module):  # type: ignore[misc]
            def forward(self, *tensors: Any) -> tuple[Any, ...]:
                seen: dict[Crossing, Any] = {}
                with watching(module, lambda crossing, x: seen.update({crossing: x.clone()})):
                    results = call(module, tensors)
                crossings[:], outputs[:] = seen, results
                return (*results.values(), *seen.values())

        flat = Flat()
        flat.add_module(WRAPPED, module)
        with exporting("export the module with torch.export"), undisturbed(module):
            tensors = tuple(tensor.detach().clone() for tensor in given.values())
            exported = torch.export.export(flat, tensors, dynamic_shapes=_varying(samples))
            program = Program(exported.run_decompositions({}), self._input_names, outputs)
        super().__init__(program, type(module).__name__, role, outside)
        self._crossings = {
            crossing: program.names[copy.args[0]]
            for crossing, copy in zip(crossings, program.extra, strict=True)
            if program.names.get(copy.args[0]) in program.taps
        }

    def call(self, module: Any, tensors: Iterable[Any]) -> dict[str, Any]:
        """Call `module` as the model was called, but with these tensors. Returns its results by name."""
        remaining = iter(tensors)
        args, kwargs = pytree.tree_map_only(
            torch.Tensor, lambda _: next(remaining), (self._args, self._kwargs)
        )
        function = module if self._method == "forward" else getattr(module, self._method)
        return {self._output_name(path): x for path, x in leaves(function(*args, **kwargs))}

    def _output_name(self, path: str) -> str:
        """A key or a field keeps its name. A position, or the name of an input, gets a prefix."""
        if path[:1].isalpha() and path not in self._input_names:
            return path
        return f"output_{path}".rstrip("_")

    def run_in_framework(self, sample: Arrays, tapped: bool) -> dict[str, NDArray[Any]]:
        with exporting("run the module"):
            return self.watch(
                self.module, [to_tensor(sample[name]) for name in self._input_names], tapped
            )

    def watch(
        self, module: Any, tensors: list[Any], tapped: bool = True
    ) -> dict[str, NDArray[Any]]:
        """Run the model's module, or another form of it, and name what crosses its submodules' borders."""
        found: dict[str, NDArray[Any]] = {}
        # Tensors that a module changed, though the graph passes them on as they are.
        departed: dict[str, NDArray[Any]] = {}
        root = _counterpart(module, self.module)
        ours, theirs = dict(self.module.named_modules()), dict(root.named_modules())

        def see(crossing: Crossing, tensor: Any) -> None:
            name = self._crossings.get(crossing)
            if name is None or name in departed or not tapped:
                return
            if not crossing.is_result and _is_folded(
                ours[crossing.module], theirs[crossing.module]
            ):
                found.pop(name, None)
            elif crossing.is_result or name not in found:
                array = to_array(tensor)
                if name in found and not _is_same(found[name], array):
                    departed[name] = array
                    self._attribute(name, crossing.module)
                found[name] = array

        with undisturbed(module), watching(root, see):
            results = self.call(module, tensors)
        if len(results) != len(self.program.outputs):
            raise ValueError(
                f"it returns {len(results)} tensors, and the model {len(self.program.outputs)}"
            )
        return (
            found
            | dict(zip(self.program.outputs, map(to_array, results.values()), strict=True))
            | departed
        )

    def _attribute(self, name: str, path: str) -> None:
        """Makes the module at `path` the source of the layer that computes the tensor `name`."""
        kind = type(self.module.get_submodule(path))
        code = inspect.unwrap(kind.forward).__code__
        maker = next(node for node in self.proto.graph.node if name in node.output)
        self.sources[maker.name] = {
            "module": path,
            "class": kind.__name__,
            "file": code.co_filename,
            "line": code.co_firstlineno,
        }


def shared_names(request: ModelRequest) -> tuple[list[str], list[str]]:
    """The names of the inputs and the outputs that a target model is to have. Else none."""
    if request.like is None:
        return [], []
    return [spec.name for spec in request.like.inputs], request.like.outputs


def load(request: ModelRequest) -> tuple[ProgramModel, Any]:
    """Returns the inputs too, as samples of arrays."""
    source, inputs = request.source, request.inputs
    if isinstance(source, torch.export.ExportedProgram):
        with exporting("read the exported program"):
            program = Program(source.run_decompositions({}), *shared_names(request))
        model = ProgramModel(program, "ExportedProgram", request.role, request.outside)
        return model, model.adapt(inputs)
    if inputs is None or _is_path(inputs):
        raise _core.InputError("a module needs its inputs as tensors, such as inputs=(x,)")
    # Of an iterator only the first sample is seen. Of a list, all show which dimensions vary.
    samples = iter(samples_of(inputs))
    seen = list(itertools.islice(samples, 1) if isinstance(inputs, Iterator) else samples)
    if not seen:
        raise _core.InputError("the inputs hold no sample")
    module, method = source, "forward"
    if inspect.ismethod(source):
        module, method = source.__self__, source.__name__
    if isinstance(module, torch.fx.GraphModule):
        # Inside our wrapper, it would forget where its nodes came from.
        with exporting("export the module with torch.export"):
            exported = torch.export.export(module, *arguments(seen[0]))
            return load(replace(request, source=exported, inputs=[*seen, *samples]))
    model = ModuleModel(module, method, seen, request.role, request.outside)
    if isinstance(inputs, Iterator):
        return model, model.adapt(itertools.chain(seen, samples))
    return model, model.adapt(seen)


def samples_of(inputs: Any) -> Iterable[Any]:
    single = (
        isinstance(inputs, tuple | Mapping)
        or hasattr(inputs, "__array__")
        or not isinstance(inputs, Iterable)
    )
    return [inputs] if single else inputs


def _is_path(inputs: Any) -> bool:
    return isinstance(inputs, str) or hasattr(inputs, "__fspath__")


def _parameter_names(function: Any, count: int) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[i] if i < len(names) else f"input_{i}" for i in range(count)]


def _varying(samples: list[Any]) -> Any:
    """The dimensions in which the samples differ, as `torch.export` wants them."""
    shapes = [[x.shape for _, x in leaves(arguments(sample))] for sample in samples]
    dims = tuple(
        {
            axis: torch.export.Dim.AUTO
            for axis, sizes in enumerate(zip(*each, strict=False))
            if len(set(sizes)) > 1
        }
        for each in zip(*shapes, strict=False)
    )
    return (dims,) if any(dims) else None


def _counterpart(module: Any, original: Any) -> Any:
    """The submodule that stands for the original, if the user has wrapped it."""
    paths = {path for path, _ in original.named_modules()}
    return max(
        module.modules(), key=lambda part: sum(path in paths for path, _ in part.named_modules())
    )


def _is_same(before: NDArray[Any], now: NDArray[Any]) -> bool:
    """A cast on the way is no change."""
    return before.shape == now.shape and before.astype(now.dtype).tobytes() == now.tobytes()


def _is_folded(ours: Any, theirs: Any) -> bool:
    """Fusing modules leaves an Identity, whose input then holds its result already."""
    return isinstance(theirs, torch.nn.Identity) and not isinstance(ours, torch.nn.Identity)
