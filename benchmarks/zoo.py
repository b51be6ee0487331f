"""Other people's trained models, as shipped and converted, on three runtimes.

    python benchmarks/zoo.py FOLDER prepare   # Download, convert, and establish what is true.
    python benchmarks/zoo.py FOLDER run       # Check each run with layerdiff, and score it.
    python benchmarks/zoo.py FOLDER score     # Score the checks that were made.

A step skips what it has done before. Each run leaves its truth, its result and its summary in
FOLDER/MODEL/FORM-on-TARGET.*. A run that the runtime itself refuses is not counted.
"""

from __future__ import annotations

import argparse
import json
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from apart import apart
from zoo_kernels import is_wrong_alone
from zoo_models import ZOO, Animal, Downloads, Sample
from zoo_truth import CRASH, OUTCOMES, RIGHT, Truth, establish

TARGETS = {
    "onnxruntime": ("onnxruntime", {}),
    "openvino": ("openvino", {}),
    "openvino-fp32": ("openvino", {"precision": "fp32"}),
    "htp": ("qnn:htp", {}),
}
"""By our name: layerdiff's name, and its options."""
SHIPPED, QUANTISED = "shipped", "quantised"
FORMATS = {"fp16": "fp16", "qdq": "int8", "dynamic": "int8", "int4": "int4", "bnb4": "int4"}
FORMATS |= {"optimised": "fp32", "transformer": "fp32", QUANTISED: "int8"}
"""Of each converted form."""
BUILD_LIMIT = 900  # Seconds, for a download or an export.


@dataclass(frozen=True)
class Run:
    folder: Path
    animal: Animal
    form: str
    target: str

    def __str__(self) -> str:
        return f"{self.animal.name}/{self.form}-on-{self.target}"

    def model(self, form: str) -> Path:
        return self.folder / f"{form}.onnx"

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.form}-on-{self.target}.{suffix}"

    def sample(self) -> Sample:
        return dict(np.load(self.folder / "inputs.npz"))


def runs_of(animal: Animal, folder: Path) -> Iterator[Run]:
    pairs = [(SHIPPED, "onnxruntime"), (SHIPPED, "openvino-fp32")]
    if animal.quantised:
        pairs.append((QUANTISED, "onnxruntime"))
    if not animal.is_large:
        pairs += [(SHIPPED, "openvino"), (SHIPPED, "htp")]
    if not animal.is_large and animal.format == "fp32":
        pairs += [(form, "onnxruntime") for form in FORMATS if form != QUANTISED]
        pairs.append(("qdq", "htp"))
    for form, target in pairs:
        yield Run(folder / animal.name, animal, form, target)


def write_form(run: Run, downloads: Downloads) -> None:
    animal, file = run.animal, run.model(run.form)
    if run.form == SHIPPED:
        animal.write(downloads, file)
        sample = animal.sample(downloads)
        if "" in sample:
            sample = {onnx.load(file).graph.input[0].name: sample[""]}
        np.savez(run.folder / "inputs.npz", allow_pickle=False, **sample)
    elif run.form == QUANTISED:
        assert animal.quantised
        animal.quantised(downloads, file)
    else:
        from zoo_forms import CONVERTERS  # It is slow to import.

        convert, signs = CONVERTERS[run.form]
        convert(run.model(SHIPPED), file, run.sample())
        if signs and not signs & {node.op_type for node in onnx.load(file).graph.node}:
            raise SystemExit("the converter found nothing to convert")


def write_truth(run: Run) -> None:
    held_in = FORMATS.get(run.form, run.animal.format)
    truth = establish(run.model(SHIPPED), run.model(run.form), held_in, run.target, run.sample())
    run.file("truth.json").write_text(json.dumps(asdict(truth)))


def prepare(run: Run, downloads: Downloads, limit: float) -> str:
    """A log without its model or its truth marks a step that failed."""
    run.folder.mkdir(parents=True, exist_ok=True)
    file = run.model(run.form)
    log = file.with_suffix(".log")
    if not log.exists() and not apart(partial(write_form, run, downloads), log, BUILD_LIMIT):
        file.unlink(missing_ok=True)
    if not file.exists():
        return f"there is no such form: see {log}"
    if not run.file("truth.log").exists():
        apart(partial(write_truth, run), run.file("truth.log"), limit)
    if not run.file("truth.json").exists():
        return f"the runtime cannot run it: see {run.file('truth.log')}"
    return describe(truth_of(run))


def truth_of(run: Run) -> Truth:
    return Truth(**json.loads(run.file("truth.json").read_text()))


