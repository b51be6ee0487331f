"""Trained PyTorch modules on real runtimes: healthy, and with a planted fault.

python benchmarks/modules.py [TARGET]...
"""

from __future__ import annotations

import copy
import sys
import time
from typing import Any

import torch
import transformers

import layerdiff
from models import SENTENCES, photograph

TARGETS = ["onnxruntime", "openvino", "executorch:xnnpack"]


def resnet() -> tuple[Any, Any, Any, str]:
    """The module, its inputs, a copy with a fault, and where that is."""
    module = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    faulty, path = copy.deepcopy(module), "resnet.encoder.stages.2.layers.1.layer.1.normalization"
    faulty.get_submodule(path).eps = 1e-2
    return module, (torch.from_numpy(photograph(224)),), faulty, path


def distilbert() -> tuple[Any, Any, Any, str]:
    name = "distilbert/distilbert-base-uncased"
    module = transformers.AutoModel.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(SENTENCES, padding=True, return_tensors="pt", return_token_type_ids=False)
    faulty, path = copy.deepcopy(module), "transformer.layer.3.ffn.lin2"
    faulty.get_submodule(path).bias.data.zero_()
    return module, inputs, faulty, path


if __name__ == "__main__":
    for build in (distilbert, resnet):
        module, inputs, faulty, path = build()
        for target in sys.argv[1:] or TARGETS:
            for title, converted in (("healthy", None), (f"fault in {path}", faulty)):
                start = time.perf_counter()
                result = layerdiff.check(module, target, inputs, target_model=converted)
                print(f"{build.__name__} on {target}, {title}, {time.perf_counter() - start:.0f} s")
                print(str(result).partition("\n\n")[0], end="\n\n", flush=True)
