"""Another module as the target: a port, a quantised copy, or a copy of one that does not export."""

import copy
from collections import OrderedDict

import pytest

import layerdiff

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.ao.quantization import quantize_dynamic  # noqa: E402

import pytorch_ports  # noqa: E402
from modules import mlp, modules_blamed, picture, rows, tiny_llama  # noqa: E402
from pytorch_forms import by_torchao  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_renamed_port_with_another_activation_is_blamed_there():
    module = nn.Sequential(OrderedDict(up=nn.Linear(8, 8), act=nn.SiLU(), head=nn.Linear(8, 4)))
    port = nn.Sequential(OrderedDict(w1=module.up, fn=nn.Tanh(), out=module.head))
    assert modules_blamed(layerdiff.check(module, port, rows(8))) == [("act", "conversion")]


@pytest.mark.parametrize("interleaves", [False, True])
def test_a_port_with_fused_products_and_another_head_layout_is_paired(interleaves):
    pytest.importorskip("transformers")
    module, tokens = tiny_llama()
    port = pytorch_ports.Llama(module)
    port.blocks[0].interleaves = interleaves
    result = layerdiff.check(module, port, tokens)
    assert result.verdict == ("divergent" if interleaves else "match"), str(result)
    assert set(modules_blamed(result)) <= {("layers.0.self_attn", "conversion")}
    assert not any("_proj" in node for finding in result.findings for node in finding.nodes)


def test_a_port_in_half_with_one_more_layer_matches():
    first, act, last = mlp()
    port = nn.Sequential(first, nn.Dropout(), act, last).half()
    result = layerdiff.check(mlp(), port, rows())
    assert (result.verdict, result.to_dict()["precision"]["format"]) == ("match", "fp16")


def test_what_cannot_be_paired_is_reported_as_a_stretch():
    module = nn.Sequential(*mlp(), nn.Tanh(), nn.Linear(16, 16))
    stranger = nn.Sequential(OrderedDict(only=nn.Linear(32, 16)))
    (finding,) = layerdiff.check(module, stranger, rows()).findings
    assert "from 0/linear to 4/output, whose tensors could not be paired" in finding.summary


