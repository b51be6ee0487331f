"""A model from Saver's files states all that a converter's JSON would."""

from __future__ import annotations

from dataclasses import replace

from ..._core import InputError
from ...contracts.model import Model
from ...contracts.raw_form import RawForm
from ...models.saver import tensors
from ...models.saver.model import SaverModel
from .net_json import Net, Quantiser, Tensor


def net_of(model: Model) -> Net | None:
    """None for any other model. It has no nodes, since those of the model are QNN's already."""
    if not isinstance(model, SaverModel):
        return None
    assert model.path
    if len(model.graph_names) > 1:
        raise InputError(
            f"{model.path} has several graphs ({', '.join(model.graph_names)}), and qnn-net-run "
            "gives the results of each apart; choose one with -O graph=NAME"
        )
    inputs = {spec.name for spec in model.inputs}
    described = {name: _tensor(tensor, name in inputs) for name, tensor in model.tensors.items()}
    # The model takes a fixed-point input as codes.
    forms = {s.name: replace(described[s.name].form, scale=None) for s in model.inputs}
    return Net(model.path, model.graph_names[0], described, [], forms)


def _tensor(tensor: tensors.Tensor, is_input: bool) -> Tensor:
    form = RawForm(tensor.shape, tuple(range(len(tensor.shape))), tensor.dtype)
    encoding, quantiser = tensor.encoding, None
    if encoding:
        bits = tensors.bits_of(tensor.dtype)
        middle = 2 ** (bits - 1) if tensor.dtype.kind == "i" else 0
        zero_points = [float(zero + middle) for zero in encoding.zero_points]
        quantiser = Quantiser(bits, list(encoding.scales), zero_points, overridden=False)
    if encoding and encoding.axis is None:
        form = replace(form, scale=encoding.scales[0], zero_point=encoding.zero_points[0])
    return Tensor(form, is_input, is_static=False, quantiser=quantiser)
