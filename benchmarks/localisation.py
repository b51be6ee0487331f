"""How often layerdiff names the right layer and cause, and how often it accuses a healthy one.

python benchmarks/models.py FOLDER
python benchmarks/localisation.py FOLDER
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx

from trials import BASELINES, Outcome, Trials

MODELS = ("distilgpt2", "dinov2", "resnet50", "minilm")
PRECISIONS = ("int8", "fp32", "fp16", "bf16")
RESNET_SIZE = 75


def load(folder: Path, name: str) -> tuple[onnx.ModelProto, dict[str, dict[str, np.ndarray]]]:
    model = onnx.load(folder / name / "model.onnx")
    samples = {file.stem: dict(np.load(file)) for file in sorted((folder / name).glob("*.npz"))}
    if name == "resnet50":  # It takes any size, and a third of the side is nine times as quick.
        for dim in model.graph.input[0].type.tensor_type.shape.dim[2:]:
            dim.dim_value = RESNET_SIZE
        samples = {
            kind: {k: x[..., ::3, ::3].copy() for k, x in sample.items()}
            for kind, sample in samples.items()
        }
    return model, samples


def trials_of(folder: Path, name: str, precision: str, faults: int, seed: int) -> Iterator[Outcome]:
    model, samples = load(folder, name)
    random = np.random.default_rng([seed, MODELS.index(name), PRECISIONS.index(precision)])
    trials = Trials(name, model, precision, samples["real"])
    for index, (kind, inputs) in enumerate(samples.items()):
        yield trials.healthy(kind, inputs, "partial" if (index + seed) % 2 else "full", random)
        if precision == "fp32" or (precision == "int8" and kind == "real"):
            yield trials.healthy(kind, inputs, "onnxruntime", random)
    yield from trials.faults(faults, random)


def run(job: tuple[Path, str, str, int, int]) -> list[Outcome]:
    outcomes = []
    for o in trials_of(*job):
        mark = "MISS " if not o.right else "CAUSE" if o.cause != o.wanted_cause else "ok   "
        print(
            f"{mark} {o.fault or 'healthy'} | {o.label} | {o.verdict} {o.first} +{o.extra_findings}",
            file=sys.stderr,
            flush=True,
        )
        outcomes.append(o)
    return outcomes


def share(flags: list[bool]) -> str:
    return f"{sum(flags)} of {len(flags)} ({100 * sum(flags) / max(len(flags), 1):.1f}%)"


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |")


def summarise(outcomes: list[Outcome]) -> None:
    faulty = [o for o in outcomes if o.fault]
    healthy = [o for o in outcomes if not o.fault]
    row("Method", "Right layer first", "Healthy runs accused")
    row("layerdiff", share([o.right for o in faulty]), share([not o.right for o in healthy]))
    for name in BASELINES:
        row(
            name,
            share([o.baselines[name] for o in faulty]),
            share([not o.baselines[name] for o in healthy]),
        )
    print()
    row("Format", "Right layer, full dump", "Right layer, partial dump", "Healthy runs that match")
    for precision in PRECISIONS:
        hits = [
            share([o.right for o in faulty if f" {precision} {dump} " in o.label])
            for dump in ("full", "partial")
        ]
        row(
            precision,
            *hits,
            share([o.verdict == "match" for o in healthy if f" {precision} " in o.label]),
        )

    def explained(o: Outcome) -> bool:
        return o.right and o.cause == o.wanted_cause

    named = [o for o in faulty if o.wanted_cause != "unknown"]
    print(f"\nKinds of fault: {len({o.fault for o in faulty})}")
    print(f"Right cause, of faults that have one: {share([explained(o) for o in named])}")
    print(f"Wrong cause marked confirmed: {sum(o.confirmed and not explained(o) for o in faulty)}")
    passed = [o for o in faulty if o.verdict == "match"]
    print(f"Faulty runs that match: {len(passed)}, plainly: {sum(not o.qualified for o in passed)}")
    print(f"Faulty runs with more than one fault: {sum(o.extra_findings > 0 for o in faulty)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--faults", type=int, default=19, help="for each model and format")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--precisions", nargs="+", default=PRECISIONS, choices=PRECISIONS)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    os.environ["LAYERDIFF_THREADS"] = "1"
    jobs = [
        (arguments.folder, m, p, arguments.faults, arguments.seed)
        for p in arguments.precisions
        for m in arguments.models
    ]
    with ProcessPoolExecutor(arguments.jobs) as pool:
        summarise([outcome for outcomes in pool.map(run, jobs) for outcome in outcomes])
