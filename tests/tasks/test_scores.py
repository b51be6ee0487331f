"""Each task's score against NumPy, SciPy, scikit-learn, or boxes that were placed by hand."""

import numpy as np
import onnx
import pytest
from scipy import ndimage, signal
from sklearn.metrics import accuracy_score, jaccard_score
from sklearn.metrics.pairwise import paired_cosine_distances

import layerdiff
from networks import noise

PICTURE = {"pixels": np.zeros((1, 3, 32, 48), np.float32)}
TOKENS = {"ids": np.zeros((1, 4), np.int64)}


class Answers(layerdiff.Backend):
    """Gives the outputs that it is told to. It finds the sample by the input `n`."""

    def __init__(self, outputs):
        self.outputs = outputs

    def run(self, model, inputs, taps, sink):
        for name in taps:
            sink(name, self.outputs[int(inputs["n"])][name])


def scored(task, ours, theirs, inputs=PICTURE, **keywords):
    """`ours` and `theirs` have the outputs of each sample. The model passes the first through."""
    samples = [
        {"n": np.array(n), **inputs, **{f"{name}_": x for name, x in outputs.items()}}
        for n, outputs in enumerate(ours)
    ]

    def value(name, x):
        kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        return onnx.helper.make_tensor_value_info(name, kind, [None] * x.ndim)

    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Identity", [f"{name}_"], [name]) for name in ours[0]],
        "g",
        [value(*item) for item in samples[0].items()],
        [value(*item) for item in ours[0].items()],
    )
    model = onnx.helper.make_model(graph)
    return layerdiff.check(model, Answers(theirs), samples, task=task, ignore="*", **keywords)


def score(task, ours, theirs, inputs=PICTURE):
    """Of one output, given for each sample."""
    result = scored(task, [{"y": x} for x in ours], [{"y": x} for x in theirs], inputs)
    return float(result.task.score)


def pair(*shape, samples=3, error=0.5):
    ours = np.stack([noise(*shape, seed=seed) for seed in range(samples)])
    return ours, ours + np.float32(error) * noise(samples, *shape, seed=9)


@pytest.mark.parametrize("shape", [(20, 10), (20, 10, 1, 1), (2, 7, 10)])
def test_top1_flips(shape):
    ours, theirs = pair(*shape)
    best = [side.reshape(-1, 10).argmax(1) for side in (ours, theirs)]
    assert 0 < score("classification", ours, theirs) == pytest.approx(1 - accuracy_score(*best))


def test_a_nan_is_a_flip_even_where_the_best_class_stays():
    ours = np.array([[[9, 0, 1], [9, 0, 1]]], np.float32)
    theirs = ours.copy()
    theirs[0, 0, 1] = np.nan
    assert score("classification", ours, theirs) == 0.5


def test_token_agreement_of_logits_and_of_tokens():
    ours, theirs = pair(1, 9, 50)
    expected = accuracy_score(ours.argmax(-1).ravel(), theirs.argmax(-1).ravel())
    assert 1 > score("generation", ours, theirs, TOKENS) == pytest.approx(expected)
    longer = [np.array([[5, 6, 9, 8, 2]])]
    assert score("generation", [np.array([[5, 6, 7, 8]])], longer, TOKENS) == 3 / 5


def test_embeddings_are_pooled_over_the_real_tokens():
    ours, theirs = pair(2, 6, 16)
    mask = np.array([[1, 1, 1, 1, 1, 1], [1, 1, 0, 0, 0, 0]])
    pooled = [(side * mask[..., None]).sum(2) / mask.sum(1)[:, None] for side in (ours, theirs)]
    cosines = 1 - paired_cosine_distances(*(side.reshape(-1, 16) for side in pooled))
    found = score("embedding", ours, theirs, {"attention_mask": mask})
    assert found == pytest.approx(cosines.min(), abs=1e-6)


@pytest.mark.parametrize(
    ("names", "read"),
    [
        (("last_hidden_state", "pooler_output"), "last_hidden_state"),
        (("token_embeddings", "sentence_embedding"), "sentence_embedding"),
    ],
)
def test_the_embedding_is_the_output_that_users_take(names, read):
    outputs = [dict(zip(names, (noise(1, 6, 16), noise(1, 16)), strict=True))]
    assert scored("embedding", outputs, outputs, TOKENS).task.outputs == [read]


def test_iou_of_classes_in_either_layout_and_of_labels():
    ours, theirs = pair(1, 5, 16, 24)
    labels = [side.argmax(2) for side in (ours, theirs)]
    expected = pytest.approx(jaccard_score(labels[0].ravel(), labels[1].ravel(), average="macro"))
    assert score("segmentation", ours, theirs) == expected
    assert score("segmentation", *labels) == expected
    last = [np.moveaxis(side, 2, -1) for side in (ours, theirs)]
    picture = {"pixels": np.zeros((1, 32, 48, 3), np.float32)}
    assert score("segmentation", *last, picture) == expected


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_iou_of_one_channel_is_that_of_the_foreground():
    ours, theirs = pair(1, 1, 16, 24)
    expected = pytest.approx(jaccard_score(ours.ravel() > 0, theirs.ravel() > 0))
    assert score("segmentation", ours, theirs) == expected
    assert score("segmentation", sigmoid(ours), sigmoid(theirs)) == expected


def test_spectral_distance():
    ours, theirs = pair(1, 4096, error=0.1)
    ours[..., 2048:] = 0  # A silence, in which the floor decides.

    def levels(x):
        window = signal.get_window("hann", 1024)
        spectrum = signal.stft(x[0], window=window, nperseg=1024, noverlap=768, boundary=None)[2]
        return 20 * np.log10(np.abs(spectrum * window.sum()) + 1e-30)

    def distance(a, b):
        a, b = (np.maximum(levels(x), levels(a).max() - 80) for x in (a, b))
        return np.sqrt(((a - b) ** 2).mean(0)).mean()

    expected = max(map(distance, ours, theirs))
    assert score("audio", ours, theirs, TOKENS) == pytest.approx(expected, rel=1e-4)
    assert score("audio", ours, [x[:, :1500] for x in ours], TOKENS) > 1


