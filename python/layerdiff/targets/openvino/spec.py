"""Registers OpenVINO."""

from pathlib import Path

from ...contracts.target_spec import TargetSpec
from .options import SAFE_OPTIONS, SWITCHES, properties

SPECS = [
    TargetSpec(
        name="openvino",
        summary="OpenVINO, on the CPU or as :DEVICE",
        position=20,
        backend=f"{__package__}.backend:OpenVino",
        profiles=dict.fromkeys(("", "cpu"), "openvino"),
        version_key="openvino",
        switches=SWITCHES,
        safe_options=SAFE_OPTIONS,
        script=(Path(__file__).with_name("script.py"),),
        script_arguments=lambda target, options, facts: (target, properties(options)),
    )
]
