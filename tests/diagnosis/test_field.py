"""Small models that were cut down from failures on real ones, and from public reports."""

import importlib.util

import pytest

import layerdiff
from real_bugs_cases import cases_in, cpu_for, faults_of

CASES = cases_in("field") + cases_in("reported")
PACKAGES = {"onnxruntime": "onnxruntime", "openvino": "openvino", "qnn:htp": "onnxruntime_qnn"}
WITHOUT_A_KNOWN_CAUSE = {"matmulnbits-block-512", "onnxscript-batchnorm-gemm-beta"}


def assert_is_right(case, result):
    assert not faults_of(result, case.right), str(result)
    if case.name in WITHOUT_A_KNOWN_CAUSE:
        assert not result.first_divergent.cause.confirmed
    elif "true_causes" in case.facts:
        assert result.first_divergent.cause.id in case.facts["true_causes"]


def may_be_mended(case):
    """A fault of a converter stays in its file, but a later runtime may lack its bug."""
    is_healthy = case.right.get("verdict") == "match"
    return "source" in case.facts and not is_healthy and case.right.get("kind") != "conversion"


@pytest.mark.parametrize("case", [c for c in CASES if c.is_recorded], ids=lambda c: c.name)
def test_recorded(case):
    assert_is_right(case, case.check_recorded())


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda c: c.name)
def test_live(case):
    if not importlib.util.find_spec(PACKAGES[case.facts["target"]]):
        pytest.skip("its runtime is not installed")
    with cpu_for(case) as suits:
        if not suits:
            pytest.skip(f"needs {case.facts['needs']}, or qemu-x86_64")
        # The size of a block of channels is that of the CPU, in the reference too.
        is_blocked = case.facts.get("needs") == "no AVX-512"
        result = case.check_apart() if is_blocked else case.check_live()
        if not may_be_mended(case):
            assert_is_right(case, result)
            return
        try:
            is_mended = case.runtime_is_right()
        except layerdiff.TargetError:
            assert result.verdict == "inconclusive"
            if "culprits" in case.right:  # The runtime now refuses what it once got wrong.
                return
            is_mended = False
    if is_mended:
        assert result.verdict == "match", str(result)
    else:
        assert_is_right(case, result)
