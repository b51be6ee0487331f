"""Times a check on XNNPACK against the user's own export and lowering of the same module.

python benchmarks/pytorch_speed.py
"""

from __future__ import annotations

import tempfile
import time
from pathlib import Path
from typing import Any

import torch

import layerdiff
from pytorch_forms import for_xnnpack, pte_file
from pytorch_jobs import picture, resnet, trained


def report(title: str, module: Any, inputs: tuple[Any, ...], folder: Path) -> None:
    small = for_xnnpack(module, inputs)
    start = time.perf_counter()
    pte_file(small, inputs, folder)
    lowered = time.perf_counter()
    result = layerdiff.check(module, "executorch:xnnpack", inputs, target_model=small)
    own, check = lowered - start, time.perf_counter() - lowered
    print(
        f"{title}: {own:.1f} s to lower, {check:.1f} s to {result.verdict}, {check / own:.1f} times"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        # The first lowering also imports ExecuTorch.
        pte_file(torch.nn.Linear(4, 4), (torch.randn(2, 4),), Path(name))
        dinov2 = trained("facebook/dinov2-small")
        tokens = dinov2.embeddings(*picture(224)).detach()
        report("A block of DINOv2-small", dinov2.encoder.layer[0], (tokens,), Path(name))
        report("ResNet-18", resnet(), picture(224), Path(name))
