"""Reading Saver's two files. They are written here in Saver's form, so no library is needed."""

import random
import re
from contextlib import suppress

import numpy as np
import pytest

import layerdiff
from fuzzing import ROUNDS, mutated_bytes
from networks import blamed, noise
from saver_files import INNER, INPUT, OUTPUT, UFIXED_8, Script, scale_offset
from saver_recording import outputs_of

X, W, B = noise(1, 4, 6, 3), noise(1, 1, 3, 5), noise(5)
CONV = X @ W[0, 0] + B
Y = np.maximum(CONV, 0)
WINDOW = {"stride": [1, 1], "pad_amount": [[0, 0], [0, 0]]}


def small(script=None, name="g", samples=(X,), middle="Relu", source="x", result="y"):
    script = (script or Script()).graph(name)
    x = script.tensor(source, INPUT, X.shape)
    operands = [x, script.static("w", W), script.static("b", B)]
    c, r = script.tensor("c", INNER, Y.shape), script.tensor("/r.0", INNER, Y.shape)
    script.node("conv", "Conv2d", operands, [c], **WINDOW)
    script.node("middle", middle, [c], [r])
    script.node("last", "ElementWiseAbs", [r], [script.tensor(result, OUTPUT, Y.shape)])
    script.finalise()
    for sample in samples:
        script.execute((x, sample))
    return script


def notes(result):
    return "\n".join(result.to_dict()["notes"])


@pytest.mark.parametrize("version", [1, 2])
def test_layers_go_by_their_recorded_names(version, tmp_path):
    file = small(Script(version)).write(tmp_path)
    np.testing.assert_allclose(outputs_of(file)["y"], Y, atol=1e-6)
    result = layerdiff.check(file, "onnxruntime")
    assert result.verdict == "match"
    assert [(layer.name, layer.op) for layer in result.layers] == [
        ("conv", "Conv"),
        ("middle", "Relu"),
        ("last", "Abs"),
    ]


@pytest.mark.parametrize("name", ["", "params.bin"])
def test_the_folder_or_the_data_file_names_the_model_too(name, tmp_path):
    small().write(tmp_path)
    assert layerdiff.check(tmp_path / name, {"y": Y}).verdict == "match"


def test_each_execution_is_a_sample(tmp_path):
    file = small(samples=(X, X * 1e5, X)).write(tmp_path)
    result = layerdiff.check(file, "sim:fp16")
    assert blamed(result)[0][1] == "precision"
    assert result.to_dict()["findings"][0]["sample"] == 1
    assert layerdiff.check(file, "sim:fp16", {"x": X}).verdict == "match"


@pytest.mark.slow
def test_a_trace_is_checked_on_its_own_inputs(cli, tmp_path):
    file = small(samples=(X, X)).write(tmp_path)
    assert cli("capture saver_output.c --target reference -o own.h5").stdout == "wrote own.h5\n"
    other = layerdiff.capture(file, "reference", {"x": -X}, output=tmp_path / "other.h5")
    for trace, samples in ((tmp_path / "own.h5", 2), (other, 1)):
        result = layerdiff.check(file, trace)
        assert (result.verdict, result.to_dict()["coverage"]["samples"]) == ("match", samples)


def test_a_graph_that_was_never_run_gets_seeded_inputs(tmp_path):
    result = layerdiff.check(small(samples=()).write(tmp_path), "reference")
    assert (result.verdict, "seed" in notes(result)) == ("match", True)


@pytest.mark.parametrize("spoilt", [None, "c", "_r_0"])
def test_a_dump_of_qnn_net_run_is_judged(spoilt, tmp_path):
    tensors = {"c": CONV * (1.5 if spoilt == "c" else 1)}
    tensors["_r_0"] = np.maximum(tensors["c"], -1 if spoilt == "_r_0" else 0)
    tensors["y"] = np.abs(tensors["_r_0"])
    (tmp_path / "output/Result_0").mkdir(parents=True)
    for name, values in tensors.items():
        values.tofile(tmp_path / f"output/Result_0/{name}.raw")
    result = layerdiff.check(small().write(tmp_path), tmp_path / "output")
    culprits = {None: [], "c": [("conv", "defect")], "_r_0": [("middle", "defect")]}
    assert (blamed(result), result.verdict == "match") == (culprits[spoilt], not spoilt)


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("gain", [1, 0.8])
def test_a_quantised_dump_needs_no_other_file(gain, native, tmp_path):
    def codes(real, scale):
        return np.clip(np.rint(real / scale) + 128, 0, 255).astype(np.uint8)

    def real(codes, scale):
        return (codes - np.float32(128)) * np.float32(scale)

    def declared(name, use, shape, scale):
        return script.tensor(name, use, shape, UFIXED_8, scale_offset(scale, -128))

    script = Script().graph("g")
    x, c = declared("x", INPUT, X.shape, 0.03), declared("c", INNER, Y.shape, 0.07)
    w = script.static("w", codes(W, 0.02), UFIXED_8, scale_offset(0.02, -128))
    script.node("conv", "Conv2d", [x, w], [c], **WINDOW)
    script.node("coarser", "Convert", [c], [d := declared("d", INNER, Y.shape, 0.11)])
    script.node("tanh", "Tanh", [d], [declared("y", OUTPUT, Y.shape, 0.008)])
    script.finalise()
    script.execute((x, codes(X, 0.03)))

    values = gain * real(codes(X, 0.03), 0.03) @ real(codes(W, 0.02), 0.02)[0, 0]
    (folder := tmp_path / "output/Result_0").mkdir(parents=True)
    for name, scale, function in (
        ("c", 0.07, np.copy),
        ("d", 0.11, np.copy),
        ("y", 0.008, np.tanh),
    ):
        held = codes(function(values), scale)
        values = real(held, scale)
        (held if native else values).tofile(folder / f"{name}{'_native' * native}.raw")
    result = layerdiff.check(script.write(tmp_path), tmp_path / "output")
    assert [layer.name for layer in result.layers] == ["conv", "coarser", "tanh"]
    assert blamed(result) == ([] if gain == 1 else [("conv", "defect")])


