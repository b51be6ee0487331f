"""Secrets are planted wherever one can enter a run, and looked for in every redacted output."""

import base64
import io
import json
import re
import zipfile

import numpy as np
import onnx
import pytest
from layerdiff.reports.redacted_text import own_words

import layerdiff
from layerdiff.runs.result import Result
from networks import Faulty, build, cnn, noise, planted, weights

FORMS = ("json", "html", "csv", "svg", "markdown", "junit", "model_explorer", "netron")
SECRET, NUMBER = "secret", 7654321
X = {"x": noise(1, 16)}
TANH = "g (float[1,16] x) => (float[1,16] y) { a = Neg(x) y = Tanh(a) }"


def outputs_of(result, folder):
    for form in FORMS:
        getattr(result, f"save_{form}")(folder / form)
    texts = [str(result), result._repr_html_(), *((folder / form).read_text() for form in FORMS)]
    return "\n".join(texts)


def has_secret(text):
    return SECRET in text.lower() or re.search(r"7[.,]?654[,]?3", text)


class SecretNpu(Faulty, optimising=True):
    def describe(self):
        paths = dict.fromkeys(("library", "soc_model", "onnxruntime"), f"/opt/{SECRET}/lib.so")
        return {**paths, SECRET: [{"key": NUMBER}], "note": f"the {SECRET} client"}


def described(_):
    target = SecretNpu("Tanh", np.negative)
    target.fallen_back = {"A": f"our {SECRET} rule", "own": f"another {SECRET}"}
    return layerdiff.check(build(TANH), target, X)


def failed(_):
    def fail(_):
        raise RuntimeError(f"{SECRET} {NUMBER}")

    return layerdiff.check(build(TANH), Faulty("Tanh", fail), X)


def custom_operator(_):
    text = f'y = x.Foo<lib = "{SECRET}", key = {NUMBER}, axis = "{SECRET}", alpha = {NUMBER}.0>(x)'
    return layerdiff.check(
        build(f"g (float[1,16] x) => (float[1,16] y) {{ {text} }}"), {"y": X["x"]}, X
    )


def wrong_index(_):
    model = build(
        "g (float[2] x) => (float[2] y) { j = Cast<to = 7>(x) y = Gather(w, j) }", w=noise(8)
    )
    dump = {"j": np.int64([0, NUMBER]), "y": noise(2)}
    return layerdiff.check(model, dump, {"x": np.float32([0, 0])})


def changed_constant(_):
    text = "g (float[1,16] x) => (float[1,16] y) { y = Add(x, c) }"
    converted = build(text, c=np.float32(NUMBER))
    return layerdiff.check(build(text, c=np.float32(1)), "reference", X, target_model=converted)


def overflow(_):
    model = build("g (float[2] x) => (float[2] y) { a = Mul(x, x) y = Sqrt(a) }")
    return layerdiff.check(model, "sim:fp16", {"x": np.float32([1, NUMBER**0.5])})


def files_and_baseline(folder):
    model, inputs = cnn()
    for node in model.graph.node:
        for key, value in {
            "name_scopes": "['block', 'op']",
            "class_hierarchy": "['Block', 'op']",
            "stack_trace": f'File "/home/{SECRET}/{SECRET}.py", line 3',
        }.items():
            node.metadata_props.add(key=f"pkg.torch.onnx.{key}", value=value)
    files = [folder / f"{SECRET}{end}" for end in (".onnx", "-dump.npz", "-x.npz")]
    onnx.save(model, files[0])
    np.savez(files[1], **planted(model, inputs, "C2", np.negative))
    np.savez(files[2], **inputs)
    earlier = layerdiff.check(files[0], SecretNpu("", None), inputs, reference=files[1])
    return layerdiff.check(*files, task="classification", baseline=earlier)


def compared(folder):
    for index, value in enumerate((0, NUMBER)):
        np.savez(folder / f"{SECRET}{index}.npz", y=np.float32([3, value]))
    return layerdiff.compare(folder / f"{SECRET}0.npz", folder / f"{SECRET}1.npz")


