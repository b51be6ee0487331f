"""What a stranger's file may start."""

import pytest

from layerdiff.driving import registry, trust


def test_only_these_of_our_targets_can_be_started():
    admitted = [spec.name for spec in registry.own_specs() if trust.is_admitted(spec.name)]
    assert admitted == ["onnxruntime", "openvino", "qnn", "reference", "sim:fp16", "sim:bf16"]


@pytest.mark.parametrize(
    ("target", "admitted"),
    [
        ("openvino:GPU.1", True),
        ("qnn:htp", True),
        ("onnxruntime:", False),
        ("onnxruntime:/lib/provider.so", False),
        ("openvino:HETERO:GPU,CPU", False),
        ("reference:x", False),
    ],
)
def test_a_variant_is_a_plain_word(target, admitted):
    assert trust.is_admitted(target) == admitted


@pytest.mark.parametrize(
    ("target", "kept"),
    [
        ("onnxruntime", {"threads": "2"}),
        ("openvino", {"PERFORMANCE_HINT": "LATENCY"}),
        ("sim:fp16", {}),
    ],
)
def test_each_target_gets_only_its_own_options_with_plain_values(target, kept):
    stored = {"threads": "2", "PERFORMANCE_HINT": "LATENCY", "cache_dir": "x", "disable": "a/b"}
    assert trust.harmless(target, stored) == kept
