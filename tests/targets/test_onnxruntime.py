"""The driver against ONNX Runtime's own behaviour. Azure's provider starts, and takes no node."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import layerdiff
from layerdiff.driving.trust import harmless
from layerdiff.targets.onnxruntime import placement, script
from layerdiff.targets.onnxruntime.backend import OnnxRuntime
from networks import build, noise

AZURE, CUDA, CPU = (f"{name}ExecutionProvider" for name in ("Azure", "CUDA", "CPU"))
MODEL = build("g (float[4] x) => (float[4] y) { y = Tanh(x) }")
INPUTS = {"x": noise(4)}
with_azure = pytest.mark.skipif(AZURE not in ort.get_available_providers(), reason="no Azure")


def run(backend, model=MODEL, inputs=INPUTS):
    found = {}
    backend.run(model, inputs, ["y"], found.__setitem__)
    return found["y"]


@with_azure
@pytest.mark.parametrize("before_1_24", [False, True])
def test_a_provider_that_takes_no_node_is_noticed(before_1_24, monkeypatch):
    if before_1_24:
        for owner in ort.InferenceSession.__mro__[:-1]:
            if "get_provider_graph_assignment_info" in vars(owner):
                monkeypatch.delattr(owner, "get_provider_graph_assignment_info")
    with pytest.raises(RuntimeError, match=f"{AZURE} took no node"):
        run(OnnxRuntime("azure", {}))


def test_the_log_names_the_nodes_that_were_left_to_the_cpu():
    """As onnxruntime-openvino 1.22 wrote it."""
    lines = [
        "Node placements",
        " Node(s) placed on [OpenVINOExecutionProvider]. Number of nodes: 1",
        "  OpenVINO-EP-subgraph_1 (OpenVINOExecutionProvider_OpenVINO-EP-subgraph_1_0)",
        " Node(s) placed on [CPUExecutionProvider]. Number of nodes: 1",
        "  Det (block (1)/Det)",
    ]
    prefix = "[V:onnxruntime:, session_state.cc:1287 VerifyEachNodeIsAssignedToAnEp] "
    placed = placement.logged_in("\n".join(prefix + line for line in lines))
    assert placed.keys() == {"OpenVINOExecutionProvider", CPU}
    assert placed[CPU] == [("block (1)/Det", "Det")]
    with pytest.raises(RuntimeError, match="did not say which nodes"):
        placement.logged_in("")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(CUDA in ort.get_available_providers(), reason="CUDA is here")
def test_a_reproducer_does_not_run_on_the_cpu_in_place_of_its_provider(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    with pytest.raises(RuntimeError, match=f"{CUDA} did not start"):
        script.run(tmp_path / "m.onnx", dict(INPUTS), ["y"], CUDA, {})


def test_tf32_is_mentioned_unless_the_user_chose(monkeypatch):
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CUDA, CPU])
    assert "use_tf32=0" in OnnxRuntime("cuda", {}).describe()["note"]
    assert "note" not in OnnxRuntime("cuda", {"use_tf32": "1"}).describe()


def test_a_misspelt_pass_is_mentioned():
    facts = OnnxRuntime("", {"disable": "ConstantFolding,ConvBNFusion,GeluFuson"}).describe()
    assert facts["note"].startswith("'GeluFuson' is none of")


@pytest.mark.parametrize("threads", ["²", "-1", "9" * 12])
def test_threads_that_it_would_refuse(threads):
    with pytest.raises(layerdiff.InputError, match="threads must be a whole number"):
        OnnxRuntime("", {"threads": threads})


def test_a_trace_may_choose_a_providers_device():
    options = {"device_type": "GPU", "MLComputeUnits": "CPUAndNeuralEngine"}
    assert harmless("onnxruntime:coreml", {**options, "ModelCacheDirectory": "x"}) == options


@pytest.mark.skipif(not hasattr(onnx.TensorProto, "INT2"), reason="needs opset 25")
def test_codes_of_two_bits_are_unpacked():
    text = "g (float[8] x) => (int2[8] y) { y = QuantizeLinear<output_dtype = 26>(x, s) }"
    model = build(text, 25, s=1.0)
    model.ir_version = 13
    x = np.float32([-2, -1, 0, 1, 1, 0, -1, -2])
    assert run(OnnxRuntime("", {}), model, {"x": x}).tolist() == x.tolist()
