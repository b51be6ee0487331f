"""A stand-in for Qualcomm's SDK, made from the libraries of the onnxruntime-qnn wheel."""

from __future__ import annotations

import importlib.util
import subprocess
from pathlib import Path


def environment(folder: Path) -> dict[str, str]:
    """The variables with which a new process runs ExecuTorch's backend on the HTP emulator."""
    package = importlib.util.find_spec("onnxruntime_qnn")
    assert package and package.origin
    wheel, libraries = Path(package.origin).parent, folder / "lib/x86_64-linux-clang"
    libraries.mkdir(parents=True, exist_ok=True)
    source, real = Path(__file__).with_name("htp_adaptor.c"), wheel / "libQnnHtp.so"
    flags = ["-shared", "-fPIC", f'-DREAL_HTP="{real}"', "-Wl,-soname,libQnnHtp.so,-z,nodelete"]
    subprocess.run(["cc", source, *flags, "-ldl", "-o", libraries / "libQnnHtp.so"], check=True)
    return {"QNN_SDK_ROOT": str(folder), "LD_LIBRARY_PATH": f"{libraries}:{wheel}"}
