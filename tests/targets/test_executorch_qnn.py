"""ExecuTorch's Qualcomm backend, on the HTP emulator."""

import numpy as np
import pytest

import layerdiff

pytest.importorskip("executorch")
pytest.importorskip("onnxruntime_qnn")
import torch

import htp_sdk
from modules import line_of, modules_blamed, picture
from pytorch_forms import for_htp
from reproducing import fails_again

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def sdk(monkeypatch, tmp_path):
    for name, value in htp_sdk.environment(tmp_path / "sdk").items():
        monkeypatch.setenv(name, value)


class Small(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.norm = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8)
        self.mix, self.head = torch.nn.Conv2d(8, 8, 1), torch.nn.Linear(10, 4)

    def forward(self, x):
        y = self.norm(self.conv(x)).relu()
        return self.head(self.mix(y).sigmoid() + y)


@pytest.mark.parametrize("precision", ["fp16", "w8a16"])
def test_a_healthy_module_matches_layer_by_layer(precision):
    result = layerdiff.check(Small(), "executorch:qnn", picture(), options={"precision": precision})
    assert result.verdict == "match", str(result)
    assert len(result.layers) >= 5
    assert {layer.source.file for layer in result.layers} == {__file__}


def test_a_fault_in_the_users_quantised_module_points_at_their_line():
    faulty = Small().eval()
    faulty.mix.weight.data *= 1.5
    small = for_htp(faulty, (picture(),), "use_8a8w")
    result = layerdiff.check(Small(), "executorch:qnn", picture(), target_model=small)
    assert modules_blamed(result) == [("mix", "conversion")], str(result)
    assert result.first_divergent.source.line == line_of(Small.forward, "self.mix")


def test_healthy_kernels_that_lean_one_way_in_8_bits_match():
    """The Softmax's values are small, so calibration gives it fine codes."""
    module = torch.nn.Sequential(Small(), torch.nn.RMSNorm(4), torch.nn.Tanh(), torch.nn.Softmax(1))
    result = layerdiff.check(module, "executorch:qnn", picture(), options={"precision": "int8"})
    assert result.verdict == "match", str(result)


def test_the_reproducer_of_a_quantised_kernel_fails_for_the_same_reason(tmp_path):
    """ExecuTorch 1.5.1 applies a PReLU's slopes along the last axis, and not to the channels."""
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv1d(3, 8, 3), torch.nn.PReLU(8), torch.nn.Tanh())
    module[1].weight.data = torch.linspace(0.1, 0.9, 8)
    x, options, run = torch.randn(1, 3, 10), {"precision": "int8"}, tmp_path / "run"
    result = layerdiff.check(module, "executorch:qnn", x, options=options, out=run)
    assert modules_blamed(result) == [("1", "defect")], str(result)
    finding = fails_again(run, tmp_path / "repro")["finding"]
    assert finding["op"] == "PRelu"
    # The slopes do not touch the values above zero.
    (expected,), (actual,) = (
        np.load(tmp_path / f"repro/{name}.npz").values() for name in ("expected", "actual")
    )
    np.testing.assert_allclose(actual[expected > 0], expected[expected > 0], atol=0.1)


def test_what_is_missing_or_unknown_is_named(monkeypatch):
    with pytest.raises(layerdiff.InputError, match="precision is one of fp16, int8, w8a16"):
        layerdiff.check(Small(), "executorch:qnn", picture(), options={"precision": "int3"})
    monkeypatch.delenv("QNN_SDK_ROOT")
    with pytest.raises(layerdiff.InputError, match="needs Qualcomm's SDK"):
        layerdiff.check(Small(), "executorch:qnn", picture())


class Interrupted(torch.nn.Module):
    """The backend does not take `erf`, so there is a partition on each side of it."""

    def __init__(self):
        super().__init__()
        self.before, self.after = Small(), Small()
        self.after.conv, self.after.head = torch.nn.Conv2d(8, 8, 3), torch.nn.Linear(2, 4)

    def forward(self, x):
        return self.after(self.before(x).erf())


def test_each_partition_is_tapped():
    faulty = Interrupted().eval()
    faulty.after.mix.weight.data *= 1.5
    result = layerdiff.check(Interrupted(), "executorch:qnn", picture(), target_model=faulty)
    assert result.to_dict()["environment"]["delegates"] == 2
    assert modules_blamed(result) == [("after.mix", "conversion")], str(result)
