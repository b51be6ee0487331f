"""How the files here were made. It is kept as a record: see README.md."""

import contextlib
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import layerdiff

MODEL = """
<ir_version: 10, opset_import: ["" : 17]>
norm (float[4,8] x) => (float[4,8] y) {
    [project] h = Gemm(x, w, b)
    [square] squares = Mul(h, h)
    [average] mean = ReduceMean<axes = [1]>(squares)
    [root] size = Sqrt(mean)
    [divide] y = Div(h, size)
}"""


def save_model(file, **weights):
    model = onnx.parser.parse_model(MODEL)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
    onnx.save(model, file)


def command(line, exits=0):
    assert subprocess.run(["layerdiff", *line.split()], check=False).returncode == exits


random = np.random.default_rng(0)
w, b = random.standard_normal((8, 8)), random.standard_normal(8)
save_model("model.onnx", w=w, b=b)
save_model("converted.onnx", w=w.T, b=b)
samples = [{"x": np.float32(random.standard_normal((4, 8)) * size)} for size in (1, 300, 1)]
Path("samples").mkdir()
for index, sample in enumerate(samples):
    np.savez(f"samples/{index}.npz", **sample)

command("capture model.onnx --target sim:fp16 --inputs samples -o fp16.h5")
command("capture model.onnx --target sim:int8 --inputs samples/0.npz -o int8.h5")
command("check model.onnx --target sim:fp16 --inputs samples --out run", exits=1)
command("tune model.onnx --target sim:fp16 --inputs samples -o fixed.onnx")

command(
    "check model.onnx --target onnxruntime -O optimization=none --target-model converted.onnx"
    " --inputs samples/0.npz --out scratch",
    exits=1,
)
command("repro scratch -o reproducer --no-shrink")
shutil.move("scratch/target.h5", "converted.h5")
shutil.rmtree("scratch")

with layerdiff.record("recording.h5"):
    session = onnxruntime.InferenceSession("model.onnx")
    for sample in samples:
        session.run(None, sample)


def cut_short():
    yield from samples[1:]
    raise KeyboardInterrupt


with contextlib.suppress(KeyboardInterrupt):
    layerdiff.check(onnx.load("model.onnx"), "sim:fp16", cut_short(), out="interrupted")
