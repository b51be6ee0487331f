"""Resuming an interrupted run, and starting over when anything has changed."""

from functools import partial

import numpy as np
import pytest

import layerdiff
from many_samples import MODEL, samples, wrong_when_large
from networks import Faulty


class Interrupted(Faulty):
    def __init__(self, after=None):
        super().__init__("MatMul", wrong_when_large().change)
        self.after = after

    def run(self, *arguments):
        if self.runs == self.after:
            raise KeyboardInterrupt
        super().run(*arguments)


def runs_for(count, faulty):
    """Untapped and tapped. The first sample runs untapped once more, and so does a faulty one."""
    return 2 * count + 1 + faulty


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    monkeypatch.setattr("layerdiff.runs.journal._WORK_PER_CHECKPOINT", 0)
    with pytest.raises(KeyboardInterrupt):
        layerdiff.check(
            MODEL, Interrupted(after=runs_for(12, faulty=1) + 1), samples(20, odd=4), out=tmp_path
        )
    with pytest.raises(layerdiff.InputError, match="no finished run"):
        layerdiff.load(tmp_path)
    return tmp_path


def test_an_interrupted_run_resumes_with_the_same_result(interrupted):
    target = Interrupted()
    resumed = layerdiff.check(MODEL, target, iter(samples(20, odd=4)), out=interrupted).to_dict()
    assert target.runs == 2 * 8
    assert resumed["notes"].pop() == "resumed an interrupted run after 12 samples"
    assert resumed == layerdiff.check(MODEL, Interrupted(), samples(20, odd=4)).to_dict()
    assert layerdiff.replay(interrupted).verdict == "divergent"


@pytest.mark.parametrize("change", ["samples", "fewer", "settings", "damage"])
def test_another_run_starts_afresh(interrupted, change):
    given = {"samples": samples(20), "fewer": samples(3)}.get(change, samples(20, odd=4))
    if change == "damage":
        file = interrupted / ".layerdiff-work/checkpoint.json"
        file.write_text(file.read_text().replace('"state": "', '"state": "AAAA'))
    target = Interrupted()
    result = layerdiff.check(
        MODEL, target, given, out=interrupted, ignore="Y" * (change == "settings")
    )
    assert target.runs == runs_for(len(given), faulty=result.verdict != "match")
    assert (result.verdict == "match") == (change in ("samples", "fewer"))
    assert "an interrupted run was started over, since" in result.to_dict()["notes"][0]


class Clipping(Faulty):
    """Wrong unless its limit is wide."""

    def __init__(self, description, limit=np.inf):
        super().__init__("MatMul", lambda y: np.minimum(y, limit))
        self.description = description

    def describe(self):
        return {"setting": self.description}


@pytest.fixture
def again(tmp_path, monkeypatch):
    """Interrupts one check after three samples, and returns the result of another in its folder."""
    monkeypatch.setattr("layerdiff.runs.journal._WORK_PER_CHECKPOINT", 0)

    def until_interrupted():
        yield from samples(5)[:4]
        raise KeyboardInterrupt

    def run(first, second, between=lambda: None):
        with pytest.raises(KeyboardInterrupt):
            layerdiff.check(MODEL, inputs=until_interrupted(), out=tmp_path / "run", **first)
        between()
        return layerdiff.check(MODEL, inputs=samples(5), out=tmp_path / "run", **second)

    return run


def notes(result):
    return " ".join(result.to_dict()["notes"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (100.0, 1.0),
        ("fast", None),
        ([1, 2], [1, 3]),
        ({"a": {"b": True}}, {"a": {"b": False}}),
    ],
)
def test_another_description_is_another_target(again, before, after):
    result = again({"target": Clipping(before)}, {"target": Clipping(after, limit=0.5)})
    assert "started over, since the target has changed" in notes(result)
    assert result.first_divergent.sample == 0


def test_the_same_description_resumes(again):
    result = again(*[{"target": Clipping({"a": [1.5]})} for _ in range(2)])
    assert notes(result) == "resumed an interrupted run after 3 samples"


def test_a_file_that_the_description_names_counts(again, tmp_path):
    library = tmp_path / "kernels.so"
    library.write_text("old")
    same = {"target": Clipping(str(library))}
    assert "the target has changed" in notes(again(same, same, lambda: library.write_text("newer")))


def test_the_description_of_the_reference_counts(again):
    first, second = ({"target": "sim:fp16", "reference": Clipping(x)} for x in (1.0, 2.0))
    assert "the reference has changed" in notes(again(first, second))


def scaled(factor, _reference, target):
    return factor * float(np.abs(target).max())


@pytest.mark.parametrize(
    ("factors", "limits", "expected"),
    [((1, 1), (9, 9), "resumed"), ((1, 2), (9, 9), "a setting"), ((1, 1), (9, 8), "a setting")],
)
@pytest.mark.parametrize("bind", [partial, lambda f, x: lambda a, b: f(x, a, b)])
def test_a_comparator_counts_with_its_values_and_its_limit(again, bind, factors, limits, expected):
    first, second = (
        {
            "target": "sim:fp16",
            "comparators": [layerdiff.Comparator("mine", bind(scaled, factor))],
            "threshold": f"mine<={limit}",
        }
        for factor, limit in zip(factors, limits, strict=True)
    )
    assert expected in notes(again(first, second))
