import layerdiff
from networks import build, noise

PATH = (
    "Net/transformers.models.bert.modeling_bert.BertLayer_3/torch.nn.modules.linear.Linear_dense;"
)


def summary_with(name):
    model, inputs = build("g (float[99] x) => (float[99] y) { y = Tanh(x) }"), {"x": noise(99)}
    model.graph.node[0].name = name
    return str(layerdiff.check(model, {**inputs, "y": noise(99, seed=1)}, inputs))


def test_a_joined_name_is_shown_by_its_end_and_once_in_full():
    headline, *lines = summary_with(3 * PATH).splitlines()
    assert "Net/BertLayer_3/Linear_dense; (Tanh)" in headline and len(headline) < 120
    assert [line for line in lines if 3 * PATH in line] == [f"  full name: {3 * PATH}"]


def test_any_other_name_stays_whole():
    assert "block/" * 40 in summary_with("block/" * 40).splitlines()[0]
