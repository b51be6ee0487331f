"""Qualcomm's files, written as their documentation describes them, from ONNX Runtime's tensors."""

import json
import re

import numpy as np
import onnx

import networks

CHANNEL_LAST = {3: "NFC", 4: "NHWC", 5: "NDHWC"}
CHANNEL_FIRST = {3: "NCF", 4: "NCHW", 5: "NCDHW"}


def sanitised(name):
    return re.sub(r"^(?=\d)", "_", re.sub(r"\W", "_", name))


def as_held(array):
    return np.ascontiguousarray(np.moveaxis(array, 1, -1) if array.ndim >= 3 else array)


def encoding(array):
    low, high = min(float(array.min()), 0), max(float(array.max()), 0)
    scale = float(np.float32((high - low) / 255))
    return scale, round(-low / scale)


def on_grid(array, scale, zero):
    return ((np.clip(np.rint(array / scale) + zero, 0, 255) - zero) * scale).astype(np.float32)


def write_metadata(folder, command, inferences, graphs):
    """`graphs` has each converted graph with its tensors, as they are held."""
    lines = ["---", f"command: {command}", f"inferences_completed: {inferences}", "graphs:"]
    for graph, tensors in graphs:
        kind = "UFIXED_POINT_8" if graph.quantised else "FLOAT_32"
        lines.append(f"  - graph_name: {graph.name}")
        for key, listed in (("input", graph.held(graph.taken)), ("output", tensors)):
            lines.append(f"    {key}_tensors:")
            for name, array in listed.items():
                lines += [
                    f"    - tensor_name: {name}",
                    f"      datatype: QNN_DATATYPE_{kind if array.dtype.kind == 'f' else 'INT_32'}",
                    f"      dimensions: {list(array.shape)}",
                ]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "execution_metadata.yaml").write_text("\n".join(lines) + "\n")


def write_result(folder, tensors, parts=1, part=0):
    """If a batch came in `parts` lines, each folder gets that share of every tensor's bytes."""
    folder.mkdir(parents=True)
    for name, array in tensors.items():
        values = array.astype(np.float32).ravel()
        values[: values.size // parts * parts].reshape(parts, -1)[part].tofile(
            folder / f"{name}.raw"
        )


