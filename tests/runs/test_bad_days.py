"""Kills, a full disk, shared folders, damaged traces and malformed graphs."""

import os
import resource
import subprocess
import sys
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import kills
import layerdiff
from networks import Faulty, build, cnn, noise, planted


@pytest.mark.slow
def test_killed_at_random_moments(tmp_path):
    assert kills.trials(6, tmp_path).total() == 6


@pytest.mark.slow
def test_killed_before_each_change_to_the_folder(tmp_path):
    """Random moments seldom fall between two renames, so here each such moment is tried."""
    model, _inputs = cnn()
    onnx.save(model, tmp_path / "model.onnx")
    (tmp_path / "run").mkdir()
    (tmp_path / "run/mine.txt").write_text("mine")
    code = """
import itertools, os, sys, kills, layerdiff, pathlib, networks
model, out, x = pathlib.Path("model.onnx"), pathlib.Path("run"), networks.cnn()[1]
os.environ["LAYERDIFF_THREADS"] = "1"
for moment in itertools.count():
    layerdiff.check(model, "reference", [x] * 2, out=out, keep_all=True)
    if os.fork() == 0:
        events = itertools.count()
        changes = ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
        sys.addaudithook(lambda event, _: event in changes and next(events) == moment and os._exit(9))
        layerdiff.check(model, "reference", [x] * 3, out=out, keep_all=True)
        os._exit(0)
    status = os.wait()[1]
    print(kills.require_whole(out, model))
    if status == 0:
        break
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    counts = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment
    ).split()
    assert counts == sorted(counts) and counts.count(b"2") > 5 and counts.count(b"3") > 5


def limited(folder, kind, limit, arguments):
    done = subprocess.run(
        [sys.executable, "-m", "layerdiff", *arguments.split()],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=120,
        preexec_fn=lambda: resource.setrlimit(kind, (limit, limit)),
        check=False,
    )
    assert "Traceback" not in done.stderr
    return done


@pytest.mark.parametrize("target", ["sim:fp16", "onnxruntime"])
@pytest.mark.parametrize("room", [100, 30_000])
@pytest.mark.slow
def test_a_write_that_fails_leaves_the_earlier_run(cli, tmp_path, target, room):
    layerdiff.check(
        tmp_path / "model.onnx", tmp_path / "bad.npz", tmp_path / "x.npz", out=tmp_path / "run"
    )
    before = {file.name: file.read_bytes() for file in (tmp_path / "run").iterdir()}
    done = limited(
        tmp_path, resource.RLIMIT_FSIZE, room, f"check model.onnx --target {target} --out run"
    )
    assert (done.returncode, "File too large" in done.stderr) == (2, True)
    assert {file.name: file.read_bytes() for file in (tmp_path / "run").iterdir()} == before


@pytest.mark.slow
def test_two_runs_cannot_share_a_folder(cli, tmp_path):
    others = []

    class Busy(Faulty):
        def run(self, *arguments):
            others.append(
                others[0] if others else cli("check model.onnx --target sim:fp16 --out run")
            )
            super().run(*arguments)

    layerdiff.check(tmp_path / "model.onnx", Busy("", None), out=tmp_path / "run")
    assert (others[0].returncode, "another run" in others[0].stderr) == (2, True)
    assert layerdiff.load(tmp_path / "run").to_dict()["environment"]["target"] == "Busy"


def test_a_file_that_the_user_changed_or_added_is_not_replaced(tmp_path):
    model, inputs = cnn()
    layerdiff.compare(inputs, inputs, out=tmp_path)
    for name in ("target.h5", "report.html"):
        (tmp_path / name).write_text("mine")
        with pytest.raises(layerdiff.InputError, match=name):
            layerdiff.check(model, "reference", inputs, out=tmp_path)
        assert (tmp_path / name).read_text() == "mine"
        (tmp_path / name).unlink()


def test_a_flipped_byte_is_reported_or_harmless(tmp_path):
    model, inputs = cnn()
    layerdiff.check(model, planted(model, inputs, "C2", np.negative), inputs, out=tmp_path)
    content = (tmp_path / "target.h5").read_bytes()
    right = layerdiff.replay(tmp_path / "target.h5").to_dict()["layers"]

    def replayed(offset):
        damaged = bytearray(content)
        damaged[offset] ^= 4
        (tmp_path / f"{offset}.h5").write_bytes(damaged)
        return layerdiff.replay(tmp_path / f"{offset}.h5").to_dict()["layers"]

    for part, name in ((inputs["x"].tobytes(), "'x'"), (b'"layerdiff": "0', "'environment'")):
        with pytest.raises(layerdiff.InputError, match=f"{name}.*checksum"):
            replayed(content.index(part) + 5)
    for offset in np.random.default_rng(0).integers(
        len(content), size=int(os.getenv("LAYERDIFF_FUZZ", 100))
    ):
        with suppress(layerdiff.InputError):
            assert replayed(offset) == right


def nested(depth):
    value = helper.make_tensor_value_info("y", TensorProto.FLOAT, [4])
    model = build("g (float[4] x) => (float[4] y) <bool c = {1}> { y = Neg(x) }")
    leaf = helper.make_graph(model.graph.node, "leaf", [], [value])
    graph = model.graph
    for _ in range(depth):
        del graph.node[:]
        node = graph.node.add(op_type="If", input=["c"], output=["y"])
        node.attribute.append(helper.make_attribute("else_branch", leaf))
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.CopyFrom(leaf)
    return model


def text(body, shape="4", **constants):
    return lambda: build(f"g (float[{shape}] x) => (float y) {{ {body} }}", **constants)


def lying_weights():
    model = text("y = Add(x, w)", w=noise(4))()
    model.graph.initializer[0].dims[:] = [1 << 20, 1 << 20]
    return model


def doubling_functions(levels):
    model = text("y = x.F0(x)")()
    for level in range(levels):
        calls = [helper.make_node(f"F{level + 1}", [a], [b], domain="x") for a, b in ("at", "tb")]
        function = helper.make_function("x", f"F{level}", ["a"], ["b"], calls, model.opset_import)
        model.functions.append(function)
    return model


MALFORMED = {
    "cycle": text("a = Add(x, y) y = Neg(a)"),
    "nothing defines": text("y = Add(x, lost)"),
    "defined twice": text("y = Neg(x) y = Abs(x)"),
    "Conv": text("y = Conv(x, w)", w=noise(2, 2, 3, 3)),
    "out of range": text("y = Gather(x, i)", i=[9]),
    "axis 7": text("y = Softmax<axis = 7>(x)"),
    "not possible": text("y = Expand(x, s)", s=[1 << 40, 1 << 40, 4]),
    "no memory": text("big = ConstantOfShape(s) y = Add(big, x)", s=[1 << 36, 4]),
    "input 'x'": text("y = Neg(x)", "100000,100000,100000"),
    "not valid": lying_weights,
    "nest": lambda: nested(200),
    "over 1,000,000 nodes": lambda: doubling_functions(40),
}


@pytest.mark.parametrize(
    ("cause", "target"), [*((c, "onnxruntime") for c in MALFORMED), ("no memory", "sim:int8")]
)
@pytest.mark.slow
def test_a_malformed_graph_is_refused_under_a_memory_cap(cause, target, tmp_path):
    (tmp_path / "m.onnx").write_bytes(MALFORMED[cause]().SerializeToString())
    done = limited(tmp_path, resource.RLIMIT_AS, 3 << 30, f"check m.onnx --target {target}")
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
