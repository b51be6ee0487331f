"""Find the layer that makes a neural network wrong on a target, and why."""

from ._api import assert_match, capture, check, compare, load, save_inputs
from ._core import InputError, TargetError
from ._options import Comparator
from ._result import Result
from ._tickets import record, replay, repro, tune
from .backends.base import Backend

__version__ = "0.1.0"

__all__ = [
    "Backend",
    "Comparator",
    "InputError",
    "Result",
    "TargetError",
    "assert_match",
    "capture",
    "check",
    "compare",
    "load",
    "record",
    "replay",
    "repro",
    "save_inputs",
    "tune",
]
