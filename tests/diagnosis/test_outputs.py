"""Choosing the outputs that matter, and giving each its own budget."""

import pytest

import layerdiff
from networks import blamed, build, noise, planted, weights

INPUTS = {"x": noise(4, 16)}
ODD = "aux:0, b"


def two_heads():
    """In fp16 the second head loses all but about 20 dB, by adding and removing a large number."""
    model = build(
        """g (float[4,16] x) => (float[4,8] main, float[4,16] aux) <float large = {500}> {
        trunk = Tanh(x)
        main = MatMul(trunk, w)
        shifted = Add(trunk, large)
        aux = Sub(shifted, large) }""",
        w=weights(16, 8),
    )
    model.graph.node[-1].output[0] = model.graph.output[1].name = ODD
    return model


def check(target="sim:fp16", **keywords):
    return layerdiff.check(two_heads(), target, INPUTS, **keywords)


def test_only_the_chosen_outputs_count():
    assert blamed(check()) == blamed(check(output=ODD)) == [("SHIFTED", "precision")]
    result = check(output="main")
    assert (result.verdict, [output.name for output in result.outputs]) == ("match", ["main"])


@pytest.mark.parametrize(("node", "expected"), [("SHIFTED", []), ("TRUNK", [("TRUNK", "defect")])])
def test_a_fault_is_blamed_if_a_chosen_output_reads_it(node, expected):
    result = check(planted(two_heads(), INPUTS, node, lambda y: y * 2), output=["main"])
    assert blamed(result) == expected
    assert [layer.name for layer in result.layers if layer.ignored] == ["SHIFTED", "AUX"]


def test_a_named_budget_replaces_the_general_one_for_its_output():
    result = check(budget=[f"{ODD}: sqnr_db >= 10"])
    assert result.verdict == "match"
    assert [output.budget for output in result.outputs] == ["sqnr_db>=35", "sqnr_db>=10"]
    strict = check(budget=["sqnr_db>=10", "main:sqnr_db>=10", "main:max_abs<=1e-9"])
    assert [output.within_budget for output in strict.outputs] == [False, True]
    assert "over the budget sqnr_db>=10, max_abs<=1e-9" in str(strict)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"output": "mian"}, "'mian' is none of the model's outputs: main, aux"),
        ({"budget": "mian:sqnr_db>=3"}, "'mian' is none of the outputs"),
        ({"output": "main", "budget": f"{ODD}:sqnr_db>=3"}, "is none of the outputs"),
        ({"budget": ["sqnr_db>=3", "cosine"]}, "cannot read the condition 'cosine'"),
    ],
)
def test_a_wrong_name_is_refused(keywords, cause):
    with pytest.raises(layerdiff.InputError, match=cause):
        check(**keywords)


def test_a_reproducer_is_cut_from_a_run_with_named_budgets(tmp_path):
    check(output=ODD, budget=f"{ODD}:sqnr_db>=30", task="embedding", out=tmp_path / "run")
    assert layerdiff.repro(tmp_path / "run", output=tmp_path / "repro")["layer"] == "SHIFTED"
    assert blamed(layerdiff.replay(tmp_path / "repro")) == [("SHIFTED", "precision")]
    assert [output.name for output in layerdiff.replay(tmp_path / "run/target.h5").outputs] == [ODD]


def test_tune_takes_the_outputs_too(tmp_path):
    def tuned(**keywords):
        file = tmp_path / "tuned.onnx"
        return layerdiff.tune(two_heads(), "sim:fp16", INPUTS, output=file, **keywords)["outcome"]

    assert (tuned(), tuned(model_output="main")) == ("fixed", "unneeded")
