"""The speed and memory of layerdiff, beside Polygraphy and the limits of the machine.

python benchmarks/speed.py FOLDER [PART]..., after benchmarks/models.py has filled FOLDER.
"""

from __future__ import annotations

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import psutil
from polygraphy.json import save_json

import layerdiff
from layerdiff import _core
from layerdiff.contracts.model_format import OutsideEvaluator
from layerdiff.models.onnx.model import OnnxModel

MODELS = ("resnet50", "resnet50x8", "bert")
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


def resident(pid: int) -> int:
    """Bytes, of a process and its descendants. A page that they share counts once."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
    return total


def measure(*commands: list[Any]) -> tuple[float, float]:
    """Seconds in all, and the peak in MiB."""
    start, peak = time.perf_counter(), 0
    for command in commands:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, resident(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
        assert process.returncode == 0, command
    return time.perf_counter() - start, peak / 2**20


def best(function: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def whole(folder: Path, scratch: Path) -> None:
    for name in MODELS:
        model, inputs = folder / name / "model.onnx", folder / name / "real.npz"
        save_json([dict(np.load(inputs))], str(scratch / "in.json"))
        run = [
            *POLYGRAPHY,
            "run",
            model,
            "--onnxrt",
            "--onnx-outputs",
            "mark",
            "all",
            "--load-inputs",
            scratch / "in.json",
        ]
        saved = measure(
            [*run, "--save-outputs", scratch / "out.json"],
            [*run, "--load-outputs", scratch / "out.json"],
        )
        in_memory = measure([sys.executable, "-c", IN_MEMORY, model, inputs])
        ours = sorted(
            measure(
                [
                    sys.executable,
                    "-m",
                    "layerdiff",
                    "check",
                    model,
                    "--target",
                    "onnxruntime",
                    "--inputs",
                    inputs,
                ]
            )
            for _ in range(3)
        )[1]
        print(
            name,
            *(
                f"| {title} {s:.1f} s, {m:.0f} MiB ({s / ours[0]:.1f}x)"
                for title, (s, m) in (
                    ("layerdiff", ours),
                    ("save and compare", saved),
                    ("in memory", in_memory),
                )
            ),
            flush=True,
        )


def reference(folder: Path, _scratch: Path) -> None:
    for name in MODELS:
        inputs = dict(np.load(folder / name / "real.npz"))
        model = OnnxModel(folder / name / "model.onnx", "model", OutsideEvaluator())
        interpreter = _core.simulator(_core.Interpreter(None), "", "")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = _core.thread_count()
        session = onnxruntime.InferenceSession(model.path, options)
        theirs = best(partial(session.run, None, inputs))
        del session  # Its threads spin.
        ours = best(partial(interpreter.record, model.graph, inputs, model.outputs))
        print(f"{name}: reference {ours:.3f} s, ONNX Runtime {theirs:.3f} s ({ours / theirs:.1f}x)")


def kernels(_folder: Path, scratch: Path) -> None:
    a = np.random.default_rng(0).standard_normal(1 << 26, np.float32)
    b = a * np.float32(1.001)
    threads = _core.thread_count()
    with ThreadPoolExecutor(threads) as pool:
        parts = [part for x in (a, b) for part in np.split(x.view(np.uint32), threads)]
        limit = 2 * a.nbytes / best(lambda: list(pool.map(np.max, parts)))
    speed = 2 * a.nbytes / best(lambda: layerdiff.compare({"t": a}, {"t": b}))
    print(f"metrics {speed / 1e9:.1f} GB/s, reading {limit / 1e9:.1f} GB/s ({speed / limit:.0%})")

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
    print(f"trace {speed / 1e6:.0f} MB/s, write() {limit / 1e6:.0f} MB/s ({speed / limit:.0%})")


def chain(count: int) -> onnx.ModelProto:
    """Blocks of four small nodes, each with a residual connection."""
    steps: tuple[tuple[str, list[int | None]], ...] = (
        ("MatMul", [0, None]),
        ("Tanh", [0]),
        ("Mul", [0, 0]),
        ("Sub", [0, -3]),
    )
    nodes = [
        onnx.helper.make_node(
            op, ["w" if back is None else f"t{i + back}" for back in operands], [f"t{i + 1}"]
        )
        for i, (op, operands) in zip(range(count), itertools.cycle(steps))
    ]
    ends = [
        [onnx.helper.make_tensor_value_info(f"t{i}", onnx.TensorProto.FLOAT, [4, 32])]
        for i in (0, count)
    ]
    weights = onnx.numpy_helper.from_array(
        np.random.default_rng(0).standard_normal((32, 32), np.float32) / 2000, "w"
    )
    graph = onnx.helper.make_graph(nodes, "chain", ends[0], ends[1], [weights])
    return onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=10
    )


def scaling(_folder: Path, _scratch: Path) -> None:
    for target in ("onnxruntime", "sim:fp16"):
        times = [best(partial(layerdiff.check, chain(count), target), 1) for count in (1000, 10000)]
        print(f"{target}: 1,000 nodes {times[0]:.1f} s, 10,000 nodes {times[1]:.1f} s")


if __name__ == "__main__":
    for part in (whole, reference, kernels, scaling):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            with tempfile.TemporaryDirectory() as temporary:
                part(Path(sys.argv[1]), Path(temporary))
