"""`screen`: layers are judged on the first samples, and on those with an unusual output error."""

import numpy as np
import pytest

import layerdiff
from many_samples import MODEL, samples, wrong_when_large
from networks import Faulty, blamed, build, noise


def coverage(result):
    return result.to_dict()["coverage"]


def test_a_fault_on_one_sample_in_a_thousand_is_found_and_reproduced(tmp_path):
    target = wrong_when_large()
    result = layerdiff.check(MODEL, target, samples(1000, odd=731), screen=True, out=tmp_path / "a")
    assert blamed(result) == [("M", "defect")]
    assert result.first_divergent.sample == 731
    diagnosed = coverage(result)["samples_diagnosed"]
    assert coverage(result)["samples"] == 1000
    assert 5 <= diagnosed < 200
    assert target.runs < 1000 + 3 * diagnosed
    assert f"on {diagnosed} of 1,000 samples" in str(result)
    assert layerdiff.repro(tmp_path / "a", output=tmp_path / "r", target=target)["verified"]


def marked(count, marks):
    """Samples whose first element tells the target what to get wrong."""
    given = [{"x": noise(4096, seed=i)} for i in range(count)]
    for index, mark in marks.items():
        given[index]["x"][0] = mark
    return given


def wrong_on_marks(y):
    mark, y = round(float(np.log(y[0])), 3), y.copy()
    if mark == 0.25:
        y *= 1.00002  # Far inside the budget of 80 dB.
    if mark == 0.5:
        y[7] = np.nan
    return y


EXP = build("g (float[4096] x) => (float[4096] y) { y = Exp(x) }")


@pytest.mark.parametrize("mark", [0.25, 0.5])
def test_an_error_need_not_miss_the_budget_or_be_a_number(mark):
    result = layerdiff.check(
        EXP, Faulty("Exp", wrong_on_marks), marked(20, {13: mark}), screen=True
    )
    assert [finding.sample for finding in result.findings] == [13]


@pytest.mark.parametrize("large", [{0: 0.75, 2: 0.75}, {9: 0.75}])
def test_a_large_fault_does_not_hide_a_later_small_one(large):
    class Target(layerdiff.Backend):
        def run(self, model, inputs, taps, sink):
            e = np.exp(inputs["x"]) * np.float32(2 if inputs["x"][0] == 0.75 else 1)
            sink("e", e)
            sink("y", -e * np.float32(1.00002 if inputs["x"][0] == 0.25 else 1))

    model = build("g (float[4096] x) => (float[4096] y) { e = Exp(x) y = Neg(e) }")
    result = layerdiff.check(model, Target(), marked(20, {13: 0.25, **large}), screen=True)
    assert blamed(result) == [("E", "defect"), ("Y", "defect")]


@pytest.mark.parametrize("target", ["onnxruntime", "sim:fp16", "sim:int8"])
def test_outputs_and_task_are_scored_on_every_sample(target):
    whole, screened = (
        layerdiff.check(MODEL, target, samples(40), screen=screen, task="classification").to_dict()
        for screen in (False, True)
    )
    for key in ("verdict", "outputs", "task", "worst_samples"):
        assert screened[key] == whole[key]
    assert screened["coverage"]["samples_diagnosed"] < whole["coverage"]["samples_diagnosed"] == 40


def test_a_usual_error_that_misses_the_budget_is_not_passed():
    given = samples(40)[::-1]
    errors = [layerdiff.check(MODEL, "sim:fp16", x).outputs[0].total.sqnr_db for x in given]
    assert np.argmin(errors) > 3
    budget = f"sqnr_db>={min(errors) + 0.01}"
    result = layerdiff.check(MODEL, "sim:fp16", given, screen=True, budget=budget)
    assert result.verdict == "divergent"
    assert blamed(result) == blamed(layerdiff.check(MODEL, "sim:fp16", given, budget=budget))


def test_what_cannot_be_screened_is_refused(cli):
    for flags, why in (
        ("--target good.npz", "with and without taps"),
        ("--target sim:fp16 --out run --keep-all", "--keep-all"),
    ):
        done = cli(f"check model.onnx --inputs x.npz --screen {flags}")
        assert done.returncode == 2
        assert why in done.stderr
