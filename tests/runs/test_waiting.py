"""No silent wait: findings as they come, and `time_limit`. The core's tests cut each stage."""

import time

import pytest

import layerdiff
from layerdiff.common import progress
from layerdiff.runs.time_limit import Deadline
from many_samples import MODEL, samples, wrong_when_large
from networks import Faulty, blamed
from processes import eventually


@pytest.fixture
def until(monkeypatch):
    """Gives samples, and lets the time run out once some have been taken."""

    def give(given, taken):
        yield from given[:taken]
        monkeypatch.setattr(Deadline, "seconds_left", lambda _: 0)
        yield from given[taken:]

    return give


def test_samples_that_were_left_make_it_inconclusive(until):
    result = layerdiff.check(MODEL, wrong_when_large(), until(samples(9), 4), time_limit=1e6)
    assert result.verdict == "inconclusive"
    assert result.to_dict()["coverage"]["samples"] == 4
    assert "the time limit ran out" in str(result)


def test_a_finding_stays_and_its_remedy_is_not_tried(until, tmp_path):
    given = until(samples(9, odd=2), 4)
    result = layerdiff.check(MODEL, wrong_when_large(), given, time_limit=1e6, out=tmp_path)
    assert blamed(layerdiff.load(tmp_path)) == blamed(result) == [("M", "defect")]
    assert "(not tried)" in str(result)


def test_what_was_left_is_not_worse_than_a_baseline():
    limit = 0.5

    class SlowWhenTapped(Faulty):
        def run(self, model, inputs, taps, sink):
            time.sleep(limit if len(taps) > 1 else 0)
            super().run(model, inputs, taps, sink)

    earlier = layerdiff.check(MODEL, wrong_when_large(), samples(1))
    target = SlowWhenTapped("MatMul", lambda y: y)
    result = layerdiff.check(MODEL, target, samples(1), time_limit=limit, baseline=earlier)
    assert result.verdict == result.baseline.verdict == "inconclusive"


def test_enough_time_changes_nothing():
    limited, free = (
        layerdiff.check(MODEL, wrong_when_large(), samples(5, odd=3), time_limit=limit).to_dict()
        for limit in (float("inf"), None)
    )
    assert limited | {"environment": None} == free | {"environment": None}


def test_the_command_says_what_was_left(cli):
    done = cli("check model.onnx --target good.npz --inputs x.npz --time-limit 1e-9 --html r.html")
    assert done.returncode == 3
    assert "the time limit left 1 sample unchecked" in done.stdout


@pytest.mark.parametrize("limit", [0, -1, float("nan"), "soon", True])
def test_a_limit_is_a_positive_number(limit):
    with pytest.raises(layerdiff.InputError, match="seconds above 0"):
        layerdiff.check(MODEL, "reference", samples(1), time_limit=limit)


def test_a_finding_and_the_stage_are_shown_while_the_target_is_busy(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_TO_HOLD", 0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0.05)
    shown = []

    def has_shown_both():
        shown.append(capsys.readouterr().err)
        time.sleep(0.01)
        return "found: backend defect at M (MatMul)\n" in "".join(shown) and "causes" in shown[-1]

    class Busy(Faulty):
        def run(self, *arguments):
            if self.runs == 2:  # The layers have been judged.
                eventually(has_shown_both)
            super().run(*arguments)

    result = layerdiff.check(MODEL, Busy("MatMul", lambda y: -y), samples(1), progress=True)
    assert blamed(result) == [("M", "defect")]
    assert not result.to_dict()["doubts"]
    assert "".join(shown).count("found:") == 1
