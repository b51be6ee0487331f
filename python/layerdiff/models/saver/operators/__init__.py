"""QNN's operators in ONNX's. Names, parameters and their defaults are those of QnnOpDef.h."""

from __future__ import annotations

from ..step import Rule
from . import elementwise, movement, normalisations, products, recurrent, windows

PACKAGE = "qti.aisw"
RULES: dict[str, Rule] = {
    **elementwise.RULES,
    **movement.RULES,
    **normalisations.RULES,
    **products.RULES,
    **recurrent.RULES,
    **windows.RULES,
}
