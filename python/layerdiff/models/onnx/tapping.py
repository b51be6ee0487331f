"""Making a runtime return a model's inner tensors."""

from __future__ import annotations

from collections.abc import Sequence

import onnx


def with_outputs(model: onnx.ModelProto, taps: Sequence[str]) -> bytes:
    """The serialised model with the taps as further outputs.

    Protobuf merges messages that follow each other, so the weights need no second copy.
    """
    outputs = {value.name for value in model.graph.output}
    extra = onnx.ModelProto()
    for name in taps:
        if name not in outputs:
            extra.graph.output.add(name=name)
    return bytes(model.SerializeToString() + extra.SerializeToString())
