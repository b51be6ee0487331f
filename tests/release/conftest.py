"""These tests pin what layerdiff 0.1.0 gave its users. Additions pass; removals and changes fail.

They use only `layerdiff.__all__`, the command and the installed C++ package.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def released_folder():
    return Path(__file__).parents[1] / "data/v1/0.1.0"


@pytest.fixture
def released_files(released_folder, tmp_path, monkeypatch):
    """Makes a copy of the released files, under their own names, the working folder."""
    folder = shutil.copytree(released_folder, tmp_path / "files")
    for code in list(folder.rglob("*.*.txt")):
        code.rename(code.with_suffix(""))
    monkeypatch.chdir(folder)


@pytest.fixture(scope="session")
def command():
    """Runs `layerdiff` with these arguments and further environment variables."""

    def run(arguments, **variables):
        return subprocess.run(
            [sys.executable, "-m", "layerdiff", *arguments.split()],
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
            check=False,
        )

    return run
