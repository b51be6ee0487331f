"""Scores the jobs of pytorch_jobs.py, each in a process of its own.

    python benchmarks/pytorch.py FOLDER [--jobs tuned|held-out|later] [--limit SECONDS] [PATTERN]...

FOLDER keeps each job's result and log.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import htp_sdk
import layerdiff
from apart import apart
from pytorch_jobs import HELD_OUT, TUNED_ON, Job
from pytorch_jobs_later import LATER

JOBS = {"tuned": TUNED_ON, "held-out": HELD_OUT, "later": LATER}
FAULTS = ("defect", "conversion", "input")
MOST_OTHER_MODULES = 2
"""A finding that spans more innocent modules than this is of no use."""


def holds_culprit(finding: Any, culprit: str) -> bool:
    """A node is named after the path of its module."""
    modules = {node.partition("/")[0] for node in finding["nodes"] if "/" in node}
    guilty = {path for path in modules if fnmatch(path, culprit) or fnmatch(path, f"{culprit}.*")}
    return bool(guilty) and len(modules - guilty) <= MOST_OTHER_MODULES


def outcome_of(result: Any, culprit: str | None) -> str:
    """A healthy job may lose precision, since its format is the user's choice."""
    faults = [finding for finding in result.findings if finding["kind"] in FAULTS]
    innocent = [f for f in faults if culprit is None or not holds_culprit(f, culprit)]
    if innocent:
        return f"false {innocent[0]['kind']} at {innocent[0]['layer']}"
    if result.verdict == "inconclusive":
        return "inconclusive"
    if culprit and not faults:
        return "false match" if result.verdict == "match" else "missed"
    if result.verdict == "divergent" and not result.findings and not result.to_dict()["spread"]:
        return "no layer to blame"
    return "right"


def run(job: Job, is_faulty: bool, stem: Path) -> None:
    with tempfile.TemporaryDirectory(dir=stem.parent) as folder:
        arguments, culprit = job(Path(folder), is_faulty)
        start = time.perf_counter()
        result = layerdiff.check(**arguments)
        seconds = time.perf_counter() - start
    print(result, flush=True)
    result.save_json(stem.with_suffix(".json"))
    outcome = outcome_of(result, culprit if is_faulty else None)
    stem.with_suffix(".txt").write_text(f"{outcome}; {result.verdict} in {seconds:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--jobs", choices=list(JOBS), default="tuned")
    parser.add_argument("--limit", type=float, default=600)
    given = parser.parse_intermixed_args()
    if "QNN_SDK_ROOT" not in os.environ:  # The library path is read only when a process starts.
        variables = os.environ | htp_sdk.environment(given.folder.resolve() / "sdk")
        os.execve(sys.executable, [sys.executable, *sys.argv], variables)
    given.folder.mkdir(parents=True, exist_ok=True)
    outcomes = []
    for job in JOBS[given.jobs]:
        for is_faulty in (False, True):
            stem = given.folder / f"{job.__name__}-{'faulty' if is_faulty else 'healthy'}"
            if any(fnmatch(stem.name, pattern) for pattern in given.patterns):
                work = partial(run, job, is_faulty, stem)
                ended = apart(work, stem.with_suffix(".log"), given.limit)
                outcomes.append(stem.with_suffix(".txt").read_text() if ended else "no answer")
                print(f"{stem.name:42} {outcomes[-1]}", flush=True)
    print(f"{sum(x.startswith('right') for x in outcomes)} of {len(outcomes)} right and useful")


if __name__ == "__main__":
    main()
