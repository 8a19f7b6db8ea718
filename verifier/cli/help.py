"""Help in which a flag that takes no value shows none."""

from typing import Any

from typer import Context
from typer.core import TyperGroup


class Commands(TyperGroup):
    """Typer would write `--help <bool>`, though `--help true` is refused."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        _show_flags_bare(self)


def _show_flags_bare(command: Any) -> None:
    for parameter in command.get_params(Context(command)):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for inner in getattr(command, "commands", {}).values():
        _show_flags_bare(inner)
