"""The sentences and numbers that the terminal and the HTML report share."""

from __future__ import annotations

import math
from typing import Any

from .long_names import shortened, with_short_names

Json = dict[str, Any]

KINDS = {
    "defect": "backend defect",
    "precision": "precision",
    "conversion": "conversion",
    "threshold": "threshold",
    "input": "wrong input",
}


# From these multiples of the allowance on, decimals are dropped, and then an exponent is used.
_WHOLE_FROM, _EXPONENT_FROM = 10, 1e6
_MOST_GAPS = 20


def score(errors: Json, metric: str) -> str:
    if metric not in errors:
        return "-"
    value = float(errors[metric])
    if metric == "sqnr_db":
        return "exact" if value == math.inf else f"{value:.1f}"
    return f"{value:.6f}" if metric == "cosine" else f"{value:.3g}"


def decibels(value: float | str) -> str:
    number = float(value)
    if number == math.inf:
        return "exact"
    if number == -math.inf:
        return "NaN, Inf or no signal"
    return f"{number:.1f} dB"


def allowance_used(layer: Json) -> str:
    """The kernel error over its limit: above 1 is a defect."""
    if not layer["allowance"]:
        return "-"
    used = float(layer["allowance"]["used"])
    if used < _WHOLE_FROM:
        return f"{used:.2f}"
    if used < _EXPONENT_FROM:
        return f"{used:,.0f}"
    return f"{used:.0e}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: list[str], most: int = 3) -> str:
    names = list(dict.fromkeys(names))  # A node with several results has a layer for each.
    text = ", ".join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most} more"
    return text


def unchecked(result: Json) -> list[Json]:
    return [layer for layer in result["layers"] if layer["status"] == "unchecked"]


def leading(result: Json) -> Json | None:
    """The finding that the summary explains. The first results had only the earliest."""
    findings: list[Json] = result["findings"]
    return findings[result.get("leading") or 0] if findings else None


def other_shape(output: Json) -> str:
    shapes = output["shapes"]
    what = "length" if len(shapes["target"]) == len(shapes["reference"]) else "shape"
    return f"another {what}, {shapes['target']} for {shapes['reference']}"


def headline(result: Json) -> str:
    first, layers = leading(result), result["layers"]
    if first and first["kind"] == "input":
        return f"at the input {first['layer']}"
    if first:
        position = 1 + [layer["tensor"] for layer in layers].index(first["tensor"])
        op = f" ({first['op']})" if first["op"] else ""
        step = "" if first.get("step") is None else f", in step {first['step']}"
        opening = "first at" if first is result["findings"][0] else "first harm at"
        return f"{opening} {shortened(first['layer'])}{op}, layer {position} of {len(layers)}{step}"
    ignored = [layer for layer in layers if layer["ignored"]]
    if result["verdict"] == "match":
        subject = counted(len(layers) - len(ignored), "layer")
        rest = f"; {len(ignored)} ignored" if ignored else ""
        if rough := (result.get("profile") or {}).get("excused", {}).get("untapped_quantisers"):
            rest += f"; {rough} checked only roughly"
        if result.get("remarks"):
            rest += f"; {counted(len(result['remarks']), 'remark')}"
        if result["budget"]:
            return f"no fault in {subject}, outputs within budget{rest}"
        return f"{subject} within the thresholds{rest}"
    if result["verdict"] == "inconclusive":
        if result["doubts"]:
            return str(result["doubts"][0])
        return f"{counted(len(unchecked(result)), 'layer')} could not be checked"
    if other := next((output for output in result["outputs"] if output.get("shapes")), None):
        return f"the output {other['name']} has {other_shape(other)}"
    if skipped := unchecked(result):
        return f"outputs over budget, and {counted(len(skipped), 'layer')} could not be checked"
    if any(doubt.startswith("the time limit") for doubt in result["doubts"]):
        return "outputs over budget, and the time limit ran out before a layer was blamed"
    if result["spread"]:
        return "outputs over budget; the error is spread over many layers, and none is to blame"
    if ignored:
        return "outputs over budget, with no layer to blame but ignored ones"
    return "outputs over budget, with no layer to blame"


def source(entry: Json) -> str:
    """The module and the line that a layer or a finding came from, if known."""
    origin = entry.get("source")
    if not origin:
        return ""
    module = f"{origin['module']} ({origin['class']})" if origin["module"] else str(origin["class"])
    return module + (f" at {origin['file']}:{origin['line']}" if origin["file"] else "")


def _certainty(cause: Json) -> str:
    if cause["confirmed"]:
        return "confirmed"
    return "unknown" if cause["id"] == "unknown" else "likely"


def own_nodes(names: list[str]) -> list[str]:
    """Leaves out the parts that a translation from another format adds, which the user never saw."""
    return [name for name in names if "/#" not in name]