def describe(truth: Truth) -> str:
    part = ", in part" if truth.falls_back else ""
    return f"{truth.format} at {truth.target_db:.1f} dB (plain {truth.plain_db:.1f}){part}"


def write_result(run: Run) -> None:
    import layerdiff

    target, options = TARGETS[run.target]
    result = layerdiff.check(
        run.model(SHIPPED),
        target,
        run.sample(),
        options=options,
        target_model=None if run.form == SHIPPED else run.model(run.form),
        steps=run.animal.steps,
    )
    run.file("txt").write_text(f"{result}\n")
    run.file("result.json").write_text(json.dumps(result.to_dict()))


def write_confirmed(run: Run) -> None:
    """For the first defect of each operator and cause: whether its kernel is wrong alone too."""
    first: dict[str, list[str]] = {}
    for finding in json.loads(run.file("result.json").read_text())["findings"]:
        if finding["kind"] == "defect" and not finding["cause"]["text"].startswith("not looked"):
            kernel = finding["kernel_layer"] or finding
            first.setdefault(f"{finding['op']} {finding['cause']['id']}", kernel["nodes"])
    file, sample = run.model(run.form), run.sample()
    wrong = {kind: is_wrong_alone(file, x, run.target, sample) for kind, x in first.items()}
    run.file("confirmed.json").write_text(json.dumps(wrong))


def check(run: Run, limit: float) -> None:
    for suffix in ("txt", "result.json", "confirmed.json"):
        run.file(suffix).unlink(missing_ok=True)
    start = time.monotonic()
    apart(partial(write_result, run), run.file("log"), limit)
    run.file("seconds").write_text(f"{time.monotonic() - start:.0f}")


def outcome_of(run: Run) -> tuple[str, str]:
    """Also returns layerdiff's answer, in a few words."""
    if not run.file("result.json").exists():
        return CRASH, ""
    result = json.loads(run.file("result.json").read_text())
    kinds = [finding["kind"] for finding in result["findings"]]
    answer = " ".join([result["verdict"], *(f"{n} {kind}" for kind, n in Counter(kinds).items())])
    file = run.file("confirmed.json")
    alone = json.loads(file.read_text()).values() if file.exists() else []
    confirmed = bool(alone) and all(alone)
    if alone:
        answer += f"; {sum(alone)} of {len(alone)} kinds fail alone"
    return truth_of(run).outcome(result["verdict"], kinds, confirmed), answer


def score(run: Run) -> str:
    """Prints the run's line, and returns its outcome."""
    truth, (outcome, answer) = truth_of(run), outcome_of(run)
    seconds = run.file("seconds").read_text()
    shown = outcome if outcome == RIGHT else outcome.upper()
    print(f"{run!s:46} {shown:16} {seconds:>4} s  {describe(truth):42} {answer}", flush=True)
    return outcome


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("step", choices=("prepare", "run", "score"))
    parser.add_argument("--model", nargs="+", choices=[animal.name for animal in ZOO])
    parser.add_argument("--form", nargs="+", choices=[SHIPPED, *FORMATS])
    parser.add_argument("--target", nargs="+", choices=list(TARGETS))
    parser.add_argument("--held-out", action="store_true", help="take the held-out models instead")
    parser.add_argument("--again", choices=("all", "wrong"), help="check these runs once more")
    parser.add_argument("--limit", type=float, default=300, help="seconds for each run")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    folder = arguments.folder.resolve()
    runs = [
        run
        for animal in ZOO
        for run in runs_of(animal, folder)
        if animal.held_out == arguments.held_out
        and animal.name in (arguments.model or [animal.name])
        and run.form in (arguments.form or [run.form])
        and run.target in (arguments.target or [run.target])
    ]
    if arguments.step == "prepare":
        downloads = Downloads(folder / "downloads")
        for run in runs:
            print(f"{run!s:46} {prepare(run, downloads, arguments.limit)}", flush=True)
        return
    outcomes: Counter[str] = Counter()
    for run in (run for run in runs if run.file("truth.json").exists()):
        done = run.file("seconds").exists()
        repeat = arguments.again == "all" or (
            arguments.again == "wrong" and done and outcome_of(run)[0] != RIGHT
        )
        if arguments.step == "run" and (repeat or not done):
            check(run, arguments.limit)
        if run.file("result.json").exists() and not run.file("confirmed.json").exists():
            apart(partial(write_confirmed, run), run.file("confirmed.log"), arguments.limit)
        if run.file("seconds").exists():
            outcomes[score(run)] += 1
    print(f"{outcomes.total()} runs:", ", ".join(f"{outcomes[name]} {name}" for name in OUTCOMES))


if __name__ == "__main__":
    main()
