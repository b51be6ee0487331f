"""A task's score as a budget, in the summary and in the report."""

import numpy as np
import pytest

import layerdiff
from networks import blamed, build, noise, planted, weights

# In fp16 the logits are rounded to halves. That flips a near tie, and leaves a clear winner.
MODEL = build(
    """g (float[1,4] x) => (float[1,4] logits) <float large = {600}> {
    bent = LeakyRelu(x)
    shifted = Add(bent, large)
    logits = Sub(shifted, large) }"""
)
CLEAR, TIED = ({"x": np.array([x], np.float32)} for x in ([0.1, 3.1, 0, 1], [1.01, 1.1, 0, 0]))
ONE_IN_FIVE = [CLEAR, CLEAR, CLEAR, TIED, CLEAR]


def check(inputs=ONE_IN_FIVE, target="sim:fp16", task="classification", **keywords):
    return layerdiff.check(MODEL, target, inputs, task=task, **keywords)


def test_without_a_budget_of_its_own_the_task_only_reports():
    result = check([CLEAR, CLEAR])
    assert result.verdict == "divergent"
    assert "classification: top1_flips 0% over 2 samples" in str(result)


def test_the_budget_is_on_all_samples_together():
    within = check(budget="top1_flips<=0.25")
    assert (within.verdict, {layer.status for layer in within.layers}) == ("match", {"ok"})
    over = check(budget="top1_flips<=0.1")
    assert blamed(over) == [("SHIFTED", "precision")]
    assert over.findings[0].sample == over.to_dict()["worst_samples"][0]["sample"] == 3
    assert "changes in 1 of 5), over the budget top1_flips<=0.1" in str(over)


def test_a_condition_on_the_numbers_holds_beside_it():
    assert check(budget=["top1_flips<=0.25", "sqnr_db>=35"]).verdict == "divergent"


def test_it_excuses_no_defect_and_no_nan():
    doubled = planted(MODEL, CLEAR, "BENT", lambda y: 2 * y)
    assert blamed(check(CLEAR, doubled, budget="top1_flips<=0")) == [("BENT", "defect")]
    overflowing = {"x": np.array([[0, 65400, 0, 0]], np.float32)}
    assert check([CLEAR, overflowing], budget="top1_flips<=0.9").verdict == "divergent"


def test_a_flip_is_no_evidence_against_a_healthy_kernel():
    model = build("g (float[64,32] x) => (float[64,2] y) { y = MatMul(x, w) }", w=weights(32, 2))
    columns = model.graph.initializer[0]
    columns.raw_data = (weights(32, 1) * np.float32([1, 1 + 1e-7])).tobytes()
    inputs = {"x": noise(64, 32)}
    result = layerdiff.check(
        model, "onnxruntime", inputs, task="classification", budget="top1_flips<=0"
    )
    assert {finding.kind for finding in result.findings} <= {"precision"}
    assert result.task.cases == 64


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"task": "ocr"}, "unknown task 'ocr': use one of classification"),
        ({"task": None, "budget": "iou>=0.9"}, "needs --task segmentation"),
        ({"budget": "top1_flips<=2"}, "a share from 0 to 1"),
        ({"budget": "top1_flips>=0.5"}, "would pass the worst values"),
        ({"budget": "logits:top1_flips<=0"}, "takes no output's name"),
    ],
)
def test_a_budget_that_cannot_be_meant_is_refused(keywords, cause):
    with pytest.raises(layerdiff.InputError, match=cause):
        check(**keywords)


def test_a_comparator_of_the_users_keeps_its_name():
    own = layerdiff.Comparator("iou", lambda reference, target: 0.75, higher_is_better=True)
    assert check(CLEAR, task=None, comparators=[own], budget="iou>=0.7").verdict == "match"


@pytest.mark.parametrize(("most", "outcome"), [(0, "fixed"), (0.3, "unneeded")])
def test_tune_meets_it(tmp_path, most, outcome):
    file, keywords = (
        tmp_path / "tuned.onnx",
        {"task": "classification", "budget": f"top1_flips<={most}"},
    )
    found = layerdiff.tune(MODEL, "sim:fp16", ONE_IN_FIVE, output=file, **keywords)
    assert found["outcome"] == outcome
    assert found["search"]["task"]["before"] == 0.25
    assert check(target="onnxruntime", target_model=file, **keywords).verdict == "match"


def test_tune_refuses_a_budget_that_nothing_tests(tmp_path):
    model = build("g (float[1,1,8,8] x) => (float[1,1,8,8] y) { y = Sigmoid(x) }")
    blank, file = {"x": np.full((1, 1, 8, 8), -5, np.float32)}, tmp_path / "tuned.onnx"
    with pytest.raises(layerdiff.InputError, match="neither side found anything to score"):
        layerdiff.tune(
            model, "sim:fp16", blank, output=file, task="segmentation", budget="iou>=0.9"
        )


def test_a_baseline_accepts_known_flips_but_not_far_more():
    accepted = check(budget="top1_flips<=0")
    assert check(budget="top1_flips<=0", baseline=accepted).baseline.verdict == "passed"
    worse = check([TIED] * 3 + [CLEAR] * 2, budget="top1_flips<=0", baseline=accepted).baseline
    assert [entry["name"] for entry in worse.worse] == ["classification"]


def test_an_interrupted_run_keeps_its_scores(tmp_path):
    def interrupted():
        yield from ONE_IN_FIVE[:4]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check(interrupted(), out=tmp_path)
    resumed, whole = check(iter(ONE_IN_FIVE), out=tmp_path).to_dict(), check().to_dict()
    assert [resumed[key] for key in ("task", "worst_samples")] == [
        whole["task"],
        whole["worst_samples"],
    ]
