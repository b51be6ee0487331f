"""The commands of examples/README.md on their trained models, with each score computed again.

The pictures are scikit-image's: Stefan van der Walt's cat and Rachel Michetti's coffee, both CC0,
and a scanned page.
"""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import onnxruntime as ort
import pytest
from PIL import Image
from scipy import ndimage, special

import layerdiff
from paths import ROOT
from zoo_models import MINILM, PADDLE, Downloads

hub = pytest.importorskip("huggingface_hub")

PICTURES = "scikit-image==0.26.0"


@pytest.fixture(scope="module")
def downloads():
    """They are kept for the next run."""
    return Downloads(ROOT / "build/downloads")


def follow(title, folder):
    """Runs the `layerdiff` commands of the section that has `title` in its heading."""
    sections = (ROOT / "examples/README.md").read_text().replace("\\\n", "").split("\n## ")
    (section,) = (text for text in sections[1:] if title in text.splitlines()[0])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for line in re.findall(r"^layerdiff .*", section, re.MULTILINE):
        done = subprocess.run(
            line,
            shell=True,
            cwd=folder,
            env={**os.environ, "PATH": path},
            capture_output=True,
            text=True,
        )
        assert done.returncode == (1 if "# exits 1" in line else 0), done


def run(model, **inputs):
    return ort.InferenceSession(model).run(None, inputs)[0]


def traced_outputs(run_folder):
    with h5py.File(run_folder / "target.h5") as trace:
        return [next(iter(sample["outputs"].values()))[()] for sample in trace["samples"].values()]


def test_resnet50_from_photographs(tmp_path, downloads):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    folder = tmp_path / "resnet-50"
    hub.hf_hub_download("microsoft/resnet-50", "preprocessor_config.json", local_dir=folder)
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    model.config.save_pretrained(folder)
    names = {"input_names": ["pixel_values"], "output_names": ["logits"]}
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(model, example, folder / "model.onnx", dynamo=False, **names)
    (tmp_path / "photos").mkdir()
    photos = [tmp_path / "photos" / name for name in ("chelsea.png", "coffee.png")]
    for photo in photos:
        photo.write_bytes(downloads.packaged(PICTURES, f"data/{photo.name}"))

    follow("ResNet-50", tmp_path)
    processor = transformers.ConvNextImageProcessorPil.from_pretrained(folder)
    pixels = [processor(Image.open(photo), return_tensors="np")["pixel_values"] for photo in photos]
    ours = np.vstack([run(folder / "model.onnx", pixel_values=x) for x in pixels])
    theirs = np.vstack(traced_outputs(tmp_path / "run"))
    result = layerdiff.load(tmp_path / "run").to_dict()
    assert result["task"]["score"] == np.mean(ours.argmax(1) != theirs.argmax(1))
    cat = next(x for x in result["worst_samples"] if x["input"]["name"] == "chelsea.png")
    assert cat["reference"]["names"][0] == model.config.id2label[ours[0].argmax()]
    assert "cat" in cat["reference"]["names"][0]
    assert cat["reference"]["rows"][0][1] == pytest.approx(special.softmax(ours[0]).max(), abs=1e-3)
    assert cat["input"]["picture"] in (tmp_path / "run/report.html").read_text()


def test_minilm_against_its_quantised_file(tmp_path):
    from tokenizers import Tokenizer

    folder = tmp_path / "minilm"
    for name in ("onnx/model.onnx", "onnx/model_quantized.onnx", "tokenizer.json"):
        hub.hf_hub_download(MINILM, name, local_dir=folder)
    sentences = [
        "The committee will publish its report next spring.",
        "How do I reset my password?",
    ]
    (tmp_path / "sentences.txt").write_text("\n\n".join(sentences))

    follow("MiniLM", tmp_path)
    cosines, signal, noise = [], 0, 0
    for tokens in Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(sentences):
        ids, mask = np.array([tokens.ids]), np.array([tokens.attention_mask])
        a, b = (
            run(folder / file, input_ids=ids, attention_mask=mask, token_type_ids=0 * ids)[
                mask == 1
            ]
            for file in ("onnx/model.onnx", "onnx/model_quantized.onnx")
        )
        cosines.append(
            a.mean(0) @ b.mean(0) / np.linalg.norm(a.mean(0)) / np.linalg.norm(b.mean(0))
        )
        signal, noise = signal + np.sum(a**2), noise + np.sum((a - b) ** 2)
    result = layerdiff.load(tmp_path / "minilm.json")
    assert result.task.score == pytest.approx(min(cosines), abs=1e-5)
    assert result.outputs[0].total.sqnr_db == pytest.approx(10 * np.log10(signal / noise), abs=0.01)


def regions(probabilities):
    """Each as the set of the pixels in its box."""
    found = ndimage.find_objects(ndimage.label(probabilities[0, 0] > 0.5)[0])
    sides = [[range(side.start, side.stop) for side in box] for box in found]
    return [{(y, x) for y in ys for x in xs} for ys, xs in sides if min(len(ys), len(xs)) >= 3]


def matched_share(ours, theirs):
    matched = total = 0
    for a, b in zip(map(regions, ours), map(regions, theirs), strict=True):
        pairs = sum(any(len(x & y) / len(x | y) >= 0.5 for y in b) for x in a)
        matched, total = matched + pairs, total + len(a) + len(b) - pairs
    return matched / total


def test_paddleocrs_detector_is_mended_by_tune(tmp_path, downloads):
    (tmp_path / "detector.onnx").write_bytes(downloads.packaged(PADDLE, "det_infer.onnx"))
    page = Image.open(io.BytesIO(downloads.packaged(PICTURES, "data/page.png")))
    scans = [page.crop((left, 0, left + 256, 128)) for left in (0, 128)]
    (tmp_path / "scans").mkdir()
    for index, scan in enumerate(scans):
        scan.save(tmp_path / f"scans/{index}.png")

    follow("PaddleOCR", tmp_path)
    pixels = [np.tile(np.asarray(scan, np.float32) / 127.5 - 1, (1, 3, 1, 1)) for scan in scans]
    ours, mended = (
        [run(tmp_path / file, x=x) for x in pixels] for file in ("detector.onnx", "mended.onnx")
    )
    broken = layerdiff.load(tmp_path / "broken")
    assert [(f.op, f.cause.id) for f in broken.findings] == [("BatchNormalization", "overflow")]
    expected = matched_share(ours, traced_outputs(tmp_path / "broken"))
    assert 0.9 > broken.task.score == pytest.approx(expected)
    after = layerdiff.load(tmp_path / "mended.json").task.score
    assert after == matched_share(ours, mended) == 1
