"""How inputs reach a converted model: names, order, layouts, batches and dropped ones."""

import json

import numpy as np
import onnx
import pytest

import layerdiff
from networks import blamed, build, noise, tapped, weights
from qnn_files import Converted, as_held, write_metadata, write_result

KINDS = pytest.mark.parametrize("file", ["libcnn.so", "cnn.dlc", "cnn.bin"])


def two_inputs(spare=False):
    """It uses its second input first, and neither name is an identifier."""
    model = build(
        f"""g ({"float[1,16] spare, " * spare} float[1,16] a, float[1,16] b) => (float[1,16] y) {{
        s = Sigmoid(b)
        y = Sub(s, a) }}"""
    )
    for value in model.graph.input:
        value.name += ".1"
    model.graph.node[0].input[0], model.graph.node[1].input[1] = "b.1", "a.1"
    return model, {v.name: noise(1, 16, seed=i) for i, v in enumerate(model.graph.input)}


def images():
    model = build(
        """g (float[1,8,8,8] x, float[1,8,8,8] z) => (float[1,8,8,8] y) {
        sum = Sub(x, z)
        c = Conv<pads = [1,1,1,1]>(sum, w)
        last = Add(c, x)
        y = Conv(last, v) }""",
        w=weights(8, 8, 3, 3),
        v=weights(8, 8, 1, 1),
    )
    return model, {"x": noise(1, 8, 8, 8), "z": noise(1, 8, 8, 8, seed=1)}


def sequences():
    model = build(
        """g (float[1,16,16] x) => (float[1,16,16] y) {
        t = Tanh(x)
        c = Conv<pads = [1,1]>(t, w)
        last = MatMul(c, v)
        y = Softmax(last) }""",
        w=weights(16, 16, 3),
        v=weights(16, 16),
    )
    return model, {"x": noise(1, 16, 16)}


def batched(batch=4):
    text = """g (float[N,3,4,4] x) => (float[N,8,4,4] y) {
        c = Conv<pads = [1,1,1,1]>(x, w)
        y = Tanh(c) }"""
    return build(text.replace("N", str(batch)), w=weights(8, 3, 3, 3)), {"x": noise(4, 3, 4, 4)}


def converted(network, file="cnn.dlc"):
    return Converted(*network, quantised=False, keeps_layout=file.endswith(".dlc"))


def without_json(bench):
    (bench.sdk / "bin/x86_64-linux-clang/qairt-dlc-to-json").unlink()
    return {"net_json": False, "backend": "cpu"}


@pytest.mark.parametrize("spare", [False, True])
@pytest.mark.parametrize("has_json", [False, True])
def test_the_driver_gives_a_dlc_the_inputs_that_it_takes_by_name(bench, spare, has_json):
    options = {} if has_json else without_json(bench)
    result = bench.check("cnn.dlc", converted=converted(two_inputs(spare)), **options)
    assert result.verdict == "match"
    assert len(bench.runs) == 2


def test_the_driver_gives_an_unused_input_that_the_converter_kept(bench):
    graph = converted(two_inputs(spare=True), "libcnn.so")
    graph.taken = graph.inputs
    assert bench.check(converted=graph, net_json=False).verdict == "match"


@pytest.mark.parametrize(
    ("line", "exchanged", "says"),
    [
        ("a.raw b.raw", True, "reads a.raw as 'b.1', b.raw as 'a.1'"),
        ("left:=a.raw right:=b.raw", True, "names that the converted model lacks"),
        ("a.1:=a.raw b.raw", True, "has no names"),
        ("a.1:=a.raw b.1:=b.raw", False, None),
        ("a_1:=a.raw b_1:=b.raw", False, None),
    ],
)
@pytest.mark.parametrize("record", [{"net_json": False}, {"metadata": False}])
def test_a_list_is_read_as_the_tool_read_it(tmp_path, line, exchanged, says, record):
    graph = converted(two_inputs(spare=True))
    model, output, listing = graph.write(tmp_path, **record)
    for name, source in zip("ab", "ba" if exchanged else "ab", strict=True):
        graph.inputs[f"{source}.1"].tofile(tmp_path / f"{name}.raw")
    listing.write_text(line)
    result = layerdiff.check(model, output, listing)
    assert result.verdict == "match"
    notes = [note for note in result.to_dict()["notes"] if "NAME:=FILE" in note]
    assert [says in note for note in notes] == [True] * exchanged


