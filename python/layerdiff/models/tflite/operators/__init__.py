"""The rules that express LiteRT's built-in operators in ONNX's, one family a file.

They follow the reference kernels in tflite/kernels of LiteRT's source.
"""

from . import elementwise, indexing, movement, products, reductions, windows
from .elementwise import fused_activation

__all__ = ["RULES", "fused_activation"]

RULES = {
    **elementwise.RULES,
    **indexing.RULES,
    **movement.RULES,
    **products.RULES,
    **reductions.RULES,
    **windows.RULES,
}
