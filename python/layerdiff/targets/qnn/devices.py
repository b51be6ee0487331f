"""Where qnn-net-run runs: this host, or a device behind adb. Both are driven by a POSIX shell."""

from __future__ import annotations

import re
import secrets
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ..._core import InputError, TargetError
from ...common import system
from ...contracts.live import Lost, with_last_lines

LOG = "commands.log"

_GONE = re.compile(
    r"(?m)^(adb|error): .*(device .*not found|no devices|offline|unauthorized|closed|more than one)"
)
_CLEAN_UP_SECONDS = 20
_SEPARATORS = {"LD_LIBRARY_PATH": ":", "ADSP_LIBRARY_PATH": ";"}
_YES = "layerdiff: yes"


class Failed(TargetError):
    """A command ended with an error."""

    def __init__(self, output: str, message: str) -> None:
        super().__init__(with_last_lines(output, message))
        self.output = output


def run_logged(command: list[str], timeout: float, log: Path) -> system.Finished:
    finished = system.run_command(command, timeout)
    exit_code, output = finished
    ending = "no answer" if exit_code is None else f"exit code {exit_code}"
    with log.open("a", encoding="utf-8", errors="backslashreplace") as stream:
        stream.write(f"$ {shlex.join(command)}\n{output}[{ending}]\n")
    return finished


class Host:
    """Works in a new `folder`, and at the end removes that, what it installed, and nothing else."""

    def __init__(self, parent: str, timeout: float, dry_run: bool, log: Path) -> None:
        """Each command that is run goes into the file `log`, with what it printed."""
        self.folder = PurePosixPath(parent, f"layerdiff-{secrets.token_hex(6)}")
        self.commands: list[str] = []
        self._timeout = timeout
        self._dry_run = dry_run
        self._log = log
        self._made = False
        self._installed: list[str] = []

    def open(self, *subfolders: str) -> None:
        self._shell(f"mkdir -p {shlex.quote(str(self.folder.parent))} && mkdir {self._quoted()}")
        self._made = True
        for name in subfolders:
            self._shell(f"mkdir -p {self._quoted(name)}")

    def close(self) -> None:
        self._timeout = _CLEAN_UP_SECONDS
        if self._made:
            self._made = False
            with suppress(TargetError):
                for place in self._installed:
                    self._shell(f"rm -f {place}")
                self._shell(f"rm -rf {self._quoted()}")

    def ask(self, script: str) -> str:
        """What a script prints, whether or not it fails."""
        return self._shell(f"( {script} ) 2>&1; true")

    def holds(self, condition: str) -> bool:
        """Whether a script succeeds. An old adb does not pass on the exit code."""
        return _YES in self.ask(f"( {condition} ) >/dev/null && echo {shlex.quote(_YES)}")

    def install(self, name: str, place: PurePosixPath) -> None:
        """Copies a file out of the working folder until the end, unless `place` is taken."""
        quoted = shlex.quote(str(place))
        if self._dry_run:  # Printed commands must not remove a file that was there before.
            self._shell(f"test -e {quoted} || cp {self._quoted(name)} {quoted}")
        elif not self.holds(f"test -e {quoted}"):
            self._installed.append(quoted)
            self._shell(f"cp {self._quoted(name)} {quoted}")

    def push(self, source: Path, name: str) -> None:
        copy = ["cp", "-R"] if source.is_dir() else ["ln", "-s"]
        self._execute([*copy, str(source.absolute()), str(self.folder / name)])

    def pull(self, name: str, destination: Path) -> None:
        self._execute(["cp", "-R", str(self.folder / name), str(destination)])

    def remove(self, name: str) -> None:
        self._shell(f"rm -rf {self._quoted(name)}")

    def make_executable(self, name: str) -> None:
        """A link is as executable as its file, which is the user's."""

    def run(self, within: str, arguments: list[str], paths: dict[str, str]) -> str:
        """Returns what it printed. `paths` go in front of the library paths of those names."""
        steps = [f"cd {self._quoted(within)}", f"echo $$ > {self._quoted('pid')}"]
        for key, value in paths.items():
            earlier = f"${{{key}:+{_SEPARATORS[key]}${key}}}"  # Empty if the variable is not set.
            steps.append(f'export {key}={shlex.quote(value)}"{earlier}"')
        steps.append(f"exec {shlex.join(arguments)}")
        return self._shell(" && ".join(steps))

    def _quoted(self, name: str = "") -> str:
        return shlex.quote(str(self.folder / name))

    def _shell(self, script: str) -> str:
        return self._execute(["sh", "-c", script])

    def _execute(self, command: list[str]) -> str:
        self.commands.append(shlex.join(command))
        if self._dry_run:
            return ""
        try:
            exit_code, output = run_logged(command, self._timeout, self._log)
        except OSError as error:
            raise InputError(
                f"cannot run {command[0]}: {error.strerror}; install it, or add it to PATH"
            ) from None
        if exit_code is None:
            message = f"no answer in {self._timeout:g} s; -O timeout=SECONDS allows more"
            raise Lost(with_last_lines(output, message))
        if _GONE.search(output):
            raise Lost(with_last_lines(output, "the device is not connected"))
        if exit_code != 0:
            raise Failed(output, f"exit code {exit_code} from: {self.commands[-1]}")
        return output


class Adb(Host):
    def __init__(self, serial: str, parent: str, timeout: float, dry_run: bool, log: Path) -> None:
        super().__init__(parent, timeout, dry_run, log)
        self._adb = ["adb"] if serial == "adb" else ["adb", "-s", serial]
        self._running = False

    def close(self) -> None:
        self._timeout = _CLEAN_UP_SECONDS
        if self._running:  # Ending adb need not end what it started.
            with suppress(TargetError):
                self._shell(f'kill -9 "$(cat {self._quoted("pid")})"')
        super().close()

    def push(self, source: Path, name: str) -> None:
        self._execute([*self._adb, "push", str(source.absolute()), str(self.folder / name)])

    def pull(self, name: str, destination: Path) -> None:
        self._execute([*self._adb, "pull", str(self.folder / name), str(destination)])

    def make_executable(self, name: str) -> None:
        self._shell(f"chmod +x {self._quoted(name)}")

    def run(self, within: str, arguments: list[str], paths: dict[str, str]) -> str:
        self._running = True
        try:
            output = super().run(within, arguments, paths)
        except TargetError as error:
            self._running = isinstance(error, Lost)
            raise
        self._running = False
        return output

    def _shell(self, script: str) -> str:
        return self._execute([*self._adb, "shell", script])


def connect(options: Mapping[str, str], local: Path, timeout: float, dry_run: bool) -> Host:
    """The device that the options name, or else this host. `local` is a folder of ours here."""
    if "device" not in options:
        return Host(str(local), timeout, dry_run, local / LOG)
    parent = options.get("device_dir", "/data/local/tmp")
    return Adb(options["device"], parent, timeout, dry_run, local / LOG)
