"""The copies of a model that are run in place of the user's own file."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...models.tflite.editing import Extract
from ...models.tflite.network import Network, Operator
from ...models.tflite.tensors import Tensor


def key_of(tensor: Tensor) -> str:
    """In the signature of a copy."""
    return f"tensor_{tensor.index}"


def by_key(tensors: Iterable[Tensor]) -> dict[str, Tensor]:
    return {key_of(tensor): tensor for tensor in tensors}


def stand_in(tensor: Tensor) -> NDArray[Any]:
    """For the result of an operator that LiteRT lacks. Integers may be indices, so they are 0."""
    if not tensor.is_float:
        return np.zeros(tensor.shape, tensor.dtype)
    return np.random.default_rng(tensor.index).random(tensor.shape).astype(tensor.dtype)


@dataclass(frozen=True)
class Copy:
    """The whole network, less the `missing` operators. Their results are further inputs."""

    network: Network
    missing: Collection[Operator] = ()

    @property
    def supplied(self) -> list[Tensor]:
        return [tensor for operator in self.missing for tensor in operator.outputs]

    def extract(self) -> Extract:
        every = sorted([*self.network.operators, *self.network.preparing], key=lambda x: x.index)
        return Extract(self.network, [x for x in every if x not in self.missing])

    def content(self, extract: Extract, taps: Sequence[Tensor] = ()) -> bytes:
        """Taps become further outputs, which keeps any kernel from overwriting them."""
        inputs = [*self.network.inputs.values(), *self.supplied]
        return extract.content(by_key(inputs), by_key([*self.network.outputs.values(), *taps]))
