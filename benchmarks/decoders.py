"""Trained decoders with a KV cache, step by step: healthy, in 16 bits, and with a planted fault.

python benchmarks/decoders.py FOLDER
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers

import layerdiff
from layerdiff.targets.onnxruntime.backend import OnnxRuntime


class Step(torch.nn.Module):  # type: ignore[misc]
    """Takes and returns the cache of self-attention as plain tensors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, *rest: Any) -> tuple[Any, ...]:
        heard, past = rest[: len(rest) % 2], rest[len(rest) % 2 :]
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        if heard:
            both = transformers.EncoderDecoderCache(cache, transformers.DynamicCache())
            logits = self.model(
                decoder_input_ids=input_ids, encoder_outputs=heard, past_key_values=both
            ).logits
        else:
            logits = self.model(input_ids, past_key_values=cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export(model: Any, inputs: dict[str, Any], layers: int, heads: int, path: Path) -> None:
    parts = [f"{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
    past = [f"past_key_values.{part}" for part in parts]
    torch.onnx.export(
        Step(model).eval(),
        (*map(torch.from_numpy, inputs.values()), *(torch.zeros(1, heads, 2, 64) for _ in parts)),
        str(path),
        input_names=[*inputs, *past],
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_axes={"input_ids": {1: "tokens"}} | {name: {2: "earlier"} for name in past},
        opset_version=17,
        dynamo=False,
    )


def distilgpt2(path: Path) -> dict[str, Any]:
    name = "distilbert/distilgpt2"
    inputs = {
        "input_ids": np.array(
            [transformers.AutoTokenizer.from_pretrained(name).encode("The bridge was built in")]
        )
    }
    export(
        transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager"),
        inputs,
        6,
        12,
        path,
    )
    return inputs


def whisper(path: Path) -> dict[str, Any]:
    """It hears a rising tone."""
    name = "openai/whisper-tiny"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(
        name, attn_implementation="eager"
    )
    tone = np.sin(np.arange(48000) ** 2 * 2e-6)
    features = transformers.AutoFeatureExtractor.from_pretrained(name)(
        tone, sampling_rate=16000, return_tensors="pt"
    )
    heard = model.model.encoder(features.input_features).last_hidden_state.detach().numpy()
    inputs = {"input_ids": np.array([[50258, 50259, 50359, 50363]]), "encoder_hidden_states": heard}
    export(model, inputs, 4, 6, path)
    return inputs


class LateFault(layerdiff.Backend):
    """ONNX Runtime, but once the cache holds 7 tokens, the third Softmax is a LogSoftmax."""

    precision = "model"

    def __init__(self) -> None:
        self._runtimes = [OnnxRuntime("", {}), OnnxRuntime("", {})]
        self._faulty: onnx.ModelProto | None = None

    def run(
        self,
        model: onnx.ModelProto,
        inputs: Mapping[str, Any],
        taps: Sequence[str],
        sink: Callable[[str, Any], None],
    ) -> None:
        if self._faulty is None:
            self._faulty = onnx.ModelProto.FromString(model.SerializeToString())
            [node for node in self._faulty.graph.node if node.op_type == "Softmax"][
                2
            ].op_type = "LogSoftmax"
        late = inputs["past_key_values.0.key"].shape[2] >= 7
        self._runtimes[late].run(self._faulty if late else model, inputs, taps, sink)


if __name__ == "__main__":
    for build in (distilgpt2, whisper):
        file = Path(sys.argv[1]) / f"{build.__name__}_step.onnx"
        prompt = build(file)
        for target in ("onnxruntime", "sim:bf16", LateFault()):
            print(
                build.__name__,
                str(layerdiff.check(file, target, prompt, steps=6)).partition("\n\n")[0],
                flush=True,
            )
