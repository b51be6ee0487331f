"""A stand-in for qnn-net-run that keeps to its documented flags and files. It is no Qualcomm code.

The "model" is JSON that says how the small CNN is converted, and what goes wrong.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

import numpy as np

from qnn_files import Converted, sanitised

parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in ("backend", "model", "dlc_path", "retrieve_context", "input_list", "output_dir"):
    parser.add_argument(f"--{flag}")
parser.add_argument("--config_file")
parser.add_argument("--set_output_tensors")
parser.add_argument("--debug", action="store_true")
parser.add_argument("--direct_mode", action="store_true")
given = parser.parse_args()

if bool(given.model) == bool(given.retrieve_context):
    sys.exit("give one of --model and --retrieve_context")
if given.retrieve_context and (given.debug or given.set_output_tensors):
    sys.exit("a context binary cannot be tapped")
story = json.loads(Path(given.dlc_path or given.retrieve_context or given.model).read_text())
Path(given.backend).read_bytes()
seen = {"arguments": sys.argv[1:], "files": sorted(p.name for p in Path("..").rglob("*.so"))}
seen["paths"] = {key: os.environ.get(key) for key in ("LD_LIBRARY_PATH", "ADSP_LIBRARY_PATH")}
if given.config_file:
    seen["config"] = json.loads(Path(given.config_file).read_text())
    extensions = seen["config"]["backend_extensions"]
    Path(extensions["shared_library_path"]).read_bytes()
    seen["settings"] = json.loads(Path(extensions["config_file_path"]).read_text())
with open(story["log"], "a") as log:
    print(json.dumps(seen), file=log)

converted = Converted(quantised=story.get("quantised", False))
x = np.fromfile(Path(given.input_list).read_text().split(":=")[-1].strip(), np.float32)
spoil = story.get("spoil") and (story["spoil"], np.negative)
tensors = converted.run({"x": x.reshape(1, 8, 8, 3).transpose(0, 3, 1, 2)}, spoil)
if given.set_output_tensors:
    graph, _, names = given.set_output_tensors.partition(":")
    wanted = {"y", *names.split(",")}
    if graph != "cnn" or not wanted <= set(map(sanitised, tensors)):
        sys.exit("no such graph or tensor")
    tensors = {name: x for name, x in tensors.items() if sanitised(name) in wanted}
elif not given.debug and not story.get("built_with_taps"):
    tensors = {"y": tensors["y"]}
if len(tensors) > story.get("most_taps", 99):
    sys.exit("Graph Finalize failure: error 1002")
converted.write_tree(Path(given.output_dir), [tensors])
if given.debug and story.get("hang"):
    time.sleep(600)
if given.debug and story.get("unplug"):
    Path(story["unplug"]).touch()
