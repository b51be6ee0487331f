"""Letting PyTorch compute the operators that its ONNX exporter translates wrongly."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

import torch

from ... import _core
from ...contracts.backend import Arrays
from ...contracts.model_format import OutsideEvaluator
from ..framework import diagnose_export
from .model import ProgramModel
from .program import is_tensor
from .tensors import to_array, to_tensor


def mend_translation(model: ProgramModel, sample: Arrays, outside: OutsideEvaluator) -> None:
    """Replaces the nodes of the model's graph that differ from its program on this sample."""
    # A module's hooks would show only some of the program's tensors.
    run = partial(ProgramModel.run_in_framework, model)
    diagnosis = diagnose_export(
        model.graph, run, sample, _core.Interpreter(outside), _core.Options()
    )
    if diagnosis is None:
        return
    wrong = {finding["tensor"] for finding in json.loads(diagnosis.json())["findings"]}

    text, constants = model.graph.document()
    document, program = json.loads(text), model.program
    names = program.names | {node: name for name, node in program.inputs.items()}
    for entry in document["nodes"]:
        if entry["outputs"][0] not in wrong:
            continue
        node = program.nodes[entry["outputs"][0]]
        if not all(map(is_tensor, node.all_input_nodes)):
            continue
        operands = [x for x in node.all_input_nodes if x in names]
        entry.update(
            op=str(node.target),
            domain="torch",
            inputs=[names[operand] for operand in operands],
            outputs=entry["outputs"][:1],
            attributes={},
            origin=outside.register(partial(_compute, program.weights, node, operands)),
        )
        entry.pop("body", None)
        model.evaluator = model.framework
    model.graph = _core.Graph(
        json.dumps(document), {k: x for k, x in constants.items() if x is not None}
    )


def _compute(weights: dict[Any, Any], node: Any, operands: list[Any], arrays: list[Any]) -> Any:
    values = weights | dict(zip(operands, map(to_tensor, arrays), strict=True))
    args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
    return [to_array(node.target(*args, **kwargs))]
