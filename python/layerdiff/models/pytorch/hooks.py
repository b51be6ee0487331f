"""Watching what goes into and comes out of each call of each submodule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch

from .tensors import leaves


class Crossing(NamedTuple):
    """One tensor at the border of one call."""

    module: str
    call: int
    is_result: bool
    leaf: str


@contextmanager
def watching(root: Any, see: Callable[[Crossing, Any], None]) -> Iterator[None]:
    """`see` must copy the tensor. These hooks come last, so they see what the user's own have done."""
    calls: Counter[str] = Counter()

    def before(path: str, _module: Any, args: Any, kwargs: Any) -> None:
        calls[path] += 1
        for leaf, tensor in leaves((args, kwargs)):
            see(Crossing(path, calls[path], False, leaf), tensor)

    def after(path: str, _module: Any, _args: Any, result: Any) -> None:
        for leaf, tensor in leaves(result):
            see(Crossing(path, calls[path], True, leaf), tensor)

    with ExitStack() as stack:
        for path, module in root.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(
                    module.register_forward_pre_hook(partial(before, path), with_kwargs=True)
                )
                stack.enter_context(module.register_forward_hook(partial(after, path)))
        yield


@contextmanager
def undisturbed(root: Any) -> Iterator[None]:
    """Evaluation mode for a while, after which the modes and the buffers are as they were."""
    modes = [(module, module.training) for module in root.modules()]
    buffers = [
        (module, name, b, b.clone())
        for module, _ in modes
        for name, b in module.named_buffers(recurse=False)
    ]
    try:
        for module, _ in modes:
            module.training = False
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training
        for module, name, buffer, saved in buffers:
            if not buffer.is_inference() and not torch.equal(buffer, saved):
                buffer.data.copy_(saved)
            module._buffers[name] = buffer
