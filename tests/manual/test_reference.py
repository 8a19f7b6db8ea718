"""The command reference is that of the real command line."""

import os
import subprocess
import sys

from tests.manual.pages import ROOT
from tests.manual.reference import PAGE, REGENERATE, commands, parameters, reference


def test_the_reference_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == reference(), f"The reference is stale. Run: {REGENERATE}"


def test_each_commands_section_names_all_its_flags():
    sections = {
        part.partition("\n")[0]: part for part in reference().replace("\n### ", "\n## ").split("\n## ")
    }

    missing = [
        (name, flag)
        for name, command in commands().items()
        for one in parameters(command)
        for flag in (*one.opts, *one.secondary_opts)
        if flag.startswith("-") and f"{flag} " not in sections[name] and f"{flag}`" not in sections[name]
    ]

    assert {"batch", "work-unit verify"} <= sections.keys()
    assert missing == []


def test_every_command_argument_and_flag_has_help():
    every = commands()

    assert [name for name, command in every.items() if not command.help] == []
    assert [(name, one.name) for name in every for one in parameters(every[name]) if not one.help] == []


def test_the_reference_is_the_same_on_another_terminal_and_machine(tmp_path):
    elsewhere = {"COLUMNS": "40", "FORCE_COLOR": "1", "HOME": str(tmp_path), "LLMV_MODE": "discrete"}
    code = "from tests.manual.reference import reference; print(reference(), end='')"

    written = subprocess.check_output(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=os.environ | elsewhere | {"PYTHONPATH": str(ROOT)},
        text=True,
    )

    assert written == reference()
