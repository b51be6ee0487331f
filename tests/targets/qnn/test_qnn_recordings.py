"""What the real qnn-net-run wrote, in tests/data/qnn."""

import shutil

import numpy as np
import pytest

import layerdiff
from networks import blamed
from real_bugs_cases import DATA, cases_in, faults_of

SWAPPED = DATA / "qnn/inputs-in-another-order"


def check(case, folder, **options):
    target, inputs = (folder / case.facts[key] for key in ("target", "inputs"))
    return layerdiff.check(folder / "model.onnx", target, inputs, options=options)


CASES = {case.name: case for case in cases_in("qnn")}


@pytest.mark.parametrize("name", CASES)
def test_each_gives_its_right_answer(name):
    result = check(CASES[name], CASES[name].folder)
    assert not faults_of(result, CASES[name].right), str(result)


@pytest.mark.parametrize(
    ("name", "result", "has_json"),
    [
        ("batch-of-four", "Result_3", False),
        ("two-graphs", "net/Result_0", False),
        ("two-graphs", "net/Result_0", True),
    ],
)
def test_a_damaged_output_is_found(tmp_path, name, result, has_json):
    folder = shutil.copytree(CASES[name].folder, tmp_path / name, copy_function=shutil.copyfile)
    options = {"net_json": folder / "net_dlc.json"} if has_json else {}
    assert check(CASES[name], folder, **options).verdict == "match"
    file = folder / "output" / result / "logits.raw"
    (np.fromfile(file, np.float32) * np.float32(1.01)).tofile(file)
    (finding,) = check(CASES[name], folder, **options).findings
    assert (finding.kind, finding.nodes[-1]) == ("defect", "/fc/Gemm")


def test_the_order_in_which_the_tool_read_a_list_is_told():
    notes = check(CASES[SWAPPED.name], SWAPPED).to_dict()["notes"]
    assert "sample0_input0.raw as 'b.1', sample0_input1.raw as 'a.1'" in " ".join(notes)


def test_the_inputs_as_they_were_meant_are_found_exchanged():
    meant = {
        name: np.fromfile(SWAPPED / f"sample0_input{index}.raw", np.float32)
        for index, name in enumerate(("a.1", "b.1"))
    }
    result = layerdiff.check(SWAPPED / "model.onnx", SWAPPED / "output", meant)
    assert blamed(result) == [("a.1", "input"), ("b.1", "input")]
