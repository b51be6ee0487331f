"""MediaPipe's trained models on LiteRT's three targets, healthy and with planted faults.

python benchmarks/litert.py FOLDER healthy
python benchmarks/litert.py FOLDER faults
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import layerdiff
import tflite_models
from tflite_faults import FAULTS, running
from tflite_models import Array
from zoo_models import Downloads

WHEEL = "mediapipe==0.10.21"
MODELS = (
    *("face_detection_short_range", "face_detection_full_range_sparse", "face_landmark"),
    *("face_landmark_with_attention", "iris_landmark", "hand_landmark_full", "hand_landmark_lite"),
    *("hand_recrop", "palm_detection_full", "palm_detection_lite", "pose_detection"),
    *("pose_landmark_full", "selfie_segmentation", "selfie_segmentation_landscape"),
)
FOR_FAULTS = (
    "face_detection_short_range",
    "face_landmark",
    "hand_landmark_lite",
    "palm_detection_lite",
)
TARGETS = ("litert", "litert:xnnpack", "litert:gpu")
FORMS = ("shipped", "dynamic", "int8", "int16")
RUNS = (("fp32", ""), ("fp32", "xnnpack"), ("fp16", "gpu"), ("int8", ""), ("int8", "xnnpack"))
PICTURES = (("astronaut", (100, 0, 356, 256)), ("astronaut", None), ("coffee", None))
LEAST_CHANGE = 0.01
"""A fault counts if it changes its layer by this share, or it may be none on this picture."""


def pictures(downloads: Downloads, content: bytes) -> list[Array]:
    """From 0 to 1, with the channels last."""
    graph = tflite_models.unpacked(content).subgraphs[0]
    _, height, width, _ = graph.tensors[graph.inputs[0]].shape
    found = (downloads.picture(name, box, width, height) for name, box in PICTURES)
    return [np.ascontiguousarray(np.moveaxis(x, 1, -1) / 2 + 0.5) for x in found]


def prepared(downloads: Downloads, name: str, form: str) -> tuple[Path, list[Array]]:
    content = downloads.packaged(WHEEL, f"/{name}.tflite")
    samples = pictures(downloads, content)
    if form != "shipped":
        content = tflite_models.with_float_weights(content)
    if form == "dynamic":
        content = tflite_models.with_int8_weights(content)
    elif form != "shipped":
        content = tflite_models.quantised(content, [[x] for x in samples], np.dtype(form))
    file = downloads.folder / f"{name}_{form}.tflite"
    file.write_bytes(content)
    return file, samples


def as_inputs(file: Path, picture: Array) -> dict[str, Array]:
    graph = tflite_models.unpacked(file.read_bytes()).subgraphs[0]
    return {graph.tensors[graph.inputs[0]].name.decode(): picture}


def healthy(downloads: Downloads, name: str, form: str, targets: list[str]) -> Iterator[str]:
    try:
        file, samples = prepared(downloads, name, form)
    except (RuntimeError, ValueError) as error:
        print(f"{name} has no {form} form: {str(error)[:80]}", file=sys.stderr)
        return
    for target in targets:
        result = layerdiff.check(file, target, [as_inputs(file, x) for x in samples])
        kinds = Counter(finding.kind for finding in result.findings)
        outcome = "defect" if "defect" in kinds else "precision" if kinds else result.verdict
        blamed = Counter(f"{x.kind} {x.op}" for x in result.findings)
        print(f"{name} {form} {target}: {outcome} {dict(blamed)}", file=sys.stderr, flush=True)
        yield f"{form} on {target}: {outcome}"


def _layer_output(content: bytes, position: int, picture: Array) -> Array:
    model = tflite_models.unpacked(content)
    graph = model.subgraphs[0]
    graph.operators = graph.operators[: position + 1]
    graph.outputs, model.signatureDefs = graph.operators[-1].outputs[:1], None
    (result,) = tflite_models.run_reference_kernels(tflite_models.packed(model), [picture])
    encoding = graph.tensors[graph.outputs[0]].quantization
    has_codes = result.dtype.kind == "i"
    return result.astype(np.float64) - (encoding.zeroPoint[0] if has_codes else 0)


def plant(content: bytes, picture: Array, random: np.random.Generator) -> tuple[str, str, bytes]:
    """Returns the fault, the layer and the changed file."""
    while True:
        fault, model = str(random.choice(list(FAULTS))), tflite_models.unpacked(content)
        graph = model.subgraphs[0]
        for position in random.permutation(len(graph.operators)):
            if FAULTS[fault](model, graph.operators[position]):
                faulty = tflite_models.packed(model)
                right = _layer_output(content, position, picture)
                try:
                    wrong = _layer_output(faulty, position, picture)
                except RuntimeError:  # LiteRT refuses the changed operator.
                    break
                if np.linalg.norm(wrong - right) > LEAST_CHANGE * np.linalg.norm(right):
                    layer = graph.tensors[graph.operators[position].outputs[0]].name.decode()
                    return fault, layer, faulty
                break


def faults(downloads: Downloads, name: str, count: int, seed: int) -> Iterator[str]:
    random = np.random.default_rng([seed, MODELS.index(name)])
    for precision, variant in RUNS:
        file, samples = prepared(downloads, name, "int8" if precision == "int8" else "shipped")
        for _ in range(count * (2 if precision == "fp16" else 1)):  # It has one target, not two.
            fault, layer, faulty = plant(file.read_bytes(), samples[0], random)
            target = running(faulty, variant, "fp16" if precision == "fp16" else "fp32")
            result = layerdiff.check(file, target, as_inputs(file, samples[0]))
            first = result.first_divergent
            is_right = first is not None and (first.layer, first.kind) == (layer, "defect")
            found = f"{first.layer} {first.kind}" if first else result.verdict
            others = sum(finding.kind == "defect" for finding in result.findings) - is_right
            mark = "right" if is_right else "MISSED"
            print(
                f"{mark} {name} {precision} {variant} {fault} at {layer}: {found} +{others}",
                file=sys.stderr,
                flush=True,
            )
            yield f"{precision}: {mark}"
            if others:
                yield f"{precision}: another layer accused"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", choices=("healthy", "faults"))
    parser.add_argument("--models", nargs="+", choices=MODELS)
    parser.add_argument("--forms", nargs="+", default=FORMS[:1], choices=FORMS)
    parser.add_argument("--targets", nargs="+", default=TARGETS, choices=TARGETS)
    parser.add_argument("--faults", type=int, default=5, help="for each model, format and target")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    downloads, outcomes = Downloads(arguments.folder), Counter[str]()
    if arguments.part == "healthy":
        for name in arguments.models or MODELS:
            for form in arguments.forms:
                outcomes.update(healthy(downloads, name, form, arguments.targets))
    else:
        for name in arguments.models or FOR_FAULTS:
            outcomes.update(faults(downloads, name, arguments.faults, arguments.seed))
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:4} {outcome}")
