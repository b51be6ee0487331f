"""Stand-ins for the SDK's tools that make and describe a DLC. They are no Qualcomm code."""

import json
from pathlib import Path

import numpy as np
import onnx

from qnn_files import Converted


def _flags(call):
    """They are Python programs, which find their modules only as envsetup.sh arranges it."""
    if f"{call.bench.sdk}/lib/python" not in call.environment.get("PYTHONPATH", ""):
        raise SystemExit("ModuleNotFoundError: No module named 'qti'")
    return dict(zip(call.arguments[::2], call.arguments[1::2], strict=True))


def dlc_to_json(call):
    flags = _flags(call)
    (graph,) = call.bench.graphs_in(flags["-i"])
    Path(flags["-o"]).write_text(json.dumps(graph.net()))


def converter(call):
    flags = _flags(call)
    model = onnx.load(flags["--input_network"])
    inputs = {
        value.name: np.zeros([d.dim_value for d in value.type.tensor_type.shape.dim], np.float32)
        for value in model.graph.input
    }
    file = Path(flags["--output_path"])
    call.bench.save(file, [Converted(model, inputs, False, keeps_layout=True, name=file.stem)])


def quantizer(call):
    flags = _flags(call)
    (graph,) = call.bench.graphs_in(flags["--input_dlc"])
    files = dict(entry.split(":=") for entry in Path(flags["--input_list"]).read_text().split())
    inputs = {
        name: graph.from_file(name, np.fromfile(files[label], np.float32))
        for name, label in zip(graph.taken, graph.held(graph.taken), strict=True)
    }
    quantised = Converted(graph.model, inputs, keeps_layout=True, name=graph.name)
    call.bench.save(Path(flags["--output_dlc"]), [quantised])


def binary_generator(call):
    flags = _flags(call)
    extensions = json.loads(Path(flags["--config_file"]).read_text())["backend_extensions"]
    for file in (flags["--backend"], *extensions.values()):
        Path(file).read_bytes()
    binary = Path(flags["--output_dir"], f"{flags['--binary_file']}.bin")
    call.bench.save(binary, call.bench.graphs_in(flags["--dlc_path"]))
