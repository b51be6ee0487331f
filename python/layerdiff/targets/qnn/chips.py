"""Snapdragon chips by name. The numbers are those of QNN's `Qnn_SocModel_t`."""

from __future__ import annotations

from typing import NamedTuple

from ..._core import InputError


class Chip(NamedTuple):
    name: str
    soc_model: int
    htp_arch: int
    """0 if it is not known."""
    fp16: bool | None = True
    """Whether its HTP has fp16, as Qualcomm's emulator shows. None if that is not known."""
    lpai: str | None = None
    """The version of its LPAI, where a source gives one."""

    @property
    def lack_of_fp16(self) -> str | None:
        """What to tell whoever runs float layers on it."""
        if self.fp16 is not False:
            return None
        return (
            f"the HTP of the {self.name} has no fp16, so it cannot run float layers, and the "
            "emulator refuses them or computes in fp32; quantise the model, or give another soc_model"
        )


CHIPS = {
    chip.name: chip
    for chip in (
        Chip("SM7325", 35, 68, fp16=False),
        Chip("SM7675", 70, 73, fp16=False),
        Chip("SM8350", 30, 68, fp16=False),  # The emulator does run its float layers, in fp32.
        Chip("SM8450", 36, 69),
        Chip("SM8475", 42, 69),
        Chip("SM8550", 43, 73),
        Chip("SM8635", 68, 73, fp16=False),
        Chip("SM8650", 57, 75, lpai="v5"),
        Chip("SM8750", 69, 79),
        Chip("SM8845", 97, 81),
        Chip("SM8850", 87, 81, lpai="v6"),
        Chip("SA8255", 52, 73),
        Chip("SA8295", 39, 68),
        Chip("SA8540", 62, 68),
        Chip("SA8797", 72, 81, lpai="v5_1"),
        Chip("SA8397", 72, 81, lpai="v5_1"),
        Chip("SC8380XP", 60, 73),
        Chip("SC8480XP", 88, 81),
        Chip("QCM6490", 93, 68, fp16=False),
        Chip("QCS6490", 93, 68, fp16=False),
        Chip("QCS9100", 77, 73),
        Chip("SAR2230P", 95, 81, fp16=False, lpai="v6"),
        Chip("SSG2115P", 46, 73, fp16=False),
        Chip("SSG2125P", 58, 73, fp16=False),
        Chip("SW6100", 96, 81, fp16=False),
        Chip("SXR1230P", 45, 73, fp16=False),
        Chip("SXR2230P", 53, 69),
        Chip("SXR2330P", 75, 79),
    )
}

EMULATED = CHIPS["SM8650"]
"""What the host's HTP is run as. Without a chip it computes in fp32, which no HTP does."""


def chip_named(name: str) -> Chip:
    """A number that the table lacks is passed on, with nothing known of it."""
    if name.isdecimal():
        unknown = Chip(name, int(name), 0, fp16=None)
        return next((chip for chip in CHIPS.values() if chip.soc_model == int(name)), unknown)
    if name.upper() not in CHIPS:
        raise InputError(f"unknown soc_model '{name}': use QNN's number, or {', '.join(CHIPS)}")
    return CHIPS[name.upper()]


def stated_chip(name: str | None) -> Chip | None:
    """The chip of a `soc_model` option. QNN's number 0 stands for none."""
    chip = None if name is None else chip_named(name)
    return chip if chip and chip.soc_model else None


def emulated_chip(htp_arch: str) -> Chip:
    """The chip for the host's HTP, if at most its Hexagon version, such as "75", is given."""
    if not htp_arch:
        return EMULATED
    for chip in CHIPS.values():
        if chip.fp16 and str(chip.htp_arch) == htp_arch:
            return chip
    raise InputError(f"no chip with Hexagon v{htp_arch} is known; give -O soc_model=NUMBER too")
