"""The names of the targets, and their options."""

import base64
import io
import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import layerdiff

pytestmark = pytest.mark.usefixtures("released_files")

# Under the package that they need.
NAMES = {
    "layerdiff": """reference sim:fp16 sim:bf16 sim:int8 sim:w8a16 sim:w4a16 torch qnn-net-run
        onnxruntime onnxruntime:CPUExecutionProvider openvino executorch qnn""",
    "openvino": "openvino:CPU",
    "executorch": "executorch:portable executorch:xnnpack",
    "onnxruntime_qnn": "qnn:htp qnn:gpu",
}


def needs(package):
    return pytest.mark.skipif(not find_spec(package), reason=f"{package} is not installed")


def check(target, **options):
    return layerdiff.check("model.onnx", target, "samples/0.npz", options=options)


def test_the_targets_are_listed(command):
    listed = {line.split()[0] for line in command("backends").stdout.splitlines() if line}
    wanted = {name for package in NAMES if find_spec(package) for name in NAMES[package].split()}
    assert wanted <= listed


@pytest.mark.parametrize(
    ("target", "options", "precision"),
    [
        ("reference", {}, "fp32"),
        ("sim:fp16", {"accumulator": "fp16"}, "fp16"),
        ("sim:bf16", {"accumulator": "fp32"}, "bf16"),
        ("sim:int8", {}, "int8"),
        ("sim:w8a16", {}, "int8"),
        ("sim:w4a16", {}, "int4"),
        ("onnxruntime", {"optimization": "basic", "threads": 1, "timeout": 600}, "fp32"),
        ("onnxruntime:cpu", {"optimization": "extended", "disable": "ConstantFolding"}, "fp32"),
        (
            "onnxruntime:CPUExecutionProvider",
            {"optimization": "all", "session.disable_prepacking": 1},
            "fp32",
        ),
        pytest.param(
            "openvino:cpu",
            {"precision": "fp32", "inference_num_threads": 1, "timeout": 600},
            "fp32",
            marks=needs("openvino"),
        ),
        pytest.param(
            "qnn:htp",
            {"soc_model": "SM8750", "htp_performance_mode": "burst", "timeout": 600},
            "fp16",
            marks=needs("onnxruntime_qnn"),
        ),
    ],
)
def test_a_target_runs_with_its_options(target, options, precision):
    data = check(target, **options).to_dict()
    assert (data["environment"]["target"], data["precision"]["format"]) == (target, precision)
    assert (data["doubts"], data["coverage"]["nodes_checked"]) == ([], 5)


@pytest.mark.parametrize("target", ["sim:int8", "sim:w8a16", "sim:w4a16"])
def test_an_integer_simulator_takes_encodings(target):
    coarse = {"activation_encodings": {"y": [{"bitwidth": 8, "min": -128, "max": 127}]}}
    Path("coarse.json").write_text(json.dumps({"version": "0.6.1", **coarse}))
    assert check(target, encodings="coarse.json").first_divergent.layer == "divide"


@needs("torch")
@pytest.mark.parametrize("options", [{"dtype": "bf16", "device": "cpu"}, {"autocast": "bf16"}])
def test_eager_pytorch_takes_its_options(options):
    import torch

    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(16, 16))
    data = layerdiff.check(module, "torch", torch.randn(4, 16), options=options).to_dict()
    assert (data["verdict"], data["precision"]["format"]) == ("match", "bf16")


def test_polygraphys_outputs_take_a_runner():
    def outputs(array):
        np.save(buffer := io.BytesIO(), array)
        return [{"outputs": {"h": {"array": base64.b64encode(buffer.getvalue()).decode()}}}]

    h = np.load("reproducer/expected.npz")["h"]
    Path("runs.json").write_text(json.dumps({"lst": [["a", outputs(h)], ["b", outputs(-h)]]}))
    assert check("runs.json", runner="a").findings == []
    assert check("runs.json", runner="b").first_divergent.layer == "project"


SDK_FILES = """bin/P/qnn-net-run lib/P/libQnnSystem.so lib/P/libQnnGpu.so lib/P/libQnnHtp.so
    lib/P/libQnnGpuNetRunExtensions.so lib/P/libQnnHtpNetRunExtensions.so lib/P/libQnnHtpPrepare.so
    lib/P/libQnnHtpV75Stub.so lib/P/libQnnNetRunDirectV81Stub.so
    lib/hexagon-v75/unsigned/libQnnHtpV75Skel.so
    lib/hexagon-v81/unsigned/libQnnNetRunDirectV81Skel.so
    lib/hexagon-v81/unsigned/libQnnHexagonSkel_dspApp.so
    lib/lpai-v5/unsigned/libQnnLpai.so lib/lpai-v5/unsigned/libQnnLpaiNetRunExtensions.so"""


def dry_run(**options):
    """The commands that would run qnn-net-run, from an SDK of empty files."""
    for name in SDK_FILES.split():
        file = Path("the-sdk", name.replace("/P/", "/aarch64-android/"))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    Path(options.setdefault("model", "libmodel.so")).touch()
    result = check("qnn-net-run", device="serial7", dry_run=1, keep="kept", **options)
    return "\n".join(result.to_dict()["environment"]["commands"])


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({"soc_model": "SM8650", "device_dir": "/data/mine", "timeout": 5}, "/data/mine"),
        ({"hexagon": "v75", "graph": "g", "channel_last": 0}, "libQnnHtpV75Skel.so"),
        ({"backend": "gpu", "precision_mode": "hybrid", "platform": "aarch64-android"}, "QnnGpu"),
        (
            {
                "model": "context.bin",
                "backend": "lpai",
                "lpai_version": "v5",
                "direct_mode": 1,
                "hexagon": "v81",
            },
            "lpai-v5",
        ),
    ],
)
def test_qnn_net_run_takes_its_options(options, shown):
    commands = dry_run(sdk="the-sdk", **options)
    assert "serial7" in commands
    assert shown in commands


def test_qnn_net_run_takes_batches_only_with_a_net_json():
    with pytest.raises(layerdiff.InputError, match=r"batch .* needs the model's _net\.json"):
        dry_run(sdk="the-sdk", backend="gpu", batch=2)


def test_qnn_net_run_and_its_dumps_read_the_net_json():
    Path("broken.json").write_text("{")
    Path("output/Result_0").mkdir(parents=True)
    np.zeros(32, np.float32).tofile("output/Result_0/y.raw")
    with pytest.raises(layerdiff.InputError, match=r"broken\.json"):
        dry_run(sdk="the-sdk", backend="gpu", net_json="broken.json")
    with pytest.raises(layerdiff.InputError, match=r"broken\.json"):
        check("output", net_json="broken.json")


@pytest.mark.parametrize("variable", ["QNN_SDK_ROOT", "QAIRT_SDK_ROOT"])
def test_the_environment_names_the_sdk(variable, monkeypatch):
    monkeypatch.delenv("QNN_SDK_ROOT", raising=False)
    monkeypatch.setenv(variable, "the-sdk")
    assert "the-sdk" in dry_run(backend="gpu")
