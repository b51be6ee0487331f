"""The files that `tune` writes beside the model: its external data, and the plot."""

import json
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from layerdiff.reports import ticket, trade_off
from onnx.reference import ReferenceEvaluator

import layerdiff
from layerdiff.tuning import saving
from networks import build, noise, weights

SAMPLES = [{"x": noise(2, 256, seed=i)} for i in range(2)]
SVG = "{http://www.w3.org/2000/svg}"


def model():
    """`big` overflows in fp16."""
    text = """g (float[2,256] x) => (float[2,256] y) {
        h = MatMul(x, u) big = Mul(h, gain) small = Div(big, gain) y = MatMul(small, v) }"""
    return build(text, u=weights(256, 256), v=weights(256, 256, seed=1), gain=60000.0)


def tune(folder, source=None, **keywords):
    output = keywords.pop("output", folder / "f.onnx")
    return layerdiff.tune(source or model(), "sim:fp16", SAMPLES, output=output, **keywords)


def names(folder):
    return sorted(file.name for file in folder.iterdir())


@pytest.fixture
def small_limit(monkeypatch):
    """Stands in for protobuf's 2 GB."""
    monkeypatch.setattr(saving, "_LARGEST_FILE", 100_000)


def test_a_large_model_has_its_weights_beside_it(small_limit, tmp_path, monkeypatch):
    for _ in range(2):
        found = tune(tmp_path)
    assert found["external_data"] == "f.onnx.data"
    assert sorted(found["files"]) == [str(tmp_path / name) for name in names(tmp_path)]
    assert (tmp_path / "f.onnx").stat().st_size < 10_000
    assert (tmp_path / "f.onnx.data").stat().st_size == 2 * 256 * 256 * 2
    right, tuned = (
        ReferenceEvaluator(x).run(None, SAMPLES[0])[0]
        for x in (model(), onnx.load(tmp_path / "f.onnx"))
    )
    assert np.linalg.norm(tuned - right) < 0.01 * np.linalg.norm(right)
    monkeypatch.undo()
    assert tune(tmp_path)["external_data"] is None
    assert "f.onnx.data" not in names(tmp_path)


def test_the_users_data_is_never_replaced(small_limit, tmp_path):
    (tmp_path / "f.onnx.data").write_text("mine")
    with pytest.raises(layerdiff.InputError, match=r"f\.onnx\.data exists and is not from"):
        tune(tmp_path)
    assert (tmp_path / "f.onnx.data").read_text() == "mine"
    onnx.save(model(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    for keywords in ({"output": tmp_path / "m.data"}, {"svg": tmp_path / "m.data"}):
        with pytest.raises(layerdiff.InputError, match="uses that file"):
            tune(tmp_path, tmp_path / "m.onnx", **keywords)
    assert names(tmp_path) == ["f.onnx.data", "m.data", "m.onnx"]


def test_a_full_disk_leaves_the_earlier_model_whole(small_limit, tmp_path, monkeypatch):
    def full(stream):
        raise OSError(28, "No space left on device")

    tune(tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr(saving.system, "flush_to_disk", full)
    with pytest.raises(layerdiff.InputError, match="No space left"):
        tune(tmp_path, budget="sqnr_db>=100")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_the_plot_goes_from_low_precision_through_the_chosen_model_to_float(tmp_path):
    found = tune(tmp_path, svg=tmp_path / "plot.svg")
    points = json.loads((tmp_path / "f.nodes.json").read_text())["points"]
    assert [(p["promoted"], p["within_budget"], p["chosen"]) for p in points] == [
        (0, False, False),
        (1, False, False),
        (2, True, True),
        (3, True, False),
        (4, True, False),
    ]
    assert points[2]["bytes"] == pytest.approx((tmp_path / "f.onnx").stat().st_size, rel=0.002)
    assert points[2]["sqnr_db"] == min(found[part]["after_db"] for part in ("search", "held_out"))
    assert points[-1]["bytes"] == pytest.approx(model().ByteSize(), rel=0.002)
    plot = ElementTree.parse(tmp_path / "plot.svg")
    heights = [float(circle.get("cy")) for circle in plot.iter(f"{SVG}circle")]
    budget = float(plot.find(f"{SVG}path[@class='budget']").get("d").split()[1].split("H")[0])
    assert sorted(y < budget for y in heights) == [p["within_budget"] for p in points]
    assert "sim:fp16 (simulated), over 2 samples" in "".join(plot.getroot().itertext())


def test_a_task_score_is_printed_and_plotted(tmp_path):
    found = {**tune(tmp_path)._data, "runtimes": {"versions": {}, "own": None}}
    found["budget"] = "iou>=0.9, <b>:max_abs<1"
    found["search"]["task"] = {"metric": "iou", "before": "NaN", "after": 0.998}
    for point, score in zip(found["points"], ("NaN", 0.998), strict=True):
        point["task"] = {"metric": "iou", "score": score}
    assert dict(ticket.tuning(found)[1])["searched on"].endswith("; iou nan before, 0.998 now")
    plot = ElementTree.fromstring(trade_off.render(found))
    assert "chosen, 2 in fp32: iou 0.998" in "".join(plot.itertext())
    assert len(plot.findall(f"{SVG}path[@class='budget']")) == 1
