import importlib.util

import pytest

import layerdiff
import networks
from networks import blamed
from trials import quantise

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("openvino"), reason="OpenVINO is not installed"
)


@pytest.mark.parametrize("network", [networks.cnn, networks.transformer])
@pytest.mark.parametrize("hint", ["fp32", "bf16", "fp16"])
def test_it_is_judged_in_the_precision_that_it_really_used(network, hint):
    model, inputs = network()
    result = layerdiff.check(model, "openvino:cpu", inputs, options={"precision": hint})
    assert result.verdict == "match"
    used = result.to_dict()["precision"]["format"]
    # A CPU without the format of the hint gets its default: fp32, or bf16 where it has that.
    assert used in ({"fp32"} if hint == "fp32" else {hint, "fp32", "bf16"})
    assert (result.outputs[0].total.sqnr_db > 100) == (used == "fp32")


def test_a_quantised_model_has_no_defect():
    model, inputs = networks.cnn()
    result = layerdiff.check(
        model,
        "openvino",
        inputs,
        target_model=quantise(model, [inputs]),
        options={"precision": "fp32"},
    )
    assert (result.verdict, blamed(result)) == ("match", [])


@pytest.mark.parametrize(
    ("target", "message"),
    [("openvino:tpu", "no device 'tpu'"), ("openvino -O speed=9", "no option 'speed'")],
)
def test_a_wrong_device_or_option_is_refused(cli, target, message):
    done = cli(f"check model.onnx --target {target}")
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize("device", ["auto:cpu", "hetero:cpu"])
def test_a_virtual_device_takes_the_properties_of_its_devices(device):
    model, inputs = networks.cnn()
    options = {"precision": "fp32", "inference_num_threads": 1, "performance_hint": "latency"}
    result = layerdiff.check(model, f"openvino:{device}", inputs, options=options)
    assert (result.verdict, result.to_dict()["environment"]["devices"]) == ("match", "CPU")
