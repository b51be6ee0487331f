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
# In the models that the traces of release 0.1 hold, our own frames are under layerdiff/pytorch.
_OURS = re.compile(r"[\\/]layerdiff[\\/](models[\\/])?pytorch[\\/]|^<")
_TORCH = re.compile(
    r"[\\/]torch(ao)?[\\/](nn|ao|fx|export|utils|_\w+|functional|quantization)"
    r"|-packages[\\/](torch|torchao|executorch)[\\/]"
)


def source_of(node: onnx.NodeProto) -> dict[str, Any] | None:
    """The innermost module, and the innermost line that is not PyTorch's own."""
    notes = {entry.key: entry.value for entry in node.metadata_props}
    with suppress(
        KeyError, IndexError, ValueError, SyntaxError, TypeError, RecursionError, MemoryError
    ):
        # The last entry of each list is the operator's.
        module, kind = (str(ast.literal_eval(notes[key])[-2]) for key in (SCOPES, CLASSES))
        file, line = _innermost_frame(notes.get(STACK, ""))
        return {"module": module, "class": kind.rpartition(".")[2], "file": file, "line": line}
    return None


def is_users_file(file: str) -> bool:
    return not _OURS.search(file) and not _TORCH.search(file)


def _innermost_frame(stack: str) -> tuple[str | None, int | None]:
    frames = [(file, int(line)) for file, line in _FRAME.findall(stack) if is_users_file(file)]
    return frames[-1] if frames else (None, None)
