"""ExecuTorch's Qualcomm backend, on the HTP emulator."""

import pytest

import layerdiff

pytest.importorskip("executorch")
pytest.importorskip("onnxruntime_qnn")
import torch

import htp_sdk
from modules import line_of, modules_blamed, picture
from pytorch_forms import for_htp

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
