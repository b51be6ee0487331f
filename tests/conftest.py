import subprocess
import sys

import numpy as np
import onnx
import pytest

import networks


@pytest.fixture
def cli(tmp_path):
    """Runs the command in a folder with model.onnx, x.npz, and the dumps good.npz and bad.npz."""
    model, inputs = networks.cnn()
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "x.npz", **inputs)
    np.savez(tmp_path / "good.npz", **networks.tapped(model, inputs))
    np.savez(tmp_path / "bad.npz", **networks.planted(model, inputs, "C2", lambda y: -y))

    def run(arguments):
        command = [sys.executable, "-m", "layerdiff", *arguments.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert "Traceback" not in done.stderr
        return done

    return run
