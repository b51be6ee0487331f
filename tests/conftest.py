import importlib.util
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import networks
from paths import ROOT

# scripts/vulkan_driver.sh puts one there if the system has none that LiteRT takes.
for driver in ROOT.glob(".venv/vulkan/share/vulkan/icd.d/lvp_icd*.json"):
    os.environ.setdefault("VK_DRIVER_FILES", str(driver))

# Every test in these files is slow. `-m "not slow"` does not even import them, since some take
# seconds to load PyTorch or Dask.
SLOW_FILES = {
    "test_cluster.py",
    "test_docs.py",
    "test_examples.py",
    "test_executorch.py",
    "test_executorch_lowered.py",
    "test_executorch_qnn.py",
    "test_field_pytorch.py",
    "test_fuzz.py",
    "test_litert_gpu.py",
    "test_litert_workflows.py",
    "test_openvino.py",
    "test_processors.py",
    "test_pytorch.py",
    "test_pytorch_files.py",
    "test_qnn_emulator.py",
    "test_released_command.py",
    "test_released_cpp.py",
    "test_released_targets.py",
    "test_torch_compile.py",
    "test_torch_modules.py",
    "test_trained.py",
    "test_tutorial.py",
}


def pytest_ignore_collect(collection_path, config):
    if config.option.markexpr == "not slow" and collection_path.name in SLOW_FILES:
        return True
    if collection_path.name in ("litert", "tflite") and not importlib.util.find_spec(
        "ai_edge_litert"
    ):
        return True
    return None


def pytest_itemcollected(item):
    if item.path.name in SLOW_FILES:
        item.add_marker(pytest.mark.slow)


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
