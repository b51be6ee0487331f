"""Signatures, composites and custom operators, and files that are damaged or hostile."""

import random
import struct
from contextlib import suppress

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import layerdiff
from fuzzing import ROUNDS, mutated_bytes
from layerdiff.contracts.model_format import OutsideEvaluator
from layerdiff.models.tflite.model import TfliteModel
from tflite_faults import running
from tflite_models import Net, packed, quantised, run_reference_kernels, unpacked
from tflite_networks import PICTURE, by_reference, check, cnn, faults, floats, in_memory
from tflite_operators import CASES, alone


def layers(result):
    return [(x["name"], x["op"], x["status"]) for x in result.to_dict()["layers"]]


def test_layers_have_the_files_names_and_its_operators():
    result = check(cnn(), running(cnn()), {"args_0": PICTURE})
    assert result.verdict == "match"
    assert layers(result)[:2] == [
        ("stem", "CONV_2D", "ok"),
        ("depthwise", "DEPTHWISE_CONV_2D", "ok"),
    ]
    assert [x["name"] for x in result.to_dict()["outputs"]] == ["output_0"]


def test_the_content_decides_and_not_the_suffix(tmp_path):
    (tmp_path / "model.bin").write_bytes(cnn() + b"PK\x05\x06 an appended archive of labels")
    assert layerdiff.check(tmp_path / "model.bin", "reference").verdict == "match"


def test_weights_that_follow_the_flatbuffer():
    model = unpacked(cnn())
    weights, start = bytes(model.buffers[1].data), 1 << 14
    model.buffers[1] = schema.BufferT(None, start, len(weights))
    content = packed(model).ljust(start, b"\0") + weights
    assert check(content, running(content), {"args_0": PICTURE}).verdict == "match"
    np.testing.assert_array_equal(*(by_reference(c, {"args_0": PICTURE}) for c in (content, cnn())))


def two_signatures(first):
    net = Net()
    net.finish(net.add("TANH", "tanh", [net.input("x", [9])], [9]), signature=first)
    other = Net(net)
    y = other.add("ABS", "abs", [other.input("x", [9])], [9])
    return other.finish(other.add("SQRT", "root", [y], [9]), signature="second")


def test_a_signature_is_chosen(tmp_path):
    (tmp_path / "m.tflite").write_bytes(two_signatures("first"))
    result = layerdiff.check(
        tmp_path / "m.tflite", "litert:xnnpack", options={"signature": "second"}
    )
    assert layers(result) == [("abs", "ABS", "ok"), ("root", "SQRT", "ok")]
    for options in ({}, {"signature": "third"}):
        with pytest.raises(
            layerdiff.InputError, match="choose one of first, second with -O signature"
        ):
            layerdiff.check(tmp_path / "m.tflite", "litert", options=options)


def test_the_default_signature_names_the_others():
    result = check(two_signatures("serving_default"), "reference")
    assert "only the signature serving_default was checked" in str(result)


def with_composite(function="TANH", calls_itself=False):
    net = Net()
    body = Net(net)
    options = schema.StableHLOCompositeOptionsT(
        "odml.scaled_tanh", body.index, np.zeros(0, np.uint8)
    )
    x, scale = body.input("x", [2, 8]), body.input("scale", [8])
    if calls_itself:
        y = body.add("STABLEHLO_COMPOSITE", "y", [x, scale], [2, 8], options)
    else:
        y = body.add(
            "MUL", "y", [body.add(function, "t", [x], [2, 8]), scale], [2, 8], schema.MulOptionsT()
        )
    body.finish(y)
    y = net.add("STABLEHLO_COMPOSITE", "call", [net.input("x", [2, 8]), floats(8)], [2, 8], options)
    return net.finish(net.add("NEG", "y", [y], [2, 8]))


def test_a_composite_is_one_layer_with_the_meaning_of_its_decomposition():
    content, x = with_composite(), floats(2, 8)
    np.testing.assert_allclose(
        by_reference(content, {"x": x})[0], -np.tanh(x) * floats(8), atol=1e-6
    )
    assert layers(check(content, running(content), {"x": x}))[0] == (
        "call",
        "odml.scaled_tanh",
        "ok",
    )
    assert faults(check(content, running(with_composite("SIN")), {"x": x})) == [("call", "defect")]


def test_a_custom_operator_is_unchecked_and_the_rest_is_checked():
    def with_custom(function):
        net = Net()
        y = net.add(
            "Landmarks", "custom", [net.add("TANH", "a", [net.input("x", [64])], [64])], [64]
        )
        return net.finish(net.add(function, "y", [y], [64]))

    content = with_custom("SIN")
    result = check(content, "litert")
    assert result.verdict == "inconclusive"
    assert [status for _, _, status in layers(result)] == ["ok", "unchecked", "ok"]
    assert "not checked: custom: the reference does not know Landmarks\n" in str(result)
    assert "custom (Landmarks is a custom operator)" in str(result)
    assert "LiteRT cannot run the file as it is" in str(result)
    assert faults(check(content, running(with_custom("COS")))) == [("y", "defect")]


