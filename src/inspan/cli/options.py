"""Options that several commands share, and the scope that they select."""

import gc
import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from inspan.errors import InspanError

if TYPE_CHECKING:
    from inspan.install.checkout import Checkout
    from inspan.install.scope import Scope

_CHOSE_DIRECTORY = "inspan.chose_directory"


def _change_directory(ctx: click.Context, _: click.Parameter, directory: str | None) -> None:
    if directory is not None:
        os.chdir(directory)
        ctx.meta[_CHOSE_DIRECTORY] = True


def _split_harnesses(ctx: click.Context, _: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    if not values:
        return None
    from inspan.install.project import check_harnesses

    names = [name.strip() for value in values for name in value.split(",")]
    try:
        check_harnesses(names)
    except InspanError as error:
        raise click.UsageError(f"{error.message}; {error.hint}") from None
    return names


def _complete_harness(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from inspan.harnesses.target import HARNESSES

    before, comma, last = typed.rpartition(",")
    return [before + comma + name for name in HARNESSES if name.startswith(last)]


directory_option = click.option(
    "-C",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    callback=_change_directory,
    expose_value=False,
    is_eager=True,
    help="Run as if started in DIR.",
)
harness_option = click.option(
    "--harness",
    "harnesses",
    metavar="NAME,...",
    multiple=True,
    callback=_split_harnesses,
    shell_complete=_complete_harness,
    help="Of claude, codex, opencode, antigravity, gemini, copilot, cursor and inspan.",
)
global_option = click.option(
    "-g", "--global", "user", is_flag=True, help="Use the user's scope, not a project."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")


def current_scope(user: bool) -> "Scope":
    context = click.get_current_context()
    # A package command is short and makes few cycles, so the collector would only cost time.
    gc.disable()
    context.call_on_close(gc.enable)
    from inspan.install.scope import Scope, default_home

    if user:
        return Scope.of_user(default_home())
    return Scope.of_project(Path.cwd(), default_home(), widen=_CHOSE_DIRECTORY not in context.meta)


def current_checkout(user: bool, *, offline: bool = False) -> "Checkout":
    """For commands that change no project."""
    from inspan.cli.output import show_progress

    scope = current_scope(user)
    from inspan.install.checkout import Checkout, Options

    return Checkout(scope, Options(dry_run=True, offline=offline, progress=show_progress))


def complete_installed(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    try:
        with ctx.scope():
            plugins = current_checkout(bool(ctx.params.get("user"))).project.plugins
    except InspanError:
        return []
    return [name for name in plugins if name.startswith(typed)]


def complete_available(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from inspan.install.catalog import search

    try:
        with ctx.scope():
            matches, _problems = search(current_checkout(bool(ctx.params.get("user")), offline=True), [])
    except InspanError:
        return []
    return [spec for match in matches if (spec := f"{match.name}@{match.market}").startswith(typed)]
