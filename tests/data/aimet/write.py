"""Writes this folder's files with aimet-onnx: python write.py"""

import json
import tempfile
from pathlib import Path

import aimet_onnx as aimet
import numpy as np
import onnx
from aimet_onnx.quantsim import set_param_type

TEXT = """<ir_version: 10, opset_import: ["" : 21]>
g (float[2,8,3,3] x) => (float[2,8] y) {
    conv = Conv(x, conv_w, conv_b)
    up = ConvTranspose(conv, up_w)
    flat = Flatten(up)
    rows = Gemm<transB = 1>(flat, rows_w, rows_b)
    columns = Gemm(rows, columns_w)
    product = MatMul(columns, product_w)
    turned = Transpose(turned_w)
    y = MatMul(product, turned)
}"""
SHAPES = {
    "conv_w": (8, 8, 3, 3),
    "conv_b": (8,),
    "up_w": (8, 4, 1, 2),
    "rows_w": (8, 8),
    "rows_b": (8,),
    "columns_w": (8, 8),
    "product_w": (8, 8),
    "turned_w": (8, 8),
}
SHIFTED = aimet.QSpec.per_channel(aimet.int2, symmetric=True, shift_zero_point=True)
FORMS = {  # The weights, the activations and the versions.
    "channel": (aimet.int8, aimet.int8, ["0.6.1", "1.0.0", "2.0.0"]),
    "block": (
        aimet.QSpec.blockwise(aimet.int4, 4, symmetric=False),
        aimet.int16,
        ["1.0.0", "2.0.0"],
    ),
    "lpbq": (aimet.QSpec.lpbq(aimet.int4, 4), aimet.int16, ["1.0.0", "2.0.0"]),
    "int2": (SHIFTED, aimet.int16, ["1.0.0", "2.0.0"]),
    "int6": (aimet.qtype.int(6), aimet.int16, ["1.0.0"]),
    "fp16": (aimet.float16, aimet.float16, ["0.6.1", "1.0.0"]),
    "fp8": (aimet.float8e4m3fn, aimet.float8e4m3fn, ["2.0.0"]),
}

here, random = Path(__file__).parent, np.random.default_rng(0)
model = onnx.parser.parse_model(TEXT)
for node in model.graph.node:
    node.name = node.output[0].upper()
for name, shape in SHAPES.items():
    values = random.normal(size=shape) * random.lognormal(size=shape) / 4
    model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
onnx.save(model, here / "model.onnx")
inputs = {"x": random.normal(size=(2, 8, 3, 3)).astype(np.float32)}
outputs = {}
for form, (weights, activations, versions) in FORMS.items():
    is_spec = isinstance(weights, aimet.QSpec)
    simulation = aimet.QuantizationSimModel(
        onnx.load(here / "model.onnx"),
        param_type=aimet.int8 if is_spec else weights,
        activation_type=activations,
        config_file="htp_v73",
    )
    if is_spec:
        set_param_type(simulation, weights, op_types={"Conv", "ConvTranspose", "Gemm", "MatMul"})
    simulation.compute_encodings([inputs])
    (outputs[form],) = simulation.session.run(None, inputs)
    for version in versions:
        with tempfile.TemporaryDirectory() as folder:
            simulation.export(
                folder, "m", encoding_version=version, export_int32_bias=form == "int6"
            )
            document = json.loads(Path(folder, "m.encodings").read_text())
        (here / f"{form}-{version}.encodings").write_text(json.dumps(document) + "\n")
np.savez(here / "inputs.npz", **inputs)
np.savez(here / "outputs.npz", **outputs)
