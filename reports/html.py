"""One HTML file that needs no network. Its verdict and its chart need no script either."""

from __future__ import annotations

import base64
import math
from pathlib import Path
from typing import Any

import jinja2

from . import baseline, chart, markdown, overview, task, wording
from .wording import Json

_ERRORS = ("own", "total", "kernel")
_COPIED = ("name", "op", "tensor", "status", "note", "shape", "loss", "attributes", "detail")


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(name)


def render(result: Json, reproducer: bytes | None = None) -> str:
    return template("report.html.j2").render(
        result=result,
        wording=wording,
        overview=overview,
        task=task,
        baseline=baseline,
        frame=chart,
        chart=chart.draw(result),
        data=_data(result),
        reproducer=base64.b64encode(reproducer).decode() if reproducer else None,
    )


def _brief(value: Any) -> Any:
    return float(f"{value:.7g}") if isinstance(value, float) and math.isfinite(value) else value


def _data(result: Json) -> Json:
    """What the script reads. Scores are lists in the order of `metrics`, to keep it small."""
    metrics = list(result["metrics"])
    rows = {layer["tensor"]: row for row, layer in enumerate(result["layers"])}
    findings = {finding["tensor"]: finding for finding in result["findings"]}
    layers = []
    for layer in result["layers"]:
        entry = {key: layer[key] for key in _COPIED if layer.get(key)}
        for error in _ERRORS:
            if layer[error]:
                entry[error] = [_brief(layer[error][metric]) for metric in metrics]
        entry["from"] = [rows[name] for name in layer.get("inputs", ()) if name in rows]
        entry["used"] = _brief(layer["allowance"]["used"]) if layer["allowance"] else None
        if layer.get("source"):
            entry["source"] = wording.source(layer)
            entry["module"] = layer["source"]["module"]
        if layer["tensor"] in findings:
            # The page shows the layer's source by itself.
            entry["finding"] = wording.explanation({**findings[layer["tensor"]], "source": None})
        layers.append(entry)
    first = wording.leading(result)
    return {
        "metrics": [[name, about["higher_is_better"]] for name, about in result["metrics"].items()],
        "layers": layers,
        "culprit": rows.get(first["tensor"]) if first else None,
        "markdown": markdown.render(result),
    }
