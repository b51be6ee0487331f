"""The tutorial runs from top to bottom, and ONNX Runtime alone confirms its story.

Its two downloads come from the packages that test_trained.py keeps. The page is scikit-image's.
"""

import io
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
import pytest
from PIL import Image
from test_docs import TUTORIAL, blocks, has_command, headline, run_command

import layerdiff
from paths import ROOT
from zoo_models import PADDLE, Downloads

pytestmark = pytest.mark.slow

SCAN = Path("scans/1.png")
"""The one in the tutorial's pictures. The others would only make the test three times as long."""


def text_pixels(model):
    x = np.tile(np.asarray(Image.open(SCAN), np.float32) / 127.5 - 1, (1, 3, 1, 1))
    return ort.InferenceSession(model).run(None, {"x": x})[0] > 0.5


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    downloads = Downloads(ROOT / "build/downloads")
    Path("detector.onnx").write_bytes(downloads.packaged(PADDLE, "det_infer.onnx"))
    page = Image.open(io.BytesIO(downloads.packaged("scikit-image==0.26.0", "data/page.png")))
    monkeypatch.setitem(sys.modules, "skimage.data", SimpleNamespace(page=lambda: np.asarray(page)))

    verdicts = []
    for language, code, shown in blocks(TUTORIAL):
        if language == "python":
            exec(code, {})
            for other in set(SCAN.parent.iterdir()) - {SCAN}:
                other.unlink()
        elif has_command(code):
            printed = run_command(code.strip())
            assert headline(printed) == headline(shown)
            verdicts.append(headline(printed)[0])
    assert verdicts == ["DIVERGENT", "FIXED", "MATCH"]

    (finding,) = layerdiff.load("before").findings
    assert (finding.kind, finding.cause.confirmed) == ("precision", True)
    assert finding.remedy_trial.cured
    assert Path("mended.onnx").stat().st_size < 0.55 * Path("detector.onnx").stat().st_size

    right = text_pixels("detector.onnx")
    assert np.sum(text_pixels("detector.fp16.onnx") != right) > 0.2 * right.sum()
    assert np.sum(text_pixels("mended.onnx") != right) < 0.01 * right.sum()
