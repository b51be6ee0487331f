"""The user's --op_packages: libraries of their own operators, which go with the model."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from ..._core import InputError

_DSP_TARGETS = ("HTP", "DSP")


@dataclass
class OpPackages:
    flag: str = ""
    """The value of --op_packages, as seen from a run's folder."""
    files: dict[str, Path] = field(default_factory=dict)
    """What is pushed, by its name in the working folder."""
    for_dsp: list[Path] = field(default_factory=list)
    """Those of the files that the DSP loads."""
    on_device: list[str] = field(default_factory=list)
    """The paths that are not on this host, and so must be on the device."""


def parse(text: str, has_device: bool) -> OpPackages:
    """`text` is the tool's own `LIBRARY:PROVIDER[:TARGET],...`."""
    found, entries = OpPackages(), []
    for number, entry in enumerate(filter(None, map(str.strip, text.split(",")))):
        path, *rest = entry.split(":")
        if len(rest) not in (1, 2) or not all((path, *rest)):
            raise InputError(f"op_packages takes LIBRARY:PROVIDER[:TARGET],..., not '{entry}'")
        file = Path(path)
        if has_device and file.is_absolute() and not file.exists():
            found.on_device.append(path)
        elif has_device and rest[-1].upper() in _DSP_TARGETS:
            # The DSP looks a library up by its bare name, beside its skeleton.
            if found.files.setdefault(file.name, file) != file:
                raise InputError(f"two op packages for the DSP are called {file.name}; rename one")
            found.for_dsp.append(file)
            path = file.name
        else:  # The builds for two processors often have the same name.
            found.files[f"packages/{number}/{file.name}"] = file
            path = f"../packages/{number}/{file.name}"
        entries.append(":".join([path, *rest]))
    found.flag = ",".join(entries)
    return found
