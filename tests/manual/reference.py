"""Writes docs/commands.md from the real command line: `python -m tests.manual.reference`."""

import re
from itertools import groupby

import typer
import typer.main

from tests.manual.pages import DOCS
from verifier.cli.main import app

PAGE = DOCS / "commands.md"
REGENERATE = "python -m tests.manual.reference"
_OPENING = f"""# Commands

Every command of `llm-verifier`, with its arguments and flags, as `--help` gives them. A flag wins over its
variable. `{REGENERATE}` writes this page from the help texts."""
_FEWEST_SHARED = 3  # a shorter table is repeated, which is quicker to read than a link


def root():
    return typer.main.get_command(app)


def subcommands(command):
    if not hasattr(command, "list_commands"):
        return {}
    context = typer.Context(command)
    return {name: command.get_command(context, name) for name in command.list_commands(context)}


def commands(group=None, prefix=""):
    """Each that is not hidden, by its whole name, such as "work-unit verify"."""
    found = {}
    for name, command in subcommands(group or root()).items():
        if not command.hidden:
            found |= {prefix + name: command} | commands(command, f"{prefix}{name} ")
    return found


def parameters(command):
    return [one for one in command.params if not one.hidden]


def reference():
    every, first_seen = commands(), {}
    overview = [(_link(name), _text(command.help)) for name, command in every.items() if " " not in name]
    parts = [_OPENING, _table(("Command", "Does"), overview)]
    for name, command in every.items():
        parts += [f"{'#' * (2 + name.count(' '))} {name}", _text(command.help), f"`{_usage(name, command)}`"]
        parts += _parameter_tables(name, command, first_seen)
    return "\n\n".join(parts) + "\n"


def _parameter_tables(name, command, first_seen):
    """One for each panel of the help. A panel that an earlier command has too is only named."""
    listed = parameters(command)
    panels = list(dict.fromkeys(["", *map(_panel, listed)]))
    tables, shared = [], []
    for panel, members in groupby(sorted(listed, key=lambda one: panels.index(_panel(one))), _panel):
        rows = tuple(map(_row, members))
        earlier = first_seen.setdefault((panel, rows), name)
        if panel and earlier != name and len(rows) >= _FEWEST_SHARED:
            flags = ", ".join(f"`{flag}`" for row in rows for flag in re.findall(r"--[\w-]+", row[0]))
            shared.append(f"- {panel}, as for {_link(earlier)}: {flags}")
        else:
            tables.append(_table((panel or "Takes", "Default", "Meaning"), rows))
    return tables + ["\n".join(shared)] * bool(shared)


def _panel(parameter):
    return parameter.rich_help_panel or ""


def _is_argument(parameter):
    return parameter.param_type_name == "argument"


def _written(parameter):
    value = parameter.metavar or parameter.name.upper()
    if _is_argument(parameter):
        return value
    return " / ".join([*parameter.opts, *parameter.secondary_opts]) + (
        "" if parameter.is_flag else f" {value}"
    )


def _usage(name, command):
    listed = parameters(command)
    words = [
        _written(one) if one.required else f"[{_written(one)}]"
        for one in listed
        if one.required or _is_argument(one)
    ]
    words += ["[OPTIONS]"] * (len(words) < len(listed))
    if subcommands(command):
        words.append("[COMMAND]" if command.invoke_without_command else "COMMAND")
    return " ".join(["llm-verifier", name, *words])


def _row(parameter):
    """Most defaults are the library's, and so stand only in the help: in brackets, at its end."""
    meaning, default = _text(parameter.help), ""
    if stated := re.fullmatch(r"([^(]*) \(([^()]*)\)\.", meaning):
        meaning, default = f"{stated[1]}.", stated[2]
    if parameter.required:
        default = "required"
    elif parameter.default is not None and parameter.default is not False:
        default = str(parameter.default)
    if parameter.multiple:
        meaning += " May be repeated."
    if parameter.envvar:
        meaning += f" Variable: `{parameter.envvar}`."
    return f"`{_written(parameter)}`", default, meaning


def _text(help_text):
    return " ".join((help_text or "").split())


def _link(name):
    return f"[`{name}`](#{name.replace(' ', '-')})"


def _table(header, rows):
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")
