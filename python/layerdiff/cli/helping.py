"""The last parts of a command's help. The targets are looked up only when it is shown."""

from typing import Any

from typer.core import TyperCommand

from ..driving import registry

_WORDS = [
    ("reference", "layerdiff's own computation of the model, which is taken to be right."),
    ("tap", "A tensor inside the model that is read from the target."),
    ("layer", "The nodes that compute one tap from earlier taps. Often it is a single node."),
    ("dB", "Signal over error. Each 20 dB more is a tenth of the error: 40 dB is 1%."),
    ("own dB", "The error that a layer makes itself, on the inputs that the target gave it."),
    ("total dB", "The error at a layer, with all that it inherits from earlier layers."),
    ("x allowed", "The layer's error over what rounding can explain. Above 1 is a defect."),
    ("budget", "How accurate the model's outputs must be."),
    ("defect", "The target computes a layer wrongly."),
    ("precision", "A layer is right for its number format, but the format is too coarse for it."),
    ("conversion", "The converted model computes something else than yours."),
    ("remark", "A true deviation that is too small to matter."),
]


class TargetCommand(TyperCommand):
    """A command with `--target`."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Targets"):
            formatter.write_dl([(spec.name, spec.summary) for spec in registry.live_specs()])


class CheckCommand(TargetCommand):
    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        super().format_epilog(ctx, formatter)
        with formatter.section("Words in the result"):
            formatter.write_dl(_WORDS)


class InputsCommand(TyperCommand):
    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        readers = [spec for spec in registry.live_specs() if spec.input_forms]
        with formatter.section("Read by"):
            formatter.write_dl([(spec.name, spec.summary) for spec in readers])
