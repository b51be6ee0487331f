"""One step of a Hugging Face causal model, with its cache as plain tensors.

The inputs and outputs have the names that exporters give them, so it is stepped as any decoder is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._core import InputError
from ...common import extras
from .calls import named_tensors
from .hooks import undisturbed
from .program import exporting

_LENGTHS = ((3, 2), (5, 7))
"""Of the new tokens and of the cache, in two examples. An export would take a 0 or a 1 as fixed."""


def is_causal(module: Any) -> bool:
    return hasattr(module, "generate") and hasattr(module, "config")


def one_step(module: Any) -> Callable[..., Any]:
    new_cache = extras.load("transformers", "torch").DynamicCache

    def step(input_ids: Any, attention_mask: Any, position_ids: Any, past_key_values: Any) -> Any:
        cache = new_cache()
        for index, layer in enumerate(past_key_values):
            cache.update(layer["key"], layer["value"], index)
        results = module(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
            use_cache=True,
            return_dict=True,
        )
        present = [{"key": x.keys, "value": x.values} for x in results.past_key_values.layers]
        return {"logits": results.logits, "present": present}

    return step


def examples(module: Any, prompts: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Arguments of a step that differ in all that may differ between the prompts' steps."""
    if module.config.is_encoder_decoder:
        raise InputError(
            f"--steps needs a causal model, and {type(module).__name__} has an encoder too; check its "
            "forward pass with decoder_input_ids, or step its decoder's ONNX file"
        )
    given = [named_tensors(prompt, ["input_ids", "attention_mask"]) for prompt in prompts]
    if any("input_ids" not in tensors for tensors in given):
        raise InputError("steps need the prompt's tokens, as the input input_ids")
    batches = {len(torch.atleast_2d(tensors["input_ids"])) for tensors in given}

    def arguments(batch: int, count: int, cached: int, cache: Any) -> tuple[Any, ...]:
        tokens = torch.zeros(batch, count, dtype=torch.long, device=module.device)
        positions = tokens + torch.arange(cached, cached + count, device=module.device)
        return tokens, tokens.new_ones(batch, cached + count), positions, cache

    found = []
    with exporting("run the module with a cache"), undisturbed(module):
        for batch, (count, cached) in zip((max(batches), min(batches)), _LENGTHS, strict=True):
            cache = one_step(module)(*arguments(batch, cached, 0, []))["present"]
            found.append(arguments(batch, count, cached, cache))
    return found
