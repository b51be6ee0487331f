"""All that a run of qnn-net-run lacks, on this host and on the device, found before anything is pushed."""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ..._core import InputError, TargetError
from ...common.files import readable
from .deployment import Deployment
from .devices import Host

_HOW_TO_SIGN = (
    "the DSP loads only signed libraries: sign those in the SDK's `unsigned` folders, and put them "
    "there or in -O signed_dir=FOLDER. For a device that takes unsigned ones, give -O signed=0"
)


def require(plan: Deployment, device: Host) -> None:
    lacking = list(_lacking_here(plan))
    with suppress(TargetError):  # A device that is lost fails the first run, which says so.
        lacking += _lacking_on_device(plan, device)
    if lacking:
        raise InputError(
            "\n  ".join(["qnn-net-run cannot start, and nothing was pushed:", *lacking])
        )


def _lacking_here(plan: Deployment) -> Iterator[str]:
    needs_signing = False
    for file in plan.files().values():
        role = "SDK's file" if file.is_relative_to(plan.sdk) else "file"
        try:
            readable(file, "model" if file == plan.model else role)
        except InputError as error:
            needs_signing |= plan.is_signed and file in plan.dsp_libraries()
            yield str(error)
    if needs_signing:
        yield _HOW_TO_SIGN


def _lacking_on_device(plan: Deployment, device: Host) -> Iterator[str]:
    service = plan.service
    if service and not device.holds(f"pidof {service} || ps -A | grep '[ /]{service}$'"):
        yield f"{service} is not running on the device; start it"
    for path in plan.packages.on_device:
        if not device.holds(f"test -f {shlex.quote(path)}"):
            yield f"the op package {path} is neither on this host nor on the device"
    for place, file in plan.installed().items():
        if problem := _why_not_installable(device, place, file):
            yield f"{problem}. With an empty -O skeleton_dir=, nothing is put there"


def _why_not_installable(device: Host, place: PurePosixPath, file: Path) -> str | None:
    """A file that the device has is never replaced, so it must be the very one that we would push."""
    quoted = shlex.quote(str(place))
    if not device.holds(f"test -e {quoted}"):
        if device.holds(f"test -w {shlex.quote(str(place.parent))}"):
            return None
        return (
            f"{place.name} must go in {place.parent} on the device, which is missing or read-only"
        )
    if not file.is_file():
        return None
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    if device.holds(f"sha256sum < {quoted} | grep {digest}"):
        return None
    return f"{place} on the device differs from {file}; move it away, or use that one"
