"""The words for a reproducer and for a tuned model."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from . import wording
from .markdown import escaped
from .wording import Json

FACTS = (
    *("layerdiff", "onnx", "python"),
    *("target", "simulated", "soc_model"),
    *("cpu", "system", "instruction_set"),
)
"""What a reproducer tells of its environment, besides the versions of runtimes."""

_MOST_NAMES = 6

_FILES = {
    "model.onnx": "The blamed layer",
    "target_model.onnx": "The same layer as it was converted for the target",
    "program.json": "The same layer as the target ran it, step by step",
    "program.npz": "The weights of those steps",
    "inputs.npz": "Its inputs",
    "expected.npz": "Its outputs by the ONNX specification, from layerdiff's reference",
    "actual.npz": "What the target gave",
    "run.py": "Runs it with only NumPy and the target's runtime, and exits 1 while it fails",
}
_LAST_FILE = {"repro.json": "The finding, the target and its options"}


def reproducer(manifest: Json) -> list[tuple[str, str]]:
    target, values, private = wording.runtime(manifest), manifest["values"], manifest["private"]
    if manifest["verified"]:
        lines = [("verified", f"it fails on {target}")]
    else:
        lines = [("unverified", f"it has the recorded tensors of {target}, and was not run")]
    lines += wording.fault(manifest["finding"])
    size = f"{wording.counted(len(manifest['nodes']), 'node')}, {wording.counted(values['after'], 'value')}"
    if values["after"] < values["before"]:
        size += f" (shrunk from {values['before']:,})"
    lines.append(("size", size))
    if private:
        lines.append(("original values", f"in {wording.some(private, _MOST_NAMES)}"))
    else:
        lines.append(("original values", "only scalars, shapes and zero points"))
    return lines + [("note", note) for note in manifest["notes"]]


def readme(manifest: Json, files: Collection[str], attachments: Mapping[str, str]) -> str:
    """`attachments` describes the files that the target may add."""
    contents = {**_FILES, **attachments, **_LAST_FILE}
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
        *(f"| `{name}` | {content} |" for name, content in contents.items() if name in files),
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
    lines = [("nodes", wording.some(found["nodes"], _MOST_NAMES))] if found["nodes"] else []
    for label, key in (("searched on", "search"), ("held out", "held_out")):
        if part := found[key]:
            before, after = (wording.decibels(part[when]) for when in ("before_db", "after_db"))
            samples = wording.counted(part["samples"], "sample")
            lines.append((label, f"{samples}: {before} before, {after} now"))
        else:
            lines.append((label, "nothing, since there is one sample; give more"))
    runs = wording.counted(found["target_runs"], "run")
    target = wording.runtime(found)
    return headline, [
        *lines,
        ("budget", found["budget"]),
        ("target", f"{target}; {runs} of {wording.counted(found['variants'], 'variant')}"),
        *(("note", note) for note in found["notes"]),
        *(("wrote", file) for file in found["files"]),
    ]
