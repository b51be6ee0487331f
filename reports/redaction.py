"""A result with only what is known to be safe to pass on: names, shapes, scores and our own words.

`_Rules` lists the fields that may stay. A field that is not listed there is left out, so a new one
is hidden until someone decides otherwise.
"""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeAlias

from .redacted_text import HIDDEN, before_quotation, own_words
from .wording import Json, counted

Rule: TypeAlias = "Callable[[Any], Any] | list[Rule] | dict[str, Rule]"
"""A function of the value, the one rule for each item of a list, or a rule for each key that stays."""

_KEEP = copy.deepcopy
_SHORT_WORD = re.compile(r"[\w.+:-]{1,64}", re.ASCII)
_INTEGERS = re.compile(r"\[?[-\d,]*\]?")

# Where one side is zero, such a score is a value of the tensor. So it keeps only its magnitude.
_IN_THE_TENSORS_UNIT = ("max_abs", "mean_abs", "mse")
_DIGITS_OF_A_MAGNITUDE = 2

_SHAPE_ATTRIBUTES = (
    *("axis", "axes", "keepdims", "perm", "split", "transA", "transB", "group"),
    *("kernel_shape", "strides", "dilations", "pads", "ceil_mode", "count_include_pad"),
)
# Any other note may be a backend's own, or name a file.
_NOTE_OPENINGS = (
    *("no inputs were given", "resumed an interrupted run", "an interrupted run was started over"),
    *("the time limit", "the model is not valid", "the model is random", "the model magnifies"),
    *("the output '", "the padding", "the target is not deterministic", "the target was not run"),
    *("these are recorded tensors", "without a model", "no cut fails", "the layer alone"),
)


def _apply(rule: Rule, value: Any) -> Any:
    if value is None:
        return None
    if isinstance(rule, dict):
        return {key: _apply(rule[key], x) for key, x in value.items() if key in rule}
    if isinstance(rule, list):
        return [_apply(rule[0], x) for x in value]
    return rule(value)


def _kept(keys: str) -> dict[str, Rule]:
    return dict.fromkeys(keys.split(), _KEEP)


def _null(_: object) -> None:
    """For a key that readers expect."""


def _hidden(_: object) -> str:
    return HIDDEN


def _short_word(value: object) -> object:
    """Such as a version or a format. A backend may have described itself under the same key."""
    return value if _SHORT_WORD.fullmatch(str(value)) else HIDDEN


def _magnitude(score: float | str) -> float | str:
    if isinstance(score, str) or not math.isfinite(score):
        return score
    return float(f"{score:.{_DIGITS_OF_A_MAGNITUDE}g}")


def _attributes(attributes: dict[str, str]) -> dict[str, str]:
    return {
        name: text
        for name, text in attributes.items()
        if name in _SHAPE_ATTRIBUTES and _INTEGERS.fullmatch(text)
    }


def _names_in(result: Json) -> Iterator[str]:
    for entry in (*result["layers"], *result["findings"], *result["outputs"]):
        yield from (entry[key] for key in ("name", "layer", "tensor", "op") if key in entry)
        for key in ("nodes", "inputs", "passes"):
            yield from entry.get(key, ())


