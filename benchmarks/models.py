"""Download trained models, export them to ONNX and write real inputs beside them.

    python benchmarks/models.py FOLDER [NAME]...

Each model becomes FOLDER/NAME/model.onnx, with one .npz per kind of input: `real` (photographs or
sentences), and the awkward `flat`, `zero` and `padded` where they apply. Some have a folder
of several `samples`.
"""

from __future__ import annotations

import itertools
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from skimage import data

SENTENCES = [
    "The committee will publish its report on the bridge next spring.",
    "A cat sat by the window and watched the rain fall on the garden.",
]


TASKS = ["Translate to German: ", "Summarize: ", "Is this good news? "]


class OneOutput(torch.nn.Module):  # type: ignore[misc]
    """Calls a Hugging Face model with named inputs and keeps its first output."""

    def __init__(self, model: Any, names: list[str], **fixed: Any) -> None:
        super().__init__()
        self.model = model
        self.names = names
        self.fixed = fixed

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.fixed)[0]


def export(model: Any, inputs: dict[str, Any], path: Path, **fixed: Any) -> None:
    torch.onnx.export(
        OneOutput(model, list(inputs), **fixed).eval(),
        tuple(torch.from_numpy(array) for array in inputs.values()),
        str(path),
        input_names=list(inputs),
        output_names=["output"],
        opset_version=17,
        dynamo=False,
    )


def photograph(size: int, pixels: Any = None) -> Any:
    pixels = data.chelsea()[:, 75:375] if pixels is None else pixels
    picture = torch.from_numpy(pixels.copy()).permute(2, 0, 1)[None] / 255
    picture = torch.nn.functional.interpolate(picture, size, mode="bilinear", antialias=True)
    mean = np.array([0.485, 0.456, 0.406], np.float32).reshape(3, 1, 1)
    deviation = np.array([0.229, 0.224, 0.225], np.float32).reshape(3, 1, 1)
    return np.ascontiguousarray((picture.numpy() - mean) / deviation)


def image_model(repository: str, loader: Any, size: int, folder: Path, batch: int = 1) -> None:
    pixels = np.concatenate([np.roll(photograph(size), 9 * i, -1) for i in range(batch)])
    np.savez(folder / "real.npz", pixel_values=pixels)
    np.savez(folder / "flat.npz", pixel_values=np.full_like(pixels, 0.7))
    np.savez(folder / "zero.npz", pixel_values=np.zeros_like(pixels))
    (folder / "samples").mkdir(exist_ok=True)
    pictures = (data.chelsea(), data.astronaut(), data.coffee(), data.rocket())
    views = [view for x in pictures for view in (x, x[:, ::-1], x[40:-40, 60:-60])]
    for i, view in enumerate(views * (batch == 1)):
        np.savez(folder / f"samples/{i}.npz", pixel_values=photograph(size, view))
    model = loader.from_pretrained(repository, attn_implementation="eager")
    export(model, {"pixel_values": pixels}, folder / "model.onnx")


def write_text_inputs(repository: str, names: list[str], rows: int, folder: Path) -> dict[str, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def encode(sentences: list[str]) -> dict[str, Any]:
        tokens = tokenizer(sentences[:rows], padding="max_length", truncation=True, max_length=12)
        return {name: np.array(tokens[name], np.int64) for name in names}

    real = encode(SENTENCES)
    np.savez(folder / "real.npz", **real)
    np.savez(folder / "padded.npz", **encode(["Good morning.", "Yes."]))
    for kind, token in (("flat", 1000), ("zero", 0)):
        ids = np.full_like(real["input_ids"], token)
        np.savez(folder / f"{kind}.npz", **{**real, "input_ids": ids})
    return real


def minilm(folder: Path) -> None:
    repository = "Xenova/all-MiniLM-L6-v2"
    write_text_inputs(repository, ["input_ids", "attention_mask", "token_type_ids"], 2, folder)
    shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), folder / "model.onnx")


def distilgpt2(folder: Path) -> None:
    repository = "distilbert/distilgpt2"
    inputs = write_text_inputs(repository, ["input_ids", "attention_mask"], 1, folder)
    model = transformers.AutoModel.from_pretrained(repository, attn_implementation="eager")
    export(model, inputs, folder / "model.onnx", use_cache=False)


def bert(folder: Path) -> None:
    repository = "google-bert/bert-base-uncased"
    tokens = transformers.AutoTokenizer.from_pretrained(repository)(
        " ".join(SENTENCES * 6), truncation=True, max_length=128, return_tensors="np"
    )
    inputs = {name: tokens[name].astype(np.int64) for name in ("input_ids", "attention_mask")}
    np.savez(folder / "real.npz", **inputs)
    export(
        transformers.AutoModel.from_pretrained(repository, attn_implementation="eager"),
        inputs,
        folder / "model.onnx",
    )


def t5(folder: Path) -> None:
    repository = "google/flan-t5-small"
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    (folder / "samples").mkdir(exist_ok=True)
    for i, (task, sentence) in enumerate(itertools.product(TASKS, SENTENCES)):
        tokens = tokenizer(task + sentence, padding="max_length", truncation=True, max_length=24)
        inputs: dict[str, Any] = {
            name: np.array([tokens[name]], np.int64) for name in ("input_ids", "attention_mask")
        }
        np.savez(folder / f"samples/{i}.npz", **inputs)
    export(transformers.T5EncoderModel.from_pretrained(repository), inputs, folder / "model.onnx")


MODELS: dict[str, Callable[[Path], None]] = {
    "minilm": minilm,
    "resnet50": partial(
        image_model, "microsoft/resnet-50", transformers.AutoModelForImageClassification, 224
    ),
    "resnet50x8": partial(
        image_model,
        "microsoft/resnet-50",
        transformers.AutoModelForImageClassification,
        224,
        batch=8,
    ),
    "bert": bert,
    "t5": t5,
    "distilgpt2": distilgpt2,
    "dinov2": partial(image_model, "facebook/dinov2-small", transformers.AutoModel, 84),
}

if __name__ == "__main__":
    for model_name in sys.argv[2:] or MODELS:
        destination = Path(sys.argv[1]) / model_name
        destination.mkdir(parents=True, exist_ok=True)
        MODELS[model_name](destination)
