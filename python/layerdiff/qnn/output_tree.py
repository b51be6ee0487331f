"""The Result_N folders that qnn-net-run and snpe-net-run write."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from ..backends.live import Context
from ..dumps.dump import Dump
from ..inputs.raw import Form, channel_first
from . import metadata, net_json
from .lowering import Lowering

_NATIVE = "_native"
_ONE_RUN_SECONDS = 600


def result_folders(folder: Path) -> list[Path]:
    """In order. Empty if this is no such tree."""
    if re.fullmatch(r"Result_\d+", folder.resolve().name):
        return [folder]
    numbers = sorted(
        int(match[1])
        for path in folder.iterdir()
        if (match := re.fullmatch(r"Result_(\d+)", path.name))
    )
    if missing := sorted(set(range(len(numbers))) - set(numbers)):
        raise _core.InputError(
            f"{folder / f'Result_{missing[0]}'} is missing; pull the folder again"
        )
    return [folder / f"Result_{number}" for number in numbers]


def open_tree(folder: Path, context: Context | None) -> Dump:
    name = f"{folder.resolve().name}/"
    if context is None:
        tree = OutputTree(folder, None, [])
        return Dump(name, len(tree), tree.observation)
    net = net_json.find(context.options.get("net_json"), context.model.path, context.source.path)
    if net and "net_json" not in context.options:
        context.notes.append(f"names, layouts and encodings are those of {net.file.name}")
    lowering = Lowering(context.model, net, dict(context.names))
    context.names.clear()
    tree = OutputTree(folder, lowering, context.notes)
    forms = tree.input_forms({spec.name: spec.shape or () for spec in context.model.inputs})
    environment = {"precision": None if lowering.graph else tree.precision()}
    return Dump(
        name, len(tree), tree.observation, environment, None, lowering.graph, forms, ("net_json",)
    )


class OutputTree:
    def __init__(self, folder: Path, lowering: Lowering | None, notes: list[str]) -> None:
        self._results = result_folders(folder)
        self._lowering = lowering
        self._net = lowering.net if lowering else None
        self._notes = notes
        self.metadata = metadata.find(
            self._results[0].resolve().parent if self._results[0] is folder else folder
        )
        if self.metadata and self._results[0] is not folder:
            self._check_count(folder, self.metadata)
        self._files = [self._list(result) for result in self._results]
        for result, files in zip(self._results, self._files, strict=True):
            listed = self.metadata.outputs if self.metadata else max(self._files, key=len)
            if missing := [name for name in listed if name not in files] or ["*"] * (not files):
                raise _core.InputError(
                    f"{result / missing[0]}.raw is missing; pull the folder again"
                )
            self._refuse_old(files)

    def __len__(self) -> int:
        return len(self._results)

    def precision(self) -> str | None:
        """As far as the metadata tells it."""
        found = self.metadata
        if found and found.on_htp and not found.fixed_point:
            return "fp16"
        types = [found.outputs[name].dtype for name in found.fixed_point] if found else []
        return min(
            (f"int{8 * t.itemsize}" for t in types if t and t.itemsize < 4), key=len, default=None
        )

    def input_forms(self, shapes: dict[str, tuple[int | str, ...]]) -> dict[str, Form]:
        """By the converter's word, else as far as the recorded shapes differ from the model's."""
        assert self._lowering
        forms = self._lowering.input_forms()
        recorded = self.metadata.inputs if self.metadata else {}
        for name, own in self._lowering.align(recorded).items():
            forms.setdefault(own, recorded[name])
        for own, form in forms.items():
            shape = shapes.get(own, ())
            if form.order is None and form.shape and len(form.shape) == len(shape):
                fitting = [
                    order
                    for order in dict.fromkeys(
                        (tuple(range(len(shape))), channel_first(len(shape)))
                    )
                    if all(
                        isinstance(shape[i], str) or shape[i] == form.shape[axis]
                        for i, axis in enumerate(order)
                    )
                ]
                known = len(fitting) == 1
                forms[own] = Form(
                    form.shape if known else None,
                    fitting[0] if known else None,
                    form.dtype,
                    form.scale,
                    form.zero_point,
                )
        return forms

    def observation(self, index: int) -> _core.Observation:
        files = self._files[index]
        aligned = self._lowering.align(files) if self._lowering else {}
        names = {}
        for name in files:
            if name in aligned and self._lowering:
                names[self._lowering.tap(aligned[name], self._is_quantised(name))] = name
            elif not (self._lowering and self._lowering.is_copy(name, aligned)):
                names[name] = name
        for output in self._lowering.outputs - set(aligned.values()) if self._lowering else ():
            self._notes.append(
                f"{self._results[index] / re.sub('[^A-Za-z0-9]', '_', output)}.raw is missing"
            )
        recording = _core.Recording(
            list(names), lambda tap: self._read(names[tap], files[names[tap]])
        )
        found = _core.Observation([_core.Batch(0, recording)], None)
        found.files = {tap: str(files[name]) for tap, name in names.items()}
        found.opaque = self._lowering.opaque if self._lowering else {}
        return found

    def _is_quantised(self, name: str) -> bool:
        if self._net and name in self._net.tensors:
            return self._net.tensors[name].quantiser is not None
        return not self.metadata or name in self.metadata.fixed_point

    def _read(self, name: str, file: Path) -> NDArray[Any]:
        form = self.metadata.outputs[name] if self.metadata else Form()
        if self._net and name in self._net.tensors:
            form = self._net.tensors[name].form
        native = file.stem.endswith(_NATIVE) and not name.endswith(_NATIVE)
        array = form.read(file, form.dtype if native and form.dtype else np.dtype(np.float32))
        if form.scale and self._net:
            steps = array.flat[:: array.size // 1024 | 1].astype(np.float64) / form.scale
            steps = steps[np.isfinite(steps) & (steps != 0)]
            if steps.size > 16 and np.mean(np.abs(steps - np.rint(steps)) > 0.1) > 0.6:
                raise _core.InputError(
                    f"the values in {file} are not multiples of the scale in {self._net.file}; "
                    "one of the two is stale or from another conversion"
                )
        return array

    def _check_count(self, folder: Path, found: metadata.Metadata) -> None:
        if found.inferences > len(self._results):
            raise _core.InputError(
                f"{folder / f'Result_{len(self._results)}'} is missing; pull the folder again"
            )
        if not found.inferences:
            raise _core.InputError(
                f"{found.file} counts no inference, so {self._results[0]} is stale"
            )
        self._leave_out(
            self._results[found.inferences :],
            f"{found.file.name} counts {found.inferences} inferences",
        )
        del self._results[found.inferences :]

    def _list(self, result: Path) -> dict[str, Path]:
        """SNPE leaves a name as it is, so a slash in it makes a folder."""
        listed = self.metadata.outputs if self.metadata else {}
        raws = [
            file
            for file in result.rglob("*")
            if file.suffix.lower() == ".raw" and not file.name.startswith("._")
        ]
        files: dict[str, Path] = {}
        # Of a float and a native file, the newer stands.
        for file in sorted(raws, key=lambda file: (file.stat().st_mtime, file)):
            name = file.relative_to(result).with_suffix("").as_posix()
            name = name if name in listed else name.removesuffix(_NATIVE)
            if name in listed or not self.metadata:
                files[name] = file
        self._leave_out(sorted(set(raws) - set(files.values())), "an earlier run wrote them")
        return dict(sorted(files.items()))

    def _leave_out(self, paths: list[Path], reason: str) -> None:
        if paths:
            more = f" and {len(paths) - 3} more" if len(paths) > 3 else ""
            self._notes.append(
                f"left out as stale, since {reason}: {', '.join(map(str, paths[:3]))}{more}"
            )

    def _refuse_old(self, files: dict[str, Path]) -> None:
        others = [self.metadata.file] if self.metadata else []
        times = sorted(file.stat().st_mtime for file in (*files.values(), *others))
        for file in files.values():
            if file.stat().st_mtime < times[(len(times) - 1) // 2] - _ONE_RUN_SECONDS:
                raise _core.InputError(
                    f"{file} is stale: it is much older than the files beside it; empty the folder and run again"
                )
