"""Single runs of qnn-net-run: staging the files, pushing them, and pulling the results."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ..._core import TargetError
from ...common.files import empty_folder, write_text
from ...contracts.backend import Arrays
from ...contracts.live import Context
from ...contracts.raw_form import RawForm
from ...inputs import input_list
from . import devices, graphs, readiness
from .backend_choice import flag
from .deployment import Deployment
from .devices import Failed

OPTIONS = ("device", "device_dir", "keep", "dry_run", "timeout")
SKIPPED = "__"
"""In place of the input list of a graph that is not to run."""


class Launcher:
    def __init__(self, plan: Deployment, context: Context) -> None:
        options, timeout = context.options, context.timeout()
        self._plan = plan
        self.dry_run = flag(options, "dry_run")
        self._keeps = "keep" in options or self.dry_run
        self.local = empty_folder(
            options.get("keep") or tempfile.mkdtemp(prefix="layerdiff-")
        ).absolute()
        self.device = devices.connect(options, self.local, timeout, self.dry_run)
        context.stack.callback(self._close)
        self._runs = 0
        self._staged: list[Path] = []
        if not self.dry_run:
            readiness.require(plan, self.device)

    def _close(self) -> None:
        self.device.close()
        if not self._keeps:
            shutil.rmtree(self.local)

    def forget_runs(self) -> None:
        """Frees the room of the runs so far, unless the user keeps them."""
        if not self._keeps:
            for folder in self._staged:
                shutil.rmtree(folder)
        self._staged = []

    def keep_what_was_pulled(self) -> bool:
        """Returns whether there is anything."""
        found = any(self.local.glob("run*/output/*"))
        self._keeps |= found
        return found

    def last_output(self) -> Path:
        """The output folder of the latest run. After a failure it may be missing."""
        return self._staged[-1] / "output"

    def run(
        self,
        inputs: Arrays,
        forms: Mapping[str, RawForm],
        graph: str,
        lists: Sequence[str],
        flags: Sequence[str],
    ) -> Path:
        """Returns the output folder. `lists` has our input list's name or SKIPPED for each graph."""
        device, plan = self.device, self._plan
        if not self._runs:
            self._push_files()
        name = f"run{self._runs}"
        self._runs += 1
        staged = self.local / name
        staged.mkdir()
        self._staged.append(staged)
        input_list.write(staged, [inputs], forms)
        for file_name, content in plan.configuration(device.folder, name, graph).items():
            write_text(staged / file_name, json.dumps(content, indent=1))
        device.push(staged, name)
        command = [*plan.arguments(device.folder), "--input_list", ",".join(lists)]
        command += ["--output_dir", "output", *flags]
        output = staged / "output"
        try:
            printed = device.run(name, command, plan.library_paths(device.folder))
        except TargetError:
            with suppress(TargetError):
                device.pull(f"{name}/output", output)
            raise
        try:
            device.pull(f"{name}/output", output)
        except Failed as error:
            raise Failed(printed + error.output, "qnn-net-run's output cannot be pulled") from None
        device.remove(name)
        # An old adb does not pass on the exit code.
        if not self.dry_run and not (output.is_dir() and graphs.has_results(output)):
            raise Failed(printed, "qnn-net-run wrote no Result_0")
        return output

    def _push_files(self) -> None:
        device, files = self.device, self._plan.files()
        device.open(*sorted({str(PurePosixPath(name).parent) for name in files} - {"."}))
        for name, file in files.items():
            device.push(file, name)
        device.make_executable("qnn-net-run")
        names = {file: name for name, file in files.items()}
        for place, file in self._plan.installed().items():
            device.install(names[file], place)
