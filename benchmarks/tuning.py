"""`layerdiff tune` on an fp16 overflow, beside auto_mixed_precision, and on a loss in int8.

python benchmarks/tuning.py FOLDER, after benchmarks/models.py has filled FOLDER.
"""

from __future__ import annotations

import io
import sys
import tempfile
import time
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
from onnxconverter_common import auto_mixed_precision as peer
from onnxscript.optimizer import optimize

import layerdiff
from stepper import Stepper
from trials import quantise

BUDGET_DB = 35


def ours(title: str, model: onnx.ModelProto, target: Any, samples: Any, **keywords: Any) -> None:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        found = layerdiff.tune(
            model, target, samples, output=Path(folder, "fixed.onnx"), **keywords
        )
    print(
        f"{title}, layerdiff: {found['outcome']}, {len(found['nodes'])} of {found['candidates']} nodes, "
        f"{len(found['formats']) - len(found['nodes'])} raised, "
        f"{found['variants']} variants, {found['target_runs']} runs, {time.monotonic() - start:.0f} s; "
        f"search {found['search']}; held out {found['held_out']}",
        flush=True,
    )


class Fp16(layerdiff.Backend):
    """Simulated: ONNX Runtime a node at a time, so that each fp16 tensor is really rounded."""

    def run(self, model: onnx.ModelProto, inputs: Any, taps: Any, sink: Any) -> None:
        tensors = Stepper(model, "fp32").run(inputs)
        for name in taps:
            sink(name, tensors[name])


def without_round_trips(model: onnx.ModelProto) -> onnx.ModelProto:
    """The peer casts to fp16 and back between its fp32 nodes, and counts on the runtime to drop that."""
    casts = [node for node in model.graph.node if node.op_type == "Cast"]
    wide = {n.output[0]: n.input[0] for n in casts if n.attribute[0].i == onnx.TensorProto.FLOAT16}
    for node in casts:
        if node.attribute[0].i == onnx.TensorProto.FLOAT:
            node.input[0] = wide.get(node.input[0], node.input[0])
    return model


def theirs(title: str, model: onnx.ModelProto, sample: dict[str, Any], stepwise: bool) -> None:
    """A run of the float model is the reference, and does not count."""
    start, blocked, run = time.monotonic(), [], peer.get_tensor_values_using_ort
    convert = peer.float16.convert_float_to_float16

    def converting(*arguments: Any, **keywords: Any) -> Any:
        blocked.append(keywords["node_block_list"])
        return convert(*arguments, **keywords)

    def running(variant: onnx.ModelProto, inputs: Any, *arguments: Any) -> Any:
        if not (stepwise and blocked):
            return run(variant, inputs, *arguments)
        tensors = Stepper(without_round_trips(variant), "fp32").run(inputs)
        return [tensors[value.name] for value in variant.graph.output]

    def within(right: Any, found: Any) -> bool:
        x, y = right[0].astype(np.float64), found[0].astype(np.float64)
        return bool(np.sum((x - y) ** 2) <= 10 ** (-BUDGET_DB / 10) * np.sum(x**2))

    with (
        mock.patch.object(peer.float16, "convert_float_to_float16", converting),
        mock.patch.object(peer, "get_tensor_values_using_ort", running),
        redirect_stdout(io.StringIO()),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        try:
            peer.auto_convert_mixed_precision(model, sample, within, keep_io_types=True)
            outcome = f"{len(blocked[-1])} nodes"
        except Exception as error:
            outcome = f"failed ({str(error)[:200]})"
    print(
        f"{title}, auto_mixed_precision: {outcome}, {len(blocked)} runs, {time.monotonic() - start:.0f} s",
        flush=True,
    )


def samples_of(folder: Path) -> list[dict[str, Any]]:
    return [dict(np.load(file)) for file in sorted(folder.glob("samples/*.npz"))]


def main(folder: Path) -> None:
    # The peer's converter makes an invalid model of the export's idle Cast nodes.
    model, samples = optimize(onnx.load(folder / "t5/model.onnx")), samples_of(folder / "t5")
    for title, target in (("onnxruntime", "onnxruntime"), ("node by node", Fp16())):
        ours(f"t5 fp16 on {title}", model, target, samples)
        ours(f"t5 fp16 on {title}, one sample", model, target, samples[:1])
        theirs(f"t5 fp16 on {title}", model, samples[0], isinstance(target, Fp16))
    model, samples = onnx.load(folder / "resnet50/model.onnx"), samples_of(folder / "resnet50")
    keywords = {"target_model": quantise(model, samples[:2]), "budget": "sqnr_db>=26"}
    ours("resnet50 int8", model, "onnxruntime", samples, **keywords)
    ours("resnet50 int8, raised", model, "onnxruntime", samples, raise_bits=True, **keywords)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