@pytest.mark.parametrize("target", ["onnxruntime", {"c": CONV, "/r.0": Y, "y": Y}])
def test_an_unknown_operator_is_named_and_the_rest_is_checked(target, tmp_path):
    result = layerdiff.check(small(middle="Novel").write(tmp_path), target)
    assert result.verdict == "inconclusive"
    assert [layer.status for layer in result.layers] == ["ok", "unchecked", "ok"]
    assert "middle (Novel" in str(result)


def test_a_fault_below_an_unknown_operator_is_found(tmp_path):
    dump = {"c": CONV, "/r.0": Y, "y": -Y}
    result = layerdiff.check(small(middle="Novel").write(tmp_path), dump)
    assert blamed(result) == [("last", "defect")]


def test_several_graphs_are_all_checked_unless_one_is_chosen(tmp_path):
    script = small(small(name="first"), "second", samples=(X, X * 1e5))
    file = small(script, "idle", samples=()).write(tmp_path)
    result = layerdiff.check(file, "sim:fp16")
    assert blamed(result)[0] == ("second/conv", "precision")
    assert re.search("not checked.*idle", notes(result))
    assert layerdiff.check(file, "sim:fp16", options={"graph": "first"}).verdict == "match"
    with pytest.raises(layerdiff.InputError, match="no graph 'third'; it has first, second, idle"):
        layerdiff.check(file, "sim:fp16", options={"graph": "third"})


def test_a_dump_of_several_graphs_is_checked_one_graph_at_a_time(tmp_path):
    file = small(small(name="first"), "second").write(tmp_path)
    for graph, y in (("first", Y), ("second", -Y)):
        (folder := tmp_path / f"output/{graph}/Result_0").mkdir(parents=True)
        y.tofile(folder / "y.raw")
    for graph, verdict in (("first", "match"), ("second", "divergent")):
        result = layerdiff.check(file, tmp_path / "output", options={"graph": graph})
        assert result.verdict == verdict
    with pytest.raises(layerdiff.InputError, match="choose one with -O graph=NAME"):
        layerdiff.check(file, tmp_path / "output")


def split_model(link):
    """The second part is run on what lay in memory."""
    script = small(name="QNNExecutionProvider_7_1_0").graph("QNNExecutionProvider_7_2_1")
    passed = script.tensor(link, INPUT, Y.shape)
    script.node(
        "square", "ElementWiseMultiply", [passed] * 2, [script.tensor("z", OUTPUT, Y.shape)]
    )
    script.finalise()
    script.execute((passed, np.full_like(Y, 1e30)))
    return script


def test_a_later_graph_reads_what_an_earlier_one_computes(tmp_path):
    np.testing.assert_allclose(outputs_of(split_model("y").write(tmp_path))["z"], Y**2, atol=1e-5)


def test_no_layer_is_blamed_for_the_dummies_that_saver_returned(tmp_path):
    result = layerdiff.check(split_model("from_the_cpu").write(tmp_path), "sim:fp16")
    assert result.verdict == "match"
    assert "seeded values stand for from_the_cpu" in notes(result)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "params.bin is cut short"),
        (lambda data: data + b"more", "from different runs"),
        (lambda data: b"", "is empty"),
        (lambda data: flipped(data, 5), "two different copies of 'w'"),
        (lambda data: bytes(len(data)), "data file may be damaged"),
    ],
)
def test_a_damaged_data_file_is_refused(damage, message, tmp_path):
    file, data = small().write(tmp_path), tmp_path / "params.bin"
    data.write_bytes(damage(data.read_bytes()))
    with pytest.raises(layerdiff.InputError, match=message):
        layerdiff.check(file, "reference")


