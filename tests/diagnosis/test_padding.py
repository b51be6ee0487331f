"""Under an attention mask, scores, impact and blame count real tokens."""

import numpy as np
import pytest

import layerdiff
from networks import blamed, build, noise, planted, tapped, transformer, weights


def sqnr_db(reference, target):
    return 10 * np.log10(np.sum(reference**2.0) / np.sum((target - reference) ** 2.0))


def encoder(length, real=(8, 5)):
    """With a length of 32, tokens and features cannot be told apart by their number."""
    model, _ = transformer()
    mask = (np.arange(length) < np.array(real)[:, None]).astype(np.int64)
    ids = np.random.default_rng(0).integers(1, 50, mask.shape) * mask
    return model, {"ids": ids, "attention_mask": mask}


@pytest.mark.parametrize(("length", "real"), [(12, (12, 5)), (32, (8, 5)), (32, (8,))])
def test_the_scores_are_those_of_the_real_tokens(length, real):
    model, inputs = encoder(length, real)
    exact = tapped(model, inputs)
    half = planted(model, inputs, "", None, "fp16")
    result = layerdiff.check(model, half, inputs)
    kept = inputs["attention_mask"] == 1
    ours, theirs = exact["y"][kept], half["y"][kept].astype(np.float32)
    total = result.outputs[0].total
    assert total.sqnr_db == pytest.approx(sqnr_db(ours, theirs), abs=0.01)
    assert total.mse == pytest.approx(np.mean((ours - theirs) ** 2), rel=0.01)

    both = kept[:, :, None] & kept[:, None, :]
    scores = next(layer for layer in result.layers if layer.name == "SCORES")
    expected = sqnr_db(exact["scores"][both], half["scores"][both])
    assert scores.total.sqnr_db == pytest.approx(expected, abs=0.01)


def spoiled(where):
    return lambda y: np.where(where, y + 3, y)


@pytest.mark.parametrize("length", [12, 32])
def test_a_kernel_that_is_wrong_only_on_padding_is_a_remark(length):
    model, inputs = encoder(length)
    padding = inputs["attention_mask"][..., None] == 0
    result = layerdiff.check(model, planted(model, inputs, "V", spoiled(padding)), inputs)
    assert result.verdict == "match"
    assert [(r.layer, "only on the padding" in r.summary) for r in result.remarks] == [("V", True)]


def test_a_fault_on_one_real_token_or_on_the_features_behind_the_masks_length_is_blamed():
    model, inputs = encoder(32)
    one_token = np.zeros((2, 32, 1), bool)
    one_token[1, 4] = True
    late_features = np.arange(32) >= 8
    for where in (one_token, late_features):
        result = layerdiff.check(model, planted(model, inputs, "V", spoiled(where)), inputs)
        assert blamed(result) == [("V", "defect")]


def test_a_mask_that_is_not_applied_is_blamed():
    model, inputs = encoder(12)
    products = tapped(model, inputs)["scores"]
    result = layerdiff.check(model, planted(model, inputs, "MASKED", lambda _: products), inputs)
    assert blamed(result) == [("MASKED", "defect")]


def test_a_nan_on_the_padding_counts_since_pooling_keeps_it():
    model, inputs = encoder(12)
    padding = inputs["attention_mask"][..., None] == 0
    dump = planted(model, inputs, "Y", lambda y: np.where(padding, np.nan, y))
    assert blamed(layerdiff.check(model, dump, inputs)) == [("Y", "defect")]


def with_loud_padding(pooling="Identity(out)"):
    """The padding's embedding is so large that fp16 overflows on it, but only after the last product."""
    table = noise(50, 16)
    table[0] *= 300
    model = build(
        f"""g (int64[1,16] ids, int64[1,16] attention_mask) => (float[1,?,?] y) {{
        embedded = Gather(table, ids)
        shifted = Add(embedded, offset)
        back = Sub(shifted, offset)
        out = Sin(back)
        y = {pooling} }}""",
        table=table,
        offset=weights(16),
        axes=[1],
    )
    mask = (np.arange(16) < 6).astype(np.int64)[None]
    return model, {"ids": np.arange(1, 17)[None] * mask, "attention_mask": mask}


def test_a_loss_of_precision_on_padding_is_not_blamed():
    model, inputs = with_loud_padding()
    assert layerdiff.check(model, "sim:fp16", inputs).verdict == "match"
    unmasked = {**inputs, "attention_mask": np.ones((1, 16), np.int64)}
    assert layerdiff.check(model, "sim:fp16", unmasked).findings[0].kind == "precision"


def test_padding_that_leaks_into_the_output_counts():
    model, inputs = with_loud_padding("ReduceSum(out, axes)")
    assert layerdiff.check(model, "sim:fp16", inputs).verdict == "divergent"


def test_tune_does_not_promote_nodes_for_the_padding(tmp_path):
    model, inputs = with_loud_padding()
    found = layerdiff.tune(model, "sim:fp16", inputs, output=tmp_path / "tuned.onnx")
    assert found["outcome"] == "unneeded"


def test_an_encoders_mask_does_not_hide_the_decoders_tokens():
    model, inputs = with_loud_padding()
    model.graph.input[1].name = "encoder_attention_mask"
    inputs["encoder_attention_mask"] = inputs.pop("attention_mask")
    assert layerdiff.check(model, "sim:fp16", inputs).verdict == "divergent"
