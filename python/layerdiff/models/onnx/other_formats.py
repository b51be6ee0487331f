"""Naming a file that was given as a model, but is in a format that we do not read."""

from __future__ import annotations

import re
from pathlib import Path

_START_BYTES = 512
_EXPORT = "export the model to ONNX"
_TO_BINARY = "save it as a binary .onnx file, with onnx.save(onnx.load(FILE), 'model.onnx')"
_BLANK = rb"(\xef\xbb\xbf)?(\s|#.*\n)*"  # A byte order mark, white space and comments.

# The start of a file, and what to tell its owner. The first that matches is taken.
_FORMATS = [
    (
        rb"(?s).{4}ORTM",
        "in ONNX Runtime's .ort format, which is not read; give the .onnx file that it was made from",
    ),
    (
        _BLANK + rb"(ir_version\s*:|producer_name\s*:|graph\s*[{<:])",
        f"an ONNX model in protobuf's text format; {_TO_BINARY}",
    ),
    (_BLANK + rb'\{\s*"ir_?[vV]ersion"', f"an ONNX model as JSON; {_TO_BINARY}"),
    (
        _BLANK + rb"<\s*(ir_version|opset_import)\s*:",
        f"an ONNX model in ONNX's text syntax; {_TO_BINARY}",
    ),
    (
        _BLANK + rb"(<\?xml[^>]*>\s*)?<net\b",
        "an OpenVINO IR file, which is not read; give the model that it was converted from",
    ),
    (
        _BLANK + rb"(?i:<!doctype html|<html)",
        "a web page; download the file itself, not the page that shows it",
    ),
    (rb"GGUF", f"a GGUF file, which is not read; {_EXPORT}"),
    (rb"\x89HDF", "an HDF5 file; give a trace after --target, and export a Keras model to ONNX"),
    (rb"\x93NUMPY", "a NumPy array; give inputs after --inputs"),
    (
        rb"PK\x03\x04",
        f"a zip archive, such as an .npz, .dlc or .keras file; unpack it, or {_EXPORT}",
    ),
    (rb"\x1f\x8b", "compressed with gzip; unpack it"),
    (rb"\x80[\x02-\x05]", f"a Python pickle, which is never loaded; {_EXPORT}"),
    (rb'(?s).{4}\0{4}\{"', f"a safetensors file, which has weights but no graph; {_EXPORT}"),
    (rb"\x7fELF|MZ", "a compiled library or program; give the model that it was built from"),
    (_BLANK + rb"[\t\r\n -~]+\Z", "a text file, not an ONNX model; give a binary .onnx file"),
]


def what_else(file: Path) -> str | None:
    """Completes "the model FILE is". None if the file may be ONNX that is damaged."""
    with file.open("rb") as stream:
        start = stream.read(_START_BYTES)
    return next((text for pattern, text in _FORMATS if re.match(pattern, start)), None)
