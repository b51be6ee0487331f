"""The speed of layerdiff as ratios from one run, beside Polygraphy and the target's own time.

python benchmarks/speed.py FOLDER [PART]..., after benchmarks/models.py has filled FOLDER.
"""

from __future__ import annotations

import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from polygraphy.json import save_json

import growth
import layerdiff
from layerdiff import _core
from layerdiff.common.system import cpu_name
from layerdiff.contracts.model_format import OutsideEvaluator
from layerdiff.models.onnx.model import OnnxModel
from layerdiff.models.onnx.tapping import with_outputs
from measuring import measure, run, times

MODELS = {"resnet50": "ResNet-50", "resnet50x8": "ResNet-50, batch 8", "bert": "BERT-base"}
POLYGRAPHY = [
    sys.executable,
    "-c",
    "import sys; from polygraphy.tools import main; sys.exit(main())",
]
IN_MEMORY = """
import sys, numpy
from polygraphy import constants
from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import Comparator
loader = lambda: SessionFromOnnx(BytesFromOnnx(ModifyOutputs(OnnxFromPath(sys.argv[1]), outputs=constants.MARK_ALL)))
runs = Comparator.run([OnnxrtRunner(loader()), OnnxrtRunner(loader())], data_loader=[dict(numpy.load(sys.argv[2]))])
assert Comparator.compare_accuracy(runs)
"""
# What no check can do without: the target loads and runs the model untapped, and then tapped.
FLOOR = """
import sys, numpy, onnxruntime
for model in sys.argv[2:]:
    onnxruntime.InferenceSession(model).run(None, dict(numpy.load(sys.argv[1])))
"""


def row(work: str, ratio: float, aim: str, beside: str) -> None:
    print(f"| {work} | {ratio:.2f} | {aim} | {beside} |", flush=True)


def best(function: Callable[[], object]) -> float:
    return min(times(function, 5))


def typical(command: list[Any]) -> float:
    return statistics.median(times(partial(run, command), 5))


def check_of(model: Path, *flags: Any) -> list[Any]:
    given = ["--target", "onnxruntime", "--inputs", model / "real.npz", *flags]
    return [sys.executable, "-m", "layerdiff", "check", model / "model.onnx", *given]


