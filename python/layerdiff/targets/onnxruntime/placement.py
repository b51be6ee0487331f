"""Which provider a session gave each node to."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import onnxruntime as ort

_HEADING = re.compile(r"(?:All nodes|Node\(s\)) placed on \[(\w+)\]")
_NODE = re.compile(r"VerifyEachNodeIsAssignedToAnEp\] +(\w+) \((.*)\)")


class PlacedNode(NamedTuple):
    name: str
    op_type: str


Placement = dict[str, list[PlacedNode]]
"""By provider. The log lists no nodes for a provider that has them all."""


def is_only_logged() -> bool:
    """Before ONNX Runtime 1.24, only the verbose log of a session's start tells."""
    return not hasattr(ort.InferenceSession, "get_provider_graph_assignment_info")


def of(session: Any, start_log: str) -> Placement:
    if is_only_logged():
        return logged_in(start_log)
    placement: Placement = {}
    for part in session.get_provider_graph_assignment_info():
        nodes = (PlacedNode(node.name, node.op_type) for node in part.get_nodes())
        placement.setdefault(part.ep_name, []).extend(nodes)
    return placement


def logged_in(log: str) -> Placement:
    placement: Placement = {}
    nodes: list[PlacedNode] = []
    for line in log.splitlines():
        if heading := _HEADING.search(line):
            nodes = placement.setdefault(heading[1], [])
        elif node := _NODE.search(line):
            nodes.append(PlacedNode(node[2], node[1]))
    if not placement:
        raise RuntimeError(
            f"ONNX Runtime {ort.__version__} did not say which nodes fell back to the CPU; "
            "use version 1.24 or later"
        )
    return placement
