"""docs/commands.md is generated. `python -m tests.test_command_reference` writes it again."""

import subprocess
import sys
from pathlib import Path

import click

from inspan.cli import cli

PAGE = Path(__file__).parents[1] / "docs/commands.md"


def sections(command, context):
    if context.parent is None or not isinstance(command, click.Group):
        yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        child = command.get_command(context, name)
        yield from sections(child, click.Context(child, context, name))


def reference():
    context = click.Context(cli, info_name="inspan", terminal_width=100, **cli.context_settings)
    return "\n".join(["# Commands\n\nGenerated from each command's `--help`.\n", *sections(cli, context)])


def test_the_command_reference_is_current():
    # In a process of its own: a command remembers the help option of the first context that it ran in.
    program = f"import {__name__} as page; print(page.reference(), end='')"
    current = subprocess.check_output([sys.executable, "-c", program], cwd=PAGE.parents[1], text=True)
    assert PAGE.read_text("utf-8") == current, "run `python -m tests.test_command_reference`"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
