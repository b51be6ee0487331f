import copy
import subprocess
import sys

import pytest

import layerdiff

torch = pytest.importorskip("torch")
from modules import Block, Net, line_of, modules_blamed, picture  # noqa: E402


def test_importing_layerdiff_and_checking_onnx_leave_torch_alone(cli, tmp_path):
    code = "import layerdiff, sys; layerdiff.check('model.onnx', 'good.npz', 'x.npz')"
    code += "; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    "inputs",
    [
        picture(),
        {"x": picture().numpy(), "scale": 3.0},
        ((picture(),), {"scale": 3.0}),
        [(picture(), 3.0), (picture(16), 3.0)],
        iter([picture(), picture(seed=1)]),
    ],
)
def test_each_form_of_inputs_matches_and_leaves_the_module_as_it_was(inputs):
    module = Net()
    before = copy.deepcopy(module.state_dict())
    result = layerdiff.check(module, "onnxruntime", inputs)
    assert result.verdict == "match"
    assert [output.name for output in result.outputs] == ["logits", "features"]
    assert module.training and module.block.norm.training
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_layers_carry_their_module_and_line(tmp_path):
    module, faulty = Net(), Net()
    faulty.block.conv.bias.data.zero_()
    result = layerdiff.check(module, faulty, picture())
    assert modules_blamed(result) == [("block.conv", "defect")] * 2
    line = line_of(Block.forward, "self.conv")
    source = {
        "module": "block.conv",
        "class": "Conv2d",
        "file": sys.modules["modules"].__file__,
        "line": line,
    }
    assert result.to_dict()["first_divergent"]["source"] == source
    assert result.first_divergent.cause.id == "missing_bias"
    result.save_html(tmp_path / "report.html")
    assert f"modules.py:{line}" in str(result)
    assert f"modules.py:{line}" in (tmp_path / "report.html").read_text()


def test_a_source_never_points_into_torch():
    (layer,) = layerdiff.check(torch.nn.Sequential(torch.nn.Tanh()), "reference", picture()).layers
    assert (layer.source.module, layer.source.file) == ("0", None)


def test_an_exported_program_and_a_method_are_models_too():
    module = Net().eval()
    result = layerdiff.check(torch.export.export(module, (picture(),), {"scale": 3}))
    assert result.verdict == "match"
    assert result.layers[0].source.module == "stem"
    assert layerdiff.check(module.features, "sim:fp16", picture()).verdict == "match"


def test_a_hugging_face_model_matches():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_layer=1, n_embd=32, n_head=2, vocab_size=50)
    inputs = {
        "input_ids": torch.randint(50, (2, 6)),
        "attention_mask": torch.ones(2, 6, dtype=torch.long),
    }
    result = layerdiff.check(transformers.GPT2LMHeadModel(config), "onnxruntime", inputs)
    assert result.verdict == "match"
    assert result.outputs[0].name == "logits"


class Branching(torch.nn.Module):
    def __init__(self, when_exported):
        super().__init__()
        self.when_exported = when_exported

    def forward(self, x):
        return self.when_exported(x) if torch.compiler.is_exporting() else x * 1.5


@pytest.mark.parametrize("when_exported", [torch.tanh, lambda x: x])
def test_an_export_that_differs_is_blamed_before_any_backend(when_exported):
    class Unreachable(layerdiff.Backend):
        def run(self, *_):
            pytest.fail("the target was run")

    module = Net()
    module.block.norm = Branching(when_exported)
    result = layerdiff.check(module, Unreachable(), picture())
    assert modules_blamed(result) == [("block.norm", "conversion")] * 2
    assert "eager PyTorch" in result.first_divergent.summary


class Autocast(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return self.inner(x)


def fused():
    return torch.ao.quantization.fuse_modules(Net().eval(), ["block.conv", "block.norm"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("target", "options", "precision"),
    [
        (lambda: Net().half(), {}, "fp16"),
        (lambda: Autocast(Net()), {}, "bf16"),
        (lambda: "torch", {"dtype": "bf16"}, "bf16"),
        (lambda: "torch", {"autocast": "bf16"}, "bf16"),
        (lambda: torch.ao.quantization.quantize_dynamic(Net()), {}, "int8"),
        (fused, {}, "fp32"),
        pytest.param(
            lambda: "torch",
            {"device": "cuda", "dtype": "fp16"},
            "fp16",
            marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"),
        ),
    ],
)
def test_a_module_matches_its_other_forms(target, options, precision):
    result = layerdiff.check(Net(), target(), picture(), options=options)
    assert result.verdict == "match"
    assert result.to_dict()["precision"]["format"] == precision
    assert {"stem", "block.act", "head"} <= {
        layer.source.module for layer in result.layers if layer.own
    }


def test_a_submodule_that_overflows_in_half_is_named():
    module = Net()
    module.stem.weight.data *= 300
    module.block.conv.weight.data *= 1000
    result = layerdiff.check(module, copy.deepcopy(module).half(), picture())
    assert modules_blamed(result) == [("block.conv", "precision")]
    assert result.first_divergent.cause.id == "overflow"


@pytest.mark.parametrize("path", ["block.act", "keep", "head"])
def test_a_hook_that_spoils_a_submodule_is_named(path):
    faulty = Net().half()
    faulty.get_submodule(path).register_forward_hook(lambda _m, _x, y: y * 1.1)
    assert {module for module, _ in modules_blamed(layerdiff.check(Net(), faulty, picture()))} == {
        path
    }


def test_assert_match_fails_with_the_verdict():
    faulty = Net()
    assert layerdiff.assert_match(Net(), faulty, picture()).verdict == "match"
    faulty.head.weight.data *= 2
    with pytest.raises(AssertionError, match=r"^DIVERGENT  first at head/linear"):
        layerdiff.assert_match(Net(), faulty, picture())


def test_what_cannot_be_exported_or_called_gets_a_message():
    class Deciding(torch.nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    with pytest.raises(layerdiff.InputError, match="cannot export the module"):
        layerdiff.check(Deciding(), inputs=picture())
    with pytest.raises(layerdiff.InputError, match="needs its inputs"):
        layerdiff.check(Net())


class Average(torch.nn.Module):
    def __init__(self, decay):
        super().__init__()
        self.decay = decay
        self.register_buffer("mean", torch.zeros(4, 8))

    def forward(self, x):
        centred = x - self.mean
        self.mean.mul_(self.decay).add_(x * (1 - self.decay))
        return centred


class Twice(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, first, second):
        return self.inner(first), self.inner(second)


def test_a_fault_in_the_state_takes_a_second_call():
    x = torch.linspace(-1, 1, 32).reshape(4, 8)
    (note,) = layerdiff.check(Average(0.9), Average(0.5), x).to_dict()["notes"]
    assert "buffer mean is not checked" in note
    assert layerdiff.check(Twice(Average(0.9)), Twice(Average(0.9)), (x, -x)).verdict == "match"
    result = layerdiff.check(Twice(Average(0.9)), Twice(Average(0.5)), (x, -x))
    assert modules_blamed(result) == [("inner", "defect")]
