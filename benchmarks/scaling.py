"""Time by the number of workers, and peak memory by the number of samples.

python benchmarks/scaling.py FOLDER, after benchmarks/models.py has filled FOLDER.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def measure(model: Path, count: int, flags: str) -> dict[str, Any]:
    files = sorted(model.glob("samples/*.npz"))
    with tempfile.TemporaryDirectory() as folder:
        for i in range(count):
            Path(folder, f"{i}.npz").symlink_to(files[i % len(files)].resolve())
        command = [
            sys.executable,
            "-m",
            "layerdiff",
            "check",
            model / "model.onnx",
            "--inputs",
            folder,
        ]
        rest = ["--target", "onnxruntime", "--out", f"{folder}/.run", *flags.split()]
        start = time.monotonic()
        run = subprocess.Popen(
            [*map(str, command), *rest], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        usage = os.wait4(run.pid, 0)[2]
        print(
            f"{count} samples {flags}: {time.monotonic() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB",
            flush=True,
        )
        result: dict[str, Any] = json.loads(Path(folder, ".run/result.json").read_bytes())
        return result | {"environment": None}


if __name__ == "__main__":
    resnet = Path(sys.argv[1], "resnet50")
    measure(resnet, 4, "")
    serial = measure(resnet, 40, "")
    os.environ["LAYERDIFF_THREADS"] = "1"
    one_core = measure(resnet, 40, "-O threads=1")
    del os.environ["LAYERDIFF_THREADS"]
    print("equal:", measure(resnet, 40, "-O threads=1 --workers 2") == one_core, one_core == serial)