def test_inputs_that_a_dump_had_in_each_others_place_are_named():
    model, inputs = two_inputs()
    dump = tapped(model, {"a.1": inputs["b.1"], "b.1": inputs["a.1"]})
    result = layerdiff.check(model, dump, inputs)
    assert blamed(result) == [("a.1", "input"), ("b.1", "input")]
    assert "the values of 'b.1'" in str(result)


def test_exchanging_inputs_excuses_no_layer_if_another_read_them_rightly():
    model = build(
        "g (float[16] a, float[16] b) => (float[16] y, float[16] t) { y = Sub(a, b) \n t = Tanh(a) }"
    )
    inputs = {"a": noise(16), "b": noise(16, seed=1)}
    dump = {"y": inputs["b"] - inputs["a"], "t": np.tanh(inputs["a"])}
    assert blamed(layerdiff.check(model, dump, inputs)) == [("Y", "defect")]


@pytest.mark.parametrize(("has_json", "labels"), [(True, ["b_1", "a_1"]), (False, ["a_1", "b_1"])])
def test_saved_inputs_have_names_and_lack_the_unused(tmp_path, has_json, labels):
    graph = converted(two_inputs(spare=True))
    model, output, _ = graph.write(tmp_path, net_json=has_json)
    listing = layerdiff.save_inputs(model, graph.inputs, output=tmp_path / "saved")
    assert [entry.split(":=")[0] for entry in listing.read_text().split()] == labels
    for target in (output, "reference"):
        assert layerdiff.check(model, target, listing).verdict == "match"


def test_an_input_that_matters_is_never_made_up(tmp_path):
    graph = converted(two_inputs())
    del graph.taken["a.1"]
    with pytest.raises(layerdiff.InputError, match=r"no file for 'a\.1'"):
        layerdiff.check(*graph.write(tmp_path, net_json=False))


def exchanged_axes(y):
    return np.ascontiguousarray(np.moveaxis(y, 1, -1))


FAULTS = pytest.mark.parametrize(
    "spoil", [None, ("c", np.negative), ("last", exchanged_axes)], ids=["healthy", "sign", "axes"]
)
NETWORKS = pytest.mark.parametrize("network", [images, sequences])


def assert_blames(result, spoil):
    """If the values cannot tell a transposing layer from its reader, one finding holds both."""
    assert [finding.kind for finding in result.findings] == ["defect"] * bool(spoil)
    if spoil:
        nodes = result.first_divergent.nodes
        assert spoil[0].upper() in nodes
        assert len(nodes) == 1 or spoil == ("last", exchanged_axes)
    assert result.verdict == ("divergent" if spoil else "match")


@NETWORKS
@FAULTS
@KINDS
@pytest.mark.parametrize("keeps_layout", [False, True])
def test_the_driver_tries_the_layouts_that_equal_extents_leave_open(
    bench, network, spoil, file, keeps_layout
):
    graph = Converted(*network(), quantised=False, keeps_layout=keeps_layout)
    story = {"spoil": spoil, "built_with_taps": file == "cnn.bin"}
    assert_blames(bench.check(file, story, converted=graph, **without_json(bench)), spoil)


