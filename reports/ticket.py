"""The words for a reproducer and for a tuned model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping

from . import wording
from .long_names import with_short_names
from .markdown import escaped
from .wording import Json

FACTS = (
    *("layerdiff", "onnx", "python"),
    *("target", "simulated", "soc_model"),
    *("cpu", "system", "instruction_set"),
)
"""What a reproducer tells of its environment, besides the versions of runtimes."""

UNITS = {"GB": 1e9, "MB": 1e6, "kB": 1e3}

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
    return with_short_names(lines + [("note", note) for note in manifest["notes"]])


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


def file_size(count: int) -> str:
    unit = size_unit(count)
    return f"{count / UNITS[unit]:.3g} {unit}"


def size_unit(count: int) -> str:
    return next((name for name, size in UNITS.items() if count >= size), "kB")


def _changes(found: Json) -> str:
    counts = Counter(found["formats"].values())
    parts = [
        (count, "kept in fp32" if name == "fp32" else f"raised to {name}")
        for name, count in sorted(counts.items())
    ]
    (count, first), *others = parts or [(0, "kept in fp32")]
    opening = f"{count} of {wording.counted(found['candidates'], 'node')} {first}"
    return ", ".join([opening, *(f"{count} {text}" for count, text in others)])


def _gain(part: Json) -> str:
    before, after = (wording.decibels(part[when]) for when in ("before_db", "after_db"))
    text = f"{wording.counted(part['samples'], 'sample')}: {before} before, {after} now"
    if task := part.get("task"):
        before, after = (f"{float(task[when]):.6g}" for when in ("before", "after"))
        text += f"; {task['metric']} {before} before, {after} now"
    return text


def tuning(found: Json) -> tuple[str, list[tuple[str, str]]]:
    """A headline, and labelled lines."""
    changes = _changes(found)
    headline = {
        "fixed": f"FIXED  {changes}, the others in {found['precision']}",
        "unneeded": f"FIXED  {found['precision']} meets the budget as it is",
        "unreachable": "NOT FIXED  the budget is missed with every node in fp32; `layerdiff check` shows why",
        "overfitted": f"NOT FIXED  with {changes}, the held-out samples miss the budget; give more samples",
    }[found["outcome"]]
    lines = []
    for kind in sorted(set(found["formats"].values())):
        names = [name for name, its in found["formats"].items() if its == kind]
        lines.append(
            ("nodes" if kind == "fp32" else f"in {kind}", wording.some(names, _MOST_NAMES))
        )
    for label, key in (("searched on", "search"), ("held out", "held_out")):
        part = found[key]
        lines.append(
            (label, _gain(part) if part else "nothing, since there is one sample; give more")
        )
    if found["outcome"] == "fixed":
        chosen = next(point for point in found["points"] if point["chosen"])
        before, after = (file_size(point["bytes"]) for point in (found["points"][0], chosen))
        lines.append(("size", f"{before} before, {after} now"))
    runs = wording.counted(found["target_runs"], "run")
    target = wording.runtime(found)
    lines += [
        ("budget", found["budget"]),
        ("target", f"{target}; {runs} of {wording.counted(found['variants'], 'variant')}"),
    ]
    for i, call in enumerate(found["quantiser"]):
        label = f"then on its result, for {call['tool']}" if i else f"for {call['tool']}"
        lines.append((label, call["arguments"]))
    lines += [("note", note) for note in found["notes"]]
    return headline, lines + [("wrote", file) for file in found["files"]]
