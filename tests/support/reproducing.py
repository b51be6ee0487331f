"""Cutting a reproducer out of a run, and running it as its receiver would."""

import subprocess
import sys

import layerdiff


def fails_again(run, folder):
    """Returns the manifest."""
    manifest = layerdiff.repro(run, output=folder)
    assert manifest["verified"], manifest["notes"]
    script = (folder / "run.py").read_text()
    assert "import layerdiff" not in script and "from ." not in script
    done = subprocess.run([sys.executable, folder / "run.py"], capture_output=True, text=True)
    # A runtime may log to the same stream.
    assert done.returncode == 1 and "\nFAIL" in f"\n{done.stdout}", done.stderr
    return manifest
