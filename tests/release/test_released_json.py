"""The keys and types of the JSON files, and the columns of the table.

keys.json has each path that 0.1.0 wrote for the runs below, with the types that it had there.
"""

import csv
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.reference import ReferenceEvaluator

import layerdiff

pytestmark = pytest.mark.usefixtures("released_files")

TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
}
DECODER = """
g (int64[1,n] input_ids, float[1,past,8] past_key) => (float[1,n,8] logits, float[1,all,8] present_key) {
    table = Constant<value = float[8,8] {%s}>()
    e = Gather(table, input_ids)
    present_key = Concat<axis = 1>(past_key, e)
    mean = ReduceMean<axes = [1]>(present_key)
    logits = Add(e, mean)
}"""
IMAGE = "g (float[1,3,4,5] x) => (float[1,3,4,5] y) { t = Tanh(x) y = Neg(t) }"


def types_by_path(documents):
    found = defaultdict(set)

    def visit(path, value):
        is_number = value in ("Infinity", "-Infinity", "NaN")
        found[path].add("number" if is_number else TYPES[type(value)])
        if isinstance(value, dict):
            for key, inner in value.items():
                visit(f"{path}.{key}", inner)
        elif isinstance(value, list):
            for inner in value:
                visit(f"{path}[]", inner)

    for document in documents:
        visit("", document)
    return found


def read(file):
    return json.loads(Path(file).read_text(), parse_constant=pytest.fail)


def parsed(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 17]> {graph}')


class Negating(layerdiff.Backend):
    def run(self, model, inputs, taps, sink):
        for name, array in zip(taps, ReferenceEvaluator(model).run(taps, inputs), strict=True):
            sink(name, -array if name in ("y", "logits") else array)


class Failing(layerdiff.Backend):
    def run(self, model, inputs, taps, sink):
        raise OSError("the board is off")


def exported_from_pytorch():
    model = onnx.load("model.onnx")
    for node in model.graph.node:
        for key, value in (
            ("name_scopes", "['', 'norm', 'op']"),
            ("class_hierarchy", "['Net', 'Norm', 'aten.op']"),
            ("stack_trace", 'File "net.py", line 7, in forward'),
        ):
            node.metadata_props.add(key=f"pkg.torch.onnx.{key}", value=value)
    return model


def results():
    """Between them, these fill the parts of a result that are often null or empty."""
    x = np.linspace(-2, 2, 60, dtype=np.float32).reshape(1, 3, 4, 5)
    dump = {"t": np.tanh(x).transpose(0, 2, 3, 1), "stray": x}
    table = ",".join(f"{value:.3f}" for value in np.sin(np.arange(64)))
    runs = [
        layerdiff.check(exported_from_pytorch(), "sim:fp16", "samples", threshold="cosine>=0.9"),
        layerdiff.check("model.onnx", "sim:int8", "samples/0.npz"),
        layerdiff.check("model.onnx", "fp16.h5"),
        layerdiff.check("model.onnx", Negating(), "samples/0.npz", target_model="converted.onnx"),
        layerdiff.check("model.onnx", Failing()),
        layerdiff.check("model.onnx", "onnxruntime", options={"threads": 1}),
        layerdiff.check(parsed(IMAGE), dump, {"x": x}),
        layerdiff.check(parsed(IMAGE), dump | {"y": -np.tanh(x)}, {"x": x}),
        layerdiff.check(parsed(DECODER % table), Negating(), {"input_ids": [[1, 2]]}, steps=2),
        layerdiff.compare("int8.h5", "converted.h5"),
    ]
    for index, result in enumerate(runs):
        result.save_json(f"{index}.json")
        yield read(f"{index}.json")


def reproducers():
    layerdiff.repro("run", output="simulated")
    yield read("simulated/repro.json")
    layerdiff.check(
        "model.onnx",
        "onnxruntime",
        options={"threads": 1},
        target_model="converted.onnx",
        out="converted",
    )
    layerdiff.repro("converted", output="live", shrink=False)
    yield read("live/repro.json")


def tunings():
    for inputs in ("samples", "samples/0.npz"):
        layerdiff.tune("model.onnx", "sim:fp16", inputs, output="new.onnx")
        yield read("new.nodes.json")


def overrides():
    layerdiff.tune("model.onnx", "sim:fp16", "samples", output="new.onnx")
    yield read("new.overrides.json")


@pytest.mark.parametrize("write", [results, reproducers, tunings, overrides])
def test_keys_keep_their_places_and_types(write):
    released = read(Path(__file__).with_name("keys.json"))[write.__name__]
    now = types_by_path(write())
    changed = {
        path: (types, now[path])
        for path, types in released.items()
        if not keeps_types(set(types.split()), now[path])
    }
    assert changed == {}


def keeps_types(released, now):
    """A value that was sometimes null may always be given now, but none may start to be null."""
    if released == {"null"}:
        return bool(now)
    return released - {"null"} <= now <= released


def test_the_table_starts_with_its_columns():
    layerdiff.check("model.onnx", "sim:fp16", "samples").save_csv("new.csv")
    with open("new.csv", newline="") as new, open("run/layers.csv", newline="") as old:
        now, released = next(csv.reader(new)), next(csv.reader(old))
    assert now[: len(released)] == released


def test_what_tune_returns_has_its_files():
    found = layerdiff.tune("model.onnx", "sim:fp16", "samples", output="new.onnx")
    assert found["files"] == ["new.onnx", "new.nodes.json", "new.overrides.json"]
    assert found.keys() >= read("new.nodes.json").keys()


def test_new_folders_have_the_files_of_the_old_ones():
    layerdiff.check("model.onnx", "reference", target_model="converted.onnx", out="new-run")
    layerdiff.repro("new-run", output="new-reproducer", shrink=False)
    for folder in ("run", "reproducer"):
        released = {file.name for file in Path(folder).glob("[!._]*")}
        assert released <= {file.name for file in Path(f"new-{folder}").iterdir()}
