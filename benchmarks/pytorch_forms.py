"""The forms in which users ship a module, made with PyTorch's own tools and their defaults."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import torch


def onnx_file(module: Any, inputs: tuple[Any, ...], folder: Path, dynamo: bool = True) -> Path:
    file = folder / "shipped.onnx"
    names = [f"in{position}" for position in range(len(inputs))]
    # With gradients the new exporter fails on attention with a trained bias. Without them the old
    # one fails on PyTorch's fused encoder layer.
    with torch.set_grad_enabled(not dynamo):
        torch.onnx.export(module, inputs, file, input_names=names, dynamo=dynamo, verbose=False)
    return file


def pt2_file(module: Any, inputs: tuple[Any, ...], folder: Path, name: str = "model") -> Path:
    torch.export.save(torch.export.export(module, inputs), folder / f"{name}.pt2")
    return folder / f"{name}.pt2"


def pte_file(module: Any, inputs: tuple[Any, ...], folder: Path, xnnpack: bool = True) -> Path:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    edge = to_edge_transform_and_lower(
        torch.export.export(module, inputs), partitioner=[XnnpackPartitioner()] if xnnpack else []
    )
    (folder / "model.pte").write_bytes(edge.to_executorch().buffer)
    return folder / "model.pte"


def pt2e(module: Any, inputs: tuple[Any, ...], quantiser: Any) -> Any:
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    prepared = prepare_pt2e(torch.export.export(copy.deepcopy(module), inputs).module(), quantiser)
    prepared(*inputs)
    return convert_pt2e(prepared)


def for_xnnpack(module: Any, inputs: tuple[Any, ...], dynamic: bool = False) -> Any:
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack

    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=dynamic)
    return pt2e(module, inputs, xnnpack.XNNPACKQuantizer().set_global(config))


def for_htp(module: Any, inputs: tuple[Any, ...], kind: str) -> Any:
    from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer, QuantDtype

    quantiser = QnnQuantizer()
    quantiser.set_default_quant_config(QuantDtype[kind], is_conv_per_channel=True)
    return pt2e(module, inputs, quantiser)


def by_torchao(module: Any, kind: str) -> Any:
    from torchao import quantization

    configs = {
        "int8": quantization.Int8WeightOnlyConfig(),
        "int4": quantization.IntxWeightOnlyConfig(torch.int4, quantization.PerGroup(32)),
        "dynamic": quantization.Int8DynamicActivationInt8WeightConfig(),
    }
    small = copy.deepcopy(module)
    quantization.quantize_(small, configs[kind])
    return small


def with_relu_for_gelu(graph: Any, inputs: list[Any]) -> Any:
    """A backend for `torch.compile`: Inductor, after a pass with a planted fault."""
    for node in graph.graph.nodes:
        if "gelu" in str(node.target):
            node.target, node.kwargs = torch.relu, {}
    graph.recompile()
    return torch._inductor.compile(graph, inputs)
