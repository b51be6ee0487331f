"""Lowers a program with ExecuTorch's default settings, and runs it.

ExecuTorch is imported late, since each of its backends takes seconds to import.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...models.pytorch.script_steps import as_arrays, load_steps

DEFAULT_SOC = "SM8650"


def lowered(
    exported: Any,
    arguments: Sequence[Any],
    variant: str,
    options: Mapping[str, str],
    dumps: bool = False,
) -> Any:
    """The edge program. With `dumps`, Qualcomm's delegate logs its tensors."""
    import executorch.kernels.quantized  # noqa: F401
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

    if variant == "qnn":
        from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
        from executorch.backends.qualcomm.utils import utils

        is_quantised = any("quantize" in str(node.target) for node in exported.graph.nodes)
        specs = utils.generate_qnn_executorch_compiler_spec(
            soc_model=QcomChipset[options.get("soc_model", DEFAULT_SOC).upper()],
            backend_options=utils.generate_htp_compiler_spec(use_fp16=not is_quantised),
            dump_intermediate_outputs=dumps,
        )
        # It exports the program again. With gradients, attention would get other strides.
        module = exported.module().requires_grad_(False)
        return utils.to_edge_transform_and_lower_to_qnn(module, tuple(arguments), specs)
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    return to_edge_transform_and_lower(
        exported,
        partitioner=[] if variant == "portable" else [XnnpackPartitioner()],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )


def executed(content: bytes, arguments: Sequence[Any], method: str = "forward") -> list[Any]:
    """The program is loaded anew, so that its buffers have their first values."""
    import executorch.kernels.quantized  # noqa: F401
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(content)
    return list(program.load_method(method).execute(arguments))


def run(
    model_file: Path,
    inputs: Mapping[str, Any],
    outputs: list[str],
    variant: str,
    options: dict[str, str],
) -> list[Any]:
    exported, arguments = load_steps(model_file.with_name("program.json"), inputs)
    content = lowered(exported, arguments, variant, options).to_executorch().buffer
    return as_arrays(executed(content, arguments))
