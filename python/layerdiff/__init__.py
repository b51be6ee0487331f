"""Find the layer that makes a neural network wrong on a target, and why."""

from ._core import InputError, TargetError
from .api.diagnosing import assert_match, capture, check, compare, load, save_inputs
from .api.following import record, replay, repro, tune
from .api.side_by_side import matrix
from .common.environment import VERSION
from .contracts.backend import Backend
from .contracts.target_spec import TargetSpec
from .runs.matrix import Matrix
from .runs.result import Result
from .runs.settings import Comparator

__version__ = VERSION

__all__ = [
    "Backend",
    "Comparator",
    "InputError",
    "Matrix",
    "Result",
    "TargetError",
    "TargetSpec",
    "assert_match",
    "capture",
    "check",
    "compare",
    "load",
    "matrix",
    "record",
    "replay",
    "repro",
    "save_inputs",
    "tune",
]
