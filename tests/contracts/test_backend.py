"""What a `Backend` in the user's own process can say."""

import copy

import numpy as np
import onnx
import pytest

import layerdiff
from networks import blamed, build, noise, tapped, weights

MODEL = build("g (float[4,8] x) => (float[4,8] y) { n = Neg(x) t = Tanh(n) y = Abs(t) }")


class Exact(layerdiff.Backend):
    def run(self, model, inputs, taps, sink):
        tensors = tapped(model, inputs)
        for name in taps:
            sink(name, tensors[name])


def test_a_layer_that_fell_back_is_unchecked():
    class Partial(Exact, optimising=True):
        def prepare(self, model):
            self.precision = "fp32"
            self.fallen_back = {model.graph.node[1].name: "it has no Tanh"}

    result = layerdiff.check(MODEL, Partial())
    assert result.verdict == "inconclusive"
    assert result.to_dict()["coverage"]["fallen_back"] == {"T": "it has no Tanh"}
    assert result.to_dict()["environment"]["precision"] == "fp32"


def test_a_withheld_tensor_joins_the_next_layer():
    class Fusing(Exact, optimising=True):
        withheld = ("n",)

    assert [layer.nodes for layer in layerdiff.check(MODEL, Fusing()).layers] == [["N", "T"], ["Y"]]


def test_the_pass_that_cures_a_fused_fault_is_named():
    class Fusing(layerdiff.Backend, optimising=True):
        def passes(self, model):
            return ["FoldConstants", "FuseNeg"]

        def run(self, model, inputs, taps, sink):
            tensors = tapped(model, inputs)
            if "n" not in taps and "FuseNeg" not in self.disabled:
                tensors["t"] = tensors["t"] / 2
                tensors["y"] = np.abs(tensors["t"])
            for name in taps:
                sink(name, tensors[name])

    first = layerdiff.check(MODEL, Fusing()).first_divergent
    assert (first.nodes, first.fused, first.passes) == (["N", "T"], True, ["FuseNeg"])


def test_it_may_read_the_weights_from_their_file(tmp_path):
    class Mapping(Exact, optimising=True):
        reads_external_data = True

        def run(self, model, inputs, taps, sink):
            weight = copy.deepcopy(model.graph.initializer[0])  # onnx 1.22 loads into it.
            assert not weight.raw_data
            sink("y", inputs["x"] @ onnx.numpy_helper.to_array(weight, str(self.weights_folder)))

    model = build(
        "g (float[2,256] x) => (float[2,256] y) { y = MatMul(x, w) }", w=weights(256, 256)
    )
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    assert layerdiff.check(tmp_path / "m.onnx", Mapping(), noise(2, 256)).verdict == "match"


def test_a_failure_to_prepare_is_the_targets():
    class Unready(Exact, optimising=True):
        def prepare(self, model):
            raise RuntimeError("no device")

    result = layerdiff.check(MODEL, Unready())
    assert (result.verdict, "no device" in str(result)) == ("inconclusive", True)


def test_a_plain_backend_keeps_those_names_for_itself():
    class Helpers:
        def prepare(self, first, second):
            return first + second

    class Plain(Exact, Helpers):
        def __init__(self):
            self.passes, self.disabled, self.withheld = 0, False, ["n", "t"]
            self.fallen_back, self.weights_folder = {"T": "to a slower kernel"}, "mine"

        def run(self, model, inputs, taps, sink):
            self.passes = self.prepare(self.passes, 1)
            super().run(model, inputs, taps, sink)

    backend = Plain()
    result = layerdiff.check(MODEL, backend)
    assert (result.verdict, blamed(result), len(result.layers)) == ("match", [], 3)
    assert (backend.passes, backend.disabled, backend.weights_folder) == (3, False, "mine")


@pytest.mark.parametrize("name", ["prepare", "passes", "fallen_back", "disabled", "withheld"])
def test_a_plain_backend_inherits_none_of_them(name):
    assert not hasattr(Exact(), name)