@NETWORKS
@pytest.mark.parametrize("keeps_layout", [False, True])
def test_outputs_alone_show_the_layouts(bench, network, keeps_layout):
    graph = Converted(*network(), quantised=False, keeps_layout=keeps_layout)
    result = bench.check("cnn.bin", converted=graph, net_json=False)
    assert result.verdict == "match"
    assert "transposition in its last layer may go unseen" in str(result)


@NETWORKS
@FAULTS
@pytest.mark.parametrize("metadata", [False, True])
@pytest.mark.parametrize("keeps_layout", [False, True])
def test_a_dump_is_tried_in_the_layouts_that_equal_extents_leave_open(
    tmp_path, network, spoil, metadata, keeps_layout
):
    graph = Converted(*network(), quantised=False, keeps_layout=keeps_layout)
    arguments = graph.write(tmp_path, spoil, net_json=False, metadata=metadata)
    assert_blames(layerdiff.check(*arguments), spoil)


@NETWORKS
def test_the_layout_is_found_without_the_encodings(tmp_path, network):
    result = layerdiff.check(*Converted(*network()).write(tmp_path, net_json=False))
    assert (result.verdict, result.findings) == ("inconclusive", [])


@NETWORKS
@pytest.mark.parametrize("net_json", [False, True])
def test_a_transposed_output_of_a_dlc_is_a_fault(tmp_path, network, net_json):
    spoil = ("y", exchanged_axes)
    assert_blames(layerdiff.check(*converted(network()).write(tmp_path, spoil, net_json)), spoil)


@pytest.mark.parametrize(
    ("shape", "change", "nodes"),
    [
        ((1, 8, 8, 8), lambda y: y.swapaxes(2, 3).copy(), ["T"]),
        ((1, 16, 16), exchanged_axes, ["C", "S", "T", "Y"]),
    ],
)
def test_a_transposition_behind_elementwise_layers_is_not_blamed_on_the_first(
    tmp_path, shape, change, nodes
):
    kind = f"float{list(shape)}"
    model = build(
        f"g ({kind} x) => ({kind} y) {{ c = Conv(x, w) s = Sigmoid(c) t = Tanh(s) y = Conv(t, w) }}",
        w=weights(shape[1], shape[1], *[1] * (len(shape) - 2)),
    )
    graph = converted((model, {"x": noise(*shape)}), "libcnn.so")
    result = layerdiff.check(*graph.write(tmp_path, ("t", change), net_json=False))
    assert [finding.nodes for finding in result.findings] == [nodes]


def test_a_trace_keeps_what_is_known_of_the_layouts(bench):
    graph = converted(images(), "libcnn.so")
    options = bench.options("cnn.bin", converted=graph, net_json=False)
    trace = layerdiff.capture(
        graph.model, "qnn-net-run", graph.inputs, options=options, output=bench.root / "run.h5"
    )
    assert layerdiff.check(graph.model, trace).verdict == "match"


def test_a_first_sample_of_zeros_does_not_settle_the_layout(bench):
    model, inputs = sequences()
    graph = Converted(model, inputs, quantised=False, keeps_layout=True)
    samples = [{"x": 0 * inputs["x"]}, inputs]
    assert bench.check(converted=graph, inputs=samples, net_json=False).verdict == "match"


def test_the_older_converter_moves_rank_3(bench):
    model = build("g (float[1,4,9] x) => (float[1,6,7] y) { y = Conv(x, w) }", w=weights(6, 4, 3))
    graph = converted((model, {"x": noise(1, 4, 9)}), "libcnn.so")
    assert bench.check(converted=graph, net_json=False).verdict == "match"
    assert len(bench.runs) == 2, "it needed a second guess"


