"""A result in other programs: Model Explorer, Netron, a notebook and pandas."""

import csv
import json
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

import layerdiff
from layerdiff.cli import app
from networks import build, noise, tapped

NAME = "<b>$x$</b>"


@pytest.fixture(scope="module")
def result():
    """Two nodes have no name. The dump lacks `c`, so two nodes are one layer, and it has a NaN."""
    model = build(
        "g (float[4] x) => (float[4] y) { a = Relu(x) b = Tanh(a) c = Neg(b) y = Exp(c) }"
    )
    for node, name in zip(model.graph.node, ("", NAME, "Neg_2", ""), strict=True):
        node.name = name
    dump = tapped(model, {"x": noise(4)})
    del dump["c"]
    dump["y"][0] = np.nan
    return layerdiff.check(model, dump, {"x": noise(4)})


def saved(save, folder):
    save(folder / "file.json")
    return json.loads((folder / "file.json").read_text(), parse_constant=pytest.fail)


def test_model_explorer_gets_its_own_ids_for_unnamed_nodes(result, tmp_path):
    # The ids are those that model-explorer-onnx 0.4.2 gives this model.
    nodes = saved(result.save_model_explorer, tmp_path)["results"]
    assert nodes.keys() == {"node", NAME, "Neg_2", "node_1"}
    assert nodes["node"]["value"] == "exact"
    assert nodes["Neg_2"] == nodes["node_1"]
    assert nodes["node"]["bgColor"] == nodes[NAME]["bgColor"] != nodes["Neg_2"]["bgColor"]


def test_netron_gets_nodes_and_tensors(result, tmp_path):
    attachment = saved(result.save_netron, tmp_path)
    assert attachment["signature"] == "netron:attachment"
    entries = attachment["metadata"] + attachment["metrics"]
    values = {(x["kind"], x["target"], x["name"]): x["value"] for x in entries}
    assert values["node", "Neg_2", "status"] == values["value", "y", "status"] == "defect"
    assert values["node", NAME, "total cosine"] == pytest.approx(1)
    assert values["value", "y", "own error, dB"] == "NaN, Inf or no signal"
    assert values["model", "", "layerdiff"].startswith("DIVERGENT")


def test_the_command_writes_both(result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result.save_json(tmp_path / "r.json")
    line = "report r.json --netron n.json --model-explorer m.json"
    assert CliRunner().invoke(app, line).exit_code == 0
    for file, save in (("n.json", result.save_netron), ("m.json", result.save_model_explorer)):
        assert json.loads((tmp_path / file).read_text()) == saved(save, tmp_path)


def test_a_notebook_gets_text_and_no_style_sheet(result):
    page = ElementTree.fromstring(result._repr_html_())
    assert {element.tag for element in page.iter()} == {"div", "b", "table", "tr", "td"}
    texts = list(page.itertext())
    assert texts[0] == "DIVERGENT"
    assert NAME in texts


def test_the_data_frame_has_the_csv_s_numbers_as_floats(result, tmp_path):
    frame = result.to_dataframe()
    result.save_csv(tmp_path / "layers.csv")
    rows = list(csv.DictReader((tmp_path / "layers.csv").read_text().splitlines()))
    assert list(frame.columns) == list(rows[0])
    assert frame["name"].tolist() == ["Relu_0", NAME, "Exp_3"]
    for column in frame.columns[6:]:
        assert frame[column].dtype == np.float64
        np.testing.assert_array_equal(frame[column], [float(row[column] or "nan") for row in rows])
