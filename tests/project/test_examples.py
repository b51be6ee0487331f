"""The examples of third-party backends."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from paths import ROOT


def test_the_python_backend_example():
    file = ROOT / "examples/python_backend.py"
    printed = subprocess.run(
        [sys.executable, file], capture_output=True, text=True, check=True
    ).stdout
    assert printed.startswith("DIVERGENT  first at softmax")
    assert len(file.read_text().splitlines()) < 60


@pytest.mark.skipif(not (ROOT / "build/dev/liblayerdiff.a").exists(), reason="needs `make setup`")
def test_the_cpp_backend_example_builds_against_the_installed_package(tmp_path):
    cmake, example = Path(sys.executable).with_name("cmake"), ROOT / "examples/cpp_backend"
    for arguments in (
        ["--install", ROOT / "build/dev", "--component", "core", "--prefix", tmp_path / "prefix"],
        ["-S", example, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}"],
        ["--build", tmp_path / "build"],
    ):
        subprocess.run([cmake, *arguments], check=True)
    result = json.loads(
        subprocess.run([tmp_path / "build/toy_backend"], capture_output=True, check=True).stdout
    )
    assert [finding["layer"] for finding in result["findings"]] == ["squash"]
    assert len((example / "main.cpp").read_text().splitlines()) < 60
