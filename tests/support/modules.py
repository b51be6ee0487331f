"""A small PyTorch model with in-place operators, a module that is called twice, and a dict as result."""

import inspect

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(8, 8, 3, padding=1)
        self.norm = nn.BatchNorm2d(8)
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.conv(x)
        y = self.act(self.norm(y))
        y += x
        return self.act(y)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Conv2d(3, 8, 3)
        self.block = Block()
        self.head = nn.Linear(8, 24)
        self.keep = nn.Identity()

    def features(self, x):
        return self.block(self.block(self.stem(x))).mean((2, 3))

    def forward(self, x, scale=2.0):
        features = self.features(x)
        logits = self.head(self.keep(features))
        return {"logits": logits * scale, "features": features}


def picture(size=12, seed=0):
    return torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(seed))


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(i for i, line in enumerate(lines) if text in line)


def mlp(width=32):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(width, 64), nn.GELU(), nn.Linear(64, 16)).eval()


def rows(width=32):
    return torch.randn(8, width, generator=torch.Generator().manual_seed(1))


def modules_blamed(result):
    return [(finding.source.module, finding.kind) for finding in result.findings]


def tiny_llama(kind="LlamaModel"):
    import transformers

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        num_hidden_layers=2,
        hidden_size=48,
        intermediate_size=64,
        num_attention_heads=4,
        num_key_value_heads=2,
        vocab_size=50,
        initializer_range=0.2,
        use_cache=False,
    )
    return getattr(transformers, kind)(config).eval(), torch.randint(50, (1, 7))