def write_batches(folder, lines, declared=4, spoiled=None, metadata=True):
    """A run with a batch of 4 and one element a line. Returns the arguments for `check`."""
    graph = converted(batched(), "libcnn.so")
    elements = noise(8, 3, 4, 4)
    elements[lines:] = 0
    for line in range(lines):
        as_held(elements)[line].tofile(folder / f"{line}.raw")
        spoil = ("y", np.negative) if line == spoiled else None
        tensors = graph.held(graph.run({"x": elements[line // 4 * 4 :][:4]}, spoil))
        write_result(folder / f"output/Result_{line}", tensors, 4, line % 4)
    if metadata:
        write_metadata(folder / "output", "qnn-net-run", -(-lines // 4), [(graph, tensors)])
    (folder / "list.txt").write_text("".join(f"{line}.raw\n" for line in range(lines)))
    return batched(declared)[0], folder / "output", folder / "list.txt"


@pytest.mark.parametrize("declared", [4, "n", 1])
@pytest.mark.parametrize("metadata", [False, True])
@pytest.mark.parametrize("spoiled", [None, 6])
def test_the_folders_of_a_batch_are_one_sample(tmp_path, declared, metadata, spoiled):
    result = layerdiff.check(*write_batches(tmp_path, 8, declared, spoiled, metadata))
    assert_blames(result, spoiled and ("y",))
    assert "stale" not in str(result)


def test_the_elements_of_a_batch_may_be_given_as_samples(tmp_path):
    model, output, _ = write_batches(tmp_path, 8, "n")
    samples = [{"x": x[None]} for x in noise(8, 3, 4, 4)]
    assert layerdiff.check(model, output, samples).verdict == "match"


def test_a_short_last_batch_is_checked_if_the_model_takes_it(tmp_path):
    assert_blames(layerdiff.check(*write_batches(tmp_path, 6, "n", spoiled=5)), ("y",))


def test_a_short_last_batch_of_a_fixed_size_is_named(tmp_path):
    result = layerdiff.check(*write_batches(tmp_path, 6))
    assert not result.findings
    assert "Result_5 was not checked" in " ".join(result.to_dict()["notes"])


def test_less_than_one_batch_is_refused(tmp_path):
    with pytest.raises(layerdiff.InputError, match="only 3 of its 4 Result folders"):
        layerdiff.check(*write_batches(tmp_path, 3))


@pytest.mark.parametrize("net_json", [False, True])
@pytest.mark.parametrize("size", [1, 4])
def test_the_driver_runs_a_whole_batch_or_a_part(bench, net_json, size):
    graph = converted((batched("n")[0], batched()[1]), "libcnn.so")
    spoil, inputs = ("c", np.negative), {"x": noise(size, 3, 4, 4)}
    assert_blames(bench.check("libcnn.so", {"spoil": spoil}, net_json, graph, inputs=inputs), spoil)


def test_a_sample_that_the_converted_model_cannot_take_is_refused(bench):
    graph = converted((batched("n")[0], batched()[1]), "libcnn.so")
    with pytest.raises(layerdiff.InputError, match=r"takes 'x' as \[4, 4, 4, 3\]"):
        bench.check(converted=graph, inputs={"x": noise(8, 3, 4, 4)})


def test_the_json_of_a_conversion_with_other_layouts_is_refused(tmp_path):
    model, output, listing = converted(batched()).write(tmp_path)
    (tmp_path / "model_net.json").write_text(json.dumps(converted(batched(), "libcnn.so").net()))
    with pytest.raises(layerdiff.InputError, match="another conversion"):
        layerdiff.check(model, output, listing)


def test_saved_inputs_take_their_layout_from_a_dlc(bench, monkeypatch):
    monkeypatch.setenv("QNN_SDK_ROOT", str(bench.sdk))
    model, inputs = batched()
    onnx.save(model, bench.root / "model.onnx")
    bench.save(bench.root / "moved.dlc", [converted((model, inputs), "libcnn.so")])
    listing = layerdiff.save_inputs(
        model, inputs, output=bench.root / "saved", net_json=bench.root / "moved.dlc"
    )
    (file,) = listing.parent.glob("*.raw")
    assert file.read_bytes() == inputs["x"].transpose(0, 2, 3, 1).tobytes()