def with_options(folder):
    entry = {"bitwidth": 8, "scale": NUMBER * 1e-9, "offset": -128, "min": -0.98, "max": 0.97}
    file = folder / f"{SECRET}.json"
    file.write_text(json.dumps({"activation_encodings": {"a": [entry]}, "param_encodings": {}}))
    return layerdiff.check(build(TANH), "sim:int8", X, options={"encodings": file})


@pytest.mark.parametrize(
    "run",
    [
        *(described, failed, custom_operator, wrong_index, changed_constant, overflow),
        *(files_and_baseline, compared, with_options),
    ],
)
def test_no_planted_secret_is_left(run, tmp_path):
    result = run(tmp_path)
    assert has_secret(outputs_of(result, tmp_path))
    public = result.redacted()
    assert not has_secret(outputs_of(public, tmp_path))
    assert public.to_dict().keys() == result.to_dict().keys()
    for entries in ("findings", "layers"):
        facts = [
            [(x.nodes, x.get("kind"), x.get("status"), x.get("shape")) for x in getattr(r, entries)]
            for r in (public, result)
        ]
        assert facts[0] == facts[1]
    assert (public.verdict, len(public.outputs)) == (result.verdict, len(result.outputs))


def test_a_new_field_is_hidden_at_any_depth(tmp_path):
    def with_new_fields(value, key=""):
        if isinstance(value, list):
            return [with_new_fields(x) for x in value]
        # The keys of these are names, and not fields.
        if not isinstance(value, dict) or key in ("metrics", "excused", "unaligned", "layouts"):
            return value
        return {**{k: with_new_fields(x, k) for k, x in value.items()}, "later": SECRET}

    data = with_new_fields(files_and_baseline(tmp_path).to_dict())
    assert not has_secret(json.dumps(Result(data).redacted().to_dict()))


def test_what_a_ticket_needs_stays():
    model, inputs = cnn()
    result = layerdiff.check(model, planted(model, inputs, "C2", np.negative), inputs)
    first, public = result.first_divergent, result.redacted().first_divergent
    assert (public.summary, public.cause.remedy) == (first.summary, first.cause.remedy)
    assert first.where.startswith(public.where) and "worst at [" in public.where
    layer = result.redacted().layers[0]
    assert (layer.attributes["pads"], layer.own.sqnr_db) == (
        "[1,1,1,1]",
        result.layers[0].own.sqnr_db,
    )
    environment = layerdiff.check(model, "onnxruntime", inputs).redacted().to_dict()["environment"]
    assert environment["target"] == "onnxruntime" and environment["onnxruntime"][0].isdigit()


def test_an_embedded_reproducer_is_redacted_too(tmp_path):
    model = build("g (float[4,16] x) => (float[4,8] y) { y = MatMul(x, w) }", w=weights(16, 8))
    model.graph.node[0].doc_string = model.doc_string = SECRET
    target = SecretNpu("MatMul", lambda y: y * 1.5)
    result = layerdiff.check(model, target, out=tmp_path / SECRET)
    layerdiff.repro(tmp_path / SECRET, output=tmp_path / "r", target=target, random=True)
    result.redacted().save_html(tmp_path / "r.html", tmp_path / "r")
    embedded = re.search(r"zip;base64,([\w+/=]+)", (tmp_path / "r.html").read_text())[1]
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(embedded))) as archive:
        assert not any(has_secret(archive.read(x).decode("latin-1")) for x in archive.namelist())
        archive.extractall(tmp_path)
    assert layerdiff.replay(tmp_path / "reproducer", target).verdict == "divergent"


@pytest.mark.parametrize(
    ("sentence", "public"),
    [
        ("'/a/B_1' reaches 7.1e+04, at C:\\me\\x", "'/a/B_1' reaches [...], at [...]"),
        ("the mode 'mine' of w.bin is [1,2]", "the mode [...] of [...] is [...]"),
        ("2,100 times (3.5 dB, 40%) along axis 2", None),
        ("shape [1,8] for [8,1]; give -O precision=fp32", None),
    ],
)
def test_of_a_sentence_only_words_names_and_scores_stay(sentence, public):
    assert own_words(sentence, {"/a/B_1"}) == (public or sentence)
