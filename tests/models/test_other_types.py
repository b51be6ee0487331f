"""Valid models whose inputs or outputs are no numeric tensors."""

import onnx
import pytest

import layerdiff
from networks import build, noise


@pytest.mark.parametrize(
    ("declared", "kind"),
    [
        ("string[2]", "a tensor of strings"),
        ("seq(float[2])", "a sequence"),
        ("map(int64, float)", "a map"),
        ("optional(float[2])", "an optional value"),
    ],
)
def test_such_an_input_is_refused_as_unsupported(declared, kind):
    model = build(f"g ({declared} other, float[2] x) => (float[2] y) {{ y = Relu(x) }}")
    onnx.checker.check_model(model)
    with pytest.raises(layerdiff.InputError, match=f"not supported: its input 'other' is {kind}"):
        layerdiff.check(model, "onnxruntime")


@pytest.mark.parametrize(
    ("declared", "node"),
    [
        ("string[2,4]", "Cast<to = 8>(y)"),
        ("seq(float[1,4])", "SplitToSequence(y)"),
        ("seq(map(int64, float))", "ai.onnx.ml.ZipMap<classlabels_int64s = [0,1,2,3]>(y)"),
    ],
)
def test_the_numeric_layers_are_checked_beside_such_an_output(declared, node):
    model = build(
        f"g (float[2,4] x) => (float[2,4] y, {declared} other) {{ y = Softmax(x)  other = {node} }}"
    )
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    result = layerdiff.check(model, "onnxruntime", {"x": noise(2, 4)})
    assert result.verdict != "divergent"
    assert (result.layers[0].name, result.layers[0].status) == ("Y", "ok")
