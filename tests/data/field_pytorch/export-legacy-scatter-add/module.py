import torch
from torch import nn


class Middle(nn.Module):
    def forward(self, x, group):
        index = group.unsqueeze(1).expand_as(x)
        return torch.zeros(3, 8).scatter_add(0, index, x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.before = nn.Linear(8, 8)
        self.middle = Middle()
        self.after = nn.Linear(8, 4)

    def forward(self, x, group):
        return self.after(self.middle(torch.tanh(self.before(x)), group))


def build():
    torch.manual_seed(0)
    return Net().eval(), (
        torch.randn(6, 8),
        torch.tensor([0, 0, 1, 2, 2, 2]),
    )