def fault(finding: Json) -> list[tuple[str, str]]:
    """What is wrong and where, as labelled lines."""
    cause = finding["cause"]
    kind: str = finding["kind"]
    lines = [(KINDS.get(kind, kind), finding["summary"])]
    if where := source(finding):
        lines.append(("source", where))
    if finding["kind"] != "threshold":
        lines.append((f"cause ({_certainty(cause)})", cause["text"]))
    # The nodes are listed unless each is the layer itself, or is named as a part of it.
    nodes = own_nodes(finding["nodes"])
    if any(not f"{node}/".startswith(f"{finding['layer']}/") for node in nodes):
        fused = ", only while they are fused" if finding["fused"] else ""
        lines.append(("nodes", some(nodes, 9) + fused))
    if finding["passes"]:
        lines.append(("cured by disabling", ", ".join(finding["passes"])))
    if finding["where"]:
        sample = f" (sample {finding['sample']})" if finding["sample"] else ""
        order = " (target, then reference)" if " for " in finding["where"] else ""
        lines.append(("where", finding["where"] + order + sample))
    return lines


def _effect(sqnr: float) -> str:
    if sqnr == math.inf:
        return "does not reach the outputs"
    if sqnr == -math.inf:
        return "breaks the outputs"
    return f"leaves the outputs at {decibels(sqnr)}"


def explanation(finding: Json) -> list[tuple[str, str]]:
    """A finding as labelled lines: the fault, its impact and its remedy."""
    lines = fault(finding)
    if finding["impact"]:
        lines.append(("impact", f"its error alone {_effect(float(finding['impact']['sqnr_db']))}"))
    lines = with_short_names([*lines, *_remedy(finding)])
    if shortened(finding["layer"]) != finding["layer"]:
        lines.append(("full name", finding["layer"]))
    return lines


def _remedy(finding: Json) -> list[tuple[str, str]]:
    remedy, trial = finding["cause"]["remedy"], finding.get("remedy_trial")
    if not trial:
        return [("remedy", f"{remedy} (not tried)")]
    before, after = decibels(trial["sqnr_db_before"]), decibels(trial["sqnr_db_after"])
    outcome = "which cures it" if trial["cured"] else "which does not cure it"
    return [("remedy", remedy), ("tried", f"{trial['text']}: from {before} to {after}, {outcome}")]


def runtime(document: Json) -> str:
    """The target with its version, for a result, a reproducer or a tuned model."""
    environment = document["environment"]
    versions, own = document["runtimes"]["versions"], document["runtimes"]["own"]
    text = str(environment.get("target", "unknown"))
    if own in versions:
        text += f" {versions[own]}"
    elif versions:  # Such as the user's own backend, which is built on a runtime that we know.
        name, version = next(iter(versions.items()))
        text += f" {version}" if text.startswith(name) else f" in {name} {version}"
    if "soc_model" in environment:
        text += f" as {environment['soc_model']}"
    if environment.get("simulated"):
        text += " (simulated)"
    return text


def target(result: Json) -> str:
    text = runtime(result)
    if precision := result["precision"]:
        text += f", judged as {precision['format']}"
        if precision["source"] == "values":
            text += " (inferred from its values)"
    return text


def gaps(result: Json) -> list[tuple[str, str]]:
    """What the verdict does not cover."""
    coverage = result["coverage"]
    by_reason: dict[str, list[str]] = {}
    for layer in result["layers"]:
        if layer["ignored"] or layer["status"] in ("unchecked", "inherited"):
            reason = "ignored" if layer["ignored"] else layer["note"]
            by_reason.setdefault(reason, []).append(layer["name"])
    lines = [("layers", f"{some(names, 8)}: {reason}") for reason, names in by_reason.items()]
    lines = lines[:_MOST_GAPS] or [("layers", "none was left out")]
    if coverage["unaligned"]:
        lines.append(("target tensors", f"{some(list(coverage['unaligned']), 8)}: not aligned"))
    if visible := coverage["smallest_visible_fault"]:
        typical = float(visible["typical"])
        lines.append(
            ("small faults", f"below a relative error of {typical:.1g} in a typical layer")
        )
    return [*lines, ("other inputs", f"only {counted(coverage['samples'], 'sample')} ran")]


def provenance(result: Json) -> list[tuple[str, str]]:
    found = result["environment"]
    model = found.get("model") or ""
    if found.get("model_sha256"):
        model = f"{model} (SHA-256 {found['model_sha256']})".lstrip()
    options = found.get("options") or {}
    versioned = ("layerdiff", "onnx", *result["runtimes"]["versions"], "python")
    machine = [str(found[key]) for key in ("cpu", "system", "instruction_set") if found.get(key)]
    lines = [
        ("model", model),
        ("options", ", ".join(f"{key}={value}" for key, value in options.items())),
        ("versions", ", ".join(f"{name} {found[name]}" for name in versioned if name in found)),
        ("machine", ", ".join(machine)),
        ("rerun", found.get("command", "")),
    ]
    return [(label, text) for label, text in lines if text]


def ranked(result: Json) -> list[Json]:
    """Findings by impact, then the other layers by their own error, or else their total error."""
    impacts = {
        f["tensor"]: float((f["impact"] or {}).get("sqnr_db", math.inf)) for f in result["findings"]
    }

    def sqnr(layer: Json) -> float:
        errors = layer["own"] if result["budget"] else layer["total"]
        return float(errors.get("sqnr_db", math.inf))

    blamed = [layer for layer in result["layers"] if layer["tensor"] in impacts]
    others = [layer for layer in result["layers"] if layer["tensor"] not in impacts]
    return sorted(blamed, key=lambda layer: impacts[layer["tensor"]]) + sorted(others, key=sqnr)
