import torch
from torch import nn


class Middle(nn.Module):
    def forward(self, x):
        return torch.relu(x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.before = nn.Conv2d(3, 4, 3, padding=1)
        self.middle = Middle()
        self.after = nn.Conv2d(4, 2, 1)

    def forward(self, x):
        return self.after(self.middle(torch.tanh(self.before(x))))


def build():
    torch.manual_seed(0)
    return Net().eval(), (torch.randn(1, 3, 10, 10).to(memory_format=torch.channels_last),)
