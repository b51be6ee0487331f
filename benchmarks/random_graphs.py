"""Seeded random graphs on real runtimes. Each `defect` is held against float64.

    python benchmarks/random_graphs.py FOLDER [--graphs 2000] [--target onnxruntime openvino]

A defect is confirmed if the runtime, run directly, gives the blamed tensor much further from
onnx.reference in float64 than rounding each result to float32 explains. Any other defect is layerdiff's mistake.
The outcomes go to FOLDER/TARGET.jsonl, and graphs that are in it already are skipped. The model and
the summary of each graph that does not match are kept beside it.
"""

from __future__ import annotations

import argparse
import json
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

import layerdiff
from apart import apart
from direct import Feeds, Outputs, on_onnxruntime, on_openvino, showing, sqnr
from graph_maker import random_graph

TARGETS = ("onnxruntime", "openvino")
BUDGET = 80  # In dB, that of fp32.
MARGIN = 30  # In dB. Chosen: 30 times the error of float32 is no matter of the order of sums.
ROUNDING = 2**-24
GRAPHS_PER_PROCESS, SECONDS_PER_PROCESS = 100, 900

MATCH, TRUE_BUG, FALSE_DEFECT = "match", "true bug", "false defect"
FALSE_MATCH, PRECISION, INCONCLUSIVE = "false match", "precision", "inconclusive"
REFUSED, RUNTIME_CRASH, CRASH = "refused by the runtime", "crash of the runtime", "crash"


def backend(target: str) -> layerdiff.Backend:
    """In this process, which saves starting one for each graph."""
    from layerdiff.targets.onnxruntime.backend import OnnxRuntime
    from layerdiff.targets.openvino.backend import OpenVino

    class ProfiledOnnxRuntime(OnnxRuntime, profile="onnxruntime", optimising=True):
        pass

    class ProfiledOpenVino(OpenVino, profile="openvino", optimising=True):
        pass

    if target == "openvino":
        return ProfiledOpenVino("", {"precision": "fp32"})
    return ProfiledOnnxRuntime("", {})


def directly(target: str, model: onnx.ModelProto, feeds: Feeds) -> Outputs:
    if target == "openvino":
        return on_openvino(model.SerializeToString(), feeds, "fp32")[0]
    return on_onnxruntime(model.SerializeToString(), feeds)


def evaluated(model: onnx.ModelProto, feeds: Feeds) -> Outputs:
    """By onnx.reference, with every float in float64."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in copy.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            widened = numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(numpy_helper.from_array(widened, tensor.name))
    for node in copy.graph.node:
        if node.op_type == "Cast":
            node.attribute[0].i = TensorProto.DOUBLE
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        given = {name: x.astype(np.float64) for name, x in feeds.items()}
        return [np.asarray(y) for y in ReferenceEvaluator(copy).run(None, given)]


def jittered(model: onnx.ModelProto, feeds: Feeds) -> onnx.ModelProto:
    """With each float result off by about a rounding of float32, as a correct kernel's may be."""
    everything = showing(model, [node.output[0] for node in model.graph.node])
    names = [value.name for value in everything.graph.output]
    values = dict(zip(names, evaluated(everything, feeds), strict=True))
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    random = np.random.default_rng(0)
    del copy.graph.node[:]
    for node in model.graph.node:
        copy.graph.node.append(node)
        name = node.output[0]
        if values[name].dtype.kind == "f":
            factors = 1 + ROUNDING * random.standard_normal(values[name].shape)
            copy.graph.initializer.append(numpy_helper.from_array(factors, f"{name}/jitter"))
            copy.graph.node[-1].output[0] = f"{name}/exact"
            copy.graph.node.add(
                op_type="Mul", input=[f"{name}/exact", f"{name}/jitter"], output=[name]
            )
    return copy


