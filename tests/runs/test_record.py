"""Recording an application, and replaying it without its files."""

import h5py
import numpy as np
import onnx
import onnxruntime as ort
import pytest

import layerdiff
from networks import Faulty, blamed, build, cnn, noise, transformer, weights


def test_an_application_is_recorded_in_order_and_replayed_without_its_files(tmp_path):
    (first, image), (second, tokens) = cnn(), transformer()
    onnx.save(
        first,
        tmp_path / "a.onnx",
        save_as_external_data=True,
        location="a.data",
        size_threshold=200,
    )
    earlier = ort.InferenceSession(second.SerializeToString())
    settings = ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    run = ort.InferenceSession.run
    with layerdiff.record(tmp_path / "run.h5"):
        session = ort.InferenceSession(tmp_path / "a.onnx", settings)
        for name in ("a.onnx", "a.data"):
            (tmp_path / name).unlink()
        (y,) = session.run(None, image)
        earlier.run(output_names=["y"], input_feed=tokens)
        binding = session.io_binding()
        binding.bind_cpu_input("x", 2 * image["x"])
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        session.run_with_ort_values(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(3 * image["x"])})
    assert ort.InferenceSession.run is run

    with h5py.File(tmp_path / "run.h5") as trace:
        np.testing.assert_array_equal(trace["samples/0/outputs/y"], y)
        assert set(trace["samples/1/inputs"]) == set(tokens)
        for sample in (2, 3):
            np.testing.assert_array_equal(trace[f"samples/{sample}/inputs/x"], sample * image["x"])
    data = layerdiff.replay(tmp_path / "run.h5", session=0).to_dict()
    assert (data["verdict"], data["coverage"]["samples"]) == ("match", 3)
    assert (data["environment"]["model"], data["environment"]["options"]["optimization"]) == (
        "a.onnx",
        "basic",
    )
    assert blamed(layerdiff.replay(tmp_path / "run.h5", Faulty("Softmax", lambda p: p * 2))) == [
        ("P", "defect")
    ]


def test_a_crash_keeps_the_calls_before_it(tmp_path):
    model, inputs = cnn()
    with pytest.raises(KeyError), layerdiff.record(tmp_path / "run.h5"):
        ort.InferenceSession(model.SerializeToString()).run(None, inputs)
        raise KeyError
    assert layerdiff.replay(tmp_path / "run.h5", "sim:fp16").verdict == "match"


def test_what_cannot_be_recorded_is_warned_of_and_still_runs(tmp_path):
    model = build("g (string[1] x) => (string[1] y) { y = Identity(x) }")
    with pytest.warns(UserWarning) as caught, layerdiff.record(tmp_path / "run.h5"):
        (y,) = ort.InferenceSession(model.SerializeToString()).run(
            None, {"x": np.array(["a"], object)}
        )
    assert y == ["a"] and "not recorded" in str(caught[0].message)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_capture_replays_with_large_weights(cli, tmp_path):
    model = build(
        "g (float[2,256] x) => (float[2,128] y) { m = MatMul(x, w) y = Mul(m, m) }",
        w=weights(256, 128),
    )
    onnx.save(model, tmp_path / "wide.onnx")
    np.save(tmp_path / "wide.npy", noise(2, 256) * 200)
    assert cli("capture wide.onnx --target onnxruntime --inputs wide.npy -o t.h5").returncode == 0
    (tmp_path / "wide.onnx").unlink()
    assert cli("replay t.h5").returncode == 0
    done = cli("replay t.h5 --target sim:fp16 --out run")
    assert (done.returncode, "first at Y (Mul)" in done.stdout) == (1, True)
    assert cli("repro run -o r").returncode == 0


@pytest.mark.skipif(
    "AzureExecutionProvider" not in ort.get_available_providers(), reason="no Azure"
)
def test_a_session_with_every_available_provider_replays_on_the_cpu(tmp_path):
    model, inputs = cnn()
    providers = ["AzureExecutionProvider", "CPUExecutionProvider"]
    with layerdiff.record(tmp_path / "run.h5"):
        ort.InferenceSession(model.SerializeToString(), providers=providers).run(None, inputs)
    assert layerdiff.replay(tmp_path / "run.h5").verdict == "match"


def test_set_providers_starts_another_session(tmp_path):
    """ONNX Runtime forgets the disabled passes then."""
    model, inputs = cnn()
    with layerdiff.record(tmp_path / "run.h5"):
        session = ort.InferenceSession(
            model.SerializeToString(), disabled_optimizers=["GeluFusion"]
        )
        session.set_providers(["CPUExecutionProvider"])
        session.run(None, inputs)
    assert (
        "disable" not in layerdiff.replay(tmp_path / "run.h5").to_dict()["environment"]["options"]
    )
