"""A quick, seeded slice of benchmarks/localisation.py, on small models."""

import numpy as np
import pytest

import networks
from trials import Trials

SETTINGS = [
    (name, precision)
    for name in ("cnn", "transformer")
    for precision in ("fp32", "fp16", "bf16", "int8")
]


def trials_of(name, precision):
    model, inputs = getattr(networks, name)()
    return Trials(name, model, precision, inputs)


@pytest.fixture(scope="module", params=SETTINGS, ids="-".join)
def trials(request):
    return trials_of(*request.param)


@pytest.mark.slow
def test_planted_faults_meet_the_benchmarks_targets():
    outcomes = [
        o for setting in SETTINGS for o in trials_of(*setting).faults(36, np.random.default_rng(0))
    ]
    assert np.mean([o.right for o in outcomes]) >= 0.98
    assert (
        np.mean([o.cause == o.wanted_cause for o in outcomes if o.wanted_cause != "unknown"])
        >= 0.85
    )
    assert [o for o in outcomes if o.confirmed and o.cause != o.wanted_cause] == []
    assert [o for o in outcomes if o.first and (not o.right or o.extra_findings)] == []
    passed = [o for o in outcomes if o.verdict == "match" and " partial " in o.label]
    assert [o for o in passed if not o.qualified] == []


@pytest.mark.parametrize("target", ["full", "partial"])
@pytest.mark.parametrize("fill", [None, 0, 1])
def test_healthy_runs_are_not_accused(trials, target, fill):
    inputs = dict(trials.inputs)
    first = next(iter(inputs))
    if fill is not None:
        inputs[first] = np.full_like(inputs[first], fill)
    outcome = trials.healthy("", inputs, target, np.random.default_rng(0))
    assert outcome.right
    assert outcome.verdict == "match" or trials.precision == "int8"
