"""Watching what goes into and comes out of each call of each submodule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch

from .tensors import leaves

_COMPILED = "_orig_mod"
"""The attribute under which `torch.compile` wraps a module."""


class Crossing(NamedTuple):
    """One tensor at the border of one call."""

    module: str
    call: int
    is_result: bool
    leaf: str


def uncompiled(module: Any) -> Any:
    return module._modules.get(_COMPILED, module)


def modules_by_path(root: Any) -> dict[str, Any]:
    """As if none of them were compiled."""
    return {
        ".".join(part for part in path.split(".") if part != _COMPILED): module
        for path, module in root.named_modules()
    }


@contextmanager
def hooks_on(
    modules: Mapping[str, Any], before: Callable[..., Any], after: Callable[..., Any]
) -> Iterator[None]:
    """PyTorch's forward hooks, with the module's path as a further first argument."""
    with ExitStack() as stack:
        for path, module in modules.items():
            if not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(
                    module.register_forward_pre_hook(partial(before, path), with_kwargs=True)
                )
                stack.enter_context(module.register_forward_hook(partial(after, path)))
        yield


@contextmanager
def watching(root: Any, paths: Collection[str] | None = None) -> Iterator[dict[Crossing, Any]]:
    """The dict is filled at the end, in the order of the calls.

    The hooks come last, so they see what the user's own have done. They only append copies to a
    list, which a compiler can follow without breaking its graph.
    """
    events: list[tuple[str, bool, list[tuple[str, Any]]]] = []

    def before(path: str, _module: Any, args: Any, kwargs: Any) -> None:
        events.append((path, False, [(leaf, x.clone()) for leaf, x in leaves((args, kwargs))]))

    def after(path: str, _module: Any, _args: Any, result: Any) -> None:
        events.append((path, True, [(leaf, x.clone()) for leaf, x in leaves(result)]))

    seen: dict[Crossing, Any] = {}
    chosen = {
        path: x for path, x in modules_by_path(root).items() if paths is None or path in paths
    }
    with hooks_on(chosen, before, after):
        yield seen
    calls: Counter[str] = Counter()
    for path, is_result, tensors in events:
        calls[path] += not is_result
        seen.update({Crossing(path, calls[path], is_result, leaf): x for leaf, x in tensors})


@contextmanager
def undisturbed(root: Any) -> Iterator[None]:
    """Evaluation mode for a while, after which the attributes and the buffers are as they were."""
    attributes = [(module, dict(vars(module))) for module in root.modules()]
    buffers = [
        (module, name, b, b.clone())
        for module, _ in attributes
        for name, b in module.named_buffers(recurse=False)
    ]
    try:
        for module, _ in attributes:
            module.training = False
        with torch.no_grad():
            yield
    finally:
        for module, saved in attributes:
            vars(module).update(saved)
        for module, name, buffer, saved in buffers:
            if not buffer.is_inference() and not torch.equal(buffer, saved):
                buffer.data.copy_(saved)
            module._buffers[name] = buffer