class _Rules:
    def __init__(
        self, names: Collection[str], is_known_target: Callable[[str], bool], versions: list[str]
    ) -> None:
        self._names = names
        self._is_known_target = is_known_target
        self._versions = versions

    def _sentence(self, text: str) -> str:
        return own_words(text, self._names)

    def _opening(self, text: str) -> str:
        return self._sentence(before_quotation(text))

    def _where(self, text: str) -> str:
        return self._sentence(re.sub(r"(worst at \[[\d,]*\]).*", r"\1", text))

    def notes(self, notes: list[str]) -> list[str]:
        kept = [self._opening(note) for note in notes if note.startswith(_NOTE_OPENINGS)]
        left_out = len(notes) - len(kept)
        return [*kept, f"{counted(left_out, 'further note')}: {HIDDEN}"] if left_out else kept

    def _target(self, name: object) -> object:
        """Any other is the name of a file, a folder or the user's own class."""
        is_ours = name == "layerdiff's interpreter"
        return (
            name
            if is_ours or (_short_word(name) == name and self._is_known_target(str(name)))
            else HIDDEN
        )

    def environment(self) -> dict[str, Rule]:
        words = "layerdiff onnx python model_sha256 inputs_sha256 profile precision accumulator soc_model"
        return {
            **_kept(
                "system cpu instruction_set threads simulated takes_onnx evaluator unnamed_nodes"
            ),
            **dict.fromkeys([*words.split(), *self._versions], _short_word),
            **dict.fromkeys(["target", "reference", "recorded_on"], self._target),
            **dict.fromkeys(["model", "target_model"], _hidden),
        }

    @staticmethod
    def _source() -> dict[str, Rule]:
        return {**_kept("module class line"), "file": _null}

    def finding(self) -> dict[str, Rule]:
        return {
            **_kept("layer nodes tensor op kind harmful fused passes sample step"),
            "summary": self._sentence,
            "cause": {**_kept("id confirmed"), "text": self._sentence, "remedy": self._sentence},
            "where": self._where,
            "impact": _kept("sqnr_db share"),
            "remedy_trial": {**_kept("sqnr_db_before sqnr_db_after cured"), "text": self._sentence},
            "kernel_layer": _kept("nodes tensor"),
            "source": self._source(),
        }

    def _layer(self, scores: Rule, reasons: Collection[str]) -> Rule:
        rules: dict[str, Rule] = {
            **_kept("name nodes tensor inputs op shape status variant ignored worst_sample"),
            **dict.fromkeys(["total", "own", "kernel"], scores),
            "outside_evaluator": _KEEP,
            "note": self._sentence,
            "allowance": _kept("relative_l2 used"),
            "loss": _kept("weights rounding clipping"),
            "attributes": _attributes,
            "source": self._source(),
            "detail": _null,
        }

        def layer(given: Json) -> Any:
            # Why a layer was not checked may be in the words of the target or of a library.
            quotes = given["status"] == "unchecked" or given["note"] in reasons
            return _apply({**rules, "note": _hidden} if quotes else rules, given)

        return layer

    def _baseline(self) -> dict[str, Rule]:
        entry: Rule = {**_kept("name tensor"), "text": self._opening}
        lists = ("new", "worse", "doubts", "mended", "known", "new_remarks")
        return {"verdict": _KEEP, "notes": self.notes, **{key: [entry] for key in lists}}

    def result(self, result: Json) -> dict[str, Rule]:
        scores: dict[str, Rule] = {
            **dict.fromkeys(result["metrics"], _KEEP),
            **dict.fromkeys(_IN_THE_TENSORS_UNIT, _magnitude),
            "worst": _null,
        }
        agreement = _kept("rows top1 top5 kl")
        reasons = set(result["coverage"].get("fallen_back", {}).values())
        return {
            **_kept("schema verdict leading explained spread first_non_finite budget thresholds"),
            "metrics": {name: _kept("higher_is_better") for name in result["metrics"]},
            "precision": _kept("format source"),
            "profile": _kept("name excused"),
            "findings": [self.finding()],
            "first_divergent": self.finding(),
            "most_harmful": self.finding(),
            "remarks": [{**_kept("layer nodes tensor op"), "summary": self._sentence}],
            "layers": [self._layer(scores, reasons)],
            "outputs": [
                {
                    **_kept("name within_budget budget worst_sample"),
                    "total": scores,
                    "shapes": _kept("reference target"),
                    "agreement": agreement,
                }
            ],
            "steps": [agreement],
            "task": {
                **_kept("name outputs samples metric higher_is_better score mean cases"),
                **_kept("budget within_budget"),
                "reading": self._sentence,
            },
            "worst_samples": [
                {
                    **_kept("sample sqnr_db score"),
                    "input": _null,
                    "reference": _null,
                    "target": _null,
                }
            ],
            "coverage": {
                **_kept("nodes nodes_checked layers unchecked outside_evaluator layouts"),
                **_kept("samples samples_diagnosed target_runs"),
                "smallest_visible_fault": _kept("typical worst"),
                "unaligned": lambda why: {name: self._sentence(why[name]) for name in why},
                "fallen_back": lambda why: dict.fromkeys(why, HIDDEN),
            },
            "baseline": self._baseline(),
            "doubts": [self._opening],
            "notes": self.notes,
            "target_output": _hidden,
            "environment": self.environment(),
        }


def redacted(result: Json, is_known_target: Callable[[str], bool], versions: list[str]) -> Json:
    """`versions` are the keys of the environment under which runtimes give theirs."""
    rules = _Rules(set(_names_in(result)), is_known_target, versions)
    data: Json = _apply(rules.result(result), result)
    data["environment"]["redacted"] = True
    return data


def redacted_manifest(
    manifest: Json, is_known_target: Callable[[str], bool], versions: list[str]
) -> Json:
    """Of a reproducer. Its options are only those that are safe to read from a stranger's file."""
    finding = manifest["finding"]
    names = {manifest["layer"], *manifest["nodes"], *finding["nodes"], finding["tensor"]}
    rules = _Rules(names, is_known_target, versions)
    listed: dict[str, Rule] = {
        **_kept(
            "format version layer verified target options runtime settings nodes values private"
        ),
        "finding": rules.finding(),
        "notes": rules.notes,
        "environment": rules.environment(),
    }
    data: Json = _apply(listed, manifest)
    return data
