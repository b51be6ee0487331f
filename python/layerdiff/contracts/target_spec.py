"""All that the rest of layerdiff knows about one target."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from .backend import ONNX, Arrays, Backend
from .dump import Dump
from .live import Context, Live
from .model import Model
from .raw_form import RawForm
from .switch import Switch

REFERENCE = "reference"
"""The name of the core's own interpreter as a target."""

DumpReader = Callable[[Path, Context | None], Dump | Sequence[Arrays] | None]
"""Takes a path, and a context unless two dumps are compared without a model. Returns the tensors
of each sample, or None if the path is not of its kind."""

ScriptArguments = Callable[[str, dict[str, str], Mapping[str, Any]], tuple[str, dict[str, str]]]
"""Takes the target's name, its options and what it described. Returns a name and options."""

SelfTest = Callable[[Path, Arrays, dict[str, str]], AbstractContextManager[dict[str, str]]]
"""Takes the file of a small ONNX model, its inputs and the user's options. Gives the options with
which to check it. What it writes beside the model goes into the report of a failure."""


class CallLog(Protocol):
    """Takes an application's own calls to a runtime, while `layerdiff.record` is active."""

    facts: dict[str, Any]
    """What the trace says of the runtime."""
    is_open: bool
    """False once the trace is written. A call on another thread may end after that."""

    def guarded(self) -> AbstractContextManager[None]:
        """Holds the log's lock, and turns a failure to record into a warning."""

    def add_session(self, model: Any, target: str, options: dict[str, str]) -> int:
        """Stores an ONNX model, given as a path or a message. Returns the session's number."""

    def add_call(self, session: int, inputs: Arrays, outputs: Arrays) -> None:
        """Stores one sample."""


@dataclass(frozen=True, kw_only=True)
class TargetSpec:
    """Describes a named target. docs/backends.md shows how another package registers one.

    Every command may read it, so its module must be quick to import and load no runtime.
    """

    name: str
    """What `--target` calls it."""
    summary: str
    """One line, for the help."""
    position: int = 0
    """Lists of targets are sorted by this."""

    # How it is started. A spec with neither `backend` nor `start` only reads dumps.
    backend: str | None = None
    """A `Backend` class or a factory, as "module:name". It runs in a child process, and is called
    with what follows the colon in the target's name, and the options."""
    start: Callable[[Any, Context], Live | Backend] | None = None
    """In place of `backend`: starts the target in this process."""
    adopts: Callable[[object], bool] | None = None
    """Whether an object that is given as the target is one for `start`."""
    slow_imports: Sequence[str] = ()
    """Modules that its child process may import while the model is being loaded."""
    child_environment: Mapping[str, str] = field(default_factory=dict)
    """Variables for child processes, unless the user has set them."""

    # What it runs.
    model_forms: Sequence[str] = (ONNX,)
    """The forms of a model that it takes, the preferred first. Empty if the graph is enough."""
    wrong_form: str | None = None
    """The message for a model that has none of those forms, in place of the usual one."""
    convert: Callable[[Context], Model] | None = None
    """Makes the model that it runs, such as a quantised one, from the one that it is given."""
    simulates: str | None = None
    """The precision, if `start` makes the core's interpreter round to one."""
    verbatim: bool = True
    """Whether the tensors that it gives have the model's own names and layouts."""
    profiles: Mapping[str, str] = field(default_factory=dict)
    """Its profile, by what follows the colon in its name, in lower case. The name alone has the key
    "". Any other variant has the unknown profile."""
    version_key: str | None = None
    """The key under which its `describe` gives the runtime's version, which reports show."""

    switches: Sequence[Switch] = ()
    """Its options that may cure a finding, the one that changes least first."""

    safe_options: Collection[str] | None = None
    """The options, in lower case, that a stranger's trace or reproducer may set. None of them may
    name a file or a library. With None, such a file cannot start this target at all."""

    # What it reads and records.
    dump_files: Mapping[str, DumpReader] = field(default_factory=dict)
    """Readers of saved tensors in a file. Each key is what messages call such a dump."""
    dump_folders: Mapping[str, DumpReader] = field(default_factory=dict)
    """The same for saved tensors in a folder."""
    input_forms: Callable[[Model, Mapping[str, str]], Mapping[str, RawForm]] | None = None
    """Takes a model and the options. Returns how the files of an input list hold each input, if
    this target's converter has left a record of that, and which inputs it drops."""
    record: Callable[[CallLog], AbstractContextManager[None]] | None = None
    """Within its `with` block, passes an application's calls to the runtime on to the log."""

    self_test: SelfTest | None = None
    """Makes ready what `layerdiff selftest` needs beyond an ONNX model."""

    # Its reproducers.
    script: Sequence[Path] = ()
    """Python files that are joined into run.py. The last defines
    `run(model_file, inputs, outputs, variant, options)`, which returns a list of arrays."""
    script_arguments: ScriptArguments | None = None
    """Puts the variant and the options in the runtime's own terms, for the script."""
    attachments: Mapping[str, str] = field(default_factory=dict)
    """Further files that a reproducer may have, each with a description."""
    attach: Callable[[Path], str | None] | None = None
    """Adds those files to a copy of the reproducer's folder. Returns a note if it cannot."""

    @property
    def is_live(self) -> bool:
        """Whether the target can be run, and does not only read dumps."""
        return self.backend is not None or self.start is not None
