"""Shows the fault with only NumPy and the target's runtime. Exits 1 while it is there.

python run.py               runs the target that repro.json names
python run.py OUTPUTS.npz   judges outputs that were computed elsewhere
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent
# The fault is still there if this share of the reported error is left, or this much in any case.
SHARE_OF_REPORTED, GROSS_ERROR = 0.5, 0.1


def relative_error(expected: Any, found: Any) -> float:
    """The relative L2 error; infinite for another shape or pattern of NaN and Inf."""
    if expected.shape != found.shape:
        return np.inf
    x, y = expected.astype(np.longdouble), found.astype(np.longdouble)
    finite = np.isfinite(x) & np.isfinite(y)
    if not np.array_equal(x[~finite], y[~finite], equal_nan=True):
        return np.inf
    return float(np.linalg.norm(x[finite] - y[finite]) / (np.linalg.norm(x[finite]) or 1))


def main(run: Callable[..., Any] | None) -> int:
    runtime = json.loads((HERE / "repro.json").read_bytes())["runtime"]
    expected, actual = (np.load(HERE / name) for name in ("expected.npz", "actual.npz"))
    files = [argument for argument in sys.argv[1:] if not argument.startswith("--")]
    if files:
        found = [np.load(files[0])[name] for name in expected]
    elif run and runtime:
        model = HERE / "target_model.onnx"
        if not model.exists():
            model = HERE / "model.onnx"
        inputs = dict(np.load(HERE / "inputs.npz"))
        variant = runtime["target"].partition(":")[2]
        found = run(model, inputs, list(expected), variant, runtime["options"])
    else:
        print("No runtime to run: these are the recorded outputs. See `layerdiff replay`.")
        found = [actual[name] for name in expected]
    error = max(relative_error(expected[n], y) for n, y in zip(expected, found, strict=True))
    reported = max(relative_error(expected[name], actual[name]) for name in expected)
    fails = error > min(reported * SHARE_OF_REPORTED, GROSS_ERROR)
    print("FAIL" if fails else "PASS", f"relative error {error:.3g}; reported {reported:.3g}")
    return 1 if fails else 0
