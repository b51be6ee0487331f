"""A second set of held-out jobs, on six further models. They are written as in pytorch_jobs.py."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import torch

import pytorch_forms as forms
from pytorch_jobs import (
    Arguments,
    FirstOutput,
    Job,
    changed,
    job,
    louder,
    picture,
    setting,
    tokens,
    trained,
    widest_linear,
    without_bias,
)

MPNET, ROBERTA = "sentence-transformers/all-mpnet-base-v2", "FacebookAI/roberta-base"
FLAN, E5 = "google/flan-t5-small", "intfloat/e5-small-v2"


def swin() -> Any:
    """Its first stage, which has a plain and a shifted window."""
    name = "microsoft/swin-tiny-patch4-window7-224"
    whole = trained(name)
    whole.encoder.layers = whole.encoder.layers[:1]
    whole.layernorm, whole.pooler = torch.nn.Identity(), None
    return FirstOutput(whole).eval()


def text_encoder(name: str, layers: int) -> tuple[Any, tuple[Any, Any]]:
    model = trained(name, num_hidden_layers=layers, add_pooling_layer=False)
    return FirstOutput(model).eval(), tokens(name)


class Translator(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.model = trained(FLAN, num_layers=2, num_decoder_layers=2, use_cache=False)

    def forward(self, ids: Any, mask: Any) -> Any:
        return self.model(ids, attention_mask=mask, decoder_input_ids=ids[:, :4])[0]


def bottlenecks() -> Any:
    """The first stage of ResNet-50."""
    whole = trained("microsoft/resnet-50")
    whole.encoder.stages = whole.encoder.stages[:1]
    return FirstOutput(whole).eval()


def swin_onnx(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, x, path = swin(), picture(112), "model.encoder.layers.0.blocks.1.layernorm_after"
    shipped = changed(module, is_faulty, path, without_bias)
    return job(module, "onnxruntime", x, target_model=forms.onnx_file(shipped, x, folder)), path


def swin_pte(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, x, path = swin(), picture(112), "model.encoder.layers.0.downsample.norm"
    file = forms.pte_file(changed(module, is_faulty, path, louder), x, folder)
    return job(module, "executorch", x, target_model=file), path


def swin_qnn_fp16(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, x, path = swin(), picture(56), "model.embeddings.patch_embeddings.projection"
    shipped = changed(module, is_faulty, path, without_bias) if is_faulty else None
    return job(module, "executorch:qnn", x, target_model=shipped), path


def mpnet_legacy_onnx_openvino(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    (module, x), path = text_encoder(MPNET, 2), "model.encoder.layer.1.attention.attn.q"
    file = forms.onnx_file(changed(module, is_faulty, path, louder), x, folder, dynamo=False)
    return job(module, "openvino", x, target_model=file), path


def mpnet_torchao_int8(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    (module, x), path = text_encoder(MPNET, 3), "model.encoder.layer.1.attention.attn.o"
    small = forms.by_torchao(changed(module, is_faulty, path, without_bias), "int8")
    return job(module, small, x), path


def roberta_compiled_autocast(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    (module, x), backend = text_encoder(ROBERTA, 2), forms.with_relu_for_gelu
    compiled = torch.compile(copy.deepcopy(module), backend=backend if is_faulty else "inductor")
    return job(module, compiled, x, options={"autocast": "bf16"}), "*intermediate_act_fn"


def roberta_xnnpack_dynamic(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    whole, (ids, _) = trained(ROBERTA, num_hidden_layers=2), tokens(ROBERTA, 1)
    module, x = FirstOutput(whole.encoder).eval(), (whole.embeddings(ids).detach(),)
    path = "model.layer.1.attention.self.value"
    small = forms.for_xnnpack(changed(module, is_faulty, path, louder), x, dynamic=True)
    return job(module, "executorch:xnnpack", x, target_model=small), path


def flan_bf16_copy(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, path = Translator().eval(), "model.decoder.block.1.layer.2.DenseReluDense"
    shipped = changed(module, is_faulty, path, setting("act", torch.nn.ReLU())).bfloat16()
    return job(module, shipped, tokens(FLAN)), path


def flan_onnx(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, x = Translator().eval(), tokens(FLAN)
    path = "model.decoder.block.0.layer.1.EncDecAttention.k"
    file = forms.onnx_file(changed(module, is_faulty, path, louder), x, folder)
    return job(module, "onnxruntime", x, target_model=file), path


def resnet50_qnn_int8(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, x, path = bottlenecks(), picture(64), "model.encoder.stages.0.layers.2.layer.0"
    shipped = changed(module, is_faulty, f"{path}.convolution", louder)
    small = forms.for_htp(shipped, x, "use_8a8w")
    return job(module, "executorch:qnn", x, target_model=small), path


def e5_qnn_16_bits(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    (module, x), path = text_encoder(E5, 1), "model.encoder.layer.0.intermediate.dense"
    small = forms.for_htp(changed(module, is_faulty, path, without_bias), x, "use_16a8w")
    return job(module, "executorch:qnn", x, target_model=small), path


def roberta_htp(folder: Path, is_faulty: bool) -> tuple[Arguments, str]:
    module, x = text_encoder(ROBERTA, 1)
    path = widest_linear(module)
    shipped = changed(module, is_faulty, path, louder) if is_faulty else None
    return job(module, "qnn:htp", x, target_model=shipped), path


LATER: list[Job] = [
    *(swin_onnx, swin_pte, swin_qnn_fp16, mpnet_legacy_onnx_openvino, mpnet_torchao_int8),
    *(roberta_compiled_autocast, roberta_xnnpack_dynamic, roberta_htp, flan_bf16_copy, flan_onnx),
    *(resnet50_qnn_int8, e5_qnn_16_bits),
]
