"""The sentences and numbers that the terminal and the HTML report share."""

from __future__ import annotations

import math
from typing import Any

Json = dict[str, Any]

VERSIONS = (
    "layerdiff",
    "onnx",
    "onnxruntime",
    "onnxruntime_qnn",
    "openvino",
    "executorch",
    "torch",
    "python",
)
KINDS = {
    "defect": "backend defect",
    "precision": "precision",
    "conversion": "conversion",
    "threshold": "threshold",
    "input": "wrong input",
}


def score(errors: Json, metric: str) -> str:
    if metric not in errors:
        return "-"
    value = float(errors[metric])
    if metric == "sqnr_db":
        return "exact" if value == math.inf else f"{value:.1f}"
    return f"{value:.6f}" if metric == "cosine" else f"{value:.3g}"


def decibels(value: float | str) -> str:
    return {math.inf: "exact", -math.inf: "NaN, Inf or no signal"}.get(
        float(value), f"{float(value):.1f} dB"
    )


def allowance_used(layer: Json) -> str:
    """The kernel error over its limit: above 1 is a defect."""
    if not layer["allowance"]:
        return "-"
    used = float(layer["allowance"]["used"])
    return f"{used:.2f}" if used < 10 else f"{used:,.0f}" if used < 1e6 else f"{used:.0e}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: list[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def unchecked(result: Json) -> list[Json]:
    return [layer for layer in result["layers"] if layer["status"] == "unchecked"]


def headline(result: Json) -> str:
    first, layers = result["first_divergent"], result["layers"]
    if first and first["kind"] == "input":
        return f"at the input {first['layer']}"
    if first:
        position = 1 + [layer["tensor"] for layer in layers].index(first["tensor"])
        op = f" ({first['op']})" if first["op"] else ""
        step = "" if first.get("step") is None else f", in step {first['step']}"
        return f"first at {first['layer']}{op}, layer {position} of {len(layers)}{step}"
    if result["verdict"] == "match":
        ignored = sum(layer["ignored"] for layer in layers)
        subject = counted(len(layers) - ignored, "layer")
        rest = f"; {ignored} ignored" if ignored else ""
        return (
            f"no fault in {subject}, outputs within budget{rest}"
            if result["budget"]
            else f"{subject} within the thresholds{rest}"
        )
    if result["verdict"] == "inconclusive":
        return (
            str(result["doubts"][0])
            if result["doubts"]
            else f"{counted(len(unchecked(result)), 'layer')} could not be checked"
        )
    if result["spread"]:
        return "outputs over budget; the error is spread over many layers, and none is to blame"
    return "outputs over budget, with no layer to blame" + (
        " but ignored ones" if any(x["ignored"] for x in layers) else ""
    )


def source(entry: Json) -> str:
    """The module and the line that a layer or a finding came from, if known."""
    origin = entry.get("source")
    if not origin:
        return ""
    module = f"{origin['module']} ({origin['class']})" if origin["module"] else str(origin["class"])
    return module + (f" at {origin['file']}:{origin['line']}" if origin["file"] else "")


def explanation(finding: Json) -> list[tuple[str, str]]:
    """A finding as labelled lines."""
    cause = finding["cause"]
    certainty = (
        "confirmed" if cause["confirmed"] else "unknown" if cause["id"] == "unknown" else "likely"
    )
    kind: str = finding["kind"]
    lines = [(KINDS.get(kind, kind), finding["summary"])]
    if where := source(finding):
        lines.append(("source", where))
    if finding["kind"] != "threshold":
        lines.append((f"cause ({certainty})", cause["text"]))
    if any(not f"{node}/".startswith(f"{finding['layer']}/") for node in finding["nodes"]):
        fused = ", only while they are fused" if finding["fused"] else ""
        lines.append(("nodes", some(finding["nodes"], 9) + fused))
    if finding["passes"]:
        lines.append(("cured by disabling", ", ".join(finding["passes"])))
    if finding["where"]:
        lines.append(
            (
                "where",
                finding["where"] + (f" (sample {finding['sample']})" if finding["sample"] else ""),
            )
        )
    if finding["impact"]:
        sqnr = float(finding["impact"]["sqnr_db"])
        effect = (
            "does not reach the outputs"
            if sqnr == math.inf
            else f"leaves the outputs at {decibels(sqnr)}"
        )
        lines.append(
            ("impact", "its error alone " + ("breaks the outputs" if sqnr == -math.inf else effect))
        )
    return [*lines, ("remedy", cause["remedy"])]


