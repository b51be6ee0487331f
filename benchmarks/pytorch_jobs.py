"""What users do with trained PyTorch models. Each job is run healthy, and with one fault.

A job takes a folder and whether to plant its fault. It returns the arguments of `layerdiff.check`,
and a pattern for the modules that have the fault. Slow targets get a model's first blocks only.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

import pytorch_forms as forms
import pytorch_ports as ports
from models import SENTENCES, photograph
from zoo_models import RATE, Downloads

Arguments = dict[str, Any]
Job = Callable[[Path, bool], tuple[Arguments, str]]

MINILM, DISTILGPT2 = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any, mask: Any = None) -> Any:
        return (self.model(x) if mask is None else self.model(x, attention_mask=mask))[0]


def trained(name: str, kind: str = "AutoModel", **config: Any) -> Any:
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32, **config).eval()


def tokens(name: str, sentences: int = 2) -> tuple[Any, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    found = tokenizer(SENTENCES[:sentences], padding=sentences > 1, return_tensors="pt")
    return found["input_ids"], found["attention_mask"]


def picture(size: int) -> tuple[Any]:
    return (torch.from_numpy(photograph(size)).contiguous(),)


def speech(folder: Path, seconds: float) -> Any:
    return torch.from_numpy(Downloads(folder.parent).speech(int(seconds * RATE)))


def changed(module: Any, is_faulty: bool, path: str, change: Callable[[Any], object]) -> Any:
    other = copy.deepcopy(module)
    if is_faulty:
        change(other.get_submodule(path))
    return other


def without_bias(layer: Any) -> None:
    layer.bias.data.zero_()


def louder(layer: Any) -> None:
    layer.weight.data *= 1.3


def setting(name: str, value: Any) -> Callable[[Any], None]:
    return lambda layer: setattr(layer, name, value)


def job(model: Any, target: Any, inputs: Any, **keywords: Any) -> Arguments:
    return {"model": model, "target": target, "inputs": inputs, **keywords}


def resnet() -> Any:
    return FirstOutput(trained("microsoft/resnet-18", "AutoModelForImageClassification")).eval()


def dinov2() -> Any:
    return FirstOutput(trained("facebook/dinov2-small", num_hidden_layers=2)).eval()


def whisper(folder: Path, layers: int) -> tuple[Any, tuple[Any]]:
    name = "openai/whisper-tiny"
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    features = extractor(speech(folder, 4).numpy(), sampling_rate=RATE, return_tensors="pt")
    encoder = trained(name, encoder_layers=layers).encoder
    return FirstOutput(encoder).eval(), (features.input_features,)


def vit(layers: int) -> Any:
    kind = "AutoModelForImageClassification"
    return FirstOutput(
        trained("google/vit-base-patch16-224", kind, num_hidden_layers=layers)
    ).eval()


def last_named(module: Any, kind: type, ending: str = "") -> str:
    paths: list[str] = [path for path, part in module.named_modules() if isinstance(part, kind)]
    return [path for path in paths if path.endswith(ending)][-1]


def widest_linear(module: Any) -> str:
    """The last of those that read the most channels: the end of the last feed-forward block."""
    layers = [(p, x) for p, x in module.named_modules() if isinstance(x, torch.nn.Linear)]
    return str(max(reversed(layers), key=lambda entry: entry[1].in_features)[0])


def resnet_legacy_onnx(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, x, path = resnet(), picture(224), "model.resnet.encoder.stages.2.layers.0.layer.1"
    shipped = changed(module, is_faulty, f"{path}.normalization", setting("eps", 0.01))
    file = forms.onnx_file(shipped, x, folder, dynamo=False)
    return job(module, "onnxruntime", x, target_model=file), path


def resnet_xnnpack_int8(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, x, path = resnet(), picture(224), "model.resnet.encoder.stages.1.layers.1.layer.0"
    small = forms.for_xnnpack(changed(module, is_faulty, f"{path}.normalization", without_bias), x)
    return job(module, "executorch:xnnpack", x, target_model=small), path


def resnet_inductor(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    options = {"cpp.inject_relu_bug_TESTING_ONLY": "accuracy"} if is_faulty else {}
    return job(resnet(), "torch:inductor", picture(128), options=options), "*activation"


def resnet_qnn_int8(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, x, path = resnet(), picture(64), "model.resnet.encoder.stages.0.layers.1.layer.0"
    shipped = changed(module, is_faulty, f"{path}.convolution", louder)
    return job(
        module, "executorch:qnn", x, target_model=forms.for_htp(shipped, x, "use_8a8w")
    ), path


def minilm_onnx(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, x = FirstOutput(trained(MINILM)).eval(), tokens(MINILM)
    path = "model.encoder.layer.2.intermediate"
    shipped = changed(module, is_faulty, path, setting("intermediate_act_fn", torch.nn.ReLU()))
    return job(module, "onnxruntime", x, target_model=forms.onnx_file(shipped, x, folder)), path


def minilm_torchao_dynamic(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, path = trained(MINILM), "encoder.layer.4.attention.self.key"
    small = forms.by_torchao(module, "dynamic")
    if is_faulty:
        small.get_submodule(path).weight.scale.mul_(2)
    return job(module, small, tokens(MINILM)), path


def minilm_eager_dynamic(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, path = trained(MINILM), "encoder.layer.1.intermediate.dense"
    small = torch.ao.quantization.quantize_dynamic(changed(module, is_faulty, path, without_bias))
    return job(module, small, tokens(MINILM)), path


def minilm_pte(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, x = FirstOutput(trained(MINILM, num_hidden_layers=2)).eval(), tokens(MINILM)
    path = "model.encoder.layer.0.output.dense"
    file = forms.pte_file(changed(module, is_faulty, path, louder), x, folder)
    return job(module, "executorch", x, target_model=file), path


def distilgpt2_steps_half(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, path = trained(DISTILGPT2, "AutoModelForCausalLM", n_layer=3), "transformer.h.1.ln_2"
    half = changed(module, is_faulty, path, setting("eps", 1.0)).half()
    return job(module, half, tokens(DISTILGPT2, 1), steps=3), path


def distilgpt2_port(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module = trained(DISTILGPT2, use_cache=False)
    port = changed(ports.Gpt2(module), is_faulty, "blocks.2", setting("scale", 1.0))
    return job(module, port, tokens(DISTILGPT2, 1)[0]), "h.2.attn"


def dinov2_xnnpack_int8(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, x = dinov2(), picture(112)
    path = widest_linear(module)
    small = forms.for_xnnpack(changed(module, is_faulty, path, louder), x)
    return job(module, "executorch:xnnpack", x, target_model=small), path


def dinov2_compiled_bf16(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, backend = dinov2(), forms.with_relu_for_gelu if is_faulty else "inductor"
    compiled = torch.compile(copy.deepcopy(module).bfloat16(), backend=backend)
    return job(module, compiled, picture(112)), "*mlp.act*"


def whisper_onnxruntime(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    (module, x), path = whisper(folder, 1), "model.layers.0.self_attn.v_proj"
    shipped = changed(module, is_faulty, path, without_bias) if is_faulty else None
    return job(module, "onnxruntime", x, target_model=shipped), path


class UntilSilence(FirstOutput):
    """Does not export, since it branches on its data."""

    def forward(self, x: Any, mask: Any = None) -> Any:
        return super().forward(x if x.max() > 0 else torch.zeros_like(x))


def whisper_unexportable_half(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    (encoder, x), path = whisper(folder, 1), "model.layers.0.fc1"
    module = UntilSilence(encoder.model)
    return job(module, changed(module, is_faulty, path, without_bias).half(), x), path


def smollm2_port(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module = trained(SMOLLM2, num_hidden_layers=4, use_cache=False)
    port = ports.Llama(module)
    for block in port.blocks:
        block.interleaves = is_faulty
    return job(module, port, tokens(SMOLLM2, 1)[0]), "layers.?.self_attn"


def smollm2_steps_int4(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module = trained(SMOLLM2, "AutoModelForCausalLM", num_hidden_layers=3)
    path = "model.layers.1.mlp.up_proj"
    small = forms.by_torchao(changed(module, is_faulty, path, louder), "int4")
    return job(module, small, tokens(SMOLLM2, 1), steps=2), path


def wav2vec2_htp(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module = FirstOutput(trained("facebook/wav2vec2-base-960h", num_hidden_layers=1)).eval()
    path = widest_linear(module)
    shipped = changed(module, is_faulty, path, without_bias) if is_faulty else None
    return job(module, "qnn:htp", (speech(folder, 1)[None, -2000:],), target_model=shipped), path


def vit_qnn_16_bits(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, x = vit(1), picture(224)
    path = widest_linear(module)
    small = forms.for_htp(changed(module, is_faulty, path, louder), x, "use_16a8w")
    return job(module, "executorch:qnn", x, target_model=small), path


def vit_legacy_onnx(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, x = vit(3), picture(224)
    path = last_named(module, torch.nn.LayerNorm, "1.layernorm_after")
    file = forms.onnx_file(changed(module, is_faulty, path, setting("eps", 0.1)), x, folder, False)
    return job(module, "onnxruntime", x, target_model=file), path


def distilbert(layers: int) -> Any:
    return FirstOutput(trained(SST2, "AutoModelForSequenceClassification", n_layers=layers)).eval()


def distilbert_xnnpack_dynamic(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    """Only its blocks, since XNNPACK's quantiser fails on the integers of its attention mask."""
    whole, path = distilbert(2).model.distilbert, "model.layer.0.ffn.lin1"
    module, x = FirstOutput(whole.transformer), (whole.embeddings(tokens(SST2, 1)[0]).detach(),)
    small = forms.for_xnnpack(changed(module, is_faulty, path, without_bias), x, dynamic=True)
    return job(module, "executorch:xnnpack", x, target_model=small), path


