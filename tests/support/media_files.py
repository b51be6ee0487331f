"""Small pictures, sounds and a tokenizer, and models that take them."""

import wave

import numpy as np
import onnx
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from networks import build

WORDS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "the", "cat", "sat", "café", "a", "dog"]


def taking(*inputs, file="model.onnx"):
    """Saves a model with these inputs, such as "float[1,3,8,8] x", that returns the first."""
    kind, name = inputs[0].split()
    onnx.save(build(f"g ({', '.join(inputs)}) => ({kind} y) {{ y = Identity({name}) }}"), file)
    return file


def pixels(height=6, width=8):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)


def picture(file="cat.png", height=6, width=8):
    Image.fromarray(pixels(height, width)).save(file)
    return file


def tone(rate, seconds=0.1):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(round(rate * seconds)) / rate)


def wav(file, frames, rate=16000, width=2):
    """Integer PCM by the standard library, which shares no code with the reader."""
    codes = np.rint(np.asarray(frames) * 2 ** (8 * width - 1)).astype("<i4") + 128 * (width == 1)
    with wave.open(file, "wb") as stream:
        stream.setparams((codes.size // len(codes), width, rate, 0, "NONE", ""))
        stream.writeframes(codes.reshape(-1, 1).view(np.uint8)[:, :width].tobytes())
    return file


def tokenizer(file="tokenizer.json", padded_to=None):
    """A word's id is its place in WORDS."""
    made = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    made.pre_tokenizer = pre_tokenizers.Split(" ", "removed")
    made.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    if padded_to:
        made.enable_padding(length=padded_to, pad_id=3)
        made.enable_truncation(padded_to)
    made.save(file)
