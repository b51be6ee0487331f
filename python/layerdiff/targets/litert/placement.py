"""Which operators a delegate leaves to LiteRT's own kernels."""

from __future__ import annotations

import re
from collections.abc import Collection

from ...models.tflite.editing import Extract, operators_between
from ...models.tflite.network import DEFAULT_SIGNATURE, Network, Operator
from ...models.tflite.tensors import Tensor
from .copies import Copy, by_key
from .loading import NotLoaded, load_with_log
from .runners import GPU, XNNPACK, Interpreted

UNSURE = "may have run on the CPU: LiteRT left some operators to it, and does not say which"
_REFUSALS = re.compile(
    r"not supported by GPU delegate:\n(.*?)\n(No|(?P<count>\d+)) operations will run on the GPU",
    re.DOTALL,
)


def left_by_xnnpack(copy: Copy) -> list[Operator]:
    """The interpreter shows each of XNNPACK's stretches as one node, with its inputs and outputs."""
    network = copy.network
    extract = copy.extract()
    interpreter = Interpreted(copy.content(extract), DEFAULT_SIGNATURE, XNNPACK).interpreter
    tensors = {extract.index_of(tensor): tensor for tensor in network.tensors.values()}
    taken = set(copy.missing)
    for node in interpreter._get_ops_details():
        if node["op_name"] == "DELEGATE":
            starts, stops = (
                {tensors[i] for i in node[side] if i in tensors} for side in ("inputs", "outputs")
            )
            taken.update(operators_between(network, starts, stops))
    return [operator for operator in network.operators if operator not in taken]


def refusals(log: str) -> dict[str, str]:
    """The log has a line for each kind of operator that was refused, but does not say which ones."""
    found = _REFUSALS.search(log)
    lines = (line.partition(": ") for line in found[1].splitlines()) if found else ()
    return {name.partition(" ")[0]: reason.strip() for name, _, reason in lines}


def _refusal_alone(network: Network, operator: Operator, precision: str) -> str | None:
    inputs = [tensor for tensor in operator.operands if tensor.values is None]
    extract = Extract(network, operators_between(network, inputs, operator.outputs))
    content = extract.content(by_key(inputs), by_key(operator.outputs))
    try:
        log = load_with_log(content, DEFAULT_SIGNATURE, GPU, precision).log
    except NotLoaded as error:
        log = str(error)
    return refusals(log).get(operator.kind)


def _likeness(operator: Operator) -> str:
    """Operators with the same likeness are refused together."""
    operands = [
        (operator.inputs.index(t), t.shape, t.type_name, t.values is None)
        for t in operator.operands
    ]
    settings = [t.values for t in operator.operands if not t.is_float and not t.encoding]
    options = vars(operator.options) if operator.options else None
    return repr((operator.label, operands, settings, options, [t.shape for t in operator.outputs]))


def _largest_stretch(operators: list[Operator], refused: Collection[Operator]) -> list[Operator]:
    """LiteRT takes turns: every operator that is ready and on one side, then the same for the other
    side. The GPU gets only its longest turn."""
    pending = operators
    unwritten: set[Tensor] = {tensor for operator in operators for tensor in operator.outputs}
    largest: list[Operator] = []
    while pending:
        on_gpu, turn, later = pending[0] not in refused, [], []
        for operator in pending:
            if (operator not in refused) == on_gpu and unwritten.isdisjoint(operator.operands):
                turn.append(operator)
                unwritten.difference_update(operator.outputs)
            else:
                later.append(operator)
        largest = turn if on_gpu and len(turn) > len(largest) else largest
        pending = later
    return largest


def left_by_gpu(copy: Copy, log: str, precision: str) -> dict[Operator, str]:
    """For a model that is not wholly on the GPU. `log` is from loading it."""
    operators = [operator for operator in copy.network.operators if operator not in copy.missing]
    kinds = refusals(log)
    answers: dict[str, str | None] = {}
    refused = {}
    for operator in operators:
        if operator.kind in kinds:
            if (likeness := _likeness(operator)) not in answers:
                answers[likeness] = _refusal_alone(copy.network, operator, precision)
            if (reason := answers[likeness]) is not None:
                refused[operator] = f"the GPU left this {operator.label} to the CPU: {reason}"
    # What waits for weights that the CPU prepares can be cut off from the rest too.
    preparing = [operator for operator in copy.network.preparing if operator.kind in kinds]
    in_order = sorted([*operators, *preparing], key=lambda operator: operator.index)
    on_gpu = set(_largest_stretch(in_order, {*refused, *preparing}))
    found = _REFUSALS.search(log)
    if not found or len(on_gpu) > int(found["count"] or 0):
        return {x: refused.get(x, UNSURE) for x in operators}
    cut_off = f"ran on the CPU, cut off from the rest by what the GPU refuses: {', '.join(kinds)}"
    return {x: refused.get(x, cut_off) for x in operators if x not in on_gpu}
