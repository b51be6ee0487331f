"""Writing and converting .tflite files, with LiteRT's own schema, quantiser and kernels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import _pywrap_tensorflow_lite_calibration_wrapper as calibration
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

Array = NDArray[Any]
PRODUCTS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
"""With the axis of their weights that has the output channels. The weights are operand 1."""

_KINDS = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
_LAST_OLD_CODE = 127
_FIRST_VERSIONS = {"BROADCAST_TO": 2}


def unpacked(content: bytes) -> Any:
    return schema.ModelT.InitFromPackedBuf(bytearray(content), 0)


def packed(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def kind_of(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    return str(_KINDS[max(code.builtinCode, code.deprecatedBuiltinCode)])


def type_of(dtype: Any) -> int:
    return int(getattr(schema.TensorType, np.dtype(dtype).name.upper()))


def values_of(model: Any, tensor: Any) -> Array | None:
    data = model.buffers[tensor.buffer].data
    if data is None or not len(data):
        return None
    name = next(k for k, v in vars(schema.TensorType).items() if k.isupper() and v == tensor.type)
    return np.frombuffer(bytes(data), name.lower()).reshape(tensor.shape).copy()


def set_values(model: Any, tensor: Any, values: Array) -> None:
    model.buffers.append(schema.BufferT(np.frombuffer(values.tobytes(), np.uint8)))
    tensor.buffer, tensor.type = len(model.buffers) - 1, type_of(values.dtype)


class Net:
    """A graph that is written operator by operator. A tensor is its index."""

    def __init__(self, inside: Net | None = None) -> None:
        """With `inside`, it is a further graph of that one's file."""
        self.model: Any = (
            inside.model if inside else schema.ModelT(3, [], [], "", [schema.BufferT()])
        )
        self.graph = schema.SubGraphT([], [], [], [], f"graph_{len(self.model.subgraphs)}")
        self.index = len(self.model.subgraphs)
        self.model.subgraphs.append(self.graph)

    def tensor(self, name: str, shape: Sequence[int], dtype: Any = np.float32) -> int:
        self.graph.tensors.append(schema.TensorT(list(shape), type_of(dtype), 0, name))
        return len(self.graph.tensors) - 1

    def input(self, name: str, shape: Sequence[int], dtype: Any = np.float32) -> int:
        self.graph.inputs.append(self.tensor(name, shape, dtype))
        return int(self.graph.inputs[-1])

    def constant(self, values: Array) -> int:
        index = self.tensor(f"constant_{len(self.graph.tensors)}", values.shape)
        set_values(self.model, self.graph.tensors[index], values)
        return index

    def encode(self, tensor: int, scales: Any, zero_points: Any = 0, axis: int = 0) -> int:
        scales = np.array(scales, np.float32).ravel()
        points = np.broadcast_to(zero_points, scales.shape).astype(np.int64)
        self.graph.tensors[tensor].quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=points, quantizedDimension=axis
        )
        return tensor

    def operator(
        self, kind: str, operands: Iterable[Any], results: list[int], options: Any = None
    ) -> None:
        """An operand is a tensor, an array, a list of int32, or None. A `kind` that the schema
        lacks is a custom operator."""
        number = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        custom = kind if number == schema.BuiltinOperator.CUSTOM else None
        codes, version = self.model.operatorCodes, _FIRST_VERSIONS.get(kind, 1)
        codes.append(schema.OperatorCodeT(min(number, _LAST_OLD_CODE), custom, version, number))
        operator = schema.OperatorT(len(codes) - 1, list(map(self._operand, operands)), results)
        name = type(options).__name__.removesuffix("T")
        if options and hasattr(schema.BuiltinOptions, name):
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, name)
        elif options:
            operator.builtinOptions2 = options
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, name)
        self.graph.operators.append(operator)

    def _operand(self, operand: Any) -> int:
        if operand is None or isinstance(operand, int):
            return -1 if operand is None else operand
        is_list = isinstance(operand, list)
        return self.constant(np.array(operand, np.int32) if is_list else np.asarray(operand))

    def add(
        self,
        kind: str,
        name: str,
        operands: Iterable[Any],
        shape: Sequence[int],
        options: Any = None,
        dtype: Any = np.float32,
    ) -> int:
        """An operator with one result."""
        result = self.tensor(name, shape, dtype)
        self.operator(kind, operands, [result], options)
        return result

    def finish(self, *outputs: int, signature: str | None = None) -> bytes:
        """A signature's keys are `args_N` and `output_N`, as litert-torch has them."""
        self.graph.outputs = list(outputs)
        if signature:
            inputs = [schema.TensorMapT(f"args_{i}", t) for i, t in enumerate(self.graph.inputs)]
            results = [schema.TensorMapT(f"output_{i}", t) for i, t in enumerate(outputs)]
            definition = schema.SignatureDefT(inputs, results, signature, self.index)
            self.model.signatureDefs = [*(self.model.signatureDefs or ()), definition]
        return packed(self.model)


