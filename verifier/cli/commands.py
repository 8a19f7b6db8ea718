"""Where our commands differ from Typer's own."""

from collections import Counter
from typing import Any

from typer import Context
from typer.core import TyperGroup

from committee.calls.errors import InputError


class Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        _adjust(self)


def _adjust(command: Any) -> None:
    # Typer would write `--help <bool>`, though `--help true` is refused.
    for parameter in command.get_params(Context(command)):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    if not hasattr(command, "commands"):
        _refuse_repeats(command)
    for inner in getattr(command, "commands", {}).values():
        _adjust(inner)


def _refuse_repeats(command: Any) -> None:
    """Typer would keep the last value of a flag, and drop the others without a word."""
    parse = command.parse_args

    def parse_args(context: Context, arguments: list[str]) -> Any:
        *_, given = command.make_parser(context).parse_args(list(arguments))
        for flag, count in Counter(given).items():
            if count > 1 and not (flag.multiple or flag.is_flag):
                raise InputError("invalid_option", f"{flag.opts[0]} takes one value. Give it once.")
        return parse(context, arguments)

    command.parse_args = parse_args