def context(result: Json) -> list[tuple[str, str]]:
    """What else a reader must know, as labelled lines."""
    lines = []
    worst, findings = result["most_harmful"], result["findings"]
    if worst and worst != findings[0]:
        lines.append(
            (
                "most harmful",
                f"{worst['layer']} ({worst['kind']}), which alone gives {decibels(worst['impact']['sqnr_db'])}",
            )
        )
    if len(findings) > 1:
        lines.append(("other findings", some([finding["layer"] for finding in findings[1:]])))
    if result["first_non_finite"] and result["verdict"] != "match":
        lines.append(("first NaN or Inf", result["first_non_finite"]))
    measured = [output for output in result["outputs"] if output["total"]]
    if measured:
        output = min(measured, key=lambda o: (o["within_budget"], float(o["total"]["sqnr_db"])))
        state = "within" if output["within_budget"] else "over"
        label = "output" if len(measured) == 1 else "worst output"
        several = result["coverage"]["samples"] > 1 and "worst_sample" in output
        overall = " overall" if several else ""
        worst_sample = f"; worst on sample {output['worst_sample']}" if several else ""
        lines.append(
            (
                label,
                f"{output['name']}: {decibels(output['total']['sqnr_db'])}{overall}, "
                f"{state} the budget {result['budget']}{worst_sample}",
            )
        )
    return [
        *lines,
        *_agreement(result),
        ("target", target(result)),
        *_coverage(result),
        *(("doubt", d) for d in result["doubts"][result["verdict"] == "inconclusive" :]),
        *(("note", note) for note in result["notes"]),
    ]


def _agreement(result: Json) -> list[tuple[str, str]]:
    if steps := [step for step in result.get("steps", ()) if step]:
        flipped = next(
            (f", first lost in step {i}" for i, step in enumerate(steps) if step["top1"] < 1), ""
        )
        top1 = sum(step["top1"] for step in steps) / len(steps)
        kl = max(float(step["kl"]) for step in steps)
        return [
            (
                "next token",
                f"top-1 agreement {top1:.1%} over {counted(len(steps), 'step')}{flipped}; "
                f"KL divergence up to {kl:.2g}",
            )
        ]
    scores = next((o for o in result["outputs"] if o.get("agreement")), None)
    if scores is None or result["coverage"]["samples"] < 2:
        return []
    found = scores["agreement"]
    return [
        (
            "agreement",
            f"{scores['name']}: top-1 {found['top1']:.1%}, top-5 {found['top5']:.1%} "
            f"of {counted(found['rows'], 'row')}",
        )
    ]


def target(result: Json) -> str:
    environment, precision = result["environment"], result["precision"]
    text = str(environment.get("target", "unknown"))
    for key in ("onnxruntime_qnn", "onnxruntime", "openvino", "executorch", "torch"):
        if key in environment:
            text += (
                f" {environment[key]}"
                if text.startswith((key, "qnn"))
                else f" in {key} {environment[key]}"
            )
            break
    if "soc_model" in environment:
        text += f" as {environment['soc_model']}"
    if environment.get("simulated"):
        text += " (simulated)"
    if precision:
        text += f", judged as {precision['format']}" + (
            " (inferred from its values)" if precision["source"] == "values" else ""
        )
    return text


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
    if coverage["unaligned"]:
        lines.append(
            (
                "not aligned",
                f"{some(list(coverage['unaligned']))}: {next(iter(coverage['unaligned'].values()))}",
            )
        )
    if coverage["layouts"]:
        lines.append(
            (
                "layout",
                f"{counted(len(coverage['layouts']), 'tensor')} read in another layout than the model's",
            )
        )
    return lines


def gaps(result: Json) -> list[tuple[str, str]]:
    """What the verdict does not cover."""
    coverage = result["coverage"]
    by_reason: dict[str, list[str]] = {}
    for layer in result["layers"]:
        if layer["ignored"] or layer["status"] in ("unchecked", "inherited"):
            by_reason.setdefault("ignored" if layer["ignored"] else layer["note"], []).append(
                layer["name"]
            )
    lines = [("layers", f"{some(names, 8)}: {reason}") for reason, names in by_reason.items()]
    lines = lines[:20] or [("layers", "none was left out")]
    if coverage["unaligned"]:
        lines.append(("target tensors", f"{some(list(coverage['unaligned']), 8)}: not aligned"))
    if visible := coverage["smallest_visible_fault"]:
        lines.append(
            (
                "small faults",
                f"below a relative error of {float(visible['typical']):.1g} in a typical layer",
            )
        )
    return [*lines, ("other inputs", f"only {counted(coverage['samples'], 'sample')} ran")]


def provenance(result: Json) -> list[tuple[str, str]]:
    found = result["environment"]
    lines = [
        (
            "model",
            " ".join(
                filter(
                    None,
                    (
                        found.get("model"),
                        found.get("model_sha256") and f"(SHA-256 {found['model_sha256']})",
                    ),
                )
            ),
        ),
        (
            "options",
            ", ".join(f"{key}={value}" for key, value in (found.get("options") or {}).items()),
        ),
        ("versions", ", ".join(f"{name} {found[name]}" for name in VERSIONS if name in found)),
        (
            "machine",
            ", ".join(
                str(found[key]) for key in ("cpu", "system", "instruction_set") if found.get(key)
            ),
        ),
        ("rerun", found.get("command", "")),
    ]
    return [(label, text) for label, text in lines if text]


def ranked(result: Json) -> list[Json]:
    """Findings by impact, then the other layers by their own error, or else their total error."""
    impacts = {
        f["tensor"]: float((f["impact"] or {}).get("sqnr_db", math.inf)) for f in result["findings"]
    }

    def key(layer: Json) -> tuple[bool, float]:
        if layer["tensor"] in impacts:
            return False, impacts[layer["tensor"]]
        errors = layer["own"] if result["budget"] else layer["total"]
        return True, float(errors.get("sqnr_db", math.inf))

    return sorted(result["layers"], key=key)