def test_dynamic_shapes():
    model = unpacked(cnn())
    for tensor in model.subgraphs[0].tensors:
        if not tensor.buffer:
            tensor.shapeSignature = [-1, -1, -1, tensor.shape[-1]][-len(tensor.shape) :]
    content = packed(model)
    samples = [{"args_0": floats(2, 7, 9, 3)}, {"args_0": floats(1, 12, 8, 3)}]
    assert check(content, running(content, "xnnpack"), samples).verdict == "match"


def test_a_tensor_that_litert_gives_another_type_blames_no_layer():
    net = Net()
    x = net.encode(net.input("x", [8], np.uint8), 0.1)
    y = net.encode(net.add("ADD", "sum", [x, x], [8], schema.AddOptionsT()), 0.2)
    content = net.finish(
        net.encode(net.add("ADD", "y", [y, x], [8], schema.AddOptionsT(), np.uint8), 0.3)
    )
    with pytest.raises(
        layerdiff.InputError, match="'sum' is float32, but LiteRT computes it as uint8"
    ):
        check(content, "litert")


def edited(change):
    model = unpacked(cnn())
    change(model, model.subgraphs[0])
    return packed(model)


def sharing(count, tensor):
    """A graph that lists one tensor many times."""
    builder = flatbuffers.Builder()

    def vector(offset, times):
        builder.StartVector(4, times, 4)
        for _ in range(times):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    tensors = vector(tensor.Pack(builder), count)
    schema.SubGraphStart(builder)
    schema.SubGraphAddTensors(builder, tensors)
    graphs = vector(schema.SubGraphEnd(builder), 1 if tensor.name else count)
    schema.ModelStart(builder)
    schema.ModelAddSubgraphs(builder, graphs)
    builder.Finish(schema.ModelEnd(builder), b"TFL3")
    return bytes(builder.Output())


def huge_sparse_weights():
    net = Net()
    tensor = net.constant(floats(1))
    net.graph.tensors[tensor].shape = [1 << 15, 1 << 15]
    net.graph.tensors[tensor].sparsity = schema.SparsityParametersT()
    return net.finish(net.add("DENSIFY", "y", [tensor], [1]))


BAD = {
    "bytes 4 to 7 are not TFL3": lambda: b"<html>Not found</html>",
    "is cut short or damaged": lambda: cnn()[: len(cnn()) // 2],
    "more entries than it has room for": lambda: sharing(5000, schema.TensorT()),
    "names are longer than the file": lambda: sharing(5000, schema.TensorT(name="x" * 10**5)),
    "over 2 GB of weights": huge_sparse_weights,
    "nest over 8 deep": lambda: with_composite(calls_itself=True),
    "refers to tensor 999": lambda: edited(lambda _, g: setattr(g.operators[0], "inputs", [999])),
    "refers to buffer 999": lambda: edited(lambda _, g: setattr(g.tensors[2], "buffer", 999)),
    "read before anything writes it": lambda: edited(lambda _, g: g.operators.reverse()),
    "written twice": lambda: edited(lambda _, g: g.operators.append(g.operators[-1])),
    "has 216 values for the shape": lambda: edited(
        lambda _, g: setattr(g.tensors[2], "shape", [999])
    ),
    "has the shape": lambda: edited(lambda _, g: setattr(g.tensors[0], "shape", [1 << 30] * 4)),
    "does not fit its operands": lambda: edited(
        lambda _, g: setattr(g.operators[0].builtinOptions, "strideW", 0)
    ),
    "no plain numeric tensor": lambda: edited(
        lambda _, g: setattr(g.tensors[0], "type", schema.TensorType.STRING)
    ),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_refused(message, tmp_path):
    (tmp_path / "bad.tflite").write_bytes(BAD[message]())
    with pytest.raises(layerdiff.InputError, match=f"bad.tflite .*{message}"):
        layerdiff.check(tmp_path / "bad.tflite", "litert")


def test_the_command_exits_2(cli, tmp_path):
    (tmp_path / "bad.tflite").write_bytes(cnn()[:-99])
    done = cli("check bad.tflite --target litert")
    assert done.returncode == 2 and "bad.tflite is cut short or damaged" in done.stderr


def with_odd_numbers(content, draw):
    """Whole fields are replaced, which gets past more of the reader than random bytes do."""
    data = bytearray(content)
    for _ in range(draw.choice([1, 1, 2, 4])):
        number = draw.choice([-(2**31), -2, -1, 0, 1, 2, 3, 7, 100, 65536, 2**31 - 1])
        struct.pack_into("<i", data, 4 * draw.randrange(2, len(data) // 4), number)
    return bytes(data)


def test_fuzzed_files_are_read_or_refused():
    draw = random.Random(0)
    originals = [cnn(), quantised(cnn(), [[PICTURE]]), with_composite()]
    for kind in CASES:
        content, inputs = alone(kind, 0)
        shapes = [y.shape for y in run_reference_kernels(content, list(inputs.values()))]
        originals.append(alone(kind, 0, shapes)[0])
    read, rounds = 0, 10 * ROUNDS
    for _ in range(rounds):
        original = draw.choice(originals if draw.random() < 0.7 else originals[:3])
        content = draw.choice([mutated_bytes, with_odd_numbers])(original, draw)
        with suppress(layerdiff.InputError):
            TfliteModel(in_memory(content), "model", OutsideEvaluator()).attributes()
            read += 1
    assert 0 < read < rounds