# Corners, score and class. The target moves the first box a little and the second too far, gives
# the third another class, and keeps the fourth. Two are on both sides, and four on one.
OURS = [
    (1, 1, 11, 11, 0.9, 0),
    (20, 0, 30, 10, 0.8, 1),
    (0, 20, 8, 30, 0.7, 1),
    (30, 20, 45, 30, 0.6, 2),
]
THEIRS = [(2, 1, 12, 11, 0.9, 0), (24, 0, 34, 10, 0.8, 1), (0, 20, 8, 30, 0.7, 2), OURS[3]]
DOUBTFUL = [(30, 5, 40, 15, 0.1, 0)] * 20


def centred(rows):
    return np.hstack([(rows[:, :2] + rows[:, 2:4]) / 2, rows[:, 2:4] - rows[:, :2]])


def class_scores(rows):
    return np.where(np.arange(3) == rows[:, 5:], rows[:, 4:5], 1e-6)


def with_near_copies(rows):
    return np.vstack([rows, rows + np.array([0.5, 0, 0.5, 0, -0.05, 0])])


def yolo5(rows):
    rows = with_near_copies(rows)
    return {"y": np.hstack([centred(rows), rows[:, 4:5], class_scores(rows) / rows[:, 4:5]])[None]}


def yolo8(rows):
    rows = with_near_copies(rows)
    return {"y": np.hstack([centred(rows), class_scores(rows)]).T[None]}


def detr(rows):
    logits = np.log(np.hstack([class_scores(rows), 1 - rows[:, 4:5]])) + 5
    return {"logits": logits[None], "pred_boxes": centred(rows)[None] / 48}


def sigmoid_detr(rows):
    scores = class_scores(rows)
    return {"logits": np.log(scores / (1 - scores))[None], "pred_boxes": centred(rows)[None] / 48}


def ssd(rows):
    rows = with_near_copies(rows)
    scores = np.hstack([1 - rows[:, 4:5], class_scores(rows)])
    return {"scores": scores[None], "boxes": rows[None, :, :4] / 48}


def r_cnn(rows):
    return {"boxes": rows[:, :4], "labels": rows[:, 5].astype(np.int64), "scores": rows[:, 4]}


def finished(rows):
    return {"y": rows[None]}


def dets_and_labels(rows):
    return {"dets": rows[None, :, :5], "labels": rows[None, :, 5].astype(np.int64)}


@pytest.mark.parametrize(
    "form", [yolo5, yolo8, detr, sigmoid_detr, ssd, r_cnn, finished, dets_and_labels]
)
def test_matched_boxes(form):
    def outputs(boxes):
        given = form(np.array(boxes + DOUBTFUL))
        return [{k: x.astype(np.float32) if x.dtype == float else x for k, x in given.items()}]

    task = scored("detection", outputs(OURS), outputs(THEIRS)).to_dict()["task"]
    assert (task["cases"], task["score"]) == (6, pytest.approx(2 / 6))


def test_offsets_from_anchors_are_not_taken_for_boxes():
    raw = [{"y": np.hstack([noise(100, 4), sigmoid(noise(100, 2))])[None]}]
    with pytest.raises(layerdiff.InputError, match="it needs decoded boxes"):
        scored("detection", raw, raw)


def test_a_list_of_another_length_can_meet_a_budget_on_the_boxes():
    ours, theirs = ([finished(np.array(x, np.float32))] for x in (OURS, OURS + DOUBTFUL))
    assert scored("detection", ours, theirs, budget="matched_boxes>=1").verdict == "match"
    assert scored("detection", ours, theirs).verdict == "divergent"
    keywords = {"budget": "matched_boxes>=1", "baseline": scored("detection", ours, ours)}
    assert scored("detection", ours, theirs, **keywords).baseline.verdict == "passed"


def test_the_regions_of_a_map_are_boxes():
    ours = sigmoid(40 * ndimage.gaussian_filter(noise(64, 96), 2) - 5)
    found = ndimage.find_objects(ndimage.label(ours > 0.5)[0])
    large = [box for box in found if min(side.stop - side.start for side in box) >= 3]
    theirs = ours.copy()
    theirs[large[0]] = 0
    found = score("detection", [ours[None, None]], [theirs[None, None]])
    assert 0.5 < found == pytest.approx(1 - 1 / len(large))


def test_a_budget_that_nothing_tested_earns_no_match():
    nothing = [finished(np.array(DOUBTFUL, np.float32))]
    result = scored("detection", nothing, nothing, budget="matched_boxes>=0.9")
    assert result.verdict == "inconclusive"
    assert "neither side found anything to score" in str(result)


@pytest.mark.parametrize(
    ("task", "name", "shape"),
    [
        *((task, "y", (1, 1000)) for task in ("detection", "segmentation", "generation", "audio")),
        *((task, "y", (1, 8, 16, 24)) for task in ("classification", "embedding", "detection")),
        *((task, "y", (1, 197, 64)) for task in ("detection", "segmentation")),
        *((task, "last_hidden_state", (1, 6, 2048)) for task in ("classification", "audio")),
    ],
)
def test_a_task_that_does_not_fit_is_refused(task, name, shape):
    outputs = [{name: noise(*shape)}]
    with pytest.raises(layerdiff.InputError, match=f"the task {task} does not fit '{name}'"):
        scored(task, outputs, outputs)
