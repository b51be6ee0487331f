"""A result without tensor values, weights and local paths. Names, shapes and scores stay."""

from __future__ import annotations

import copy
import re
from pathlib import PurePath

from .wording import Json

_NUMBER = re.compile(r"(?<![\w/.\[,])-?(\d+\.?\d*(e[-+]?\d+)?|inf|nan)\b")
_PRIVATE = ("command", "commands", "tune_command", "options")


def redacted(result: Json) -> Json:
    data = copy.deepcopy(result)
    data["environment"] = {
        key: value for key, value in data["environment"].items() if key not in _PRIVATE
    }
    data["environment"]["redacted"] = True
    if data["target_output"]:
        data["target_output"] = "redacted"
    # Only a note can name a file, and its path may hold spaces.
    data["notes"] = [note for note in data["notes"] if "/" not in note]
    for entry in data.get("worst_samples", ()):
        entry.update(input=None, reference=None, target=None)
    findings = [*data["findings"], *filter(None, (data["first_divergent"], data["most_harmful"]))]
    for entry in (*data["layers"], *data["outputs"], *findings):
        for error in ("total", "own", "kernel"):
            if entry.get(error):
                entry[error]["worst"] = None
        if entry.get("source") and entry["source"]["file"]:
            entry["source"]["file"] = PurePath(entry["source"]["file"]).name
        if entry.get("status") == "conversion":  # Its note may quote a constant.
            entry["note"] = _NUMBER.sub("N", entry["note"])
        if "detail" in entry:
            entry["detail"] = None
        if "cause" in entry:
            entry["where"] = re.sub(r"(worst at \[[\d,]*\]).*", r"\1", entry["where"])
            entry["cause"]["text"] = _NUMBER.sub("N", entry["cause"]["text"])
            if entry["kind"] in ("threshold", "conversion"):
                entry["summary"] = _NUMBER.sub("N", entry["summary"])
    return data
