"""The Result_N folders that qnn-net-run and snpe-net-run write."""

from __future__ import annotations

import re
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ...contracts.dump import Dump
from ...contracts.live import Context
from ...contracts.raw_form import RawForm, channel_first
from . import metadata, net_json
from .lowering import Lowering

_NATIVE = "_native"
_ONE_RUN_SECONDS = 600
_MOST_PATHS_SHOWN = 3
_BIAS_BYTES = net_json.BIAS_BITS // 8
# Dequantised values are multiples of their scale. Of arbitrary values, 80% lie further from one
# than _OFF_GRID steps, and of the right ones none do.
_OFF_GRID, _MOST_SHARE_OFF_GRID = 0.1, 0.6
_VALUES_TESTED, _TOO_FEW_VALUES = 1024, 16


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
    # The folder does not say which backend wrote it, and the HTP is the usual one.
    environment = {"precision": None if lowering.graph else tree.precision(), "profile": "htp"}
    return Dump(
        name,
        len(tree),
        tree.observation,
        environment,
        graph=lowering.graph,
        input_forms=forms,
        options=("net_json",),
    )


def _with_deduced_order(form: RawForm, shape: tuple[int | str, ...]) -> RawForm:
    """The layout is known if the model's `shape` fits just one of plain and channel-last."""
    held = form.shape
    if form.order is not None or not held or len(held) != len(shape):
        return form
    fitting = [
        order
        for order in {tuple(range(len(shape))), channel_first(len(shape))}
        if all(isinstance(n, str) or n == held[axis] for n, axis in zip(shape, order, strict=True))
    ]
    if len(fitting) == 1:
        return replace(form, order=fitting[0])
    return replace(form, shape=None)


def _is_off_grid(array: NDArray[Any], scale: float) -> bool:
    stride = (array.size // _VALUES_TESTED) | 1  # An odd stride does not stay in one channel.
    steps = array.flat[::stride].astype(np.float64) / scale
    steps = steps[np.isfinite(steps) & (steps != 0)]
    if steps.size <= _TOO_FEW_VALUES:
        return False
    return bool(np.mean(np.abs(steps - np.rint(steps)) > _OFF_GRID) > _MOST_SHARE_OFF_GRID)


class OutputTree:
    def __init__(self, folder: Path, lowering: Lowering | None, notes: list[str]) -> None:
        self._results = result_folders(folder)
        self._lowering = lowering
        self._net = lowering.net if lowering else None
        self._notes = notes
        is_one_result = self._results[0] is folder
        self.metadata = metadata.find(folder.resolve().parent if is_one_result else folder)
        if self.metadata and not is_one_result:
            self._check_count(folder, self.metadata)
        self._files = [self._list(result) for result in self._results]
        for result, files in zip(self._results, self._files, strict=True):
            listed = self.metadata.outputs if self.metadata else max(self._files, key=len)
            missing = [name for name in listed if name not in files]
            if not files and not missing:
                missing = ["*"]
            if missing:
                raise _core.InputError(
                    f"{result / missing[0]}.raw is missing; pull the folder again"
                )
            self._refuse_old(files)

    def __len__(self) -> int:
        return len(self._results)

    def precision(self) -> str | None:
        """As far as the metadata tells it."""
        found = self.metadata
        if found is None:
            return None
        if found.on_htp and not found.fixed_point:
            return "fp16"
        types = [found.outputs[name].dtype for name in found.fixed_point]
        widths = [8 * t.itemsize for t in types if t and t.itemsize < _BIAS_BYTES]
        return f"int{min(widths)}" if widths else None

    def input_forms(self, shapes: dict[str, tuple[int | str, ...]]) -> dict[str, RawForm]:
        """From the converter's _net.json, or else from the shapes in the tool's metadata."""
        assert self._lowering
        forms = self._lowering.input_forms()
        recorded = self.metadata.inputs if self.metadata else {}
        for name, own in self._lowering.align(recorded).items():
            forms.setdefault(own, recorded[name])
        return {own: _with_deduced_order(form, shapes.get(own, ())) for own, form in forms.items()}

    def _taps(self, index: int) -> dict[str, str]:
        """The tool's name for each tensor of one result, by the name that the core is to see."""
        files, lowering = self._files[index], self._lowering
        if lowering is None:
            return {name: name for name in files}
        aligned = lowering.align(files)
        names = {}
        for name in files:
            if name in aligned:
                names[lowering.tap(aligned[name], self._is_quantised(name))] = name
            elif not lowering.is_copy(name, aligned):
                names[name] = name
        for output in lowering.outputs - set(aligned.values()):
            stem = re.sub("[^A-Za-z0-9]", "_", output)
            self._notes.append(f"{self._results[index] / stem}.raw is missing")
        return names

    def observation(self, index: int) -> _core.Observation:
        files, names = self._files[index], self._taps(index)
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
        form = self.metadata.outputs[name] if self.metadata else RawForm()
        if self._net and name in self._net.tensors:
            form = self._net.tensors[name].form
        native = file.stem.endswith(_NATIVE) and not name.endswith(_NATIVE)
        array = form.read(file, form.dtype if native and form.dtype else np.dtype(np.float32))
        if form.scale and self._net and _is_off_grid(array, form.scale):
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
        # If a tensor has both a float and a native file, the newer is used.
        for file in sorted(raws, key=lambda file: (file.stat().st_mtime, file)):
            name = file.relative_to(result).with_suffix("").as_posix()
            name = name if name in listed else name.removesuffix(_NATIVE)
            if name in listed or not self.metadata:
                files[name] = file
        self._leave_out(sorted(set(raws) - set(files.values())), "an earlier run wrote them")
        return dict(sorted(files.items()))

    def _leave_out(self, paths: list[Path], reason: str) -> None:
        if not paths:
            return
        listing = ", ".join(map(str, paths[:_MOST_PATHS_SHOWN]))
        if len(paths) > _MOST_PATHS_SHOWN:
            listing += f" and {len(paths) - _MOST_PATHS_SHOWN} more"
        self._notes.append(f"left out as stale, since {reason}: {listing}")

    def _refuse_old(self, files: dict[str, Path]) -> None:
        others = [self.metadata.file] if self.metadata else []
        usual = statistics.median_low(file.stat().st_mtime for file in (*files.values(), *others))
        for file in files.values():
            if file.stat().st_mtime < usual - _ONE_RUN_SECONDS:
                raise _core.InputError(
                    f"{file} is stale: it is much older than the files beside it; empty the folder and run again"
                )
