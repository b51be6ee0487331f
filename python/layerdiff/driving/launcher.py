"""Starting helper processes. A runtime's imports take as long as ours, so it can be started ahead."""

from __future__ import annotations

import importlib
import json
import os
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from ..common import system
from ..contracts.target_spec import TargetSpec
from . import registry

# With -c, the user's script is not run again. Its import path is passed on.
_CODE = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); import {__name__} as x; x.main()"
_SECONDS_TO_NOTICE_PARENT = 1
# NumPy's idle threads would spin for 2^26 cycles, on cores that the parent needs.
_EVERY_CHILD = {"OPENBLAS_THREAD_TIMEOUT": "16"}

_waiting: ContextVar[dict[str, system.Helper]] = ContextVar("waiting")
"""The workers that were started ahead, by their backend."""

orphaned: list[str] = []
"""In a child: its parent's scratch folders, to remove if that is killed."""


def start(module: str, *arguments: str, spec: TargetSpec | None = None) -> system.Helper:
    """Calls `serve(*arguments)` of `module` in a process that does not outlive this one."""
    path = json.dumps([os.path.abspath(entry) for entry in sys.path])
    parent = str(system.process_id())
    # Any backend may be built on one of our runtimes, so each child gets the variables of all.
    variables = dict(_EVERY_CHILD)
    for own in registry.own_specs():
        variables.update(own.child_environment)
    if spec:
        variables.update(spec.child_environment)
    command = [sys.executable, "-I", "-c", _CODE, path, parent, module, *arguments]
    return system.Helper(command, variables)


def take_worker(spec: TargetSpec, *imports: str) -> system.Helper:
    """The process that was started ahead for this backend, or else a new one."""
    assert spec.backend
    waiting = _waiting.get({}).pop(spec.backend, None)
    return waiting or start("layerdiff.driving.worker", spec.backend, *imports, spec=spec)


@contextmanager
def ahead(target: object) -> Iterator[None]:
    """Starts the target's process now, if it has one, for `take_worker` to find."""
    spec = registry.find(target) if isinstance(target, str) else None
    waiting = {}
    if spec and spec.backend:
        waiting[spec.backend] = take_worker(spec, *spec.slow_imports)
    token = _waiting.set(waiting)
    try:
        yield
    finally:
        _waiting.reset(token)
        for unused in waiting.values():
            unused.end()


def _end_with_parent(parent: int) -> None:
    """Works even if the parent is killed while the runtime is busy."""
    system.wait_until_orphaned(parent)
    for folder in orphaned:
        shutil.rmtree(folder, ignore_errors=True)
    system.end_own_tree()


def main() -> None:
    """The start of every helper process."""
    system.ignore_interrupts()  # The parent ends us.
    system.lead_a_group()
    parent, module, *arguments = sys.argv[2:]
    watch = threading.Thread(target=_end_with_parent, args=[int(parent)], daemon=True)
    watch.start()
    with suppress(BrokenPipeError):
        importlib.import_module(module).serve(*arguments)
    # The pipes close when the parent is killed. The watch then has folders to remove.
    watch.join(_SECONDS_TO_NOTICE_PARENT)
