import hashlib
import json
from pathlib import Path

import numpy as np

from layerdiff import _core
from layerdiff.contracts.model import InputSpec, Model
from layerdiff.contracts.model_format import ModelFormat


class Chain(Model):
    forms = ("chain",)

    def __init__(self, path):
        self.path, self.name = path, path.name
        self.inputs = [InputSpec("t0", np.dtype(np.float32), (16,))]
        nodes = [
            {
                "name": f"line {number}",
                "op": op,
                "domain": "",
                "opset": 17,
                "attributes": {},
                "inputs": [f"t{number - 1}"],
                "outputs": [f"t{number}"],
            }
            for number, op in enumerate(path.read_text().split(), 1)
        ]
        graph = {
            "inputs": [{"name": "t0", "type": "float32"}],
            "outputs": nodes[-1]["outputs"],
            "constants": {},
            "nodes": nodes,
        }
        self.graph = _core.Graph(json.dumps(graph), {})

    @property
    def sha256(self):
        return hashlib.sha256(self.path.read_bytes()).hexdigest()

    def original(self, form, scratch):
        return self.path


FORMAT = ModelFormat(
    summary="a chain",
    recognises=lambda source: isinstance(source, Path) and source.suffix == ".chain",
    load=lambda request: (Chain(request.source), request.inputs),
)