def inference(model: Path) -> float:
    """The seconds of one plain run of ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _core.thread_count()
    session = onnxruntime.InferenceSession(model / "model.onnx", options)
    return best(partial(session.run, None, dict(np.load(model / "real.npz"))))


def samples_of(model: Path) -> list[dict[str, Any]]:
    return [dict(np.load(file)) for file in sorted(model.glob("samples/*.npz"))]


def whole(folder: Path, scratch: Path) -> None:
    for name, title in MODELS.items():
        model, inputs = folder / name / "model.onnx", folder / name / "real.npz"
        save_json([dict(np.load(inputs))], str(scratch / "in.json"))
        peer: list[Any] = [*POLYGRAPHY, "run", model, "--onnxrt", "--onnx-outputs", "mark", "all"]
        peer += ["--load-inputs", scratch / "in.json"]
        steps = [[*peer, f"--{verb}-outputs", scratch / "out.json"] for verb in ("save", "load")]
        # Watching the memory slows a process, so the times come from runs of their own.
        peak, ours = measure(check_of(folder / name)).peak, typical(check_of(folder / name))
        (saved,), their_peak = times(partial(run, *steps), 1), measure(*steps).peak
        (in_memory,) = times(partial(run, [sys.executable, "-c", IN_MEMORY, model, inputs]), 1)

        proto = onnx.load(model)
        computed = [node.output[0] for node in proto.graph.node if node.op_type != "Constant"]
        (scratch / "tapped.onnx").write_bytes(with_outputs(proto, computed))
        floor = typical([sys.executable, "-c", FLOOR, inputs, model, scratch / "tapped.onnx"])
        row(
            f"{title}: Polygraphy over `check`",
            saved / ours,
            "7 or more",
            f"{ours:.1f} s, {peak:,.0f} MiB; Polygraphy {saved:.1f} s, {their_peak:,.0f} MiB, "
            f"or {in_memory:.1f} s in memory; floor {floor:.1f} s ({ours / floor:.1f}x)",
        )


def _seconds_of_later_samples(model: Path, count: int, screen: bool) -> float:
    """The mean, from the fifth sample on."""
    starts: list[float] = []

    def timed() -> Iterator[dict[str, Any]]:
        for sample in itertools.islice(itertools.cycle(samples_of(model)), count):
            starts.append(time.perf_counter())
            yield sample

    layerdiff.assert_match(model / "model.onnx", "onnxruntime", timed(), screen=screen)
    return float(np.diff(starts[4:]).mean())


def samples(folder: Path, _scratch: Path) -> None:
    model = folder / "resnet50"
    plain = inference(model)
    for work, count, screen, aim in (
        ("A further ResNet-50 sample, in plain inferences", 17, False, "8"),
        ("The same with `--screen`", 41, True, "3"),
    ):
        seconds = _seconds_of_later_samples(model, count, screen)
        row(work, seconds / plain, aim, f"{seconds:.2f} s; an inference {plain:.3f} s")


def rare_fault(folder: Path, _scratch: Path) -> None:
    """The target's copy of MiniLM has one word's vector 1% off, and one sample has that word."""
    count, odd, word, tokens = 1000, 731, 12345, 16
    model = folder / "minilm/model.onnx"
    faulty = onnx.load(model)
    table = next(x for x in faulty.graph.initializer if "word_embeddings" in x.name)
    vectors = onnx.numpy_helper.to_array(table).copy()
    vectors[word] *= 1.01
    table.raw_data = vectors.tobytes()
    ids = np.random.default_rng(0).integers(1000, word, (count, 1, tokens))
    ids[odd, 0, tokens // 2] = word
    rest = {"attention_mask": np.ones_like(ids[0]), "token_type_ids": np.zeros_like(ids[0])}
    given = [{"input_ids": x, **rest} for x in ids]

    start = time.perf_counter()
    result = layerdiff.check(model, "onnxruntime", given, target_model=faulty, screen=True)
    seconds = time.perf_counter() - start
    (finding,) = result.findings
    assert (finding.op, finding.sample) == ("Gather", odd), str(result)
    diagnosed = result.to_dict()["coverage"]["samples_diagnosed"]
    beside = f"Found in {seconds:.0f} s, with {diagnosed} samples diagnosed"
    row(
        "`--screen` on MiniLM: faults found, of 1 in 1,000 samples",
        len(result.findings),
        "1",
        beside,
    )


def reference(folder: Path, _scratch: Path) -> None:
    for name, title in MODELS.items():
        theirs = inference(folder / name)
        model = OnnxModel(folder / name / "model.onnx", "model", OutsideEvaluator())
        interpreter = _core.simulator(_core.Interpreter(None), "", "")
        inputs = dict(np.load(folder / name / "real.npz"))
        ours = best(partial(interpreter.record, model.graph, inputs, model.outputs))
        beside = f"{ours:.3f} s; ONNX Runtime {theirs:.3f} s"
        row(f"{title}: reference pass over ONNX Runtime's", ours / theirs, "1.3", beside)


def int8(folder: Path, scratch: Path) -> None:
    model = folder / "resnet50"
    quantization.quantize_static(
        model / "model.onnx",
        scratch / "int8.onnx",
        SimpleNamespace(get_next=partial(next, iter(samples_of(model)), None)),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        reduce_range=True,  # Or the sums saturate on a CPU without VNNI, which is a finding.
    )
    plain = typical(check_of(model))
    ours = typical(check_of(model, "--target-model", scratch / "int8.onnx"))
    beside = f"{ours:.1f} s; fp32 {plain:.1f} s"
    row("An int8 ResNet-50 as the target model, over the fp32 check", ours / plain, "1.5", beside)


def nodes(_folder: Path, scratch: Path) -> None:
    def ratio(case: str) -> float:
        small, large = (growth.cost_of(case, count, scratch).seconds for count in (1_000, 10_000))
        return large / small

    worst, case = max((ratio(case), case) for case in growth.CASES)
    row("10,000 nodes over 1,000, on awkward graphs", worst, "16", f"The worst is `{case}`")


def kernels(_folder: Path, scratch: Path) -> None:
    a = np.random.default_rng(0).standard_normal(1 << 26, np.float32)
    b = a * np.float32(1.001)
    threads = _core.thread_count()
    with ThreadPoolExecutor(threads) as pool:
        parts = [part for x in (a, b) for part in np.split(x.view(np.uint32), threads)]
        limit = 2 * a.nbytes / best(lambda: list(pool.map(np.max, parts)))
    speed = 2 * a.nbytes / best(lambda: layerdiff.compare({"t": a}, {"t": b}))
    beside = f"{speed / 1e9:.1f} GB/s; reading memory {limit / 1e9:.1f} GB/s"
    row("Metrics, over the machine's limit", speed / limit, "", beside)

    tensors = np.split(a, 64)

    def plain() -> None:
        with (scratch / "plain").open("wb", buffering=0) as stream:
            for tensor in tensors:
                stream.write(tensor.data)
            os.fsync(stream.fileno())
        (scratch / "plain").rename(scratch / "written")

    def trace() -> None:
        writer = _core.TraceWriter(scratch / "written")
        for index, tensor in enumerate(tensors):
            writer.write("taps", str(index), tensor)
        writer.commit()

    limit, speed = a.nbytes / best(plain), a.nbytes / best(trace)
    beside = f"{speed / 1e6:,.0f} MB/s, with checksums; `write()` {limit / 1e6:,.0f} MB/s"
    row("Writing a trace, over the machine's limit", speed / limit, "", beside)


if __name__ == "__main__":
    print(f"{cpu_name()}, {_core.instruction_set()}, {_core.thread_count()} threads\n")
    print("| Work | Ratio | Aim | Measured |\n|---|---|---|---|")
    for part in (whole, samples, rare_fault, reference, int8, nodes, kernels):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            with tempfile.TemporaryDirectory() as temporary:
                part(Path(sys.argv[1]), Path(temporary))
