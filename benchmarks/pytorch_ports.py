"""Two language models written anew, as a user who ports them would: other names, other layouts."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import nn
from torch.nn import functional


def linear(weight: Any, bias: Any = None) -> Any:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None)
    layer.weight.data = weight.detach().contiguous().clone()
    if bias is not None:
        layer.bias.data = bias.detach().clone()
    return layer


def attend(q: Any, k: Any, v: Any, scale: float) -> Any:
    """Causal attention over [batch, token, head, channel]."""
    scores = torch.einsum("bthd,bshd->bhts", q, k) * scale
    is_later = torch.ones(q.shape[1], q.shape[1], dtype=torch.bool).triu(1)
    weights = scores.masked_fill(is_later, -torch.inf).softmax(-1)
    return torch.einsum("bhts,bshd->bthd", weights, v).flatten(2)


class Gpt2Block(nn.Module):  # type: ignore[misc]
    """It splits the fused product of queries, keys and values."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        fused, mlp = block.attn.c_attn, block.mlp
        self.wq, self.wk, self.wv = map(linear, fused.weight.T.chunk(3), fused.bias.chunk(3))
        self.wo, self.up, self.down = (
            linear(layer.weight.T, layer.bias)
            for layer in (block.attn.c_proj, mlp.c_fc, mlp.c_proj)
        )
        self.first, self.second = copy.deepcopy((block.ln_1, block.ln_2))
        self.act = nn.GELU("tanh")
        self.heads, self.scale = block.attn.num_heads, block.attn.head_dim**-0.5

    def forward(self, x: Any) -> Any:
        h = self.first(x)
        q, k, v = (w(h).unflatten(-1, (self.heads, -1)) for w in (self.wq, self.wk, self.wv))
        x = x + self.wo(attend(q, k, v, self.scale))
        return x + self.down(self.act(self.up(self.second(x))))


class Gpt2(nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.tokens, self.places, self.last = copy.deepcopy((model.wte, model.wpe, model.ln_f))
        self.blocks = nn.Sequential(*map(Gpt2Block, model.h))

    def forward(self, input_ids: Any) -> Any:
        x = self.tokens(input_ids) + self.places.weight[: input_ids.shape[1]]
        return self.last(self.blocks(x))


class LlamaBlock(nn.Module):  # type: ignore[misc]
    """It fuses the products of queries, keys and values, and those of the gate."""

    def __init__(self, layer: Any, config: Any) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        parts = (attention.q_proj, attention.k_proj, attention.v_proj)
        self.sizes = [part.out_features for part in parts]
        self.wqkv = linear(torch.cat([part.weight for part in parts]))
        self.w13 = linear(torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight]))
        self.wo, self.w2 = linear(attention.o_proj.weight), linear(mlp.down_proj.weight)
        self.first = rms_norm(layer.input_layernorm)
        self.second = rms_norm(layer.post_attention_layernorm)
        self.width, self.base = attention.head_dim, config.rope_parameters["rope_theta"]
        self.interleaves = False
        """Whether it turns neighbouring channels, for which these weights were not trained."""

    def rotated(self, x: Any) -> Any:
        speeds = self.base ** -(torch.arange(0, self.width, 2) / self.width)
        angles = (torch.arange(x.shape[1])[:, None] * speeds)[:, None]
        a, b = (x[..., ::2], x[..., 1::2]) if self.interleaves else x.chunk(2, -1)
        turned = (a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin())
        return torch.stack(turned, -1).flatten(-2) if self.interleaves else torch.cat(turned, -1)

    def forward(self, x: Any) -> Any:
        parts = self.wqkv(self.first(x)).split(self.sizes, -1)
        q, k, v = (part.unflatten(-1, (-1, self.width)) for part in parts)
        q, k = self.rotated(q), self.rotated(k)
        k, v = (part.repeat_interleave(q.shape[2] // part.shape[2], 2) for part in (k, v))
        x = x + self.wo(attend(q, k, v, self.width**-0.5))
        gate, up = self.w13(self.second(x)).chunk(2, -1)
        return x + self.w2(functional.silu(gate) * up)


def rms_norm(original: Any) -> Any:
    norm = nn.RMSNorm(len(original.weight), original.variance_epsilon)
    norm.weight.data = original.weight.detach().clone()
    return norm


class Llama(nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.tokens, self.last = copy.deepcopy(model.embed_tokens), rms_norm(model.norm)
        self.blocks = nn.Sequential(*(LlamaBlock(layer, model.config) for layer in model.layers))

    def forward(self, input_ids: Any) -> Any:
        return self.last(self.blocks(self.tokens(input_ids)))