def distilbert_pt2_openvino(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, x, path = distilbert(3), tokens(SST2), "model.distilbert.transformer.layer.1.ffn"
    shipped = changed(module, is_faulty, path, setting("activation", torch.nn.SiLU()))
    other = forms.pt2_file(shipped, x, folder, "other") if is_faulty else None
    return job(forms.pt2_file(module, x, folder), "openvino", None, target_model=other), path


def t5_compiled(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    name = "google-t5/t5-small"
    module = trained(name, "T5EncoderModel", num_layers=2)
    options = {"cpp.inject_relu_bug_TESTING_ONLY": "accuracy"} if is_faulty else {}
    return job(module, torch.compile(module, options=options), tokens(name)), "*DenseReluDense.act"


TUNED_ON: list[Job] = [
    *(resnet_legacy_onnx, resnet_xnnpack_int8, resnet_inductor, resnet_qnn_int8),
    *(minilm_onnx, minilm_torchao_dynamic, minilm_eager_dynamic, minilm_pte),
    *(distilgpt2_steps_half, distilgpt2_port, dinov2_xnnpack_int8, dinov2_compiled_bf16),
    *(whisper_onnxruntime, whisper_unexportable_half),
]
HELD_OUT: list[Job] = [
    *(smollm2_port, smollm2_steps_int4, wav2vec2_htp, vit_qnn_16_bits, vit_legacy_onnx),
    *(distilbert_xnnpack_dynamic, distilbert_pt2_openvino, t5_compiled),
]
