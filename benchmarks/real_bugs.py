"""How often the layer and the cause of a publicly reported bug are named.

    pip install --no-deps --target build/old onnxruntime==1.26.0
    python benchmarks/real_bugs.py --old-onnxruntime build/old

A case is checked from its recorded tensors if it has them, and otherwise on the runtime. Those that
need a CPU without VNNI run under qemu-x86_64 if this one has it.
"""

from __future__ import annotations

import argparse
import sys
from dataclasses import dataclass
from unittest import mock

import layerdiff
from real_bugs_cases import Case, cases_in, cpu_for, faults_of

COLLECTIONS = ("cases", "field", "reported")
_OLD_ONNXRUNTIME = "onnxruntime 1.26"


@dataclass(frozen=True)
class Score:
    layer: bool
    """The first finding holds a culprit, and at most two other nodes."""
    cause: bool
    wrongly_confirmed: bool
    answer: str


def score(case: Case, result: layerdiff.Result) -> Score:
    first = result.first_divergent
    if first is None:
        return Score(False, False, False, result.verdict)
    layer = not faults_of(result, {"culprits": case.right["culprits"]})
    cause = first.cause.id in case.facts["true_causes"]
    answer = f"{first.layer}: {first.cause.id}{', confirmed' if first.cause.confirmed else ''}"
    return Score(layer, layer and cause, first.cause.confirmed and not cause, answer)


def run(case: Case, old_onnxruntime: str | None) -> layerdiff.Result | None:
    """None if the runtime or the CPU that shows the bug is not at hand."""
    if case.is_recorded:
        return case.check_recorded()
    path = sys.path
    if case.facts["seen_with"].startswith(_OLD_ONNXRUNTIME):
        if old_onnxruntime is None:
            return None
        path = [old_onnxruntime, *path]  # The target's process takes its import path from ours.
    with mock.patch.object(sys, "path", path), cpu_for(case) as suits:
        return case.check_live() if suits else None


def summary(title: str, scores: list[Score]) -> str:
    def share(count: int) -> str:
        return f"{count} of {len(scores)} ({count / max(len(scores), 1):.0%})"

    return (
        f"{title}: right layer first in {share(sum(s.layer for s in scores))}, "
        f"right cause in {share(sum(s.cause for s in scores))}, "
        f"{sum(s.wrongly_confirmed for s in scores)} wrong causes confirmed"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--old-onnxruntime", help="a folder that holds onnxruntime 1.26.0")
    parser.add_argument("--only", choices=COLLECTIONS)
    arguments = parser.parse_args()
    scores: dict[str, list[Score]] = {}
    for collection in [arguments.only] if arguments.only else COLLECTIONS:
        for case in cases_in(collection):
            if "source" not in case.facts:
                continue
            result = run(case, arguments.old_onnxruntime)
            if result is None:
                outcome = "skipped: its runtime or CPU is not at hand"
            elif "culprits" not in case.right:  # It is healthy, or does not load.
                outcome = (
                    "WRONG" if faults_of(result, case.right) else "right, with no layer to name"
                )
            else:
                found = score(case, result)
                scores.setdefault(collection, []).append(found)
                mark = "right" if found.cause else "no cause" if found.layer else "WRONG"
                outcome = f"{'WRONG' if found.wrongly_confirmed else mark} ({found.answer})"
            print(f"{case.name:36} {outcome}", flush=True)
    for collection, some in scores.items():
        print(summary(collection, some))
    print(summary("all", [found for some in scores.values() for found in some]))


if __name__ == "__main__":
    main()
