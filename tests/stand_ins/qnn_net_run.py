"""A stand-in for qnn-net-run that keeps to its flags, files and known habits. It is no Qualcomm code.

The bench holds the converted graphs that a "model" file stands for, and a story of what goes wrong.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from qnn_files import sanitised, write_metadata, write_result

SM8350, QCM6490 = 30, 93
HANG_SECONDS = 600

parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in ("backend", "model", "dlc_path", "retrieve_context", "input_list", "output_dir"):
    parser.add_argument(f"--{flag}")
for flag in ("config_file", "set_output_tensors", "op_packages", "device_options"):
    parser.add_argument(f"--{flag}")
parser.add_argument("--debug", action="store_true")
parser.add_argument("--direct_mode", action="store_true")


def net_run(call):
    """Returns for how many seconds it then hangs."""
    given, story, folder = parser.parse_args(call.arguments), call.bench.story, call.folder
    if bool(given.model) == bool(given.retrieve_context):
        raise SystemExit("give one of --model and --retrieve_context")
    if given.retrieve_context and (given.debug or given.set_output_tensors):
        raise SystemExit("a context binary cannot be tapped")
    graphs = call.bench.graphs_in(
        folder / (given.dlc_path or given.retrieve_context or given.model)
    )
    seen = _load(call, given)
    call.bench.runs.append(seen)
    if story.get("device") == "SA8797":
        _require_as_an_sa8797(call, given, seen)

    tapped = (given.set_output_tensors or graphs[0].name).partition(":")[0]
    if tapped not in [graph.name for graph in graphs]:
        raise SystemExit("no such graph")
    lists = given.input_list.split(",")
    if len(lists) != len(graphs):
        raise SystemExit("the number of input lists is not the number of graphs")
    chip = seen.get("settings", {}).get("devices", [{}])[0]
    soc = chip.get("soc_model") or chip.get("soc_id")
    output, inferences = folder / given.output_dir, 0
    for graph, listing in zip(graphs, lists, strict=True):
        if listing == "__":
            continue
        if soc == QCM6490 and not graph.quantised:
            raise SystemExit("Graph Compose failure: error 3110")
        results, number = output / graph.name if len(graphs) > 1 else output, 0
        for inputs, lines, parts in _batches(graph, folder, listing):
            tensors = graph.run(inputs, story.get("spoil"), fp16=soc not in (None, SM8350))
            tensors = _chosen(graph, tensors, given, story)
            for part in range(lines):
                write_result(results / f"Result_{number + part}", tensors, parts, part)
            number, inferences = number + lines, inferences + 1
    listed = [(graph, _chosen(graph, graph.run(), given, story)) for graph in graphs]
    write_metadata(output, " ".join(["qnn-net-run", *call.arguments]), inferences, listed)
    if given.debug and story.get("unplug"):
        Path(call.environment["UNPLUGGED"]).touch()
    return HANG_SECONDS if given.debug and story.get("hang") else 0


def _load(call, given):
    """Opens every file that the flags name. Returns what a test may want to know of the run."""
    folder = call.folder
    Path(given.backend).read_bytes()
    seen = {
        "arguments": call.arguments,
        "files": sorted(p.name for p in folder.parent.rglob("*.so")),
        "paths": {
            key: call.environment.get(key) for key in ("LD_LIBRARY_PATH", "ADSP_LIBRARY_PATH")
        },
        "device_options": given.device_options,
    }
    if given.config_file:
        seen["config"] = json.loads((folder / given.config_file).read_text())
        if extensions := seen["config"].get("backend_extensions"):
            seen["extensions"] = Path(extensions["shared_library_path"]).read_text()
            seen["settings"] = json.loads(Path(extensions["config_file_path"]).read_text())
            if table := seen["settings"].get("table_path"):
                seen["table"] = (folder / table).read_text()
    for package in given.op_packages.split(",") if given.op_packages else ():
        path, *rest = package.split(":")
        place = seen["paths"]["ADSP_LIBRARY_PATH"].split(";/")[0] if rest[-1] == "HTP" else folder
        seen.setdefault("packages", []).append([Path(place, path).read_text(), *rest])
    return seen


def _require_as_an_sa8797(call, given, seen):
    """What Qualcomm's tutorial for it asks."""
    device = Path(call.environment["DEVICE"])
    is_linux = "android" not in call.program
    if is_linux and not (device / "fastrpc-rm").exists():
        raise SystemExit("Failed to create transport for device")
    if "Htp" in given.backend:
        if is_linux and not (device / "fastrpc/libQnnHtpV81Skel.so").exists():
            raise SystemExit("Failed to load skel")
        return
    direct = ["Lpai", "LpaiNetRunExtensions", "HexagonSkel_dspApp", "NetRunDirectV81Skel"]
    place = seen["paths"]["ADSP_LIBRARY_PATH"]
    for name in direct if given.direct_mode else ["LpaiSkel"]:
        library = Path(place, f"libQnn{name}.so")
        if not place.endswith("/adsp") or "/signed" not in library.read_text():
            raise SystemExit(f"Failed to load {library.name}")
    if seen["settings"]["lpai_backend"]["enable_hw_ver"] != "v5_1":
        raise SystemExit("wrong version of the hardware")
    if not given.direct_mode and "device_id:" not in (given.device_options or ""):
        raise SystemExit("Device Creation failure")


def _batches(graph, folder, listing):
    """Each inference's inputs, the lines that they took, and the lines of a full batch.

    Names count in both spellings, if each entry of the first line has one. An input that is not
    named there silently takes the entry at its own position. A short batch is filled with zeros.
    """
    lines = [line.split() for line in (folder / listing).read_text().splitlines()]
    if len(lines[0]) != len(graph.taken):
        raise SystemExit(
            "Incorrect amount of Input files for graphIdx: 0. "
            f"Expected: {len(graph.taken)}, received: {len(lines[0])}"
        )
    is_named = all(":=" in entry for entry in lines[0])
    labels = [sanitised(entry.split(":=")[0]) for entry in lines[0]] if is_named else []
    columns = {}
    for position, name in enumerate(graph.taken):
        place = labels.index(sanitised(name)) if sanitised(name) in labels else position
        files = [folder / line[place].split(":=")[-1] for line in lines]
        columns[name] = [np.fromfile(file, np.float32) for file in files]
        parts, rest = divmod(graph.inputs[name].size, columns[name][0].size)
        if rest:
            raise SystemExit(f"the size of {files[0]} does not match the tensor")
    for start in range(0, len(lines), parts):
        inputs = {}
        for name, column in columns.items():
            values = np.concatenate(column[start : start + parts])
            padding = graph.inputs[name].size - values.size
            inputs[name] = graph.from_file(name, np.pad(values, (0, padding)))
        yield inputs, len(lines[start : start + parts]), parts


def _chosen(graph, tensors, given, story):
    """The tensors that the flags ask for, as the tool holds them."""
    tensors, wanted = graph.held(tensors), set(map(sanitised, graph.outputs))
    if given.debug or story.get("built_with_taps"):
        wanted = set(tensors)
    name, _, names = (given.set_output_tensors or "").partition(":")
    if name == graph.name:
        wanted |= set(names.split(","))
    if not wanted <= set(tensors):
        raise SystemExit("no such tensor")
    if len(wanted) > story.get("most_taps", len(wanted)):
        raise SystemExit("Graph Finalize failure: error 1002")
    return {name: array for name, array in tensors.items() if name in wanted}
