"""Finding what the folders of a package register."""

from __future__ import annotations

import importlib
import pkgutil
from types import ModuleType


def modules_in_folders(package: str, name: str) -> list[ModuleType]:
    """Imports the module `name` from each folder of `package`, in alphabetical order."""
    path = importlib.import_module(package).__path__
    folders = sorted(entry.name for entry in pkgutil.iter_modules(path) if entry.ispkg)
    return [importlib.import_module(f"{package}.{folder}.{name}") for folder in folders]
