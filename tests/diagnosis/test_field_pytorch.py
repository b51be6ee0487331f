"""Modules that were cut down from public reports. The scripted cases are in the tests of their topics."""

import importlib.util
import json
import runpy

import pytest

import layerdiff
from paths import DATA
from real_bugs_cases import faults_of

pytest.importorskip("torch")

FOLDERS = sorted(file.parent for file in (DATA / "field_pytorch").glob("*/case.json"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_case(folder):
    case = json.loads((folder / "case.json").read_text())
    if not importlib.util.find_spec(case["target"].partition(":")[0]):
        pytest.skip("its runtime is not installed")
    model, inputs = runpy.run_path(str(folder / "module.py"))["build"]()
    file = folder / "target_model.onnx"
    result = layerdiff.check(
        model, case["target"], inputs, target_model=file if file.exists() else None
    )
    assert not faults_of(result, case["right"]), str(result)
