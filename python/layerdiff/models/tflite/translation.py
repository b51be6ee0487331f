"""A .tflite network as an ONNX model."""

from __future__ import annotations

import math

import numpy as np
import onnx
from onnx import helper

from ...contracts.raw_form import channel_first
from ..onnx.building import Inexpressible, value_type
from ..onnx.translation import SHOWN_AS
from .builder import Builder
from .flatbuffer import damaged
from .names import TFLITE
from .network import CUSTOM, Network, Operator
from .operators import RULES, fused_activation
from .ports import Port, Ports, declared_shape
from .step import FLOAT32, Step
from .tensors import MOST_AXES, MOST_ELEMENTS, Tensor

# What a rule or onnx raises when an operator's shapes and options do not go together.
_INCONSISTENT = (
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    onnx.shape_inference.InferenceError,
)
_ANY_SIZE_UP_TO, _MOST_GROWTH = 1 << 22, 256  # Both chosen.
_ONLY_PREPARE = {"Transpose", "Reshape", "Squeeze", "Unsqueeze", "Cast", "Shape", "Identity"}
_QUANTISERS = {"QuantizeLinear", "DequantizeLinear"}


class Translation:
    def __init__(self, network: Network, ports: Ports, keeps_halves: bool) -> None:
        self.builder = builder = Builder(keeps_halves)
        self.unknown: dict[Operator, str] = {}
        """The operators that could not be expressed, and why."""
        self._ports = ports
        self._is_dynamic = any(tensor.dynamic_axes for tensor in network.inputs.values())
        self._name_tensors(network)
        try:
            for port in ports.inputs:
                self._take_input(port, network.inputs[port.key])
            for operator in network.operators:
                self._express(operator)
            for port in ports.outputs:
                self._give_output(port, network.outputs[port.key])
        except (Inexpressible, onnx.checker.ValidationError, *_INCONSISTENT) as error:
            raise damaged(f"an input or output cannot be read ({_first_line(error)})") from None
        self.taps: dict[str, Tensor] = {
            builder.held[tensor]: tensor
            for tensor in (*network.inputs.values(), *_varying(network, self.unknown))
            if not tensor.defect
        }
        """The file's tensors that depend on the inputs, by the graph's names."""

    def model(self, name: str) -> onnx.ModelProto:
        inputs, outputs = ([p.name for p in x] for x in (self._ports.inputs, self._ports.outputs))
        return self.builder.model(name, inputs, outputs)

    def fixed_shapes(self, network: Network) -> dict[str, tuple[int, ...]]:
        """Of the operators' results as they follow from the inputs, by the file's names."""
        builder = self.builder
        shapes = {x.outputs[0].name: x.outputs[0].shape for x in network.preparing}
        for tensor in (t for operator in network.operators for t in operator.outputs):
            if None not in (builder.extents(builder.held[tensor]) or ()):
                shapes[tensor.name] = builder.shape(builder.held[tensor])
        return shapes

    def _name_tensors(self, network: Network) -> None:
        """The ports and the file's tensors get their names first, so that none is changed for one
        of ours. A port that is just one of the file's tensors gives it its name."""
        builder, ports = self.builder, self._ports
        for side, tensors in ((ports.inputs, network.inputs), (ports.outputs, network.outputs)):
            for port in side:
                builder.tensor_names.take(port.name)
                tensor = tensors[port.key]
                is_plain = port.dtype == str(tensor.dtype) and not port.is_channel_first
                if is_plain and tensor.values is None:
                    builder.held.setdefault(tensor, port.name)
        results = (tensor for operator in network.operators for tensor in operator.outputs)
        for tensor in (*network.inputs.values(), *results):
            if tensor not in builder.held:
                builder.held[tensor] = builder.tensor_names.take(tensor.name)
        for operator in network.operators:
            builder.node_names.take(operator.name)
            builder.makers |= {builder.held[tensor]: operator.name for tensor in operator.outputs}

    def _port_step(self, name: str, tensor: Tensor) -> Step:
        return Step(self.builder, Operator(-1, name, "", "", [tensor], [], None), name)

    def _take_input(self, port: Port, tensor: Tensor) -> None:
        builder, shape = self.builder, declared_shape(tensor, port.name)
        order = channel_first(len(shape)) if port.is_channel_first else range(len(shape))
        builder.types[port.name] = value_type(np.dtype(port.dtype), [shape[i] for i in order])
        if builder.held[tensor] == port.name:
            return
        step, first = self._port_step(port.name, tensor), len(builder.nodes)
        moved = step.transposed(port.name, np.argsort(order).tolist())
        self._finish(step, moved, tensor, tensor if port.is_real(tensor) else None, first)

    def _give_output(self, port: Port, tensor: Tensor) -> None:
        builder, held = self.builder, self.builder.held.get(tensor)
        if held == port.name:
            return
        step = self._port_step(builder.makers.get(held or "", tensor.name), tensor)
        first = len(builder.nodes)
        builder.real.pop(tensor, None)  # So that the output has a dequantiser of its own.
        order = channel_first(step.rank()) if port.is_channel_first else None
        self._rename(step, step.operand(0, order), port.name, first)

    def _express(self, operator: Operator) -> None:
        builder, first = self.builder, len(self.builder.nodes)
        try:
            with builder.all_or_nothing():
                self._apply_rule(operator, operator.name)
        except Inexpressible as error:
            self._add_unknown(operator, str(error))
        except onnx.checker.ValidationError:
            self._add_unknown(operator, "the reference does not have it for these types")
        except _INCONSISTENT as error:
            # Below an unknown operator, the shapes are only what the file claims.
            if not self.unknown:
                raise damaged(
                    f"the {operator.label} '{operator.name}' does not fit its operands "
                    f"({_first_line(error)})"
                ) from None
            self._add_unknown(operator, _first_line(error))
        else:
            _name_principal(builder.nodes[first:], operator)

    def _apply_rule(self, operator: Operator, layer: str) -> None:
        builder = self.builder
        for tensor in (*operator.operands, *operator.outputs):
            if tensor.defect:
                raise Inexpressible(tensor.defect)
        if operator.body:
            for inner in operator.body:
                for tensor in inner.outputs:
                    if tensor not in builder.held:
                        builder.held[tensor] = builder.tensor_names.take(f"{layer}/{tensor.name}")
                        builder.makers[builder.held[tensor]] = layer
                self._apply_rule(inner, layer)
            return
        if operator.kind == CUSTOM:
            raise Inexpressible(f"{operator.label} is a custom operator")
        if operator.kind not in RULES:
            raise Inexpressible(f"{operator.label} is not among the operators that are read")
        rule, step, first = RULES[operator.kind], Step(builder, operator, layer), len(builder.nodes)
        results = rule.express(step)
        if isinstance(results, str):
            results = [fused_activation(step, results)]
        if len(results) != len(operator.outputs):
            raise ValueError(f"it has {len(operator.outputs)} results, not {len(results)}")
        for name, tensor in zip(results, operator.outputs, strict=True):
            copied = None if rule.codes_of is None else step.tensor(rule.codes_of)
            keeps_codes = copied and copied.encoding and copied.encoding.axis is None
            coded_like = copied if keeps_codes and not tensor.is_float else tensor
            self._finish(step, name, tensor, coded_like, first)

    def _finish(
        self, step: Step, name: str, tensor: Tensor, coded_like: Tensor | None, first_node: int
    ) -> None:
        """Makes one of the file's tensors from its real numbers."""
        builder, held = self.builder, self.builder.held[tensor]
        assert tensor.dtype
        if coded_like and coded_like.encoding and "float" in builder.dtype(name).name:
            real = step.cast(name, FLOAT32)
            builder.quantise(step.name, real, coded_like.encoding, tensor.dtype, held)
        else:
            self._rename(step, step.cast(name, tensor.dtype), held, first_node)
        # LiteRT works the shapes out again, so the file's count only where ours are unknown.
        shape = builder.extents(held)
        if shape is None or (None in shape and not self._is_dynamic):
            self._declare(tensor)
        elif not _is_plausible([1 if n is None else n for n in shape], tensor):
            raise ValueError(f"its result would be {list(shape)}, not {list(tensor.shape)}")

    def _rename(self, step: Step, name: str, new: str, first_node: int) -> None:
        if not self.builder.rename(name, new, first_node):
            self.builder.rename(step.add("Identity", name), new, first_node)

    def _declare(self, tensor: Tensor) -> None:
        shape = [None if i in tensor.dynamic_axes else n for i, n in enumerate(tensor.shape)]
        dtype = tensor.dtype or FLOAT32
        self.builder.types[self.builder.held[tensor]] = value_type(dtype, shape)

    def _add_unknown(self, operator: Operator, reason: str) -> None:
        """The reference gets the operator in a domain of its own, and so leaves it unchecked."""
        self.unknown[operator] = reason
        held = self.builder.held
        for tensor in operator.outputs:
            self._declare(tensor)
        inputs = [held[tensor] for tensor in operator.operands if tensor in held]
        outputs = [held[tensor] for tensor in operator.outputs]
        if outputs:
            self.builder.nodes.append(
                helper.make_node(operator.label, inputs, outputs, operator.name, domain=TFLITE)
            )


