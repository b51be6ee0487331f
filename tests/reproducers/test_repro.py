"""Reproducers: they fail, they are small, and opening one runs nothing of it."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx.reference import ReferenceEvaluator

import layerdiff
from networks import Faulty, blamed, build, cnn, noise, planted, tapped, weights
from paths import CASES, DATA


def script(folder, *arguments):
    """In a Python that cannot import layerdiff."""
    code = "import runpy, sys; sys.modules['layerdiff'] = None; del sys.argv[0]\n"
    code += "runpy.run_path(sys.argv[0], run_name='__main__')"
    command = [sys.executable, "-c", code, folder / "run.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "Traceback" not in done.stderr
    return done.returncode


def reproduced(folder, model, target, inputs, repro=None, **keywords):
    result = layerdiff.check(model, target, inputs, out=folder / "run", **keywords)
    assert result.verdict == "divergent"
    return layerdiff.repro(folder / "run", output=folder / "r", **(repro or {}))


def operators(file):
    return [node.op_type for node in onnx.load(file).graph.node]


@pytest.mark.parametrize(
    "case", [c for c in CASES if (c / "target.npz").exists()], ids=lambda c: c.name
)
@pytest.mark.slow
def test_a_recorded_bug_gives_an_unverified_reproducer_that_fails(case, tmp_path):
    made = reproduced(tmp_path, case / "model.onnx", case / "target.npz", case / "inputs.npz")
    culprits = json.loads((case / "case.json").read_text())["culprit_nodes"]
    assert not made["verified"]
    assert "unverified" in (tmp_path / "r/README.md").read_text()
    assert set(culprits) & set(layerdiff.replay(tmp_path / "r").first_divergent.nodes)
    assert script(tmp_path / "r") == 1
    assert script(tmp_path / "r", tmp_path / "r/expected.npz") == 0
    assert layerdiff.replay(tmp_path / "r", "reference").verdict == "match"


@pytest.mark.parametrize("case", CASES, ids=lambda c: c.name)
@pytest.mark.slow
def test_a_live_bug_gives_a_reproducer_that_fails(case, tmp_path):
    result = layerdiff.check(
        case / "model.onnx", "onnxruntime", case / "inputs.npz", out=tmp_path / "run"
    )
    if result.verdict == "match":
        pytest.skip(f"ONNX Runtime {ort.__version__} does not have this bug here")
    made = layerdiff.repro(tmp_path / "run", output=tmp_path / "r", random=True)
    assert made["verified"]
    assert script(tmp_path / "r") == 1
    assert layerdiff.replay(tmp_path / "r").first_divergent.kind == result.first_divergent.kind
    onnx.checker.check_model(tmp_path / "r/model.onnx")


def test_the_cut_has_what_the_target_saw_and_what_is_right(tmp_path):
    model, inputs = cnn()
    dump = planted(model, inputs, "C2", lambda y: -y)
    stored = {k: np.moveaxis(x, 1, -1) if x.ndim == 4 else x for k, x in dump.items()}
    reproduced(tmp_path, model, stored, inputs)
    assert operators(tmp_path / "r/model.onnx") == ["Conv"]
    given, expected, actual = (
        np.load(tmp_path / f"r/{n}.npz") for n in ("inputs", "expected", "actual")
    )
    np.testing.assert_array_equal(given["r1"], dump["r1"])
    np.testing.assert_array_equal(actual["c2"], dump["c2"])
    (right,) = ReferenceEvaluator(str(tmp_path / "r/model.onnx")).run(None, dict(given))
    np.testing.assert_allclose(expected["c2"], right, atol=1e-5)


def test_it_is_shrunk_and_gives_nothing_away(tmp_path):
    model = build(
        "g (float[1,24,30,30] x) => (float[1,40,28,28] y) { r = Relu(x) c = Conv(r, w, b) y = Tanh(c) }",
        w=weights(40, 24, 3, 3),
        b=noise(40),
    )
    target = Faulty("Conv", lambda y: y * 1.5)
    x = noise(1, 24, 30, 30)
    made = reproduced(tmp_path, model, target, {"x": x}, {"target": target, "random": True})
    assert made["verified"] and made["private"] == []
    assert made["values"]["after"] < made["values"]["before"] / 50
    stored = b"".join(file.read_bytes() for file in (tmp_path / "r").iterdir())
    for secret in (weights(40, 24, 3, 3), noise(40), x[x > 0]):
        assert not any(value.tobytes() in stored for value in secret.flat[:40])
    assert blamed(layerdiff.replay(tmp_path / "r", target)) == [("C", "defect")]
    assert layerdiff.replay(tmp_path / "r", "onnxruntime").verdict == "match"


def test_values_that_the_fault_needs_stay_and_are_named(tmp_path):
    model = build("g (float[64] x) => (float[64] y) { y = Add(x, w) }", w=np.zeros(64))
    target = Faulty("Add", lambda y: np.where(y == 0.25, 7, y))
    inputs = {"x": np.where(np.arange(64) == 63, 0.25, noise(64))}
    made = reproduced(tmp_path, model, target, inputs, {"target": target, "random": True})
    assert made["private"] == ["x"] and made["values"]["after"] < 32
    with pytest.raises(layerdiff.InputError, match="your own values"):
        layerdiff.load(tmp_path / "run").redacted().save_html(tmp_path / "a.html", tmp_path / "r")


def test_the_cut_is_widened_when_cutting_cures_it(tmp_path):
    class AfterRelu(Faulty):
        def run(self, model, inputs, taps, sink):
            self.op = "Conv" if any(n.op_type == "Relu" for n in model.graph.node) else ""
            super().run(model, inputs, taps, sink)

    text = "g (float[1,2,6,6] x) => (float[1,2,4,4] y) { a = Neg(x) r = Relu(a) c = Conv(r, w) t = Tanh(c) y = Neg(t) }"
    target = AfterRelu("", lambda y: y + 1)
    reproduced(
        tmp_path,
        build(text, w=weights(2, 2, 3, 3)),
        target,
        {"x": noise(1, 2, 6, 6)},
        {"target": target},
    )
    assert operators(tmp_path / "r/model.onnx") == ["Relu", "Conv"]


@pytest.mark.slow
def test_a_fault_that_is_gone_is_not_called_verified(tmp_path):
    model, inputs = cnn()
    made = reproduced(
        tmp_path, model, Faulty("Resize", lambda y: y + 1), inputs, {"target": "onnxruntime"}
    )
    assert not made["verified"] and made["target"] is None


@pytest.mark.parametrize("target", ["sim:fp16", "sim:int8"])
def test_a_loss_of_precision(target, tmp_path):
    text = "g (float[4,32] x) => (float[4,32] y) { a = Tanh(x) b = Add(a, w) c = Sub(b, w) y = Neg(c) }"
    made = reproduced(tmp_path, build(text, w=noise(32) * 900), target, {"x": noise(4, 32)})
    assert made["verified"]
    assert blamed(layerdiff.replay(tmp_path / "r")) == [("B", "precision")]


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.slow
def test_a_wrong_conversion_comes_with_both_models(recorded, tmp_path):
    from trials import quantise

    model, inputs = cnn()
    broken = onnx.ModelProto.FromString(model.SerializeToString())
    next(n for n in broken.graph.node if n.op_type == "Resize").attribute[0].s = b"nearest"
    broken = quantise(broken, [inputs])
    target = tapped(broken, inputs) if recorded else "onnxruntime"
    options = {} if recorded else {"session.x64quantprecision": 1}
    made = reproduced(
        tmp_path, model, target, inputs, {"shrink": False}, target_model=broken, options=options
    )
    assert made["verified"] != recorded
    assert operators(tmp_path / "r/model.onnx") == ["Resize"]
    assert blamed(layerdiff.replay(tmp_path / "r")) == [("UP", "conversion")]
    assert script(tmp_path / "r") == 1


def test_a_wrong_integer_kernel_needs_only_the_quantised_model(tmp_path):
    from trials import quantise

    model, inputs = cnn()
    converted = quantise(model, [inputs])
    reproduced(
        tmp_path,
        model,
        planted(converted, inputs, "C2", lambda y: -y),
        inputs,
        target_model=converted,
    )
    assert set(operators(tmp_path / "r/model.onnx")) == {
        "DequantizeLinear",
        "Conv",
        "QuantizeLinear",
    }
    assert blamed(layerdiff.replay(tmp_path / "r")) == [("C2", "defect")]


@pytest.mark.slow
def test_the_commands(cli, tmp_path):
    done = cli("check model.onnx --target bad.npz --inputs x.npz --out run")
    assert "next: layerdiff repro run -o repro" in done.stdout
    (tmp_path / "model.onnx").unlink()
    done = cli("repro run -o repro")
    assert (done.returncode, "unverified" in done.stdout) == (0, True)
    assert cli("replay repro").returncode == 1
    assert cli("replay repro --target onnxruntime").returncode == 0
    assert cli("report run --html r.html --repro repro").returncode == 0
    assert 'download="reproducer.zip"' in (tmp_path / "r.html").read_text()
    for wrong, cause in (
        ("run -o repro", "not empty"),
        ("run -o b --layer Z", "it blames C2"),
        ("x.npz -o b", "--out"),
    ):
        done = cli(f"repro {wrong}")
        assert (done.returncode, cause in done.stderr) == (2, True)


@pytest.fixture
def stranger(tmp_path):
    """A reproducer, and a way to change its manifest."""
    model, inputs = cnn()
    reproduced(tmp_path, model, planted(model, inputs, "C2", lambda y: -y), inputs)
    file = tmp_path / "r/repro.json"
    return lambda **changes: file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_replay_runs_no_code_and_takes_no_path_from_a_file(stranger, tmp_path):
    mark = tmp_path / "touched"
    (tmp_path / "r/run.py").write_text(f"open({str(mark)!r}, 'w')")
    stranger(
        target="onnxruntime",
        options={
            "session.optimized_model_filepath": str(mark),
            "backend_path": "x.so",
            "threads": "1",
        },
    )
    data = layerdiff.replay(tmp_path / "r").to_dict()
    assert data["environment"]["options"] == {"threads": "1"}
    assert "backend_path" in data["notes"][0]
    for target in ("qnn-net-run", "os:system", str(tmp_path / "run/target.h5")):
        stranger(target=target, options={"sdk": str(tmp_path)})
        assert layerdiff.replay(tmp_path / "r").to_dict()["environment"]["target"] == "actual.npz"
    assert not mark.exists()
    onnx.save(
        build("g (float[1] x) => (float[1] y) { y = x.EPContext(x) }"), tmp_path / "r/model.onnx"
    )
    with pytest.raises(layerdiff.InputError, match="compiled code"):
        layerdiff.replay(tmp_path / "r", "onnxruntime")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": 2}, "upgrade"),
        ({"options": 3}, "damaged"),
        ({"settings": {"ignore": 3}}, "damaged"),
        ({"format": ""}, "not a layerdiff"),
    ],
)
def test_a_bad_manifest_is_refused(stranger, tmp_path, changes, cause):
    stranger(**changes)
    with pytest.raises(layerdiff.InputError, match=cause):
        layerdiff.replay(tmp_path / "r")


def test_the_samples_of_version_1_replay():
    assert layerdiff.replay(DATA / "v1/reproducer").first_divergent.cause.id == "padding"
    assert layerdiff.replay(DATA / "v1/recording.h5", "reference").verdict == "match"
