"""A remedy is tried on a live target before it is promised."""

import numpy as np
import pytest

import layerdiff
from networks import build, noise, tapped, weights

CHAIN = "g (float[16,16] x) => (float[16,16] y) { a = Neg(x)\n b = Tanh(a)\n y = Exp(b) }"
SQUARES = """g (float[4,64] x) => (float[4,64] y) { a = Mul(x, x)
    s = ReduceSum(a, axis)\n r = Sqrt(s)\n y = Div(x, r) }"""


class Fusing(layerdiff.Backend, optimising=True):
    """Its pass `Fuse` scales an untapped `b`, or fails."""

    def __init__(self, gain=1.0, fails=False):
        self.gain, self.fails = gain, fails

    def passes(self, model):
        return ["Fold", "Fuse", "Sink"]

    def run(self, model, inputs, taps, sink):
        fuses = "Fuse" not in self.disabled
        if fuses and self.fails:
            raise RuntimeError("no such node")
        values = {"a": -inputs["x"]}
        values["b"] = np.tanh(values["a"]) * np.float32(
            self.gain if fuses and "b" not in taps else 1
        )
        values["y"] = np.exp(values["b"])
        for name in taps:
            sink(name, values[name])


def test_a_pass_that_cures_is_shown_with_its_result():
    data = layerdiff.check(build(CHAIN), Fusing(1.1), {"x": noise(16, 16)}).to_dict()
    trial = data["findings"][0]["remedy_trial"]
    assert (trial["text"], trial["cured"]) == ("disable the optimiser pass Fuse", True)
    assert trial["sqnr_db_before"] < 30 < 120 < float(trial["sqnr_db_after"])
    assert data["first_divergent"] == data["most_harmful"] == data["findings"][0]


def test_a_remedy_that_does_not_help_is_not_promised():
    """The same overflow comes again further on, so the output stays infinite."""
    model = build(
        """g (float[4,64] x) => (float[4,64] y) { a = Mul(x, x)\n b = Sqrt(a)\n c = Neg(b)
        d = Mul(x, x)\n e = Sqrt(d)\n y = Sub(e, c) }"""
    )
    finding = layerdiff.check(model, "sim:fp16", {"x": 400 * noise(4, 64)}).first_divergent
    assert (finding.remedy_trial.cured, finding.remedy_trial.sqnr_db_after) == (False, "-Infinity")
    assert "fp32" in finding.remedy_trial.text
    assert "fp32" not in finding.cause.remedy


def test_an_overflow_is_tried_in_fp32_up_to_where_the_values_fit_again():
    model = build(SQUARES, axis=[1])
    finding = layerdiff.check(model, "sim:fp16", {"x": 50 * noise(4, 64)}).first_divergent
    assert (finding.layer, finding.remedy_trial.cured) == ("S", True)
    assert finding.remedy_trial.text == "keep S and the layers that read it in fp32"


def test_a_quantised_layer_is_tried_in_float():
    model = build(
        """g (float[16,8] x) => (float[16,8] y) { a = Tanh(x)\n big = Add(a, mask)
        p = Softmax(big)\n y = MatMul(p, w) }""",
        mask=np.where(np.arange(8) > 5, -1e4, 0),
        w=weights(8, 8),
    )
    finding = layerdiff.check(model, "sim:int8", {"x": noise(16, 8)}).first_divergent
    assert (finding.layer, finding.remedy_trial.cured) == ("BIG", True)


def test_the_trial_is_on_the_sample_that_fails():
    samples = ({"x": size * noise(4, 64)} for size in (1, 50, 1))
    finding = layerdiff.check(build(SQUARES, axis=[1]), "sim:fp16", samples).first_divergent
    assert (finding.sample, finding.remedy_trial.cured) == (1, True)
    assert finding.remedy_trial.sqnr_db_before < 10


def test_the_remedy_for_a_dump_is_untried():
    model, inputs = build(CHAIN), {"x": noise(16, 16)}
    dump = tapped(model, inputs)
    result = layerdiff.check(model, dump | {"y": 2 * dump["y"]}, inputs)
    assert result.first_divergent.remedy_trial is None
    assert "not tried" in str(result)


def test_the_pass_that_keeps_a_model_from_loading_is_named():
    result = layerdiff.check(build(CHAIN), Fusing(fails=True), {"x": noise(16, 16)})
    assert result.verdict == "inconclusive"
    assert "runs if you disable the optimiser pass Fuse\n" in str(result)


@pytest.mark.parametrize(
    "body", ["y = Add(x, whole)", "y = Relu<slope = 2>(x)"], ids=["types", "attribute"]
)
def test_an_invalid_model_is_not_blamed_on_the_backend(body):
    model = build(f"g (float[4] x) => (float[4] y) {{ {body} }}", whole=[1])
    with pytest.raises(layerdiff.InputError, match="is not valid"):
        layerdiff.check(model, "onnxruntime", {"x": noise(4)})


def test_a_failure_that_does_not_come_again_is_not_put_down_to_a_pass():
    class FailsOnce(Fusing):
        def run(self, model, inputs, taps, sink):
            try:
                super().run(model, inputs, taps, sink)
            finally:
                self.fails = False

    result = layerdiff.check(build(CHAIN), FailsOnce(fails=True), {"x": noise(16, 16)})
    assert result.to_dict()["doubts"] == ["the target failed"]


@pytest.mark.slow
def test_openvino_takes_the_passes_that_a_remedy_names():
    pytest.importorskip("openvino")
    model, inputs = build(CHAIN), {"x": noise(16, 16)}
    options = {"precision": "fp32", "disable": "snippets,low_precision"}
    assert layerdiff.check(model, "openvino", inputs, options=options).verdict == "match"
    with pytest.raises(layerdiff.InputError, match="can disable snippets and low_precision"):
        layerdiff.check(model, "openvino", inputs, options={"disable": "folding"})