class Converted:
    """A model, by default the small CNN, as a converter would leave it.

    It is uint8 unless told otherwise, with each clamp merged into its producer, and without unused
    inputs. The older converter makes every tensor of rank 3 or more channel-last. One that
    `keeps_layout`, as that of a DLC does, leaves the inputs and outputs as they are, and orders the
    inputs by their first use.
    """

    def __init__(
        self, model=None, inputs=None, quantised=True, newer=True, keeps_layout=False, name="cnn"
    ):
        self.model, self.inputs = (model, inputs) if model else networks.cnn()
        self.quantised, self.newer, self.keeps_layout, self.name = (
            quantised,
            newer,
            keeps_layout,
            name,
        )
        graph = self.model.graph
        self.outputs = [value.name for value in graph.output]
        used = [i for n in graph.node for i in n.input if i in self.inputs]
        order = used if keeps_layout else [name for name in self.inputs if name in used]
        self.taken = {name: self.inputs[name] for name in order}
        self.constants = {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer}
        self.floats = {**self.taken, **networks.tapped(self.model, self.inputs)}
        clamped = {n.input[0] for n in graph.node if n.op_type in ("Relu", "Clip")}
        self.merged = clamped - set(self.inputs)
        weights = [i for n in graph.node if n.op_type in ("Conv", "Gemm") for i in n.input[1:]]
        self.statics = {name: self.constants[name] for name in weights}
        self.encodings = {
            name: encoding(array)
            for name, array in {**self.floats, **self.statics}.items()
            if quantised and name not in self.merged and array.dtype.kind == "f"
        }

    def is_moved(self, name, array):
        is_border = name in self.inputs or name in self.outputs
        return array.ndim >= 3 and not (self.keeps_layout and is_border)

    def held(self, tensors):
        """Under the converter's names, and in its layouts."""
        return {sanitised(n): as_held(x) if self.is_moved(n, x) else x for n, x in tensors.items()}

    def from_file(self, name, values):
        """The input that the converted model sees in these values."""
        like = self.inputs[name]
        if self.is_moved(name, like):
            return np.moveaxis(values.reshape(as_held(like).shape), -1, 1).astype(like.dtype)
        return values.reshape(like.shape).astype(like.dtype)

    def run(self, inputs=None, spoil=None, fp16=False):
        """Each tensor that the converted graph has. `spoil` is a tensor's name and a function."""
        from stepper import run_node

        def stored(name, x):
            if name in self.encodings:
                return on_grid(x, *self.encodings[name])
            return x.astype(np.float16).astype(x.dtype) if fp16 and x.dtype == np.float32 else x

        values = {n: stored(n, x) for n, x in {**self.constants, **(inputs or self.inputs)}.items()}
        made = {}
        for node in self.model.graph.node:
            name = node.output[0]
            y = run_node(node, [values.get(i) for i in node.input], 17)[0]
            values[name] = stored(name, spoil[1](y) if spoil and spoil[0] == name else y)
            if name not in self.merged:
                made[name] = values[name]
        return made

    def _entry(self, name, array):
        kind = 0 if name in self.inputs else 4 if name in self.statics else 3
        (held,), rank = self.held({name: array}).values(), array.ndim
        scale, zero = self.encodings.get(name, (0, 0))
        entry = {
            "type": kind,
            "dims": list(held.shape),
            "data_type": 1032 if name in self.encodings else 562 if held.dtype.kind == "f" else 50,
            "quant_params": {"scale_offset": {"bitwidth": 8, "scale": scale, "offset": -zero}},
        }
        moved = self.is_moved(name, array)
        if self.newer:
            entry["permute_order_to_src"] = [0, rank - 1, *range(1, rank - 1)] if moved else []
        else:
            entry["axis_format"] = (CHANNEL_LAST if moved else CHANNEL_FIRST).get(rank, "NF")
            entry["src_axis_format"] = "NONTRIVIAL"
        return entry

    def net(self):
        """The _net.json. Its tensors are sorted by name, as in the real files."""
        tensors, nodes, pending = {}, {}, {}
        for number, (name, array) in enumerate({**self.floats, **self.statics}.items(), 1):
            if name not in self.merged:
                tensors[sanitised(name)] = {"id": number, **self._entry(name, array)}
        for node in self.model.graph.node:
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
        graph = {"tensors": dict(sorted(tensors.items())), "nodes": nodes}
        return {
            "model.cpp": "N/A" if self.keeps_layout else f"/build/{self.name}.cpp",
            "graph": graph,
        }

    def write_tree(self, folder, runs, native=False, metadata=True, backend="Cpu"):
        for number, tensors in enumerate(runs):
            result = folder / f"Result_{number}"
            write_result(result, {} if native else self.held(tensors))
            for name, array in tensors.items() if native else ():
                if self.quantised:
                    scale, zero = self.encodings[name]
                    array = (np.rint(array / scale) + zero).astype(np.uint8)
                (held,) = self.held({name: array}).values()
                held.tofile(result / f"{sanitised(name)}_native.raw")
        if metadata:
            command = f"qnn-net-run --backend libQnn{backend}.so --op_packages a.so: b"
            command += " --dlc_path model.dlc" if self.keeps_layout else ""
            write_metadata(folder, command, len(runs), [(self, self.held(runs[0]))])

    def write(self, folder, spoil=None, net_json=True, fp16=False, **tree):
        """Returns the arguments for `check`."""
        onnx.save(self.model, folder / "model.onnx")
        if net_json:
            (folder / "model_net.json").write_text(json.dumps(self.net()))
        entries = []
        for name, array in self.held(self.taken).items():
            array.astype(np.float32).tofile(folder / f"{name}.raw")
            entries.append(f"{name}:={name}.raw")
        (folder / "input_list.txt").write_text(" ".join(entries) + "\n")
        self.write_tree(folder / "output", [self.run(spoil=spoil, fp16=fp16)], **tree)
        return folder / "model.onnx", folder / "output", folder / "input_list.txt"
