"""Targets on which tapping changes the result, or fails."""

import numpy as np
import pytest

import layerdiff
from networks import build, noise, weights
from stepper import Stepper, run_node


def deep(blocks):
    body = "\n".join(
        f"m{i} = MatMul(t{i}, w)\n b{i} = Add(m{i}, b)\n a{i} = Tanh(b{i})\n t{i + 1} = Add(a{i}, t{i})"
        for i in range(blocks)
    )
    return build(
        f"g (float[4,16] t0) => (float[4,16] t{blocks}) {{ {body} }}",
        w=weights(16, 16) / 50,
        b=noise(16) / 10,
    )


class Fusing(layerdiff.Backend):
    """Loses the bias of one block when its MatMul, Add and Tanh are fused."""

    def __init__(self, block, most_taps=10**6):
        self.block, self.most_taps, self.runs = block, most_taps, 0

    def run(self, model, inputs, taps, sink):
        self.runs += 1
        if len(taps) > self.most_taps:
            raise MemoryError("too many outputs")
        fused = not {f"m{self.block}", f"b{self.block}"} & set(taps)
        tensors = Stepper(model).run(
            inputs, f"B{self.block}" if fused else "", lambda node, x: x[0]
        )
        for name in taps:
            sink(name, tensors[name])


@pytest.mark.parametrize("block", [0, 37, 52, 99])
def test_a_fused_region_is_found_in_about_a_dozen_runs(block):
    target = Fusing(block)
    (finding,) = layerdiff.check(deep(100), target).findings
    assert finding.nodes == [f"M{block}", f"B{block}", f"A{block}"]
    assert (finding.fused, finding.cause.id) == (True, "missing_bias")
    assert target.runs <= 14


def test_a_target_that_cannot_tap_everything_is_tapped_in_batches(tmp_path):
    model = deep(12)
    result = layerdiff.check(model, Fusing(None, most_taps=10), out=tmp_path)
    assert (result.verdict, len(result.layers)) == ("match", 48)
    assert "batches" in str(result)
    assert layerdiff.check(model, tmp_path / "target.h5").verdict == "match"


def test_a_target_that_is_not_deterministic_is_noticed():
    class Racy(layerdiff.Backend):
        random = np.random.default_rng(0)

        def run(self, model, inputs, taps, sink):
            (y,) = run_node(model.graph.node[0], [inputs["x"]], 17)
            sink("y", np.where(self.random.random(y.shape) < 0.5, y, np.nextafter(y, 9)))

    result = layerdiff.check(build("g (float[64] x) => (float[64] y) { y = Tanh(x) }"), Racy())
    assert result.verdict == "match"
    assert "not deterministic" in str(result)


def test_a_tensor_that_cannot_be_tapped_joins_the_next_layer():
    class Fussy(Fusing):
        def run(self, model, inputs, taps, sink):
            if "b2" in taps:
                raise RuntimeError("b2 cannot be an output")
            super().run(model, inputs, taps, sink)

    result = layerdiff.check(deep(6), Fussy(None))
    assert result.verdict == "match"
    assert [layer.nodes for layer in result.layers if len(layer.nodes) > 1] == [["B2", "A2"]]
