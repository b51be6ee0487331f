"""The sentences and numbers that the terminal and the HTML report share."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from .next_step import next_step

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
_MOST_GROUPS = 3
_MOST_NOTES = 4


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


def _other_shape(output: Json) -> str:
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
        return f"{opening} {first['layer']}{op}, layer {position} of {len(layers)}{step}"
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
        return f"the output {other['name']} has {_other_shape(other)}"
    if skipped := unchecked(result):
        return f"outputs over budget, and {counted(len(skipped), 'layer')} could not be checked"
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
    if any(not f"{node}/".startswith(f"{finding['layer']}/") for node in finding["nodes"]):
        fused = ", only while they are fused" if finding["fused"] else ""
        lines.append(("nodes", some(finding["nodes"], 9) + fused))
    if finding["passes"]:
        lines.append(("cured by disabling", ", ".join(finding["passes"])))
    if finding["where"]:
        sample = f" (sample {finding['sample']})" if finding["sample"] else ""
        lines.append(("where", finding["where"] + sample))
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
    return [*lines, *_remedy(finding)]


def _remedy(finding: Json) -> list[tuple[str, str]]:
    remedy, trial = finding["cause"]["remedy"], finding.get("remedy_trial")
    if not trial:
        return [("remedy", f"{remedy} (not tried)")]
    before, after = decibels(trial["sqnr_db_before"]), decibels(trial["sqnr_db_after"])
    outcome = "which cures it" if trial["cured"] else "which does not cure it"
    return [("remedy", remedy), ("tried", f"{trial['text']}: from {before} to {after}, {outcome}")]


def summary(result: Json) -> list[tuple[str, str]]:
    """The labelled lines under the headline."""
    first = leading(result)
    return explanation(first) + context(result) if first else context(result)


def context(result: Json) -> list[tuple[str, str]]:
    """What else a reader must know, as labelled lines."""
    lines = []
    worst, lead = result["most_harmful"], leading(result)
    if lead and worst["impact"] and worst["tensor"] != lead["tensor"]:
        alone = decibels(worst["impact"]["sqnr_db"])
        lines.append(
            ("most harmful", f"{worst['layer']} ({worst['kind']}), which alone gives {alone}")
        )
    lines += _other_findings(result)
    if result.get("explained") is not None and _misses_budget(result):
        share = f"{float(result['explained']):.0%} of the squared output error"
        if any(not finding["impact"] for finding in result["findings"]):
            share = f"at least {share}"
        lines.append(("the findings explain", share + _shares_by_kind(result["findings"])))
    if result["first_non_finite"] and result["verdict"] != "match":
        lines.append(("first NaN or Inf", result["first_non_finite"]))
    doubts = result["doubts"]
    if result["verdict"] == "inconclusive":
        doubts = doubts[1:]  # The first is the headline.
    return [
        *lines,
        *_worst_output(result),
        *_agreement(result),
        ("target", target(result)),
        *_profile(result),
        *_coverage(result),
        *_remarks_in_brief(result),
        *_at_most("doubt", doubts, _MOST_NOTES),
        *_at_most("note", result["notes"], _MOST_NOTES),
        *([("next", step)] if (step := next_step(result, lead)) else []),
    ]


def _at_most(label: str, texts: list[str], most: int) -> list[tuple[str, str]]:
    if len(texts) > most + 1:
        texts = [*texts[:most], f"{len(texts) - most} more, which the JSON lists"]
    return [(label, text) for text in texts]


def _misses_budget(result: Json) -> bool:
    return any(output["within_budget"] is False for output in result["outputs"])


def _shares_by_kind(findings: list[Json]) -> str:
    shares: dict[str, float] = {}
    for finding in findings:
        if (share := (finding["impact"] or {}).get("share")) is not None:
            kind = KINDS.get(finding["kind"]) or str(finding["kind"])
            shares[kind] = min(shares.get(kind, 0) + float(share), 1)
    parts = [f"{kind} {share:.0%}" for kind, share in shares.items()]
    return f" ({', '.join(parts)})" if len(parts) > 1 else ""


def _grouped(findings: list[Json]) -> list[list[Json]]:
    """By operator and cause. One whose cause is not known joins the first of its operator."""
    groups: dict[tuple[str, str, str], list[Json]] = {}
    for finding in findings:
        key = (finding["kind"], finding["op"], finding["cause"]["id"])
        if finding["cause"]["text"].startswith("not looked for"):
            key = next((known for known in groups if known[:2] == key[:2]), key)
        groups.setdefault(key, []).append(finding)
    return list(groups.values())


def _other_findings(result: Json) -> list[tuple[str, str]]:
    lead = leading(result)
    lines, others = [], []
    for group in _grouped(result["findings"]):
        names = some([finding["layer"] for finding in group if finding is not lead], 2)
        if any(finding is lead for finding in group):
            if names:
                lines.append((f"{len(group) - 1} more like it", names))
            continue
        first = group[0]
        facts = [KINDS.get(first["kind"], first["kind"])]
        if first["cause"]["id"] != "unknown":
            facts.append(first["cause"]["id"].replace("_", " "))
        if all(finding["impact"] and finding.get("harmful") is False for finding in group):
            facts.append("harmless on these inputs")
        operator = f"{len(group)} x {first['op']}" if len(group) > 1 else first["op"]
        others.append(f"{names} ({', '.join(filter(None, [operator, *facts]))})")
    return lines + _at_most("other findings", others, _MOST_GROUPS)


def remarks(result: Json) -> list[tuple[str, str]]:
    """One line for each operator."""
    by_operator: dict[str, list[Json]] = {}
    for remark in result.get("remarks", ()):
        by_operator.setdefault(remark["op"], []).append(remark)
    return [
        (f"{len(group)} x {op}", f"{some([r['layer'] for r in group], 2)}: {group[0]['summary']}")
        for op, group in by_operator.items()
    ]


def _remarks_in_brief(result: Json) -> list[tuple[str, str]]:
    operators = Counter(remark["op"] for remark in result.get("remarks", ()))
    if not operators:
        return []
    counts = some([f"{count} x {op}" for op, count in operators.most_common()])
    first = result["remarks"][0]
    return [("remarks", f"{counts}; first {first['layer']}: {first['summary']}")]


def _worst_output(result: Json) -> list[tuple[str, str]]:
    measured = [output for output in result["outputs"] if output["total"]]
    if not measured:
        return []
    output = min(measured, key=lambda o: (o["within_budget"], float(o["total"]["sqnr_db"])))
    label = "output" if len(measured) == 1 else "worst output"
    if output.get("shapes"):
        return [(label, f"{output['name']} has {_other_shape(output)}")]
    text = f"{output['name']}: {decibels(output['total']['sqnr_db'])}"
    budget = f"{'within' if output['within_budget'] else 'over'} the budget {result['budget']}"
    if result["coverage"]["samples"] > 1 and "worst_sample" in output:
        text += f" overall, {budget}; worst on sample {output['worst_sample']}"
    else:
        text += f", {budget}"
    return [(label, text)]


def _agreement(result: Json) -> list[tuple[str, str]]:
    if steps := [step for step in result.get("steps", ()) if step]:
        top1 = sum(step["top1"] for step in steps) / len(steps)
        text = f"top-1 agreement {top1:.1%} over {counted(len(steps), 'step')}"
        if lost := [index for index, step in enumerate(steps) if step["top1"] < 1]:
            text += f", first lost in step {lost[0]}"
        kl = max(float(step["kl"]) for step in steps)
        return [("next token", f"{text}; KL divergence up to {kl:.2g}")]
    scores = next((o for o in result["outputs"] if o.get("agreement")), None)
    if scores is None or result["coverage"]["samples"] <= 1:
        return []
    found = scores["agreement"]
    shares = f"top-1 {found['top1']:.1%}, top-5 {found['top5']:.1%}"
    return [("agreement", f"{scores['name']}: {shares} of {counted(found['rows'], 'row')}")]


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


def _profile(result: Json) -> list[tuple[str, str]]:
    profile = result.get("profile")
    if not profile or not result["layers"]:
        return []
    text = profile["name"]
    if excused := profile["excused"]:
        variants = [f"{variant.replace('_', ' ')} {count}" for variant, count in excused.items()]
        text += f", which excuses {counted(sum(excused.values()), 'layer')} ({some(variants)})"
    return [("profile", text)]


def _coverage(result: Json) -> list[tuple[str, str]]:
    coverage = result["coverage"]
    lines = []
    if result["budget"]:
        nodes, samples = counted(coverage["nodes"], "node"), counted(coverage["samples"], "sample")
        text = f"{coverage['nodes_checked']} of {nodes} on {samples}"
        if visible := coverage["smallest_visible_fault"]:
            typical, worst = float(visible["typical"]), float(visible["worst"])
            text += (
                f"; a relative error of {typical:.1g} shows in a typical layer, {worst:.1g} in any"
            )
        lines.append(("checked", text))
    if skipped := unchecked(result):
        lines.append(
            ("not checked", f"{some([layer['name'] for layer in skipped])}: {skipped[0]['note']}")
        )
    if fallen := coverage.get("fallen_back"):
        lines.append(("not taken by the target", some(list(fallen), 6)))
    if coverage["outside_evaluator"]:
        lines.append(("by onnx.reference", some(coverage["outside_evaluator"])))
    if unaligned := coverage["unaligned"]:
        first_reason = next(iter(unaligned.values()))
        lines.append(("not aligned", f"{some(list(unaligned))}: {first_reason}"))
    if coverage["layouts"]:
        tensors = counted(len(coverage["layouts"]), "tensor")
        lines.append(("layout", f"{tensors} read in another layout than the model's"))
    return lines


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
