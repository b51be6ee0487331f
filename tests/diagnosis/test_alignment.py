"""Dumps with other names, layouts and gaps, and inputs that arrived wrong."""

import numpy as np
import pytest

import layerdiff
from networks import blamed, build, cnn, noise, planted, tapped, transformer


def channel_last(dump):
    return {name: x.transpose(0, 2, 3, 1) if x.ndim == 4 else x for name, x in dump.items()}


def flat(dump):
    return {name: x.ravel() for name, x in dump.items()}


def some_transposed(dump):
    return {name: x.swapaxes(-1, -2) if name in ("c2", "r3") else x for name, x in dump.items()}


@pytest.mark.parametrize(
    "stored", [channel_last, flat, some_transposed, lambda d: flat(channel_last(d))]
)
def test_layouts_are_undone_even_when_shapes_are_equal(stored):
    model, inputs = cnn()
    assert layerdiff.check(model, stored(tapped(model, inputs)), inputs).verdict == "match"
    faulty = stored(planted(model, inputs, "C2", lambda y: noise(*y.shape)))
    assert blamed(layerdiff.check(model, faulty, inputs)) == [("C2", "defect")]


def test_a_layer_that_really_permutes_its_result_is_blamed():
    model, inputs = cnn()
    result = layerdiff.check(
        model, planted(model, inputs, "C1", lambda y: y.transpose(0, 2, 3, 1).copy()), inputs
    )
    assert (blamed(result), result.first_divergent.cause.id) == ([("C1", "defect")], "layout")


def test_a_transposed_output_is_not_excused_as_a_layout():
    model = build("g (float[4,4] x) => (float[4,4] y) { y = Relu(x) }")
    assert (
        layerdiff.check(model, {"y": np.maximum(noise(4, 4), 0).T}, {"x": noise(4, 4)}).verdict
        == "divergent"
    )


def test_untapped_nodes_join_one_layer():
    model, inputs = cnn()
    dump = planted(model, inputs, "C2", lambda y: y * 2)
    result = layerdiff.check(model, {name: dump[name] for name in ("r1", "r2", "y")}, inputs)
    assert [finding.nodes for finding in result.findings] == [["C2", "SUM", "R2"]]


def test_a_fault_in_an_untapped_node_with_three_readers_is_one_finding():
    model, inputs = transformer()
    dump = planted(model, inputs, "N1", lambda y: y * 2)
    del dump["n1"]
    assert [finding.nodes for finding in layerdiff.check(model, dump, inputs).findings] == [
        ["N1", "Q"]
    ]


def test_a_dump_that_stops_short_is_inconclusive():
    model, inputs = cnn()
    dump = tapped(model, inputs)
    assert (
        layerdiff.check(model, {name: dump[name] for name in ("c1", "r1")}, inputs).verdict
        == "inconclusive"
    )


def test_names_are_sanitised_or_mapped_but_never_guessed():
    model = build(
        """g (float[4] x) => (float[4] y) { "/a/b.0" = Neg(x)
        "130" = Exp("/a/b.0")
        "p/q" = Abs("130")
        "p.q" = Neg("p/q")
        y = Tanh("p.q") }"""
    )
    inputs = {"x": noise(4)}
    t = tapped(model, inputs)
    dump = {"_a_b_0": t["/a/b.0"], "_130": t["130"], "p_q": t["p/q"], "y_out": t["y"]}
    result = layerdiff.check(model, dump, inputs)
    assert (result.verdict, set(result.to_dict()["coverage"]["unaligned"])) == (
        "inconclusive",
        {"p_q", "y_out"},
    )
    mapped = layerdiff.check(model, dump, inputs, map={"y_out": "y", "p_q": "p/q"})
    assert (mapped.verdict, [layer.tensor for layer in mapped.layers]) == (
        "match",
        ["/a/b.0", "130", "p/q", "y"],
    )


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(
    ("cause", "mistake"),
    [
        ("channel_order", lambda x: x[:, ::-1].copy()),
        ("layout", lambda x: x.transpose(0, 2, 3, 1).reshape(x.shape)),
        ("scale", lambda x: x * 255),
    ],
)
def test_a_wrong_input_is_not_blamed_on_the_first_layer(cause, mistake, recorded):
    model, inputs = cnn()
    seen = {"x": mistake(inputs["x"])}
    result = layerdiff.check(model, tapped(model, seen) | (seen if recorded else {}), inputs)
    assert (blamed(result), result.first_divergent.cause.id) == ([("x", "input")], cause)


def test_dequantised_values_without_their_encodings_accuse_no_kernel():
    model, inputs = cnn()
    steps = {name: np.abs(x).max() / 127 for name, x in tapped(model, inputs).items()}
    dump = {
        name: np.round(x / steps[name]) * steps[name] for name, x in tapped(model, inputs).items()
    }
    result = layerdiff.check(model, dump, inputs)
    assert (result.verdict, result.findings) == ("inconclusive", [])


def test_a_map_may_be_written_either_way_round():
    model = build("g (float[4] x) => (float[4] y) { y = Neg(x) }")
    for names in ({"out": "y"}, {"y": "out"}):
        assert (
            layerdiff.check(model, {"out": -noise(4)}, {"x": noise(4)}, map=names).verdict
            == "match"
        )


def swapped(dump, first, second):
    return dump | {first: dump[second], second: dump[first]}


def after_activations(dump):
    """As from fused kernels, which keep the name of their first node."""
    return dump | {"c1": dump["r1"], "sum": dump["r2"], "c3": dump["r3"]}


@pytest.mark.parametrize(
    "misnamed",
    [lambda d: swapped(d, "c1", "c2"), lambda d: swapped(d, "c2", "c3"), after_activations],
    ids=["swapped", "other shape", "fused"],
)
def test_a_tap_that_holds_another_tensor_is_read_as_that(misnamed):
    model, inputs = cnn()
    result = layerdiff.check(model, misnamed(tapped(model, inputs)), inputs)
    assert result.verdict == "match"
    assert "holds the model's" in str(result)
    faulty = misnamed(planted(model, inputs, "C4", lambda y: y * np.float32(1.001)))
    assert blamed(layerdiff.check(model, faulty, inputs)) == [("C4", "defect")]


def test_a_dump_of_another_export_is_paired_by_values():
    model, inputs = transformer()
    dump = planted(model, inputs, "MIXED", lambda y: y * np.float32(1.001))
    names = ["n1", "q", "k", "v", "mixed", "residual", "n2"]
    renumbered = dump | dict(zip(names, map(dump.get, names[1:] + names[:1]), strict=True))
    assert blamed(layerdiff.check(model, renumbered, inputs)) == [("MIXED", "defect")]


@pytest.mark.parametrize(("node", "source"), [("R1", "c1"), ("R3", "c3"), ("SUM", "c2")])
def test_a_kernel_that_passes_its_input_on_is_not_taken_for_a_misnamed_tap(node, source):
    model, inputs = cnn()
    unchanged = tapped(model, inputs)[source]
    dump = planted(model, inputs, node, lambda _: unchanged)
    assert blamed(layerdiff.check(model, dump, inputs)) == [(node, "defect")]
