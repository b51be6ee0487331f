"""The samples of one run: the given ones, else those that a dump holds, else seeded ones."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from .. import _core
from ..common.files import scratch_folder
from ..contracts.backend import Arrays
from ..contracts.dump import Dump
from ..contracts.model import Model
from ..contracts.raw_form import CHANNEL_LAST_RANK, RawForm, channel_first
from .generated import generate
from .raw import RawInputs
from .samples import conform, count_samples, read_samples
from .spool import Spool


def _check_dimensions(model: Model, sizes: Mapping[str, int]) -> None:
    known = sorted({d for spec in model.inputs for d in spec.shape or () if isinstance(d, str)})
    for name, size in sizes.items():
        if name not in known:
            raise _core.InputError(
                f"the model has no dynamic dimension '{name}'; it has: {', '.join(known) or 'none'}"
            )
        if size < 0:
            raise _core.InputError(f"the dimension '{name}' cannot be {size}")


class Supply:
    def __init__(
        self,
        model: Model,
        inputs: Any,
        sizes: Mapping[str, int],
        seed: int,
        notes: list[str],
        optional: Collection[str],
        listed_forms: Callable[[Model], Mapping[str, RawForm]],
    ) -> None:
        """A sample may lack the `optional` inputs. `listed_forms` tells how the files of an input
        list hold each input."""
        _check_dimensions(model, sizes)
        self._model = copy.copy(model)
        self._model.inputs = [spec for spec in model.inputs if spec.name not in optional]
        self._optional = [spec for spec in model.inputs if spec.name in optional]
        self._inputs = inputs
        self._sizes = sizes
        self._seed = seed
        self._notes = notes
        self._dump: Dump | None = None
        self._raw = RawInputs(sizes, {}, lambda: listed_forms(self._model))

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
        if self._dump:
            return self._dump.count
        if self._inputs is None:
            return 1
        return count_samples(self._inputs, self._model)

    def follow(self, dump: Dump, interpreter: _core.Interpreter) -> None:
        """Read the inputs as the target of `dump` read them.

        Where the dump does not state an input's layout, it is worked out from the dump's values.
        """
        self._dump = dump
        given = self._inputs if isinstance(self._inputs, list) else [self._inputs]
        if dump.input_forms is None or not all(isinstance(x, str | os.PathLike) for x in given):
            return
        raw = self._raw = RawInputs(self._sizes, dump.input_forms)
        sample = next(read_samples(self._inputs, self._model, raw))
        graph = dump.graph or self._model.graph
        for name in sorted(name for name in raw.seen if sample[name].ndim >= CHANNEL_LAST_RANK):
            form, order = raw.forms.get(name, RawForm()), channel_first(sample[name].ndim)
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
            if sample:
                self._notes.append(note)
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
