"""A task's score, and the samples on which it is worst, in words."""

from __future__ import annotations

import math

from .wording import Json, counted, decibels

_LONGEST_QUOTE = 60


def score(metric: str, value: float | str) -> str:
    """The number alone."""
    number = float(value)
    if math.isnan(number):
        return "nothing to score"
    if metric == "spectral_distance_db":
        return f"{number:.2f} dB"
    is_count = metric not in ("embedding_cosine", "iou")
    return f"{100 * number:.4g}%" if is_count else f"{number:.5f}"


def _meaning(task: Json) -> str:
    cases, mean = task["cases"], float(task["mean"])
    if not cases:
        return ""
    hits = f"{round(mean * cases):,} of {cases:,}" if math.isfinite(mean) else ""
    meanings = {
        "classification": f"the best class changes in {hits}",
        "detection": f"{hits} boxes are on both sides",
        "generation": f"{hits} tokens agree",
        "embedding": f"the lowest; the mean is {score(task['metric'], mean)}",
        "audio": f"the highest; the mean is {score(task['metric'], mean)}",
    }
    return f" ({meanings[task['name']]})" if task["name"] in meanings else ""


def sample_name(entry: Json) -> str:
    return str(entry["input"]["name"]) if entry["input"] else f"sample {entry['sample']}"


def sample_scores(result: Json, entry: Json) -> str:
    error = decibels(entry["sqnr_db"])
    task = result.get("task")
    return f"{task['metric']} {score(task['metric'], entry['score'])}, {error}" if task else error


def shown_samples(result: Json) -> list[Json]:
    """The worst samples, if there is more to show of them than a number."""
    entries: list[Json] = result.get("worst_samples", [])
    has_more = any(entry["input"] or entry["reference"] for entry in entries)
    return entries if has_more else []


def lines(result: Json) -> list[tuple[str, str]]:
    """For the summary."""
    found = []
    if task := result.get("task"):
        text = f"{task['metric']} {score(task['metric'], task['score'])}"
        text += f" over {counted(task['samples'], 'sample')}{_meaning(task)}"
        if task["within_budget"] is not None:
            text += f", {'within' if task['within_budget'] else 'over'} the budget {task['budget']}"
        found += [
            (task["name"], text),
            ("read as", f"{', '.join(task['outputs'])}: {task['reading']}"),
        ]
    worst = next(iter(result.get("worst_samples", ())), None)
    if worst and (task or worst["input"]) and result["coverage"]["samples"] > 1:
        name = sample_name(worst)
        if sentence := (worst["input"] or {}).get("text"):
            is_long = len(sentence) > _LONGEST_QUOTE
            name += f' "{sentence[:_LONGEST_QUOTE]}{"..." if is_long else ""}"'
        found.append(("worst sample", f"{name}: {sample_scores(result, worst)}"))
    return found
