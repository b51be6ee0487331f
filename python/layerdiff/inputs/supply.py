"""The samples of one run: the given ones, else those that a dump holds, else seeded ones."""

from __future__ import annotations

import copy
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from .. import _core
from .._files import scratch_folder
from ..backends.base import Arrays
from ..dumps import Dump
from ..importers.onnx_model import Model
from ..qnn.lowering import converted_forms
from .generated import generate
from .raw import Form, RawInputs, channel_first
from .samples import conform, count_samples, read_samples
from .spool import Spool


class Supply:
    def __init__(
        self,
        model: Model,
        inputs: Any,
        sizes: Mapping[str, int],
        seed: int,
        notes: list[str],
        optional: Collection[str] = (),
    ) -> None:
        model.check_dimensions(sizes)
        self._model = copy.copy(model)
        self._model.inputs = [spec for spec in model.inputs if spec.name not in optional]
        self._optional = [spec for spec in model.inputs if spec.name in optional]
        self._inputs = inputs
        self._sizes = sizes
        self._seed = seed
        self._notes = notes
        self._dump: Dump | None = None
        self._raw = RawInputs(sizes, {}, lambda: converted_forms(model, None))

    @property
    def reads_once(self) -> bool:
        return isinstance(self._inputs, Iterator)

    def rereadable(self, stack: ExitStack) -> Supply:
        """For whoever reads the samples more than once. An iterator's go to a scratch file."""
        if self.reads_once:
            self._inputs = Spool(scratch_folder(stack) / "samples.h5", self)
        return self

    def expected(self) -> int | None:
        """How many samples there are, as far as that shows without reading them."""
        if self._inputs is None:
            return self._dump.count if self._dump else 1
        return self._dump.count if self._dump else count_samples(self._inputs, self._model)

    def use_net_json(self, option: str | None) -> None:
        self._raw = RawInputs(self._sizes, {}, lambda: converted_forms(self._model, option))

    def follow(self, dump: Dump, interpreter: _core.Interpreter) -> None:
        """Read the inputs as the target of `dump` read them. Where nothing states a layout, its values do."""
        self._dump = dump
        given = self._inputs if isinstance(self._inputs, list) else [self._inputs]
        if dump.input_forms is None or not all(isinstance(x, str | os.PathLike) for x in given):
            return
        raw = self._raw = RawInputs(self._sizes, dump.input_forms)
        sample = next(read_samples(self._inputs, self._model, raw))
        graph = dump.graph or self._model.graph
        for name in sorted(name for name in raw.seen if sample[name].ndim > 2):
            form, order = raw.forms.get(name, Form()), channel_first(sample[name].ndim)
            if form.order is None and _core.was_channel_last(
                interpreter, graph, sample, name, dump.tensors(0)
            ):
                form = raw.forms[name] = replace(form, shape=None, order=order)
            if form.order == order:
                self._notes.append(
                    f"the file of the input '{name}' was read as channel-last, as the target read it"
                )

    def __iter__(self) -> Iterator[Arrays]:
        dump = self._dump
        if self._inputs is not None:
            count = 0
            for count, sample in enumerate(
                read_samples(self._inputs, self._model, self._raw, self._optional), 1
            ):
                if dump and count > dump.count:
                    raise _core.InputError(
                        f"there are more input samples than the {dump.count} in {dump.name}"
                    )
                # An iterator may fill the same buffers again.
                yield {name: array.copy() for name, array in sample.items()}
            if dump and count < dump.count:
                raise _core.InputError(
                    f"{dump.name} has {dump.count} samples, but inputs were given for {count}"
                )
        elif dump:
            for index in range(dump.count):
                yield self._recorded(dump, index)
        else:
            sample, note = generate(self._model, self._sizes, self._seed)
            self._notes += [note] if sample else []
            yield sample

    def _recorded(self, dump: Dump, index: int) -> Arrays:
        tensors = dump.tensors(index)
        names = _core.match_names([spec.name for spec in self._model.inputs], tensors.names(), {})
        for spec in self._model.inputs:
            if spec.name not in names:
                raise _core.InputError(
                    f"{dump.name} does not hold the input '{spec.name}'; "
                    "give the inputs that it was recorded on with --inputs"
                )
        return {
            spec.name: conform(tensors.read(names[spec.name]), spec, dump.name)
            for spec in self._model.inputs
        }
