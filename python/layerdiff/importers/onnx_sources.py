"""Where a node came from, as `torch.onnx.export` notes it on the node."""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from typing import Any

import onnx

SCOPES = "pkg.torch.onnx.name_scopes"
CLASSES = "pkg.torch.onnx.class_hierarchy"
STACK = "pkg.torch.onnx.stack_trace"

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_OURS = re.compile(r"[\\/]layerdiff[\\/]pytorch[\\/]|^<")
_TORCH = re.compile(r"[\\/]torch(ao)?[\\/](nn|ao|fx|export|utils|_\w+|functional)")


def source_of(node: onnx.NodeProto) -> dict[str, Any] | None:
    """The innermost module, and the innermost line that is not PyTorch's own."""
    notes = {entry.key: entry.value for entry in node.metadata_props}
    with suppress(
        KeyError, IndexError, ValueError, SyntaxError, TypeError, RecursionError, MemoryError
    ):
        # The last entry of each list is the operator's.
        module, kind = (str(ast.literal_eval(notes[key])[-2]) for key in (SCOPES, CLASSES))
        frames = [f for f in _FRAME.findall(notes.get(STACK, "")) if not _OURS.search(f[0])]
        file, line = ([f for f in frames if not _TORCH.search(f[0])] or frames or [(None, None)])[
            -1
        ]
        return {
            "module": module,
            "class": kind.rpartition(".")[2],
            "file": file,
            "line": line and int(line),
        }
    return None
