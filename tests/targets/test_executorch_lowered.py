"""What users lower themselves, what has state, and reproducers."""

import runpy

import numpy as np
import pytest

import layerdiff

pytest.importorskip("executorch")
import torch

from modules import mlp, modules_blamed, picture, rows
from paths import DATA
from pytorch_forms import for_xnnpack, pt2_file, pte_file
from reproducing import fails_again

pytestmark = pytest.mark.filterwarnings("ignore")


def convolutions():
    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.Tanh(), nn.Conv2d(8, 4, 1)
    return nn.Sequential(*layers).eval()


@pytest.mark.parametrize("xnnpack", [False, True])
def test_a_fault_in_a_pte_file_is_found_inside_it(tmp_path, xnnpack):
    faulty = convolutions()
    faulty[2].weight.data.neg_()
    file = pte_file(faulty, (picture(),), tmp_path, xnnpack)
    result = layerdiff.check(convolutions(), "executorch", picture(), target_model=file)
    assert [module for module, _ in modules_blamed(result)] == ["2"]


def test_a_quantised_pte_file_matches_on_the_command_line(cli, tmp_path):
    x = (picture(),)
    pt2_file(convolutions(), x, tmp_path)
    pte_file(for_xnnpack(convolutions(), x), x, tmp_path)
    np.save(tmp_path / "picture.npy", x[0].numpy())
    done = cli("check model.pt2 --target executorch --target-model model.pte --inputs picture.npy")
    assert done.returncode == 0 and "judged as int8" in done.stdout, done.stdout
    with pytest.raises(layerdiff.InputError, match="can only be the target model"):
        layerdiff.check(tmp_path / "model.pte")
    with pytest.raises(layerdiff.InputError, match="the target executorch runs it"):
        layerdiff.check(tmp_path / "model.pt2", target_model=tmp_path / "model.pte")


def test_dynamic_quantisation_matches_on_xnnpack():
    small = for_xnnpack(mlp(), (rows(),), dynamic=True)
    result = layerdiff.check(mlp(), "executorch:xnnpack", rows(), target_model=small)
    assert result.verdict == "match", str(result)
    assert len(result.layers) == 3


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = mlp()
        self.register_buffer("total", torch.zeros(8, 16))

    def forward(self, x):
        return self.total.add_(self.layers(x)) * 2


def test_each_sample_starts_from_the_modules_state():
    module = Counter()
    result = layerdiff.check(module, "executorch:xnnpack", [rows(), -rows()])
    assert result.verdict == "match", str(result)
    assert not module.total.any()


def test_the_reproducer_of_a_lost_buffer_fails_again(tmp_path):
    case = DATA / "field_pytorch/executorch-mutable-buffer/module.py"
    module, inputs = runpy.run_path(str(case))["build"]()
    result = layerdiff.check(module, "executorch:portable", inputs, out=tmp_path / "run")
    assert "InitializedMutableBufferPass" in str(result)
    manifest = fails_again(tmp_path / "run", tmp_path / "repro")
    assert all(node.startswith("middle/") for node in manifest["nodes"])
