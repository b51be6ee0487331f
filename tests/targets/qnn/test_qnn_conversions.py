"""DLCs, and models with several graphs."""

import json

import numpy as np
import pytest

import layerdiff
from networks import blamed, build, noise
from qnn_files import Converted, write_metadata

SPOIL = ("c2", np.negative)
TOOL = "bin/x86_64-linux-clang/qairt-dlc-to-json"


def test_the_driver_gets_a_dlcs_encodings_from_the_sdk(bench):
    result = bench.check("cnn.dlc", {"quantised": True, "spoil": SPOIL})
    assert blamed(result) == [("C2", "defect")]


@pytest.mark.parametrize("script", [None, "#!/bin/sh\necho No module named qti; exit 1\n"])
def test_the_driver_says_why_it_cannot_read_a_dlc(bench, script):
    (bench.sdk / TOOL).write_text(script) if script else (bench.sdk / TOOL).unlink()
    result = bench.check("cnn.dlc", {"quantised": True})
    assert (result.verdict, result.findings) == ("inconclusive", [])
    notes = " ".join(result.to_dict()["notes"])
    assert "qairt-dlc-to-json -i" in notes
    assert ("No module named qti" in notes) == bool(script)


@pytest.mark.parametrize("option", ["model", "net_json"])
def test_a_dump_takes_a_dlc_only_with_the_sdk(bench, option):
    graph = Converted(keeps_layout=True)
    arguments = graph.write(bench.root, SPOIL, net_json=False)
    bench.save(bench.root / "m.dlc", [graph])
    options = {option: bench.root / "m.dlc"}
    result = layerdiff.check(*arguments, options={"sdk": bench.sdk, **options})
    assert blamed(result) == [("C2", "defect")]
    with pytest.raises(
        layerdiff.InputError, match=r"only the SDK's qairt-dlc-to-json.*QNN_SDK_ROOT"
    ):
        layerdiff.check(*arguments, options=options)


def test_a_dlcs_json_may_have_the_models_own_names(tmp_path):
    model = build("g (float[1,64] x) => (float[1,64] y) { t = Tanh(x) \n y = Neg(t) }")
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "/act/Tanh"
    graph = Converted(model, {"x": noise(1, 64)}, keeps_layout=True)
    arguments = graph.write(tmp_path, net_json=False, native=True)
    (tmp_path / "m.json").write_text(json.dumps(graph.net()).replace("_act_Tanh", "/act/Tanh"))
    assert layerdiff.check(*arguments, options={"net_json": tmp_path / "m.json"}).verdict == "match"


def other_graph(name):
    model = build("g (float[1,4] u) => (float[1,4] v) { v = Tanh(u) }")
    return Converted(model, {"u": noise(1, 4)}, quantised=False, name=name)


def float_cnn(name):
    return Converted(quantised=False, name=name)


@pytest.mark.parametrize("file", ["libcnn.so", "cnn.bin"])
def test_the_driver_finds_the_graph_that_fits_and_skips_the_others(bench, file):
    graphs = [other_graph("first"), other_graph("second"), float_cnn("third")]
    story = {"spoil": SPOIL, "built_with_taps": True}
    result = bench.check(file, story, net_json=False, converted=graphs)
    assert blamed(result) == [("C2", "defect")]
    assert "__,__,input_list.txt" in bench.runs[-1]["arguments"]
    assert "only third fits" in str(result)


def test_the_driver_asks_which_of_two_fitting_graphs_is_meant(bench):
    graphs = [float_cnn("day"), float_cnn("night")]
    with pytest.raises(layerdiff.InputError, match=r"\(day, night\).*-O graph="):
        bench.check(converted=graphs)
    with pytest.raises(layerdiff.InputError, match=r"no graph 'dusk'.*day, night"):
        bench.check(converted=graphs, graph="dusk")
    assert bench.check(converted=graphs, graph="night", batch=6).verdict == "match"
    assert "__,input_list.txt" in bench.runs[-1]["arguments"]


def test_the_graphs_may_be_listed(bench):
    graphs = [other_graph("first"), float_cnn("second")]
    assert bench.check(converted=graphs, graphs="first,second", graph="second").verdict == "match"
    assert len(bench.runs) == 2


def write_graphs(folder, graphs, spoiled):
    runs = [graph.run(spoil=SPOIL if graph.name == spoiled else None) for graph in graphs]
    for graph, run in zip(graphs, runs, strict=True):
        graph.write_tree(folder / graph.name, [run], metadata=False)
    listed = [(graph, graph.held(run)) for graph, run in zip(graphs, runs, strict=True)]
    write_metadata(folder, "qnn-net-run", len(graphs), listed)
    return graphs[-1].model, folder, graphs[-1].inputs


def test_a_dump_of_several_graphs_is_read_by_the_one_that_fits(tmp_path):
    arguments = write_graphs(tmp_path, [other_graph("first"), float_cnn("second")], "second")
    assert blamed(layerdiff.check(*arguments)) == [("C2", "defect")]


def test_a_dump_of_two_fitting_graphs_needs_a_name(tmp_path):
    model, folder, inputs = write_graphs(tmp_path, [float_cnn("day"), float_cnn("night")], "night")
    with pytest.raises(layerdiff.InputError, match=r"\(day, night\).*-O graph="):
        layerdiff.check(model, folder, inputs)
    assert layerdiff.check(model, folder, inputs, options={"graph": "day"}).verdict == "match"
    for place in (folder / "night", folder / "night/Result_0"):
        assert blamed(layerdiff.check(model, place, inputs)) == [("C2", "defect")]
