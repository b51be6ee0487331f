import numpy as np
import pytest

import layerdiff
from networks import blamed, build, noise, tapped, weights


def decoder():
    model = build(
        """g (int64[batch,tokens] input_ids, float[batch,earlier,16] past_key, float[batch,earlier,16] past_value)
        => (float[batch,tokens,40] logits, float[batch,all,16] present_key, float[batch,all,16] present_value) {
        e = Gather(table, input_ids)
        k = MatMul(e, wk)
        v = MatMul(e, wv)
        present_key = Concat<axis = 1>(past_key, k)
        present_value = Concat<axis = 1>(past_value, v)
        kt = Transpose<perm = [0,2,1]>(present_key)
        scores = MatMul(e, kt)
        p = Softmax(scores)
        mixed = MatMul(p, present_value)
        logits = MatMul(mixed, head) }""",
        table=noise(40, 16) / 2,
        wk=weights(16, 16),
        wv=weights(16, 16, seed=1),
        head=weights(16, 40) * 3,
    )
    return model, {"input_ids": np.array([[3, 17, 5]])}


class ShortWindow(layerdiff.Backend):
    """Its Softmax ignores all but the last five keys."""

    def __init__(self):
        self.logits = {}

    def run(self, model, inputs, taps, sink):
        tensors = tapped(model, inputs)
        p = tensors["p"]
        if p.shape[-1] > 5:
            p[..., :-5] = 0
            p /= p.sum(-1, keepdims=True)
            tensors["mixed"] = p @ tensors["present_value"]
            tensors["logits"] = tensors["mixed"] @ (weights(16, 40) * 3)
        self.logits[p.shape[-1]] = tapped(model, inputs)["logits"][0, -1], tensors["logits"][0, -1]
        for name in taps:
            sink(name, tensors[name])


@pytest.mark.parametrize("target", ["onnxruntime", "sim:fp16"])
def test_a_healthy_decoder_agrees_at_each_step(target):
    model, inputs = decoder()
    data = layerdiff.check(model, target, inputs, steps=5).to_dict()
    assert (data["verdict"], data["coverage"]["samples"]) == ("match", 1)
    assert [step["top1"] for step in data["steps"]] == [1] * 5


def test_the_first_divergent_step_and_layer_are_named():
    model, inputs = decoder()
    target = ShortWindow()
    result = layerdiff.check(model, target, inputs, steps=6)
    assert blamed(result) == [("P", "defect")]
    assert (result.first_divergent.step, result.first_divergent.sample) == (3, 0)
    assert "in step 3" in str(result)
    assert "over the budget sqnr_db>=80 in at least one step" in str(result)
    for step, pair in zip(result.to_dict()["steps"], target.logits.values(), strict=True):
        p, q = (np.exp(x.astype(float)) / np.exp(x.astype(float)).sum() for x in pair)
        assert step["kl"] == pytest.approx(np.sum(p * np.log(p / q)), rel=1e-3, abs=1e-9)
        assert step["top1"] == (p.argmax() == q.argmax())


@pytest.mark.slow
def test_a_model_without_a_cache_is_refused(cli):
    done = cli("check model.onnx --target onnxruntime --steps 3")
    assert done.returncode == 2 and "cache" in done.stderr


def test_a_head_size_without_a_number_is_worked_out():
    model, inputs = decoder()
    for value in (*model.graph.input[1:], *model.graph.output[1:]):
        value.type.tensor_type.shape.dim[2].dim_param = "head_size"
    result = layerdiff.check(model, "onnxruntime", inputs, steps=2)
    assert result.verdict == "match"
    assert [x.shape[-1] for x in result.layers if x.tensor == "present_key"] == [16]


def test_a_simulated_integer_target_is_calibrated_with_an_empty_cache():
    model, inputs = decoder()
    data = layerdiff.check(model, "sim:int8", inputs, steps=2).to_dict()
    assert len(data["steps"]) == 2
    assert "defect" not in [finding["kind"] for finding in data["findings"]]
