import torch
from torch import nn


class Middle(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.ones(6, 8))

    def forward(self, x, at):
        self.cache.index_copy_(0, at, x[:2])
        return x + self.cache


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.before = nn.Linear(8, 8)
        self.middle = Middle()
        self.after = nn.Linear(8, 4)

    def forward(self, x, at):
        return self.after(self.middle(torch.tanh(self.before(x)), at))


def build():
    torch.manual_seed(0)
    return Net().eval(), (
        torch.randn(6, 8),
        torch.tensor([1, 3]),
    )
