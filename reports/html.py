"""One HTML file that needs no network and no script."""

from __future__ import annotations

from pathlib import Path

import jinja2

from . import chart, wording
from .wording import Json


def render(result: Json) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    template = environment.get_template("report.html.j2")
    return template.render(result=result, wording=wording, frame=chart, chart=chart.draw(result))
