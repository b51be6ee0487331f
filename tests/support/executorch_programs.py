"""The program that tests/data/etdump was recorded on."""

import math

import numpy as np
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

import paths

DATA = paths.DATA / "etdump"


class Mixed(torch.nn.Module):
    """XNNPACK takes its ends but not its middle. Its weights are the same on every machine."""

    def __init__(self):
        super().__init__()
        self.conv, self.head = torch.nn.Conv2d(3, 4, 3), torch.nn.Linear(6, 5)
        for parameter in self.parameters():
            parameter.data = wave(*parameter.shape) / 3

    def forward(self, x):
        y = torch.cumsum(self.conv(x).relu(), 1)
        return self.head(torch.erf(y / 4)), y.topk(2, 1)[0]


def wave(*shape, phase=0):
    return torch.from_numpy(
        np.float32(np.sin(np.arange(math.prod(shape)) ** 2 + phase)).reshape(shape)
    )


SAMPLES = [wave(1, 3, 8, 8, phase=phase) for phase in (1, 2)]


def lower(programs, record):
    program = to_edge_transform_and_lower(
        programs, partitioner=[XnnpackPartitioner()], generate_etrecord=True
    ).to_executorch()
    program.get_etrecord().save(str(record))
    return program
