"""Kills a run that is replacing a finished one, at random moments, and looks at what is left.

python benchmarks/kills.py [TRIALS]
"""

from __future__ import annotations

import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import psutil

import layerdiff

_MODEL = '<ir_version: 10, opset_import: ["" : 17]> g (float[n] x) => (float[n] y) { t = Tanh(x) y = Neg(t) }'
_OLD, _NEW = 2, 12


def require_whole(folder: Path, model: Path) -> int:
    """The number of samples in the run, on which its result, trace and report must agree."""
    count: int = layerdiff.load(folder).to_dict()["coverage"]["samples"]
    again = layerdiff.check(model, folder / "target.h5").to_dict()
    assert (again["verdict"], again["coverage"]["samples"]) == ("match", count)
    page = (folder / "report.html").read_text()
    assert f"on {count} samples" in page and page.endswith("</html>")
    assert (folder / "mine.txt").read_text() == "mine"
    return count


def trials(count: int, folder: Path) -> Counter[str]:
    model, out, draw = folder / "model.onnx", folder / "run", random.Random(0)
    onnx.save(onnx.parser.parse_model(_MODEL), model)
    for directory in (folder / "inputs", out):
        directory.mkdir()
    (out / "mine.txt").write_text("mine")
    for i in range(_NEW):
        np.save(folder / f"inputs/{i}.npy", np.random.default_rng(i).normal(size=30_000))
    arguments = (
        "-m layerdiff check model.onnx --target onnxruntime --inputs inputs --out run --keep-all"
    )
    outcomes: Counter[str] = Counter()
    working = 0.0
    for trial in range(count + 1):
        old = [folder / f"inputs/{i}.npy" for i in range(_OLD)]
        layerdiff.check(model, "reference", old, out=out, keep_all=True)
        with subprocess.Popen(
            [sys.executable, *arguments.split()],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        ) as run:
            while not (out / ".layerdiff-work").exists() and run.poll() is None:
                time.sleep(0.001)
            start, children = time.monotonic(), psutil.Process(run.pid).children()
            if trial == 0:  # It shows how long the work takes, up to the last file.
                while (out / ".layerdiff-work").exists():
                    time.sleep(0.001)
                working = time.monotonic() - start
                continue
            time.sleep(draw.uniform(0, 1.1 * working))
            run.send_signal(
                (signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM)[trial % 4]
            )
            printed = run.communicate()[1].decode()
            assert "Traceback" not in printed, printed
        left = psutil.wait_procs(children, timeout=10)[1]
        assert all(child.status() == psutil.STATUS_ZOMBIE for child in left)
        outcomes["the old run" if require_whole(out, model) == _OLD else "the new run"] += 1
    return outcomes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print("whole:", dict(trials(int(sys.argv[1]) if sys.argv[1:] else 200, Path(scratch))))
