"""The lines under the headline: the leading finding, and all else in brief, for one screen."""

from __future__ import annotations

import math
from collections import Counter

from . import task
from .long_names import with_short_names
from .next_step import next_step
from .wording import (
    KINDS,
    Json,
    counted,
    decibels,
    explanation,
    leading,
    other_shape,
    some,
    target,
    unchecked,
)

_MOST_GROUPS = 3
_MOST_NOTES = 4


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
    lines = [
        *lines,
        *_worst_output(result),
        *([] if result.get("task") else _agreement(result)),
        *task.lines(result),
        ("target", target(result)),
        *_profile(result),
        *_coverage(result),
        *_remarks_in_brief(result),
        *_at_most("doubt", doubts, _MOST_NOTES),
        *_at_most("note", result["notes"], _MOST_NOTES),
    ]
    step = next_step(result, lead)
    return with_short_names(lines) + ([("next", step)] if step else [])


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
    return f" (alone: {', '.join(parts)})" if len(parts) > 1 else ""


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


def _measured(result: Json) -> list[Json]:
    return [output for output in result["outputs"] if output["total"]]


def worst_output(result: Json) -> Json | None:
    def standing(output: Json) -> tuple[bool, float]:
        return output["within_budget"], float(output["total"]["sqnr_db"])

    return min(_measured(result), key=standing, default=None)


def _worst_output(result: Json) -> list[tuple[str, str]]:
    output = worst_output(result)
    if not output:
        return []
    label = "output" if len(_measured(result)) == 1 else "worst output"
    if output.get("shapes"):
        return [(label, f"{output['name']} has {other_shape(output)}")]
    text = f"{output['name']}: {decibels(output['total']['sqnr_db'])}"
    conditions = output.get("budget") or result["budget"]  # The first results had one for all.
    budget = f"{'within' if output['within_budget'] else 'over'} the budget {conditions}"
    if conditions == (result.get("task") or {}).get("budget") and math.isfinite(
        float(output["total"]["max_abs"])
    ):
        return [(label, text)]  # The task's line has the budget.
    # The figure is of all samples and steps together, but each of them must meet the budget.
    missed = not output["within_budget"]
    if result["coverage"]["samples"] > 1 and "worst_sample" in output:
        where = " on at least one sample" if missed else ""
        text += f" overall, {budget}{where}; worst on sample {output['worst_sample']}"
    elif missed and len(result.get("steps", ())) > 1:
        text += f" overall, {budget} in at least one step"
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
        diagnosed = coverage.get("samples_diagnosed", coverage["samples"])
        if screened := coverage["samples"] - diagnosed:
            samples = f"{diagnosed:,} of {samples}"
        text = f"{coverage['nodes_checked']} of {nodes} on {samples}"
        if visible := coverage["smallest_visible_fault"]:
            typical, worst = float(visible["typical"]), float(visible["worst"])
            text += f"; a relative error of {typical:.1g} shows in a typical layer, "
            text += f"{worst:.1g} in any layer"
        lines.append(("checked", text))
        if screened:
            others = counted(screened, "other sample")
            lines.append(
                (
                    "screened",
                    f"{others} by the outputs alone, which were as accurate as on the diagnosed samples",
                )
            )
    if skipped := unchecked(result):
        lines.append(
            ("not checked", f"{some([layer['name'] for layer in skipped])}: {skipped[0]['note']}")
        )
    if fallen := coverage.get("fallen_back"):
        lines.append(("not taken by the target", some(list(fallen), 6)))
    if coverage["outside_evaluator"]:
        evaluator = result["environment"].get("evaluator", "onnx.reference")
        lines.append((f"by {evaluator}", some(coverage["outside_evaluator"])))
    if unaligned := coverage["unaligned"]:
        first_reason = next(iter(unaligned.values()))
        lines.append(("not aligned", f"{some(list(unaligned))}: {first_reason}"))
    if coverage["layouts"]:
        tensors = counted(len(coverage["layouts"]), "tensor")
        lines.append(("layout", f"{tensors} read in another layout than the model's"))
    return lines
