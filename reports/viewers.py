"""Figures for each node, as Model Explorer and Netron load them beside a model."""

from __future__ import annotations

import json
import math
from typing import Any

from . import wording
from .wording import Json

_GOOD, _DOUBTFUL, _BAD = "#d9ecff", "#ffe58a", "#ff8f6b"
_DIGITS = 6
_METRICS = (
    ("own error, dB", "own", "sqnr_db"),
    ("total error, dB", "total", "sqnr_db"),
    ("total cosine", "total", "cosine"),
    ("allowance used", "allowance", "used"),
)


def _by_node(result: Json) -> dict[str, Json]:
    """The layer of each node. Of several, the worst; and only a finding's own nodes share its blame."""
    blamed = {finding["tensor"]: finding["nodes"] for finding in result["findings"]}
    found: dict[str, Json] = {}
    for layer in wording.ranked(result):
        for node in blamed.get(layer["tensor"]) or layer["nodes"]:
            found.setdefault(node, layer)
    return found


def _figure(layer: Json, group: str, metric: str) -> float | str | None:
    """JSON has no infinity, so that becomes words. None if it was not measured."""
    if metric not in (layer[group] or {}):
        return None
    value = float(layer[group][metric])
    if math.isfinite(value):
        return float(f"{value:.{_DIGITS}g}")
    return wording.decibels(value) if metric == "sqnr_db" and math.isinf(value) else str(value)


def _status(layer: Json) -> str:
    return "ignored" if layer["ignored"] else str(layer["status"])


def _unnamed_ids(result: Json) -> dict[str, str]:
    """Model Explorer's ONNX adapter calls the unnamed nodes node, node_1, node_2 and so on."""
    unnamed = result["environment"].get("unnamed_nodes", ())
    return {name: f"node_{count}" if count else "node" for count, name in enumerate(unnamed)}


def model_explorer(result: Json) -> str:
    """One figure for each node, and its status as the colour."""
    error = "own" if result["budget"] else "total"
    ids, results = _unnamed_ids(result), {}
    for node, layer in _by_node(result).items():
        figure, status = _figure(layer, error, "sqnr_db"), _status(layer)
        colour = _GOOD if status == "ok" else _DOUBTFUL
        results[ids.get(node, node)] = {
            "value": status if figure is None else figure,
            "bgColor": _BAD if status in wording.KINDS else colour,
            "textColor": "#000000",
        }
    no_sums = {"hideAggregatedStats": ["sum"], "hideInChildrenStatsTable": True}  # Of decibels.
    return _dumped({"name": f"{error} error, dB", "results": results, **no_sums})


def netron(result: Json) -> str:
    """Each tensor has its layer's figures too, since Netron cannot address an unnamed node."""
    findings = {finding["tensor"]: finding for finding in result["findings"]}
    places = [("node", node, layer) for node, layer in _by_node(result).items()]
    places += [("value", layer["tensor"], layer) for layer in result["layers"]]
    verdict = f"{result['verdict'].upper()} {wording.headline(result)}"
    metadata = [_entry("model", "", "layerdiff", verdict)]
    metrics = []
    for kind, target, layer in places:
        facts = [("status", _status(layer))]
        if layer["tensor"] in findings:
            facts += wording.explanation(findings[layer["tensor"]])
        elif layer["note"]:
            facts.append(("note", layer["note"]))
        if len(layer["nodes"]) > 1:
            facts.append(("checked as one layer", wording.some(layer["nodes"], 9)))
        metadata += [_entry(kind, target, name, text) for name, text in facts]
        for name, group, metric in _METRICS:
            if (figure := _figure(layer, group, metric)) is not None:
                metrics.append(_entry(kind, target, name, figure))
    return _dumped({"signature": "netron:attachment", "metadata": metadata, "metrics": metrics})


def _entry(kind: str, target: str, name: str, value: object) -> Json:
    return {"kind": kind, "target": target, "name": name, "value": value}


def _dumped(document: dict[str, Any]) -> str:
    return json.dumps(document, allow_nan=False) + "\n"
