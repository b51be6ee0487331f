"""The files that `tune` writes: whole or not at all, and never over a file of the user's."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx

from .. import _core
from ..common import system
from ..common.files import check_destination, read_json, write_bytes, write_text
from ..models.onnx.model import OnnxModel
from ..models.onnx.weights import Pack, is_external, tensors_of

FORMAT = "layerdiff-tuning"
_LARGEST_FILE = onnx.checker.MAXIMUM_PROTOBUF


class Destination:
    def __init__(self, output: Path, plot: Path | None, sources: Iterable[object]) -> None:
        """Fails now, and not after the search, if a file cannot be written."""
        self.output, self.plot = output, plot
        self._listing = output.with_suffix(".nodes.json")
        self._overrides = output.with_suffix(".overrides.json")
        self._data = output.with_name(f"{output.name}.data")
        self._ours: list[Path] = []
        """What an earlier run has written beside its model."""
        with suppress(ValueError, AttributeError):
            earlier = read_json(self._listing, "list")
            if earlier.get("format") == FORMAT:
                self._ours += [self._listing, self._overrides]
                if earlier.get("external_data") == self._data.name:
                    self._ours.append(self._data)
        self._sources = list(sources)
        self._check()

    def _check(self) -> None:
        check_destination(self.output, self._sources)
        self._check_companion(self._listing)
        self._check_companion(self._overrides)
        if self.plot:
            others = [self.output, self._listing, self._overrides, self._data]
            check_destination(self.plot, [*self._sources, *others])

    def _check_companion(self, file: Path) -> None:
        check_destination(file, self._sources)
        if file.exists() and file not in self._ours:
            raise _core.InputError(f"{file} exists and is not from layerdiff; pick another name")

    def protect(self, models: Collection[OnnxModel]) -> None:
        """Their external data is the user's too. A variant is at most as large as all together."""
        self._sources += [file for model in models for file in model.weight_files()]
        self._check()
        if self._data in self._ours or sum(model.size() for model in models) > _LARGEST_FILE:
            self._check_companion(self._data)

    def write(
        self, model: OnnxModel, found: Mapping[str, Any], overrides: str | None, plot: str | None
    ) -> dict[str, Any]:
        """Returns the listing, with the `files` written."""
        is_large = model.size() > _LARGEST_FILE
        listing = {**found, "external_data": self._data.name if is_large else None}
        text = json.dumps(listing, indent=1) + "\n"
        if is_large:
            self._write_with_data(model, text)
            files = [self.output, self._data, self._listing]
        else:
            content = model.whole.SerializeToString()
            write_text(self._listing, text)
            write_bytes(self.output, content)
            if self._data in self._ours:
                self._data.unlink(missing_ok=True)
            files = [self.output, self._listing]
        if overrides is None:
            self._overrides.unlink(missing_ok=True)  # Those of an earlier run.
        for file, extra in ((self._overrides, overrides), (self.plot, plot)):
            if file and extra is not None:
                write_text(file, extra)
                files.append(file)
        return {**listing, "files": [str(file) for file in files]}

    def _write_with_data(self, model: OnnxModel, listing: str) -> None:
        """An earlier model goes before its data is replaced, so that no model has another's data."""
        assert model.files
        self._check_companion(self._data)
        proto = onnx.ModelProto.FromString(model.proto.SerializeToString())
        try:
            with tempfile.TemporaryDirectory(
                ".partial", ".layerdiff-", self._data.parent
            ) as folder:
                pack = Pack(Path(folder), self._data.name)
                for tensor in filter(is_external, tensors_of(proto.graph)):
                    pack.place(tensor, model.files.content(tensor))
                with pack.file.open("ab") as stream:
                    system.flush_to_disk(stream)
                write_text(self._listing, listing)
                if self.output.is_file():
                    self.output.resolve().unlink()
                pack.file.replace(self._data)
        except OSError as error:
            raise _core.InputError(f"cannot write {self._data}: {error.strerror}") from None
        write_bytes(self.output, proto.SerializeToString())
