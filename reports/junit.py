"""JUnit XML: a test case for each layer, and one for the verdict."""

from __future__ import annotations

from xml.etree import ElementTree

from . import baseline, terminal, wording
from .terminal import printable
from .wording import Json

_OUTCOMES = {"match": None, "divergent": "failure", "passed": None, "failed": "failure"}


def render(result: Json) -> str:
    model = printable(str(result["environment"].get("model", "model")))
    suite = ElementTree.Element("testsuite", name=f"layerdiff {model}")

    def add(name: str, outcome: str | None, message: str, text: str = "") -> None:
        case = ElementTree.SubElement(suite, "testcase", classname=model, name=printable(name))
        if outcome:
            ElementTree.SubElement(case, outcome, message=printable(message)).text = text

    held = result.get("baseline")
    outcome = _OUTCOMES.get((held or result)["verdict"], "error")
    headline = (
        f"against the baseline: {baseline.headline(held)}" if held else wording.headline(result)
    )
    add("verdict", outcome, headline, terminal.render(result))
    known = {entry["tensor"] for entry in held["known"]} if held else set()
    findings = {finding["tensor"]: finding for finding in result["findings"]}
    for layer in result["layers"]:
        finding = findings.get(layer["tensor"])
        if finding and layer["tensor"] in known:
            add(layer["name"], "skipped", f"known from the baseline: {finding['summary']}")
        elif finding:
            lines = (printable(f"{label}: {text}") for label, text in wording.explanation(finding))
            add(layer["name"], "failure", finding["summary"], "\n".join(lines))
        else:
            skipped = layer["ignored"] or layer["status"] in ("unchecked", "inherited")
            add(layer["name"], "skipped" if skipped else None, layer["note"] or "ignored")
    suite.set("tests", str(len(suite)))
    for key, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(key, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(suite)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suite, "unicode")}\n'
