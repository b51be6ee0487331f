"""The words for a reproducer and for a tuned model."""

from __future__ import annotations

from . import wording
from .markdown import escaped
from .wording import Json

FACTS = (*wording.VERSIONS, "target", "simulated", "soc_model", "cpu", "system", "instruction_set")
"""What a reproducer tells of its environment."""

_FILES = {
    "model.onnx": "The blamed layer",
    "target_model.onnx": "The same layer as it was converted for the target",
    "inputs.npz": "Its inputs",
    "expected.npz": "Its outputs by the ONNX specification, from layerdiff's reference",
    "actual.npz": "What the target gave",
    "run.py": "Runs it with only NumPy and the target's runtime, and exits 1 while it fails",
    "saver_output.c": "QNN's API calls, from Qualcomm's Saver backend",
    "params.bin": "The data of those calls",
    "repro.json": "The finding, the target and its options",
}


def reproducer(manifest: Json) -> list[tuple[str, str]]:
    finding, values, found = manifest["finding"], manifest["values"], manifest["environment"]
    target = wording.target({"environment": found, "precision": None})
    size = f"{wording.counted(len(manifest['nodes']), 'node')}, {wording.counted(values['after'], 'value')}"
    private = manifest["private"]
    return [
        ("verified", f"it fails on {target}")
        if manifest["verified"]
        else ("unverified", f"it has the recorded tensors of {target}, and was not run"),
        *(line for line in wording.explanation(finding) if line[0] not in ("impact", "remedy")),
        (
            "size",
            size
            + (
                f" (shrunk from {values['before']:,})" if values["after"] < values["before"] else ""
            ),
        ),
        (
            "original values",
            f"in {wording.some(private, 6)}" if private else "only scalars, shapes and zero points",
        ),
        *(("note", note) for note in manifest["notes"]),
    ]


def readme(manifest: Json, files: list[str]) -> str:
    facts = [*reproducer(manifest), *wording.provenance(manifest)]
    lines = [
        f"# Reproducer for {escaped(manifest['layer'])} ({escaped(manifest['finding']['op'])})",
        "",
        *(f"- **{label}:** {escaped(text)}" for label, text in facts),
        "",
        "Run `python run.py`, or `layerdiff replay .` for a full diagnosis.",
        "",
        "| File | Content |",
        "|---|---|",
        *(f"| `{name}` | {content} |" for name, content in _FILES.items() if name in files),
    ]
    return "\n".join(lines) + "\n"


def tuning(found: Json) -> tuple[str, list[tuple[str, str]]]:
    """A headline, and labelled lines."""
    kept = f"{len(found['nodes'])} of {wording.counted(found['candidates'], 'node')} kept in fp32"
    headline = {
        "fixed": f"FIXED  {kept}, the others in {found['precision']}",
        "unneeded": f"FIXED  {found['precision']} meets the budget as it is",
        "unreachable": "NOT FIXED  the budget is missed with every node in fp32; `layerdiff check` shows why",
        "overfitted": f"NOT FIXED  with {kept}, the held-out samples miss the budget; give more samples",
    }[found["outcome"]]
    lines = [("nodes", wording.some(found["nodes"], 6))] if found["nodes"] else []
    for label, key in (("searched on", "search"), ("held out", "held_out")):
        if part := found[key]:
            before, after = (wording.decibels(part[when]) for when in ("before_db", "after_db"))
            lines.append(
                (
                    label,
                    f"{wording.counted(part['samples'], 'sample')}: {before} before, {after} now",
                )
            )
        else:
            lines.append((label, "nothing, since there is one sample; give more"))
    runs = wording.counted(found["target_runs"], "run")
    target = wording.target({"environment": found["environment"], "precision": None})
    return headline, [
        *lines,
        ("budget", found["budget"]),
        ("target", f"{target}; {runs} of {wording.counted(found['variants'], 'variant')}"),
        *(("note", note) for note in found["notes"]),
        *(("wrote", file) for file in found["files"]),
    ]
