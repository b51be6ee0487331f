"""The command that tries a target on a small known model, and packs a report if that fails."""

import json
import shutil
import tempfile
import traceback
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from typer import Option

from .._core import InputError, TargetError
from ..api import diagnosing as api
from ..common.environment import environment
from ..common.files import check_destination, write_bytes, write_text
from ..contracts.backend import Arrays
from ..driving import registry
from ..reports import terminal
from .shared import ExitCode, Options, pairs

# The inputs have names that a converter must change, and are not used in their order. Some extents
# are equal, so that only the values show a layout.
_MODEL = """<ir_version: 8, opset_import: ["": 13]>
known (float[1,10] shift, float[1,3,8,8] image) => (float[1,10] scores) {
    features = Conv<kernel_shape = [3,3], pads = [1,1,1,1]>(image, kernel, bias)
    active = Relu(features)
    pooled = MaxPool<kernel_shape = [2,2], strides = [2,2]>(active)
    flat = Flatten(pooled)
    dense = Gemm<transB = 1>(flat, weights, offset)
    scores = Sub(dense, shift)
}"""
_WEIGHTS = {"kernel": (8, 3, 3, 3), "bias": (8,), "weights": (10, 128), "offset": (10,)}
_WEIGHT_SIZE = 0.2


def selftest(
    target: Annotated[str, Option(metavar="TARGET", help="The backend to try.")],
    option: Options = None,
    output: Annotated[
        Path, Option("-o", "--output", metavar="REPORT.zip", help="Written if the test fails.")
    ] = Path("layerdiff-selftest.zip"),
) -> None:
    """Run a small known model on a target, and write a report to send us if that fails."""
    options = pairs(option, "-O")
    check_destination(output, options.values())
    with tempfile.TemporaryDirectory(prefix="layerdiff-") as scratch:
        folder = Path(scratch, "selftest")
        folder.mkdir()
        code, summary = _try_target(target, options, folder)
        print("\n".join(map(terminal.printable, summary.splitlines())))
        if code is ExitCode.MATCH:
            print("the self-test passed")
            return
        write_text(folder / "summary.txt", summary + "\n")
        write_text(folder / "environment.json", json.dumps(environment(), indent=1))
        write_bytes(output, Path(shutil.make_archive(str(folder), "zip", folder)).read_bytes())
    print(terminal.printable(f"the self-test failed; look through {output}, and send it to us"))
    raise typer.Exit(code)


def _try_target(target: str, options: dict[str, str], folder: Path) -> tuple[ExitCode, str]:
    model = folder / "model.onnx"
    inputs = _write_known_model(model)
    spec = registry.find(target)
    prepare = spec.self_test if spec else None
    try:
        with prepare(model, inputs, options) if prepare else nullcontext(options) as completed:
            result = api.check(model, target, inputs, options=completed, progress=True)
    except (InputError, OSError) as error:
        return ExitCode.BAD_INPUT, str(error)
    except TargetError as error:
        return ExitCode.INCONCLUSIVE, str(error)
    except Exception as error:
        write_text(folder / "traceback.txt", traceback.format_exc())
        return ExitCode.INTERNAL_ERROR, f"internal error: {error!r}"
    result.save_json(folder / "result.json")
    return ExitCode[result.verdict.upper()], str(result)


def _write_known_model(file: Path) -> Arrays:
    """Returns its inputs, which are saved beside it."""
    import onnx  # It is slow to import.

    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(_MODEL)
    for name, shape in _WEIGHTS.items():
        values = random.normal(0, _WEIGHT_SIZE, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    for node in model.graph.node:
        node.name = node.op_type
    inputs = {}
    for value in model.graph.input:
        old, value.name = value.name, f"{value.name}.1"
        for node in model.graph.node:
            node.input[:] = [value.name if name == old else name for name in node.input]
        extents = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        inputs[value.name] = random.standard_normal(extents).astype(np.float32)
    onnx.save(model, file)
    np.savez(file.with_name("inputs.npz"), **inputs)  # type: ignore[arg-type]
    return inputs
