"""Real backend bugs with known culprits."""

import json

import numpy as np
import onnxruntime as ort
import pytest

import layerdiff
from paths import CASES


def assert_names_the_culprit(case, result):
    facts = json.loads((case / "case.json").read_text())
    culprits = set(facts["culprit_nodes"])
    (finding,) = result.findings
    assert culprits & set(finding.nodes)
    assert len(set(finding.nodes) - culprits) <= 2
    assert finding.kind == ("precision" if case.name == "sigmoid-far-tail" else "defect")
    assert finding.cause.id in facts["true_causes"]


@pytest.mark.parametrize(
    "case", [c for c in CASES if (c / "target.npz").exists()], ids=lambda c: c.name
)
def test_recorded(case):
    result = layerdiff.check(case / "model.onnx", case / "target.npz", case / "inputs.npz")
    assert_names_the_culprit(case, result)


@pytest.mark.parametrize("case", CASES, ids=lambda c: c.name)
@pytest.mark.slow
def test_live(case):
    """Whether the bug is still there depends on the installed runtime and the CPU."""
    expected = dict(np.load(case / "expected.npz"))
    outputs = ort.InferenceSession(case / "model.onnx").run(
        list(expected), dict(np.load(case / "inputs.npz"))
    )
    result = layerdiff.check(case / "model.onnx", "onnxruntime", case / "inputs.npz")
    if all(
        np.allclose(y, want, rtol=1e-4, atol=1e-4)
        for y, want in zip(outputs, expected.values(), strict=True)
    ):
        assert result.verdict == "match"
        return
    assert_names_the_culprit(case, result)
    if case.name.endswith("-fusion") or "-fusion-" in case.name:
        assert result.first_divergent.remedy_trial.cured
        options = {"disable": ",".join(result.first_divergent.passes)}
        assert (
            layerdiff.check(
                case / "model.onnx", "onnxruntime", case / "inputs.npz", options=options
            ).verdict
            == "match"
        )
