"""Reading the codes and scales of a layer that torchao or eager quantisation has changed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

from ..._core import Unsupported
from .quantisers import SMALLEST_SCALE
from .tensors import to_array

_EPSILON = float(np.finfo(np.float32).eps)
_SMALLEST_FBGEMM_SCALE = 6.1e-5


@dataclass(frozen=True)
class DynamicInput:
    """How a layer quantises its input, with a scale that fits each call's values."""

    low: int
    high: int
    least_scale: float
    by_row: bool
    symmetric: bool


@dataclass(frozen=True)
class QuantisedLayer:
    """Its weights are (codes - zero_points) * scales + offsets."""

    codes: NDArray[Any]
    scales: NDArray[Any]
    """One, or one for each row, or a matrix with one for each block of each row."""
    zero_points: NDArray[Any]
    offsets: NDArray[Any] | None = None
    input: DynamicInput | None = None


def _is_eagerly_quantised(module: Any) -> bool:
    """A FloatFunctional only marks the place for one that is."""
    kind = type(module)
    return ".quantized" in kind.__module__ and not kind.__name__.endswith("FloatFunctional")


def _is_quantised_layer(module: Any) -> bool:
    """Whether its weights are codes."""
    if _is_eagerly_quantised(module):
        return hasattr(module, "_packed_params") or ".dynamic" in type(module).__module__
    return type(module._parameters.get("weight")).__module__.startswith("torchao")


def is_quantised(module: Any) -> bool:
    return any(_is_quantised_layer(x) or _is_eagerly_quantised(x) for x in module.modules())


def read_layers(modules: Mapping[str, Any]) -> tuple[dict[str, QuantisedLayer], list[str]]:
    """The quantised ones by their paths, and for each that cannot be read, the reason."""
    layers, reasons = {}, []
    for path, module in modules.items():
        try:
            if _is_quantised_layer(module):
                layers[path] = _read_layer(module)
        except Unsupported as reason:
            reasons.append(str(reason))
    return layers, reasons


def _read_layer(module: Any) -> QuantisedLayer:
    """Raises `Unsupported` for a kind of layer that is not known."""
    if callable(getattr(module, "weight", None)):
        return _eagerly_quantised(module)
    weight = getattr(module, "weight", None)
    if weight is None or getattr(weight, "act_pre_scale", None) is not None:
        raise Unsupported(f"{type(module).__name__} is quantised in an unknown way")
    if hasattr(weight, "scale_and_zero") and getattr(weight, "act_mapping_type", None) is None:
        return _packed_for_tinygemm(weight)
    if type(weight).__name__ in ("Int8Tensor", "IntxUnpackedToInt8Tensor"):
        return _torchao_integers(weight)
    raise Unsupported(f"{type(weight).__name__} is an unknown kind of weight")


def _eagerly_quantised(module: Any) -> QuantisedLayer:
    weight = module.weight()
    if weight.dtype != torch.qint8:
        raise Unsupported(f"{type(module).__name__} has weights of the type {weight.dtype}")
    if weight.qscheme() == torch.per_tensor_affine:
        scales, points = np.array(weight.q_scale()), np.array(weight.q_zero_point())
    else:
        scales = to_array(weight.q_per_channel_scales())
        points = to_array(weight.q_per_channel_zero_points())
    dynamic = None
    if ".dynamic" in type(module).__module__:
        # On x86 a bit is given up, so that sums of pairs cannot overflow.
        high = 255 if torch.backends.quantized.engine == "qnnpack" else 127
        dynamic = DynamicInput(0, high, _SMALLEST_FBGEMM_SCALE, by_row=False, symmetric=False)
    return QuantisedLayer(to_array(weight.int_repr()), scales, points, input=dynamic)


def _torchao_integers(weight: Any) -> QuantisedLayer:
    codes, scales = to_array(weight.qdata), to_array(weight.scale.float())
    points = np.zeros_like(scales) if weight.zero_point is None else to_array(weight.zero_point)
    if scales.size == 1:
        scales, points = scales.reshape(()), points.reshape(())
    elif codes.ndim == 2 and weight.block_size[0] == 1:
        shape = (-1,) if scales.size == len(codes) else (len(codes), -1)
        scales, points = scales.reshape(shape), points.reshape(shape)
    else:
        raise Unsupported(f"its weights have blocks of {list(weight.block_size)}")
    if getattr(weight, "target_dtype", None) == torch.int4:
        codes = codes.astype(ml_dtypes.int4)

    dynamic = None
    if getattr(weight, "activation_quantization", None):
        dynamic = DynamicInput(-128, 127, SMALLEST_SCALE, by_row=True, symmetric=False)
    if kind := getattr(weight, "act_quant_kwargs", None):
        if kind.reduce_range or weight.act_quant_scale is not None:
            raise Unsupported("its activations have a reduced range or a fixed scale")
        by_row = type(kind.granularity).__name__ != "PerTensor"
        dynamic = DynamicInput(-128, 127, _EPSILON, by_row, kind.mapping_type.name != "ASYMMETRIC")
    return QuantisedLayer(codes, scales, points, input=dynamic)


def _packed_for_tinygemm(weight: Any) -> QuantisedLayer:
    """The order of its codes depends on the machine, so the kernel itself is made to unpack them."""
    rows, columns = weight.shape
    unit = torch.eye(columns, dtype=weight.dtype, device=weight.device)
    real = to_array(torch.nn.functional.linear(unit, weight).T.float())
    block = weight.block_size[-1]
    scales, offsets = to_array(weight.scale_and_zero.float()).T[:, :rows, : -(-columns // block)]
    steps, offsets = (np.repeat(x, block, 1)[:, :columns] for x in (scales, offsets))
    codes = np.round((real - offsets) / steps).astype(ml_dtypes.int4)
    return QuantisedLayer(codes, scales, np.zeros_like(scales), offsets)
