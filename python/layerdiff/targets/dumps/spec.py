"""Registers the readers of traces and of the common tensor files."""

from ...contracts.target_spec import TargetSpec
from . import readers

SPECS = [
    TargetSpec(
        name="dumps",
        summary="recorded tensors",
        position=-1,  # These readers are tried first.
        dump_files={
            "a trace": readers.read_trace,
            "an .npz": readers.read_npz,
            ".safetensors": readers.read_safetensors,
            "Polygraphy": readers.read_polygraphy,
        },
        dump_folders={
            ".npy files": readers.read_npy_folder,
            "Polygraphy's iterations": readers.read_polygraphy_folder,
        },
    )
]
