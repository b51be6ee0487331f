"""The samples of one run: the given ones, else a dump's, else the model's, else seeded ones."""

from __future__ import annotations

import copy
import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from .. import _core
from ..common.files import scratch_folder
from ..contracts.backend import Arrays
from ..contracts.dump import Dump
from ..contracts.model import Model
from ..contracts.raw_form import Order, RawForm, possible_orders
from .generated import generate
from .layouts import Orders, choose_orders, is_uniform
from .media.reader import Media
from .media.recipe import Recipe
from .raw import RawInputs
from .samples import check_media, conform, count_samples, read_samples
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


def _in_batches(samples: Iterator[Arrays], forms: Mapping[str, RawForm]) -> Iterator[Arrays]:
    """Joins the samples that the target took together, as the parts of one batch."""
    for first in samples:
        split = {name: form for name, form in forms.items() if form.parts > 1 and name in first}
        parts = [
            form.parts
            for name, form in split.items()
            if form.shape and first[name].shape[:1] == (form.shape[0] // form.parts,)
        ]
        if not parts:
            yield first
            continue
        batch = [{name: x.copy() for name, x in first.items()}]  # An iterator may reuse buffers.
        batch += ({name: x.copy() for name, x in s.items()} for s in islice(samples, parts[0] - 1))
        yield batch[0] | {name: np.concatenate([s[name] for s in batch]) for name in split}


def digest(sample: Arrays, before: str = "") -> str:
    """The SHA-256 of a sample, and of those that gave `before`."""
    found = hashlib.sha256(before.encode())
    for name, array in sorted(sample.items()):
        found.update(repr((name, array.dtype.name, array.shape)).encode())
        found.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return found.hexdigest()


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
        recipe: Recipe,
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
        self.is_seeded = False
        """Known once the samples have been read."""
        self.sha256: str | None = None
        """Of all samples. Known once the last has been read."""
        self._raw = RawInputs(sizes, notes, {}, lambda: listed_forms(self._model))
        self._recipe = recipe
        self._media = Media(self._model, recipe, is_stepped=bool(optional))
        check_media(inputs, self._model, self._media)
        if inputs is None or isinstance(inputs, str | os.PathLike | list | tuple | Mapping):
            recipe.require_all_used()

    @property
    def preprocessing(self) -> list[str]:
        """What has been done to pictures, sound and text, in words."""
        return self._recipe.said

    def shown(self, index: int) -> dict[str, Any] | None:
        """A sample that has been read, for a person: its "name", and its "picture" or "text".

        The picture is a data URI of what the model saw. A sample of tensors gives None.
        """
        forms = self._dump.input_forms if self._dump else None
        if any(form.parts > 1 for form in (forms or {}).values()):
            return None  # Several files were joined into each sample.
        return self._media.shown(index)

    def words(self, ids: Sequence[int]) -> list[str] | None:
        """Each token as text, if the model has a tokenizer."""
        return self._media.words(ids)

    def labels(self) -> dict[int, str]:
        """The names of the classes, if the model's config.json has them."""
        return self._media.labels()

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
            return len(self._model.samples) or 1
        return count_samples(self._inputs, self._model, self._raw, self._media)

    def follow(self, dump: Dump, interpreter: _core.Interpreter, graph: _core.Graph) -> None:
        """Read the inputs as the target of `dump`, which ran `graph`, read them."""
        self._dump = dump
        given = self._inputs if isinstance(self._inputs, list) else [self._inputs]
        forms = dump.input_forms
        if forms is None or not all(isinstance(x, str | os.PathLike) for x in given):
            return
        self._raw = RawInputs(self._sizes, self._notes, forms)
        index, choices = self._open_layouts(forms)

        def take(orders: Orders) -> None:
            for name, order in orders.items():
                forms[name] = replace(forms.get(name, RawForm()), order=order)

        def reading(orders: Orders) -> tuple[Arrays, _core.Observation]:
            take(orders)
            return next(islice(self._given(), index, None)), dump.observation(index)

        if choices:
            take(choose_orders(interpreter, graph, dump.profile, choices, reading))
        for name in sorted(self._raw.seen):
            if forms.get(name, RawForm()).is_channel_last:
                self._notes.append(
                    f"the file of the input '{name}' was read as channel-last, as the target read it"
                )

    def _open_layouts(self, forms: Mapping[str, RawForm]) -> tuple[int, dict[str, list[Order]]]:
        """The inputs whose files fit several layouts, and the first sample that can tell them apart."""
        shapes = {spec.name: spec.shape for spec in self._model.inputs}
        choices: dict[str, list[Order]] = {}
        for index, sample in enumerate(self._given()):
            for name in sorted(self._raw.seen):
                form = forms.get(name, RawForm())
                shape = shapes[name] if form.shape else None
                orders = possible_orders(shape or sample[name].shape, form.shape)
                if form.order is None and len(orders) > 1:
                    choices[name] = orders
            if not any(is_uniform(sample[name]) for name in choices):
                return index, choices
        return 0, choices

    def _given(self) -> Iterator[Arrays]:
        samples = read_samples(self._inputs, self._model, self._raw, self._media, self._optional)
        if self._dump and self._dump.input_forms:
            return _in_batches(samples, self._dump.input_forms)
        return samples

    def __iter__(self) -> Iterator[Arrays]:
        so_far = ""
        for sample in self._samples():
            so_far = digest(sample, so_far)
            yield sample
        self.sha256 = so_far

    def _samples(self) -> Iterator[Arrays]:
        dump = self._dump
        if self._inputs is not None:
            yield from self._counted(self._given())
            self._recipe.require_all_used()
        elif self._model.samples and not (dump and self._holds_inputs(dump)):
            self._notes += self._model.notes_on_samples
            yield from self._counted(self._model.samples)
        elif dump:
            for index in range(dump.count):
                yield self._recorded(dump, index)
        else:
            sample, note = generate(self._model, self._sizes, self._seed)
            if sample:
                self._notes.append(note)
            self.is_seeded = True
            yield sample

    def _counted(self, samples: Iterable[Arrays]) -> Iterator[Arrays]:
        """A dump must have as many."""
        dump, count = self._dump, 0
        for count, sample in enumerate(samples, 1):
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

    def _holds_inputs(self, dump: Dump) -> bool:
        names = [spec.name for spec in self._model.inputs]
        return len(_core.match_names(names, dump.tensors(0).names(), {})) == len(names)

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
