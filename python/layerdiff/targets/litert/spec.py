"""Registers LiteRT."""

from pathlib import Path

from ...contracts.switch import Switch
from ...contracts.target_spec import TargetSpec
from ...models.tflite.names import SIGNATURE, TFLITE

_HERE = Path(__file__).parent

SPECS = [
    TargetSpec(
        name="litert",
        summary="LiteRT's built-in kernels, or :xnnpack or :gpu, for a .tflite file",
        position=25,
        backend=f"{__package__}.starting:start",
        slow_imports=(f"{__package__}.backend",),
        model_forms=(TFLITE,),
        wrong_form="litert runs a .tflite file; give that as the model, or as --target-model",
        profiles={"": "litert", "xnnpack": "litert_xnnpack", "gpu": "litert_gpu"},
        version_key="litert",
        switches=(
            Switch(
                "compute in fp32",
                {"precision": "fp32"},
                ("precision", "low_precision", "accumulation", "overflow", "failure"),
            ),
        ),
        safe_options=("timeout", "precision", SIGNATURE),
        script=(_HERE / "runners.py", _HERE / "script.py"),
        attachments={
            "model.tflite": "The blamed layer as LiteRT runs it",
            "target_model.tflite": "The converted layer as LiteRT runs it",
        },
    )
]
