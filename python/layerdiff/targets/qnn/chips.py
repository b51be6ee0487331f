"""Snapdragon chips by name. The numbers are those of QNN's `Qnn_SocModel_t`."""

from __future__ import annotations

from typing import NamedTuple

from ..._core import InputError


class Chip(NamedTuple):
    soc_model: int
    htp_arch: int


CHIPS = {
    "SM8350": Chip(30, 68),
    "SM8450": Chip(36, 69),
    "SM8475": Chip(42, 69),
    "SM8550": Chip(43, 73),
    "SM8650": Chip(57, 75),
    "SM8750": Chip(69, 79),
    "SM8845": Chip(97, 81),
    "SM8850": Chip(87, 81),
    "SA8255": Chip(52, 73),
    "SA8295": Chip(39, 68),
    "SA8797": Chip(72, 81),
    "QCM6490": Chip(93, 68),
    "QCS9100": Chip(77, 73),
    "SSG2115P": Chip(46, 73),
    "SSG2125P": Chip(58, 73),
    "SXR1230P": Chip(45, 73),
    "SXR2230P": Chip(53, 69),
    "SXR2330P": Chip(75, 79),
}


def chip_named(name: str) -> Chip:
    """A number that the table lacks is passed on, with 0 for its architecture."""
    if name.isdecimal():
        return next((c for c in CHIPS.values() if c.soc_model == int(name)), Chip(int(name), 0))
    if name.upper() not in CHIPS:
        raise InputError(f"unknown soc_model '{name}': use QNN's number, or {', '.join(CHIPS)}")
    return CHIPS[name.upper()]