def is_wrong(target: str, model: onnx.ModelProto, feeds: Feeds, tensors: set[str]) -> bool:
    """Whether the runtime has one of these outputs wrong beyond what float32 explains."""
    runs = (
        evaluated(model, feeds),
        evaluated(jittered(model, feeds), feeds),
        directly(target, model, feeds),
    )
    return any(
        sqnr([exact], [actual]) < min(BUDGET, sqnr([exact], [plain]) - MARGIN)
        for value, exact, plain, actual in zip(model.graph.output, *runs, strict=True)
        if value.name in tensors
    )


def is_confirmed(target: str, model: onnx.ModelProto, feeds: Feeds, tensor: str) -> bool:
    """A fault may show only while the tensor is fused with others, or only while it is not."""
    everything = [node.output[0] for node in model.graph.node]
    views = (showing(model, [tensor]), showing(model, everything))
    return any(is_wrong(target, view, feeds, {tensor}) for view in views)


def judge(seed: int, target: str) -> tuple[str, layerdiff.Result]:
    model, feeds = random_graph(seed)
    result = layerdiff.check(model, backend(target), feeds)
    try:
        actual = directly(target, model, feeds)
    except Exception:
        return REFUSED, result
    defects = [finding.tensor for finding in result.findings if finding.kind == "defect"]
    if defects:
        confirmed = all(is_confirmed(target, model, feeds, tensor) for tensor in defects)
        return TRUE_BUG if confirmed else FALSE_DEFECT, result
    if result.verdict != "match":
        return PRECISION if result.verdict == "divergent" else INCONCLUSIVE, result
    # onnx.reference is slow, so it is asked only if a second runtime disagrees.
    second = on_onnxruntime(model.SerializeToString(), feeds, optimise=False)
    outputs = {value.name for value in model.graph.output}
    missed = sqnr(second, actual) < BUDGET and is_wrong(target, model, feeds, outputs)
    return FALSE_MATCH if missed else MATCH, result


def recorded(file: Path) -> dict[int, dict[str, Any]]:
    lines = file.read_text().splitlines() if file.exists() else []
    return {entry["seed"]: entry for entry in map(json.loads, lines)}


def record(file: Path, **entry: Any) -> None:
    with file.open("a") as stream:
        stream.write(json.dumps(entry) + "\n")


def judge_all(seeds: list[int], target: str, file: Path) -> None:
    for seed in seeds:
        outcome, result = judge(seed, target)
        if outcome != MATCH:
            onnx.save(random_graph(seed)[0], file.with_name(f"{seed}.onnx"))
            file.with_name(f"{seed}-{target}.txt").write_text(f"{result}\n")
        ops = [finding.op for finding in result.findings]
        record(file, seed=seed, outcome=outcome, op=ops[0] if ops else "")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--graphs", type=int, default=2000)
    parser.add_argument("--target", nargs="+", choices=TARGETS, default=TARGETS)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for target in arguments.target:
        file = arguments.folder / f"{target}.jsonl"
        while left := sorted(set(range(arguments.graphs)) - recorded(file).keys()):
            seeds, log = left[:GRAPHS_PER_PROCESS], file.with_suffix(".log")
            if not apart(partial(judge_all, seeds, target, file), log, SECONDS_PER_PROCESS):
                seed = min(set(seeds) - recorded(file).keys(), default=seeds[-1])
                log.rename(file.with_name(f"{seed}-{target}.txt"))
                alone = partial(directly, target, *random_graph(seed))
                ours = apart(alone, log, SECONDS_PER_PROCESS)
                record(file, seed=seed, outcome=CRASH if ours else RUNTIME_CRASH, op="")
        entries = recorded(file).values()
        for outcome, count in Counter(entry["outcome"] for entry in entries).most_common():
            ops = Counter(e["op"] for e in entries if e["outcome"] == outcome and e["op"])
            print(f"{target}: {count} {outcome}", *(f"[{n} {op}]" for op, n in ops.most_common()))


if __name__ == "__main__":
    main()
