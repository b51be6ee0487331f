"""The files that users make of a module."""

import copy

import numpy as np
import onnx
import onnx.reference
import pytest

import layerdiff

torch = pytest.importorskip("torch")
from modules import mlp, modules_blamed, rows  # noqa: E402
from pytorch_forms import onnx_file, pt2_file  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_pt2_file_is_a_model_on_the_command_line(cli, tmp_path):
    faulty = mlp()
    faulty[2].bias.data.zero_()
    pt2_file(mlp(), (rows(),), tmp_path)
    pt2_file(faulty, (rows(),), tmp_path, "faulty")
    np.save(tmp_path / "rows.npy", rows().numpy())
    done = cli("check model.pt2 --target onnxruntime --target-model faulty.pt2 --inputs rows.npy")
    assert done.returncode == 1 and "source: 2 (Linear)" in done.stdout
    assert layerdiff.check(tmp_path / "model.pt2").verdict == "match"


def test_what_has_no_graph_for_us_is_refused_by_name(tmp_path):
    traced = torch.jit.trace(mlp(), rows())
    traced.save(tmp_path / "traced.pt")
    torch.save(mlp().state_dict(), tmp_path / "weights.pth")
    (tmp_path / "short.pt2").write_bytes(pt2_file(mlp(), (rows(),), tmp_path).read_bytes()[:900])
    refusals = {
        traced: "is TorchScript.*torch.export.save",
        tmp_path / "traced.pt": "traced.pt is TorchScript",
        tmp_path / "weights.pth": "is a checkpoint",
        tmp_path / "short.pt2": "not a whole .pt2 file",
    }
    for model, message in refusals.items():
        with pytest.raises(layerdiff.InputError, match=message):
            layerdiff.check(model, inputs=rows())


class Attention(torch.nn.Module):
    def __init__(self, axis=-1):
        super().__init__()
        torch.manual_seed(0)
        self.before = torch.nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True)
        self.qkv, self.out = torch.nn.Linear(16, 48), torch.nn.Linear(16, 16)
        self.softmax = torch.nn.Softmax(axis)

    def forward(self, x, bias):
        h = self.before(x)
        q, k, v = (part.view(1, 6, 2, 8).transpose(1, 2) for part in self.qkv(h).chunk(3, -1))
        mixed = self.softmax(q @ k.transpose(2, 3) + bias) @ v
        return h + self.out(mixed.transpose(1, 2).reshape(1, 6, 16))


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("axis", [-1, -2])
def test_a_module_is_paired_with_its_own_onnx_file(tmp_path, dynamo, axis):
    """The file has other input names, and the sample gives its keywords in another order."""
    module = Attention().eval()
    x, bias = torch.randn(1, 6, 16), torch.randn(6, 6)
    file = onnx_file(Attention(axis).eval(), (x, bias), tmp_path, dynamo)
    result = layerdiff.check(module, "onnxruntime", {"bias": bias, "x": x}, target_model=file)
    assert modules_blamed(result) == ([] if axis == -1 else [("softmax", "conversion")])
    assert result.verdict == ("match" if axis == -1 else "divergent")


def test_a_file_for_other_inputs_is_refused(tmp_path):
    file = onnx_file(mlp(), (rows()[:3],), tmp_path, dynamo=False)
    with pytest.raises(layerdiff.InputError, match=r"takes 'in0' \(float32\[3,32\]\)"):
        layerdiff.check(mlp(), "onnxruntime", rows(), target_model=file)


def test_a_backend_gets_what_the_exporter_makes_by_default(tmp_path):
    torch.manual_seed(0)
    layers = torch.nn.Conv1d(1, 8, 10, 5, bias=False), torch.nn.GroupNorm(8, 8), torch.nn.GELU()
    module, x = torch.nn.Sequential(*layers).eval(), torch.randn(1, 1, 200)
    given = []

    class Evaluator(layerdiff.Backend):
        def run(self, model, inputs, taps, sink):
            given.append(copy.deepcopy(model))
            results = onnx.reference.ReferenceEvaluator(model).run(taps, inputs)
            for name, array in zip(taps, results, strict=True):
                sink(name, array)

    assert layerdiff.check(module, Evaluator(), x).verdict == "match"
    own = onnx.load(onnx_file(module, (x,), tmp_path))
    assert [n.op_type for n in given[0].graph.node] == [n.op_type for n in own.graph.node]
    assert given[0].opset_import == own.opset_import


def test_a_module_runs_on_the_htp_if_its_file_does():
    pytest.importorskip("onnxruntime_qnn")
    torch.manual_seed(0)
    layers = torch.nn.Conv1d(1, 32, 10, 5, bias=False), torch.nn.GroupNorm(32, 32), torch.nn.GELU()
    result = layerdiff.check(torch.nn.Sequential(*layers), "qnn:htp", torch.randn(1, 1, 640))
    assert result.verdict == "match", str(result)