def _is_plausible(shape: list[int], tensor: Tensor) -> bool:
    """The file's shapes may be out of date. But a damaged size can make a result so much larger
    that computing it takes minutes."""
    most = max(_ANY_SIZE_UP_TO, _MOST_GROWTH * math.prod(tensor.shape))
    most = MOST_ELEMENTS if tensor.dynamic_axes or not tensor.shape else min(most, MOST_ELEMENTS)
    return len(shape) <= MOST_AXES and min(shape, default=0) >= 0 and math.prod(shape) <= most


def _name_principal(nodes: list[onnx.NodeProto], operator: Operator) -> None:
    """The first node that computes bears the operator's name. If none does, the last."""
    own = [node for node in nodes if node.op_type not in _QUANTISERS] or nodes[-1:]
    principal = next((node for node in own if node.op_type not in _ONLY_PREPARE), own[-1])
    principal.name = operator.name
    principal.metadata_props.add(key=SHOWN_AS, value=operator.label)


def _varying(network: Network, unknown: dict[Operator, str]) -> list[Tensor]:
    """A tap on what is computed from constants alone would keep a delegate from folding it."""
    varying = set(network.inputs.values())
    found = []
    for operator in network.operators:
        if operator in unknown or not varying.isdisjoint(operator.operands):
            varying.update(operator.outputs)
            found += operator.outputs
    return found


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
