"""Cutting the blamed layer out of a framework's program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..contracts.backend import Arrays
from ..contracts.dump import Readers
from ..contracts.steps import Steps

_QUANTISER = "quantized_decomposed.quantize_per_tensor.default"
_DEQUANTISER = "quantized_decomposed.dequantize_per_tensor.default"


def dequantised(whole: Steps, tensor: str) -> str:
    """What a cut returns for the tensor. A delegate takes and gives real numbers, and no codes."""
    readers = (x for x in whole.document["steps"] if tensor in x["reads"])
    return next((x["name"] for x in readers if x["operator"] == _DEQUANTISER), tensor)


def _from_real_numbers(document: dict[str, Any], inputs: dict[str, Any], whole: Steps) -> None:
    """Gives each input of codes its quantiser back, since a delegate learns their scale from it."""
    quantisers = {x["name"]: x for x in whole.document["steps"] if x["operator"] == _QUANTISER}
    for entry in document["inputs"]:
        if step := quantisers.get(entry["name"]):
            _, scale, zero_point, *others = step["arguments"]
            real = f"{entry['name']}.real"
            inputs[real] = (inputs.pop(entry["name"]).astype(np.float32) - zero_point) * scale
            entry.update(name=real, dtype="float32")
            arguments = [{"value": real}, scale, zero_point, *others]
            document["steps"].insert(0, step | {"arguments": arguments, "reads": [real]})


def cut_steps(whole: Steps, known: Readers, outputs: Sequence[str]) -> tuple[Steps, Arrays]:
    """The steps between `outputs` and the `known` tensors above them, and the inputs for those.

    A buffer that the cut reads is still written to, since a runtime treats such a one otherwise.
    """
    document = whole.document
    entries = {
        x["name"]: x for x in (*document["inputs"], *document["steps"], *document["weights"])
    }
    writes = document["writes"]
    needed: set[str] = set()
    pending = list(outputs)
    while pending:
        name = pending.pop()
        if name in needed:
            continue
        needed.add(name)
        if name not in known:
            pending += entries[name].get("reads", ())
        if name in writes:
            pending.append(writes[name])

    inputs = {name: known[name]() for name in entries if name in needed and name in known}

    def as_input(name: str) -> dict[str, Any]:
        kept = {k: v for k, v in entries[name].items() if k in ("dtype", "order", "given_order")}
        return {"name": name, "shape": list(inputs[name].shape), **kept}

    def inside(key: str) -> list[dict[str, Any]]:
        return [x for x in document[key] if x["name"] in needed and x["name"] not in inputs]

    cut = {
        "inputs": list(map(as_input, inputs)),
        "weights": inside("weights"),
        "steps": inside("steps"),
        "writes": {name: value for name, value in writes.items() if name in needed},
        "outputs": list(outputs),
    }
    _from_real_numbers(cut, inputs, whole)
    return Steps(cut, {x["name"]: whole.weights[x["name"]] for x in inside("weights")}), inputs