@pytest.mark.slow
def test_a_missing_data_file_is_exit_2(cli, tmp_path):
    small().write(tmp_path)
    (tmp_path / "params.bin").unlink()
    done = cli("check saver_output.c --target reference")
    assert (done.returncode, "params.bin" in done.stderr) == (2, True)


FINALISE = "   VALIDATE(error, interface.graphFinalize"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[: text.index(FINALISE) + 20], "cut short"),
        (lambda text: text[: text.index(FINALISE)], "saver_output.c is cut short"),
        (lambda text: "int main() { return 0; }", "is not a saver_output.c"),
        (lambda text: text.replace(FINALISE, "#if 0\n" + FINALISE), "condition"),
        (lambda text: text.replace(FINALISE, "if (argc)" + FINALISE), "in a branch or a loop"),
        (lambda text: text.replace(FINALISE, "for (;;) {" + FINALISE), "in a branch or a loop"),
        (lambda text: text.replace(FINALISE, "v3[0] = 2;" + FINALISE), "changes recorded data"),
        (lambda text: text.replace(FINALISE, "rewind(fp);" + FINALISE), "changes recorded data"),
        (lambda text: text.replace("Type_t)562", "Type_t)FLOAT", 1), "FLOAT, which the file does"),
        (lambda text: text.replace("graphFinalize", "other"), "does not build the whole of g"),
    ],
)
def test_what_only_a_compiler_could_tell_is_refused(edit, message, tmp_path):
    file = small().write(tmp_path)
    file.write_text(edit(file.read_text()))
    with pytest.raises(layerdiff.InputError, match=message):
        layerdiff.check(file, "reference")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(", ", " /* a, b; */,\n\t").encode(),
        lambda text: text.replace('"params.bin"', '"/sdcard/app/params.bin"').encode(),
        lambda text: text.replace(FINALISE, 'printf("fread(%d);", 1);' + FINALISE).encode(),
        lambda text: text.replace(FINALISE, "// é\n" + FINALISE).encode(),
    ],
)
def test_a_file_that_was_saved_again_reads_the_same(save, tmp_path):
    file = small().write(tmp_path)
    file.write_bytes(save(file.read_text()))
    np.testing.assert_allclose(outputs_of(file)["y"], Y, atol=1e-6)


def test_a_name_is_read_as_saver_writes_it_without_escapes(tmp_path):
    name = 'a"b\\n; // é'
    assert list(outputs_of(small(result=name).write(tmp_path))) == [name]


def test_an_execution_with_another_shape_is_refused(tmp_path):
    with pytest.raises(layerdiff.InputError, match="dynamic shapes are not supported"):
        layerdiff.check(small(samples=(X[:, :2],)).write(tmp_path), "reference")


def mutated_tokens(text, draw):
    tokens = re.findall(r'"[^"]*"|\w+|\W', text)
    odd = ["0", "1", "5", "-1", "1e99", "4294967295", "0.5", "NULL", "nan", "{}", '""', '"x"', ""]
    for _ in range(draw.choice([1, 1, 3])):
        at = draw.choice([at for at, token in enumerate(tokens) if token.strip(" ,\n")])
        tokens[at] = draw.choice(draw.choice([odd, odd, tokens]))
    return "".join(tokens).encode()


@pytest.mark.filterwarnings("ignore")
def test_damaged_files_give_a_result_or_an_input_error(tmp_path):
    script = small().graph("codes")
    x = script.tensor("q", INPUT, (2, 3), UFIXED_8, scale_offset(0.5, -3))
    scales = script.array("Qnn_ScaleOffset_t", ["{0.5, 0}", "{2, -1}"])
    per_axis = f"(Qnn_QuantizationEncoding_t)1, .axisScaleOffsetEncoding = {{0, 2, {scales}}}"
    w = script.static("v", np.ones((2, 3), np.uint8), UFIXED_8, per_axis)
    product = script.tensor("p", INNER, (2, 2), UFIXED_8, scale_offset(0.5, -3))
    script.node("fc", "FullyConnected", [x, w], [product])
    z = script.tensor("z", OUTPUT, (2, 2), UFIXED_8, scale_offset(0.01, 0))
    script.node("softmax", "Softmax", [product], [z], axis=1, beta=2.0)
    script.finalise()
    script.execute((x, np.ones((2, 3), np.uint8)))
    file, draw = script.write(tmp_path), random.Random(0)
    text = file.read_text()
    assert layerdiff.check(file, "reference").verdict == "match"
    for _ in range(ROUNDS):
        kind = draw.random()
        if kind < 0.7:
            file.write_bytes(mutated_tokens(text, draw))
        elif kind < 0.85:
            file.write_bytes(mutated_bytes(text.encode(), draw))
        else:
            file.write_text(text)
        data = script.data if kind < 0.85 else mutated_bytes(script.data, draw)
        (tmp_path / "params.bin").write_bytes(data)
        with suppress(layerdiff.InputError):
            assert layerdiff.check(file, "reference").verdict in ("match", "inconclusive")