class Gate(nn.Module):
    """It branches on its data, and leaves PyTorch for a moment."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.b, self.c = nn.Linear(8, 8), nn.Linear(8, 2), nn.Linear(8, 2)

    def forward(self, x):
        h = self.a(x)
        h = h + torch.from_numpy(h.numpy() ** 2)
        return self.b(h) if x.sum() > 0 else self.c(h)


@pytest.mark.parametrize("spoilt", [None, "a", "c"])
def test_a_module_that_does_not_export_is_checked_by_hooks(tmp_path, spoilt):
    half = Gate().half()
    if spoilt:
        half.get_submodule(spoilt).bias.data.zero_()
    result = layerdiff.check(
        Gate(), half, [rows(8).abs(), -rows(8).abs()[:5]], out=tmp_path / "run"
    )
    assert modules_blamed(result) == ([(spoilt, "defect")] if spoilt else [])
    assert result.verdict == ("divergent" if spoilt else "match")
    assert "cannot export" in str(result) and "layerdiff.repro" not in str(result)


class Squares(nn.Module):
    def forward(self, x):
        return x * (x * 300).square().mean(-1, keepdim=True).rsqrt()


def test_an_overflow_between_hooks_is_no_defect():
    module = nn.Sequential(Squares(), Gate())
    result = layerdiff.check(module, copy.deepcopy(module).half(), rows(8))
    assert [layer.name for layer in result.layers if layer.status != "ok"] == ["0/output"]
    assert {finding.kind for finding in result.findings} <= {"precision"}


@pytest.mark.parametrize("gain", [1, 1.1])
def test_a_fault_of_the_onnx_exporter_is_none_of_a_target_that_takes_no_onnx(gain):
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AvgPool2d(2, divisor_override=3), nn.Tanh())
    other = copy.deepcopy(module)
    other[1].register_forward_hook(lambda _module, _x, y: y * gain)
    result = layerdiff.check(module, other, picture())
    assert modules_blamed(result) == ([] if gain == 1 else [("1", "defect")]), str(result)


@pytest.mark.parametrize("kind", ["int8", "int4", "dynamic"])
def test_torchaos_scales_are_read(kind):
    pytest.importorskip("torchao")
    small = by_torchao(mlp(), kind)
    result = layerdiff.check(mlp(), small, rows())
    assert {finding.kind for finding in result.findings} <= {"precision"}
    assert {layer.status for layer in result.layers} <= {"ok", "precision"}
    # With the scales known, a fault far below the noise of quantisation shows.
    small[0].register_forward_hook(lambda _module, _x, y: y * 1.002)
    assert ("0", "defect") in modules_blamed(layerdiff.check(mlp(), small, rows()))


def test_a_wrong_scale_is_the_conversions_fault():
    pytest.importorskip("torchao")
    small = by_torchao(mlp(), "dynamic")
    small[2].weight.scale.mul_(1.2)
    assert modules_blamed(layerdiff.check(mlp(), small, rows())) == [("2", "conversion")]


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        torch.manual_seed(0)
        self.cells, self.head = kind(32, 32), nn.Linear(32, 8)

    def forward(self, x):
        return self.head(self.cells(x)[0])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_layer_whose_scales_are_unknown_does_not_hide_the_others(kind):
    def check(shipped):
        return layerdiff.check(Recurrent(kind), quantize_dynamic(shipped), rows()[:, None])

    healthy = check(Recurrent(kind))
    assert healthy.verdict == "match"
    # Each kernel may then have the noise of 8 bits, which is over 2^-8 of its values.
    assert all(layer.allowance.relative_l2 > 2**-8 for layer in healthy.layers)
    faulty = Recurrent(kind)
    faulty.head.weight.data *= 1.05
    assert modules_blamed(check(faulty)) == [("head", "conversion")]
    faulty = Recurrent(kind)
    faulty.cells.weight_ih_l0.data *= -1
    assert check(faulty).verdict != "match"


class Stubbed(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.enter, self.leave = (
            torch.ao.quantization.QuantStub(),
            torch.ao.quantization.DeQuantStub(),
        )
        self.conv, self.norm, self.act = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()
        self.second, self.sum = nn.Conv2d(8, 8, 1), nn.quantized.FloatFunctional()
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        y = self.act(self.norm(self.conv(self.enter(x))))
        return self.leave(self.sum.add(y, self.second(y)))


@pytest.mark.parametrize("spoil", [False, True])
def test_a_statically_quantised_module_is_judged_by_its_scales(spoil):
    quantization, module = torch.ao.quantization, Stubbed().eval()
    small = quantization.fuse_modules(module, ["conv", "norm", "act"])
    small.second.weight.data *= 1.2 if spoil else 1
    small.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    quantization.prepare(small, inplace=True)(picture())
    result = layerdiff.check(module, quantization.convert(small), picture())
    assert modules_blamed(result) == [("second", "conversion")] * spoil, str(result)
    assert result.verdict == ("divergent" if spoil else "match")


def test_a_causal_model_is_stepped_with_its_cache():
    pytest.importorskip("transformers")
    module, tokens = tiny_llama("LlamaForCausalLM")
    half = copy.deepcopy(module).half()
    healthy = layerdiff.check(module, half, tokens, steps=3)
    assert healthy.verdict == "match" and len(healthy.to_dict()["steps"]) == 3

    def wrong_for_one_token(_module, _x, y):
        return -y if y.shape[1] == 1 else y

    half.model.layers[1].self_attn.k_proj.register_forward_hook(wrong_for_one_token)
    first = layerdiff.check(module, half, {"input_ids": tokens}, steps=2).first_divergent
    assert (first.source.module, first.step) == ("model.layers.1.self_attn.k_proj", 1)
    with pytest.raises(layerdiff.InputError, match="steps=N"):
        layerdiff.check(module.generate, half, tokens)
