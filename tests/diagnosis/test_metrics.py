"""The metrics against NumPy in float64, and their defined results on special values."""

import math

import ml_dtypes
import numpy as np
import pytest

import layerdiff

INF, NAN = math.inf, math.nan


def scores(reference, target, **keywords):
    return layerdiff.compare({"t": reference}, {"t": target}, **keywords).layers[0].total


@pytest.mark.parametrize("seed", range(60))
def test_metrics_agree_with_float64(seed):
    random = np.random.default_rng(seed)
    dtype = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.int8, np.int32][seed % 6]
    shape = [*random.integers(1, 9, random.integers(0, 3)), int(10 ** random.uniform(0.5, 4.5))]
    x = random.normal(random.normal(), 20, shape)
    reference = x.astype(dtype)
    target = (x + random.normal(0, 10 ** random.uniform(-3, 1), shape)).astype(dtype)
    target.flat[0] += 8
    r, t = reference.astype(np.float64), target.astype(np.float64)
    error = np.abs(t - r)
    got = scores(reference, target)
    assert got.cosine == pytest.approx(
        (r * t).sum() / np.linalg.norm(r) / np.linalg.norm(t), abs=1e-13
    )
    assert got.mse == pytest.approx((error**2).mean(), rel=1e-11)
    assert got.mean_abs == pytest.approx(error.mean(), rel=1e-11)
    assert got.relative_l2 == pytest.approx(np.linalg.norm(error) / np.linalg.norm(r), rel=1e-11)
    assert got.sqnr_db == pytest.approx(10 * np.log10((r**2).sum() / (error**2).sum()), abs=1e-9)
    assert (got.max_abs, got.different) == (error.max(), np.count_nonzero(error))
    assert tuple(got.worst["index"]) == np.unravel_index(error.argmax(), shape)


@pytest.mark.parametrize(
    ("reference", "target", "cosine", "sqnr_db", "max_abs"),
    [
        ([0, 0], [0, 0], 1, INF, 0),
        ([], [], 1, INF, 0),
        ([0, 0], [3, 4], 0, -INF, 4),
        ([3, 4], [0, 0], 0, 0, 4),
        ([1, NAN, INF, -INF], [1, NAN, INF, -INF], 1, INF, 0),
        ([1, 2], [1, NAN], -1, -INF, INF),
        ([1, NAN], [1, 2], -1, -INF, INF),
        ([1, INF], [1, -INF], -1, -INF, INF),
        ([1e200, 0], [1.1e200, 0], 1, 20, 1e199),
        ([1e-200, 0], [1.1e-200, 0], 1, 20, 1e-201),
    ],
)
def test_special_values(reference, target, cosine, sqnr_db, max_abs):
    got = scores(np.array(reference, np.float64), np.array(target, np.float64))
    assert (got.cosine, got.sqnr_db, got.max_abs) == pytest.approx(
        (cosine, sqnr_db, max_abs), rel=1e-9, abs=0
    )
    assert (got.nan_count, got.inf_count) == (np.isnan(target).sum(), np.isinf(target).sum())


@pytest.mark.parametrize("large", [np.int64(2**62), np.uint64(2**64 - 2)])
def test_large_integers_compare_exactly(large):
    result = layerdiff.compare({"t": np.array([large])}, {"t": np.array([large]) + 1})
    assert (result.verdict, result.layers[0].total.max_abs) == ("divergent", 1)


def test_a_comparator_of_ones_own_scores_ranks_and_gates():
    signs = layerdiff.Comparator(
        "signs", lambda r, t: np.mean(np.sign(r) == np.sign(t)), higher_is_better=True
    )
    a = {name: np.ones(4) for name in "xyz"}
    b = {"x": np.ones(4), "y": np.array([1.0, 1, 1, -1]), "z": np.array([-1.0, -1, 1, 1])}
    result = layerdiff.compare(a, b, comparators=[signs], threshold="signs>=0.6")
    assert [(layer.name, layer.total.signs) for layer in result.rank("signs")] == [
        ("z", 0.5),
        ("y", 0.75),
        ("x", 1),
    ]
    assert result.first_divergent.layer == "z"


def test_compare_is_not_blind_to_scale():
    assert (
        layerdiff.compare({"t": np.arange(9.0)}, {"t": 2 * np.arange(9.0)}).verdict == "divergent"
    )
