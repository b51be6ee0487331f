"""`layerdiff repro`: cut, verify, widen, shrink and write."""

from __future__ import annotations

import math
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from .. import _core
from .._environment import environment
from .._files import empty_folder, scratch_folder, write_text
from .._progress import Meter
from ..backends import trust
from ..backends.openvino_runtime import properties
from ..qnn.chips import chip_named
from ..reports import ticket
from . import case as cases
from . import reducing, trying
from .evidence import Evidence

_SAVER_SECONDS = 300


def make(
    stack: ExitStack,
    run: Path,
    output: Path,
    layer: str | None,
    target: Any,
    options: Mapping[str, str],
    shrink: bool,
    random: bool,
    meter: Meter,
) -> dict[str, Any]:
    evidence = Evidence(stack, run, layer)
    if output.exists():
        empty_folder(output)
    session, notes = evidence.session, list[str]()
    if (
        target is None
        and (session.target or "").startswith("sim:")
        and evidence.is_simulated_in_integers
    ):
        target, options = "reference", {}
        notes.append("the target was simulated: the reference runs the quantised model")
    elif target is None:
        target, options = trust.admitted(session.target, session.options, options, notes)
    kind, settings = evidence.finding["kind"], evidence.settings()

    for runner in [None] if target is None else [target, None]:
        given = {} if runner is None else dict(options)
        trier = trying.Trier(runner, given, settings, kind, evidence.nodes, meter)
        widths = ((width, trier(cut)) for width, cut in enumerate(evidence.cuts()))
        width, case = next((found for found in widths if found[1]), (0, None))
        if case:
            break
        notes.append("no cut fails on the target here, so these are the tensors of the run")
    if not case:
        raise _core.TargetError(
            f"no cut around {evidence.finding['layer']} shows the finding again"
        )
    if width:
        notes.append("the layer alone does not fail, so the cut has some of its neighbours")
    before = _size(case)
    if runner is not None and shrink and trying.conforms(case):
        case = reducing.shrink(case, trier, trying.is_valid)
    if runner is not None and random:
        case = reducing.randomise(case, trier)
    elif random:
        notes.append("random values need a target that can be run")

    assert trier.finding and trier.environment
    named = runner if isinstance(runner, str) and trust.is_admitted(runner) else None
    facts = {**environment(), **(evidence.environment if runner is None else trier.environment)}
    manifest = {
        "format": cases.FORMAT,
        "version": cases.VERSION,
        "layer": evidence.finding["layer"],
        "finding": trier.finding,
        "verified": runner is not None,
        "target": named,
        "options": trust.harmless(given) if named else {},
        "runtime": _runtime(named, trust.harmless(given), facts),
        "settings": settings.stored(),
        "nodes": [node.name for node in case.executed.graph.node],
        "values": {"before": before, "after": _size(case)},
        "private": reducing.private(case),
        "notes": notes,
        "environment": {k: v for k, v in facts.items() if k in ticket.FACTS},
    }
    _write(stack, case, manifest, output)
    return manifest


def _size(case: cases.Case) -> int:
    weights = (math.prod(tensor.dims) for tensor in case.executed.graph.initializer)
    return sum(x.size for x in case.inputs.values()) + sum(weights)


def _runtime(target: str | None, options: dict[str, str], facts: dict[str, Any]) -> Any:
    """The target in the runtime's own terms, for the script."""
    runtime = (target or "").partition(":")[0]
    options = {key: value for key, value in options.items() if key != "timeout"}
    if runtime == "onnxruntime":
        return {"target": f"onnxruntime:{facts['provider']}", "options": options}
    if runtime == "qnn":
        chip = (
            {"soc_model": str(chip_named(facts["soc_model"]).soc_model)}
            if "soc_model" in facts
            else {}
        )
        return {
            "target": target,
            "options": {"offload_graph_io_quantization": "0", **options, **chip},
        }
    if runtime == "openvino":
        return {"target": target, "options": properties(options)}
    return None


def _write(stack: ExitStack, case: cases.Case, manifest: dict[str, Any], output: Path) -> None:
    output = empty_folder(output).resolve()
    stage = Path(stack.enter_context(cases.staging(output)))
    if (manifest["target"] or "").startswith("qnn"):
        scratch = scratch_folder(stack)
        cases.write(case, scratch, manifest)
        with suppress(subprocess.TimeoutExpired):
            command = [sys.executable, cases.SCRIPT, "--saver"]
            subprocess.run(
                command, cwd=scratch, capture_output=True, timeout=_SAVER_SECONDS, check=False
            )
        if all((scratch / "saver_output" / name).exists() for name in cases.SAVER):
            for name in cases.SAVER:
                shutil.copyfile(scratch / "saver_output" / name, stage / name)
        else:
            manifest["notes"].append("Qualcomm's Saver library wrote nothing here")
    cases.write(case, stage, manifest)
    write_text(stage / cases.README, ticket.readme(manifest, sorted(os.listdir(stage))))
    for name in cases.FILES:  # The manifest is last, and marks the folder as whole.
        if (stage / name).exists():
            (stage / name).replace(output / name)
