"""The parts of the help that come from the targets' specs. They are made only when it is shown."""

from typing import Any

from typer.core import TyperCommand

from ..driving import registry


class TargetCommand(TyperCommand):
    """A command with `--target`."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Targets"):
            formatter.write_dl([(spec.name, spec.summary) for spec in registry.live_specs()])


class InputsCommand(TyperCommand):
    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        readers = [spec for spec in registry.live_specs() if spec.input_forms]
        with formatter.section("Read by"):
            formatter.write_dl([(spec.name, spec.summary) for spec in readers])
