"""The results of qnn-net-run and snpe-net-run as tensors, under the model's names."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ...contracts.dump import Dump
from ...contracts.live import Context
from ...contracts.model import InputSpec
from ...contracts.raw_form import CHANNEL_LAST_RANK, Order, RawForm, possible_orders
from ...inputs.raw import has_free_batch
from ...models.saver.model import SaverModel
from . import conversion, graphs, net_json, saver_net, sdk
from .graphs import GraphResults
from .intake import AS_DECLARED, Shapes
from .lowering import Lowering
from .result_files import ResultFiles, type_in

_OPTIONS = ("net_json", "model", "sdk", "graph")
_BIAS_BYTES = net_json.BIAS_BITS // 8
_CHANNEL_LAST_COPIES = ("_nfc", "_nhwc", "_ndhwc")
# Dequantised values are multiples of their scale. Of arbitrary values, 80% lie further from one
# than _OFF_GRID steps, and of the right ones none do.
_OFF_GRID, _MOST_SHARE_OFF_GRID = 0.1, 0.6
_VALUES_TESTED, _TOO_FEW_VALUES = 1024, 16
_IN_FP32 = (
    "the values are fp32, in which no HTP computes. The host's HTP does so unless its "
    "--config_file names a chip with fp16, and that hides every fault of fp16"
)
_GIVE_JSON = "give the converter's JSON as -O net_json=FILE, or the DLC as -O model=FILE"


def open_tree(folder: Path, context: Context | None) -> Dump:
    name = f"{folder.resolve().name}/"
    if context is None:
        tree = OutputTree(graphs.find(folder, "", None, []), None, [])
        return Dump(name, len(tree), tree.observation)
    options, notes = context.options, context.notes
    model, graph = context.model, options.get("graph", "")
    if isinstance(model, SaverModel):
        net, graph = saver_net.net_of(model), model.chosen_graph or ""
    else:
        net = conversion.find(options, model.path, context.source.path)
        if net and "net_json" not in options:
            notes.append(f"names, layouts and encodings are those of {net.file.name}")
    if not net and "model" in options:
        raise _core.InputError(
            f"{options['model']} is no .dlc, and has no _net.json beside it; {_GIVE_JSON}"
        )
    lowering = Lowering(model, net, dict(context.names))
    context.names.clear()
    found = graphs.find(folder, graph, lowering, notes)
    tree = OutputTree(found, lowering, notes)
    # The folder does not say which backend wrote it, and the HTP is the usual one.
    environment: dict[str, Any] = {"profile": "htp"}
    environment["precision"] = None if lowering.graph else tree.precision()
    if described := found.metadata:
        environment["simulated"] = described.on_htp and sdk.HOST in described.command
        if described.of_dlc and described.fixed_point and not net:
            notes.append(f"for the encodings, {_GIVE_JSON}")
    return Dump(
        name,
        len(tree),
        tree.observation,
        environment,
        graph=lowering.graph,
        input_forms=tree.input_forms,
        options=_OPTIONS,
    )


def _is_off_grid(array: NDArray[Any], scale: float) -> bool:
    stride = (array.size // _VALUES_TESTED) | 1  # An odd stride does not stay in one channel.
    steps = array.flat[::stride].astype(np.float64) / scale
    steps = steps[np.isfinite(steps) & (steps != 0)]
    if steps.size <= _TOO_FEW_VALUES:
        return False
    return bool(np.mean(np.abs(steps - np.rint(steps)) > _OFF_GRID) > _MOST_SHARE_OFF_GRID)


class OutputTree:
    def __init__(
        self,
        found: GraphResults,
        lowering: Lowering | None,
        notes: list[str],
        shapes: Shapes = AS_DECLARED,
    ) -> None:
        """`shapes` are those of the inputs, where they are known better than the model knows them."""
        self._metadata = described = found.metadata
        self._lowering = lowering
        self._net = lowering.net if lowering else None
        self._notes = notes
        files = ResultFiles(found, notes)
        self._described = self._described_by_converter(list(files.first))
        self._forms = {**(described.outputs if described else {})}
        self._forms |= {name: tensor.form for name, tensor in self._described.items()}
        recorded = described.inputs if described else {}
        inputs = lowering.input_forms(recorded, shapes) if lowering else recorded
        specs = [s for s in lowering.model.inputs if not inputs[s.name].dropped] if lowering else []
        self._declared = self._declared_outputs(list(files.first))
        self._batches = [form.shape[0] for form in inputs.values() if form.shape] or [
            spec.shape[0] for spec in specs if spec.shape and isinstance(spec.shape[0], int)
        ]
        self._parts = files.count_parts(self._declared | self._forms, self._batches)
        self._samples, self.input_forms = self._group(files, specs, inputs)
        """Whoever finds an input's layout from the values writes it here."""
        notes += [
            f"the converted model does not take the input '{name}', though the outputs depend on it"
            for name, form in inputs.items()
            if form.dropped and not form.unused
        ]

    def __len__(self) -> int:
        return len(self._samples)

    def _group(
        self, files: ResultFiles, specs: list[InputSpec], inputs: Mapping[str, RawForm]
    ) -> tuple[list[dict[str, list[Path]]], dict[str, RawForm]]:
        """The files of each sample, and the forms of its inputs.

        A sample is a batch, unless the converter made the batch out of several of the model's own.
        """
        parts = self._parts
        own = {spec.shape[0] for spec in specs if spec.shape}
        if parts == 1 or own != {batch // parts for batch in self._batches}:
            batches = files.samples(parts, bool(specs) and has_free_batch(specs))
            return batches, {name: replace(form, parts=parts) for name, form in inputs.items()}
        samples = [
            {name: [file] for name, file in zip(batch, row, strict=True)}
            for batch in files.samples(parts, takes_short_batch=True)
            for row in zip(*batch.values(), strict=True)
        ]
        return samples, {name: self._share(form, 1) for name, form in inputs.items()}

    def _share(self, form: RawForm, parts: int) -> RawForm:
        """The form of so many parts of a batch."""
        if not form.shape:
            return form
        return replace(form, shape=(form.shape[0] // self._parts * parts, *form.shape[1:]))

    def take_orders(self, orders: Mapping[str, Order]) -> None:
        """From now on, the results are read as those of inputs in these layouts."""
        for name, order in orders.items():
            self.input_forms[name] = replace(self.input_forms[name], order=order)

    def _described_by_converter(self, names: list[str]) -> dict[str, net_json.Tensor]:
        """The JSON's entry for each of the tool's tensors. It must have the metadata's shape."""
        net, described = self._net, self._metadata
        if net is None:
            return {}
        recorded = described.inputs | described.outputs if described else {}
        pairs = _core.match_names(list(net.tensors), list(dict.fromkeys([*recorded, *names])), {})
        for theirs, name in pairs.items():
            shape = net.tensors[theirs].form.shape
            if described and name in recorded and recorded[name].shape != shape:
                raise _core.InputError(
                    f"'{name}' has the shape {list(recorded[name].shape or ())} in {described.file} "
                    f"and {list(shape or ())} in {net.file}, which is from another conversion; "
                    f"{_GIVE_JSON}"
                )
        return {name: net.tensors[theirs] for theirs, name in pairs.items()}

    def _declared_outputs(self, names: list[str]) -> dict[str, RawForm]:
        """The fixed shapes that the model gives its outputs, by the tool's names."""
        if self._lowering is None:
            return {}
        shapes = {
            value.name: tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim)
            for value in self._lowering.model.proto.graph.output
        }
        aligned = self._lowering.align(names).items()
        return {n: RawForm(shapes[own]) for n, own in aligned if all(shapes.get(own) or [0])}

    def precision(self) -> str | None:
        """As far as the metadata tells it, and the values do not speak against that."""
        found = self._metadata
        if found is None:
            return None
        if found.on_htp and not found.fixed_point:
            if not _core.is_in_full_precision(self.observation(0).tapped[0].recording):
                return "fp16"
            self._notes.append(_IN_FP32)
        types = [found.outputs[name].dtype for name in found.fixed_point]
        widths = [8 * t.itemsize for t in types if t and t.itemsize < _BIAS_BYTES]
        return f"int{min(widths)}" if widths else None

    def observation(self, index: int) -> _core.Observation:
        files = self._samples[index]
        forms = {name: form for name in files if (form := self._form(name, len(files[name])))}
        names = self._taps(list(forms), next(iter(files.values()))[0].parent)
        recording = _core.Recording(
            list(names), lambda tap: self._read(names[tap], forms[names[tap]], files[names[tap]])
        )
        found = _core.Observation([_core.Batch(0, recording)], None)
        found.files = {tap: str(files[name][0]) for tap, name in names.items()}
        if self._lowering:
            found.opaque = self._lowering.opaque
            self._add_layout_hints(found, names, self._lowering.outputs)
        return found

    def _form(self, name: str, parts: int) -> RawForm | None:
        """That of `parts` files of a tensor. None if these do not make up a tensor."""
        form = self._forms.get(name, RawForm())
        if not form.shape:
            return form
        if parts == self._parts:
            return form if math.prod(form.shape) % parts == 0 else None
        if form.shape[0] not in self._batches or form.shape[0] % self._parts:
            return None
        return self._share(form, parts)

    def _taps(self, names: list[str], result: Path) -> dict[str, str]:
        """The tool's name for each tensor, by the name that the core is to see."""
        lowering = self._lowering
        if lowering is None:
            return {name: name for name in names}
        aligned = lowering.align(names)
        taps = {}
        for name in names:
            if name in aligned:
                taps[lowering.tap(aligned[name], self._is_quantised(name))] = name
            elif not lowering.is_copy(name, aligned):
                taps[name] = name
        for output in lowering.outputs - set(aligned.values()):
            self._notes.append(f"{result / re.sub('[^A-Za-z0-9]', '_', output)}.raw is missing")
        return taps

    def _add_layout_hints(
        self, found: _core.Observation, names: Mapping[str, str], outputs: set[str]
    ) -> None:
        """Any tensor whose layout is not stated may be channel-last, but for a DLC's outputs.

        The older converter moves the inputs and the outputs, and a DLC keeps both as they were.
        """
        unstated = {tap for tap, n in names.items() if not self._forms.get(n, RawForm()).order}
        inputs = self.input_forms.values()
        of_dlc = bool(self._metadata and self._metadata.of_dlc)
        if not any(form.is_channel_last for form in inputs) and (of_dlc or self._net):
            unstated -= outputs
            copies = {f"{form.label}{suffix}" for form in inputs for suffix in _CHANNEL_LAST_COPIES}
            is_plain = any(len(form.order or ()) >= CHANNEL_LAST_RANK for form in inputs)
            if of_dlc and (is_plain or copies & self._forms.keys()):
                found.in_own_layout = outputs
        found.maybe_channel_last = unstated
        for output in [] if of_dlc else sorted(unstated & outputs):
            shape = self._declared.get(names[output], RawForm()).shape
            held = self._forms.get(names[output], RawForm()).shape
            if len(possible_orders(shape or held or (), held)) > 1:
                self._notes.append(
                    f"the output '{output}' fits several layouts, so its values decided, and a "
                    f"transposition in its last layer may go unseen; {_GIVE_JSON}"
                )

    def _is_quantised(self, name: str) -> bool:
        if name in self._described:
            return self._described[name].quantiser is not None
        return not self._metadata or name in self._metadata.fixed_point

    def _read(self, name: str, form: RawForm, files: list[Path]) -> NDArray[Any]:
        array = form.read(files, type_in(files[0], name, form))
        if form.scale and self._net and _is_off_grid(array, form.scale):
            raise _core.InputError(
                f"the values in {files[0]} are not multiples of the scale in {self._net.file}; "
                "one of the two is stale or from another conversion"
            )
        return array
