"""Qualcomm's files, written as their documentation describes them, from ONNX Runtime's tensors."""

import json
import re

import numpy as np
import onnx

import networks


def sanitised(name):
    return re.sub(r"^(?=\d)", "_", re.sub(r"\W", "_", name))


def as_held(array):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1) if array.ndim == 4 else array)


def encoding(array):
    low, high = min(float(array.min()), 0), max(float(array.max()), 0)
    scale = float(np.float32((high - low) / 255))
    return scale, round(-low / scale)


def on_grid(array, scale, zero):
    return ((np.clip(np.rint(array / scale) + zero, 0, 255) - zero) * scale).astype(np.float32)


class Converted:
    """The small CNN as a converter would leave it: NHWC, uint8, each clamp merged into its producer."""

    def __init__(self, model=None, inputs=None, quantised=True, newer=True):
        self.model, self.inputs = (model, inputs) if model else networks.cnn()
        self.quantised, self.newer = quantised, newer
        graph = self.model.graph
        self.constants = {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer}
        self.floats = {**self.inputs, **networks.tapped(self.model, self.inputs)}
        self.merged = {n.input[0] for n in graph.node if n.op_type in ("Relu", "Clip")}
        weights = [i for n in graph.node if n.op_type in ("Conv", "Gemm") for i in n.input[1:]]
        self.statics = {name: self.constants[name] for name in weights}
        self.encodings = {
            name: encoding(array)
            for name, array in {**self.floats, **self.statics}.items()
            if quantised and name not in self.merged
        }

    def run(self, inputs=None, spoil=None):
        """Each tensor that the converted graph has. `spoil` is a tensor's name and a function."""
        from stepper import run_node

        def held(name, x):
            return on_grid(x, *self.encodings[name]) if name in self.encodings else x

        values = {n: held(n, x) for n, x in {**self.constants, **(inputs or self.inputs)}.items()}
        made = {}
        for node in self.model.graph.node:
            name = node.output[0]
            y = run_node(node, [values.get(i) for i in node.input], 17)[0]
            values[name] = held(name, spoil[1](y) if spoil and spoil[0] == name else y)
            if name not in self.merged:
                made[name] = values[name]
        return made

    def net(self):
        graph = self.model.graph
        tensors, nodes, pending = {}, {}, {}
        for name, array in {**self.floats, **self.statics}.items():
            if name in self.merged:
                continue
            kind = 0 if name in self.inputs else 4 if name in self.statics else 3
            entry = {"type": kind, "dims": list(as_held(array).shape), "data_type": 562}
            scale, zero = self.encodings.get(name, (0, 0))
            entry["quant_params"] = {
                "scale_offset": {"bitwidth": 8, "scale": scale, "offset": -zero}
            }
            entry["data_type"] = 1032 if self.quantised else 562
            if self.newer:
                entry["permute_order_to_src"] = [0, 3, 1, 2] if array.ndim == 4 else []
            else:
                entry["axis_format"] = "NHWC" if array.ndim == 4 else "NF"
                entry["src_axis_format"] = "NONTRIVIAL"
            tensors[sanitised(name)] = entry
        for node in graph.node:
            reads = [sanitised(i) for i in node.input if sanitised(i) in tensors]
            reads = pending.get(node.input[0], reads)
            if node.output[0] in self.merged:
                pending[node.output[0]] = reads
            else:
                outputs = [sanitised(node.output[0])]
                nodes[node.name] = {
                    "type": node.op_type,
                    "input_names": reads,
                    "output_names": outputs,
                }
        return {"model.cpp": "/build/cnn.cpp", "graph": {"tensors": tensors, "nodes": nodes}}

    def write_tree(self, folder, runs, native=False, metadata=True):
        for number, tensors in enumerate(runs):
            (folder / f"Result_{number}").mkdir(parents=True)
            for name, array in tensors.items():
                if native and self.quantised:
                    scale, zero = self.encodings[name]
                    array = (np.rint(array / scale) + zero).astype(np.uint8)
                file = f"Result_{number}/{sanitised(name)}{'_native' * native}.raw"
                as_held(array).tofile(folder / file)
        if metadata:
            kind = "UFIXED_POINT_8" if self.quantised else "FLOAT_32"
            lines = [
                "command: qnn-net-run --op_packages a.so: b",
                f"inferences_completed: {len(runs)}",
            ]
            lines += ["graphs:", "  - graph_name: cnn"]
            for key, tensors in (("input", self.inputs), ("output", runs[0])):
                lines.append(f"    {key}_tensors:")
                for name, array in tensors.items():
                    lines += [
                        f"    - tensor_name: {sanitised(name)}",
                        f"      datatype: QNN_DATATYPE_{kind}",
                        f"      dimensions: {list(as_held(array).shape)}",
                    ]
            (folder / "execution_metadata.yaml").write_text("\n".join(lines) + "\n")

    def write(self, folder, spoil=None, net_json=True, **tree):
        """Returns the arguments for `check`."""
        onnx.save(self.model, folder / "model.onnx")
        if net_json:
            (folder / "model_net.json").write_text(json.dumps(self.net()))
        ((name, array),) = self.inputs.items()
        as_held(array).tofile(folder / "in.raw")
        (folder / "input_list.txt").write_text(f"{sanitised(name)}:=in.raw\n")
        self.write_tree(folder / "output", [self.run(spoil=spoil)], **tree)
        return folder / "model.onnx", folder / "output", folder / "input_list.txt"
