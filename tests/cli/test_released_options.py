"""Every command keeps the arguments and options that 0.3.0 released, which `released_options.txt` lists."""

from collections import Counter
from pathlib import Path

import pytest
from typer.core import TyperGroup

from mmtk.cli.app import _build_cli

RELEASED = [line.split() for line in (Path(__file__).parent / "released_options.txt").read_text().splitlines()]


@pytest.mark.parametrize("released", RELEASED, ids=lambda names: names[0])
def test_command_keeps_its_released_options(released):
    command, *expected = released
    actual = [
        name
        for parameter in _build_cli([command], TyperGroup).commands[command].params
        for name in (
            parameter.opts + parameter.secondary_opts if parameter.param_type_name == "option" else ["ARGUMENT"]
        )
    ]
    assert not Counter(expected) - Counter(actual)
