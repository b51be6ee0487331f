"""The encodings JSON that AIMET writes and Qualcomm's converters read."""

from .entries import float_encoding
from .quantisers import able_to_hold, encodings_of_quantisers
from .reading import encodings_in, read_encodings
from .writing import encodings_text, with_changes

__all__ = [
    "able_to_hold",
    "encodings_in",
    "encodings_of_quantisers",
    "encodings_text",
    "float_encoding",
    "read_encodings",
    "with_changes",
]
