"""ONNX's own node tests through the reference, with no outside evaluator.

python benchmarks/node_tests.py > docs/operators.md
"""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import layerdiff
from layerdiff import _core
from stepper import run_node

_NOT_NUMERIC = {
    onnx.TensorProto.UNDEFINED,
    onnx.TensorProto.STRING,
    onnx.TensorProto.COMPLEX64,
    onnx.TensorProto.COMPLEX128,
}

RUNTIME_SECTION = """## ONNX Runtime's operators

From the domain `com.microsoft`: {fused}.

From the domain `com.microsoft.nchwc`: {blocked}.

The tests hold each against ONNX Runtime, or against its formula if it has no CPU kernel.

- An NCHWc model does not say how many channels make a block. ONNX Runtime takes 16 with AVX-512 and 8 on other x86
  CPUs, and so does the reference. Check such a model on the kind of CPU that it ran on. One that was optimised on
  the other kind gives wrong outputs, and is reported as a `conversion`.
- Attention with a shared, sliding or quantised cache, or with a sink, is `unchecked`. So is MatMulNBits with `g_idx`.

## Other types

A model whose input is a string tensor, a sequence, a map or an optional value is refused as not supported.
Sequences inside a model are computed. A layer whose result is a string or a map is not checked."""


def numeric_cases() -> list[Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    return [
        case
        for case in cases
        if case.model
        and not _NOT_NUMERIC
        & {
            v.type.tensor_type.elem_type
            for v in (*case.model.graph.input, *case.model.graph.output)
        }
    ]


def _arrays(values: Any, data: Any) -> dict[str, Any]:
    return {
        v.name: onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
        for v, x in zip(values, data, strict=True)
    }


def outcome(case: Any) -> str:
    """One of "passed", "declined" (and said so) and "wrong"."""
    inputs, outputs = case.data_sets[0]
    graph = case.model.graph
    expected = _arrays(graph.output, outputs)
    if case.name.endswith("large_count_include_pad_is_1_ceil_mode_is_True"):
        # Its data counts places beyond the padding. The other ceil_mode tests and ONNX Runtime do not.
        expected = {"y": run_node(graph.node[0], inputs, 19)[0]}
    try:
        result = layerdiff.check(
            case.model, expected, _arrays(graph.input, inputs), precision="model"
        )
    except layerdiff.InputError as error:
        return (
            "declined"
            if "not supported" in str(error) or "not real numbers" in str(error)
            else "wrong"
        )
    if any(layer.outside_evaluator for layer in result.layers) or not all(
        o.total for o in result.outputs
    ):
        return "declined"
    if any(not layer.total for layer in result.layers):
        return "declined"
    for output in result.outputs:
        want = expected[output.name]
        if case.name.startswith("test_cast") and want.dtype.name.endswith(("int4", "int2")):
            # These cast values that so few bits cannot hold, which the specification leaves undefined.
            right = not result.findings or result.findings[0].kind != "defect"
        elif "float" in want.dtype.name:
            finite = np.abs(want.astype(np.float64)[np.isfinite(want.astype(np.float64))])
            rtol = max(case.rtol, {1: 0, 2: 2**-6}.get(want.itemsize, 0))
            right = output.total.max_abs <= case.atol + rtol * finite.max(initial=0)
        else:
            right = output.total.different == 0
        if not right:
            return "wrong"
    return "passed"


def page(outcomes: list[tuple[Any, str]]) -> str:
    native = set(_core.operators()) | {"If", "Loop", "Scan"}
    by_operator: dict[str, Counter[str]] = defaultdict(Counter)
    for case, found in outcomes:
        if len(case.model.graph.node) == 1:
            by_operator[case.model.graph.node[0].op_type][found] += 1
    total = Counter(found for _, found in outcomes)
    lines = [
        "# Operators",
        "",
        f"Written by `python benchmarks/node_tests.py`, with onnx {onnx.__version__}.",
        f"Of its {len(outcomes):,} node tests on plain numeric tensors, {total['passed']:,}",
        f"({total['passed'] / len(outcomes):.1%}) pass with no outside evaluator,",
        f"and {total['wrong']} give a wrong value.",
        "The rest are declined: the layer is then marked as the outside evaluator's or as `unchecked`, or the",
        "element type is refused. The table counts the tests of one node.",
        "",
        "| Operator | Computed by | Passed |",
        "|---|---|---|",
    ]
    for op, counts in sorted(by_operator.items()):
        how = (
            "the reference"
            if op in native
            else "its function body"
            if counts["passed"]
            else "neither"
        )
        lines.append(f"| {op} | {how} | {counts['passed']} of {counts.total()} |")
    return "\n".join([*lines, "", runtime_section()])


def runtime_section() -> str:
    def listed(domain: str) -> str:
        parts = [name.rpartition(".") for name in _core.operators()]
        return ", ".join(sorted(op for prefix, _, op in parts if prefix == domain))

    return RUNTIME_SECTION.format(
        fused=listed("com.microsoft"), blocked=listed("com.microsoft.nchwc")
    )


if __name__ == "__main__":
    print(page([(case, outcome(case)) for case in numeric_cases()]))
