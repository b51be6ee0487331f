"""What is true of a run of the zoo, found without layerdiff, and whether a verdict agrees with it.

The exact outputs are those of the shipped model on ONNX Runtime without its optimiser. The target
runs directly, and is held against them. So is a plain run in the same format: the converted model
without the optimiser, with each result rounded if the target computes in 16 bits.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from direct import Feeds, htp_takes_all, on_onnxruntime, on_target, sqnr

BUDGETS = {"fp32": 80, "fp16": 35, "bf16": 25, "int8": 20, "int4": 20}
"""The default budgets of docs/verdicts.md, in dB."""
BORDERLINE = 1.0
"""This near to the budget, in dB, two exact runs could disagree on whether it is met."""
CHANCE = 10.0
"""How far apart, in dB, the errors of two correct runs in one format may be. Chosen."""

RIGHT, FALSE_DEFECT, FALSE_MATCH = "right", "false defect", "false match"
FALSE_ALARM, NO_ANSWER, CRASH = "false alarm", "no answer", "crash or timeout"
OUTCOMES = (RIGHT, FALSE_DEFECT, FALSE_MATCH, FALSE_ALARM, NO_ANSWER, CRASH)


@dataclass(frozen=True)
class Truth:
    format: str
    target_db: float
    plain_db: float
    falls_back: bool = False
    """The target leaves some nodes to the CPU, so that no check can vouch for those."""

    @property
    def meets_budget(self) -> bool:
        return self.target_db > BUDGETS[self.format] + BORDERLINE

    @property
    def misses_budget(self) -> bool:
        return self.target_db < BUDGETS[self.format] - BORDERLINE

    @property
    def target_is_sound(self) -> bool:
        """Whether the format explains all that the target loses."""
        return not self.misses_budget or self.target_db >= self.plain_db - CHANCE

    def outcome(self, verdict: str, kinds: list[str], confirmed: bool) -> str:
        """`kinds` are those of the findings. `confirmed` says that each defect fails alone too."""
        if "defect" in kinds:
            return RIGHT if confirmed or not self.target_is_sound else FALSE_DEFECT
        if verdict == "match":
            return FALSE_MATCH if self.misses_budget else RIGHT
        if verdict == "divergent":
            return FALSE_ALARM if self.meets_budget else RIGHT
        return RIGHT if self.falls_back else NO_ANSWER


def with_rounded_results(file: Path, narrow: int) -> bytes:
    """The model with each float input of a node, weights included, rounded to the type `narrow`.
    The insides of If and Loop stay as they are."""
    model = onnx.shape_inference.infer_shapes(onnx.load(file))
    graph = model.graph
    values = (*graph.input, *graph.value_info)
    floats = {v.name for v in values if v.type.tensor_type.elem_type == TensorProto.FLOAT}
    floats |= {t.name for t in graph.initializer if t.data_type == TensorProto.FLOAT}
    nodes, done = [], set()
    for node in graph.node:
        # The scales of these are settings, which no target holds in 16 bits.
        has_settings = node.op_type in ("Resize", "Upsample") or "uantize" in node.op_type
        for i, name in enumerate(node.input[:1] if has_settings else node.input):
            if name not in floats:
                continue
            if name not in done:
                done.add(name)
                nodes += [
                    helper.make_node("Cast", [name], [f"{name}/narrow"], to=narrow),
                    helper.make_node(
                        "Cast", [f"{name}/narrow"], [f"{name}/rounded"], to=TensorProto.FLOAT
                    ),
                ]
            node.input[i] = f"{name}/rounded"
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
    return bytes(model.SerializeToString())


def _can_cast_to_bf16(file: Path) -> bool:
    opsets = onnx.load(file, load_external_data=False).opset_import
    return any(entry.domain == "" and entry.version >= 13 for entry in opsets)


def establish(shipped: Path, file: Path, file_format: str, target: str, feeds: Feeds) -> Truth:
    """`file` is what the target runs."""
    actual, computed_in = on_target(target, file, feeds)
    exact = on_onnxruntime(shipped, feeds, optimise=False)
    coarsest = min(file_format, computed_in, key=BUDGETS.__getitem__)
    if coarsest == file_format:
        plain = sqnr(exact, on_onnxruntime(file, feeds, optimise=False))
    elif coarsest == "bf16" and _can_cast_to_bf16(file):
        rounded = with_rounded_results(file, TensorProto.BFLOAT16)
        plain = sqnr(exact, on_onnxruntime(rounded, feeds, optimise=False))
    else:
        rounded = with_rounded_results(file, TensorProto.FLOAT16)
        three_bits = 18 if coarsest == "bf16" else 0  # In dB: what bf16 has less than fp16.
        plain = sqnr(exact, on_onnxruntime(rounded, feeds, optimise=False)) - three_bits
    falls_back = target == "htp" and not htp_takes_all(file, feeds)
    return Truth(coarsest, sqnr(exact, actual), plain, falls_back)