def run_reference_kernels(content: bytes, inputs: Sequence[Array]) -> list[Array]:
    interpreter = Interpreter(
        model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()]


def _densified(content: bytes, operator: Any) -> Array:
    model = unpacked(content)
    graph = model.subgraphs[0]
    graph.operators, graph.inputs, graph.outputs = [operator], [], operator.outputs
    model.signatureDefs = None
    return run_reference_kernels(packed(model), [])[0]


def with_float_weights(content: bytes) -> bytes:
    """Folds what prepares fp16 and sparse weights, which the quantiser cannot see through."""
    model = unpacked(content)
    graph = model.subgraphs[0]
    for operator in [x for x in graph.operators if kind_of(model, x) == "DENSIFY"]:
        set_values(model, graph.tensors[operator.outputs[0]], _densified(content, operator))
        graph.tensors[operator.inputs[0]].sparsity = None
        graph.tensors[operator.inputs[0]].buffer = 0
        graph.operators.remove(operator)
    for operator in [x for x in graph.operators if kind_of(model, x) == "DEQUANTIZE"]:
        values = values_of(model, graph.tensors[operator.inputs[0]])
        if values is not None and values.dtype == np.float16:
            set_values(model, graph.tensors[operator.outputs[0]], values.astype(np.float32))
            graph.operators.remove(operator)
    used = sorted({operator.opcodeIndex for operator in graph.operators})
    model.operatorCodes = [model.operatorCodes[index] for index in used]
    for operator in graph.operators:
        operator.opcodeIndex = used.index(operator.opcodeIndex)
    return packed(model)


def quantised(
    content: bytes, samples: Iterable[Sequence[Array]], codes: Any = np.int8, ends: Any = np.float32
) -> bytes:
    """By LiteRT's own quantiser. `ends` is the type of the inputs and outputs."""
    calibrator = calibration.CalibrationWrapper(content, [], [])
    calibrator.Prepare()
    for sample in samples:
        calibrator.FeedTensor(list(sample))
    bias = np.int32 if codes == np.int8 else np.int64
    end, activations, biases = (np.dtype(dtype).num for dtype in (ends, codes, bias))
    return bytes(calibrator.QuantizeModel(end, end, True, activations, biases, False, False))


def with_int8_weights(content: bytes) -> bytes:
    """Dynamic-range quantisation: symmetric codes for each channel, and float activations."""
    model = unpacked(content)
    graph = model.subgraphs[0]
    for operator in graph.operators:
        if (axis := PRODUCTS.get(kind_of(model, operator))) is None:
            continue
        tensor = deepcopy(graph.tensors[operator.inputs[1]])
        if (values := values_of(model, tensor)) is None:
            continue
        others = tuple(i for i in range(values.ndim) if i != axis)
        scales = np.maximum(np.abs(values).max(others, keepdims=True), 1e-9) / np.iinfo("int8").max
        set_values(model, tensor, np.rint(values / scales).astype(np.int8))
        tensor.quantization = schema.QuantizationParametersT(
            scale=scales.ravel(), zeroPoint=np.zeros(scales.size, np.int64), quantizedDimension=axis
        )
        graph.tensors.append(tensor)
        operator.inputs = [operator.inputs[0], len(graph.tensors) - 1, *operator.inputs[2:]]
    return packed(model)
