import re

import pytest


@pytest.mark.parametrize("command", ["", "batch", "judges", "work-unit verify"])
def test_a_flag_that_takes_no_value_is_shown_without_one(cli, command):
    shown = cli(*command.split(), "--help").out

    assert re.search(r"--help +Show this", shown)
    assert "<bool>" not in shown
