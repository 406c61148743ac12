"""add, install, update, remove, status and vendor."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from inspan.cli.choices import ask_option, split_assignments
from inspan.cli.display import ask_approval, ask_folder, show_change, show_status, show_warnings
from inspan.cli.nested import cover, recursive_option
from inspan.cli.options import (
    complete_available,
    complete_installed,
    current_scope,
    dry_run_option,
    global_option,
    harness_option,
    json_option,
    local_option,
    pause_collector,
)
from inspan.cli.output import can_ask, remark, show_progress

if TYPE_CHECKING:
    from inspan.install.checkout import SyncOptions
    from inspan.install.project.scope import Scope
    from inspan.install.report import Report


def changes_a_scope(operation: Callable[..., "Report"]) -> Callable[..., None]:
    """Give a command the options, and the report, that all such commands have."""

    @click.option("--trust", is_flag=True, help="Approve the plugins and their sources without being asked.")
    @click.option("--allow-hidden-text", is_flag=True, help="Take plugins although they have hidden text.")
    @click.option(
        "--force", is_flag=True, help="Replace your files and edits that are in the way, keeping a backup."
    )
    @global_option
    @dry_run_option
    @json_option
    @wraps(operation)
    def command(
        *,
        trust: bool,
        allow_hidden_text: bool,
        force: bool,
        user: bool,
        dry_run: bool,
        as_json: bool,
        frozen: bool = False,
        diff: bool = False,
        recursive: bool = False,
        unattended: str | None = None,
        **arguments: Any,
    ) -> None:
        pause_collector()
        scope = current_scope(user)
        from inspan.install.checkout import SyncOptions

        options = SyncOptions(
            dry_run=dry_run,
            force=force,
            frozen=frozen,
            migrate=not frozen,
            diffs=diff,
            allow_hidden_text=allow_hidden_text,
            approve=lambda plugins: ask_approval(plugins, trusted=trust),
            approve_folder=lambda folder: ask_folder(folder, trusted=trust),
            ask_option=ask_option if can_ask() and not (dry_run or frozen) else None,
            progress=show_progress,
            on_wait=lambda: remark("waiting for another inspan command to finish"),
        )

        if unattended:
            offline = unattended == "offline"
            options = SyncOptions(unattended=True, frozen=True, migrate=False, offline=offline)

        def run(scope: "Scope") -> "Report":
            report = operation(scope, options, **arguments)
            if not as_json:
                show_change(report, dry_run=dry_run)
            if unattended:  # What a harness waits for would be repeated at every switch of branch.
                report.waiting = []
            show_warnings(report)
            return report

        cover(scope, run, recursive=recursive, as_json=as_json, check=False)

    return command


def _split(values: tuple[str, ...]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


@click.command()
@changes_a_scope
@click.argument(
    "plugins",
    metavar="PLUGIN@MARKET[#REF]|SOURCE...",
    nargs=-1,
    required=True,
    shell_complete=complete_available,
)
@harness_option
@local_option
@click.option("--only", metavar="PART,...", multiple=True, help="Take only these: NAME, KIND or KIND:NAME.")
@click.option("--exclude", metavar="PART,...", multiple=True, help="Leave these out as well.")
@click.option("--prefix/--no-prefix", default=None, help="Call its skills, agents and servers PLUGIN-NAME.")
@click.option("--sandbox/--no-sandbox", default=None, help="Confine its hooks and servers.")
@click.option(
    "--set",
    "assignments",
    metavar="KEY=VALUE",
    multiple=True,
    callback=split_assignments,
    help="Give an option a value. A secret takes '${VARIABLE}'.",
)
def add(
    scope: "Scope",
    options: "SyncOptions",
    plugins: tuple[str, ...],
    harnesses: list[str] | None,
    only: tuple[str, ...],
    exclude: tuple[str, ...],
    prefix: bool | None,
    sandbox: bool | None,
    assignments: dict[str, list[str]],
    local: bool,
) -> "Report":
    """Add plugins, and deliver them to each harness.

    '*@MARKET' adds all of a marketplace, and #REF pins a plugin. A SOURCE is owner/repo, a Git URL or a
    GitHub /tree/ address: it is registered as a marketplace, and --only finds a name anywhere in it.
    --harness is saved in inspan.toml; without it, the saved list is used, or else the harnesses found on
    this machine.
    """
    from inspan.install import operations

    return operations.add(
        scope,
        plugins,
        options,
        harnesses=harnesses,
        only=_split(only),
        exclude=_split(exclude),
        prefix=prefix,
        sandbox=sandbox,
        assignments=assignments,
        local=local,
    )


class _Install(click.Command):
    """In pip and npm, `install` takes a name."""

    allow_extra_args = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if super().parse_args(ctx, args) and not ctx.resilient_parsing:
            ctx.fail("install takes no names; `inspan add PLUGIN@MARKET` adds a plugin")
        return []


@click.command(cls=_Install)
@changes_a_scope
@click.option("--frozen", is_flag=True, help="Fail rather than change inspan.lock.")
@click.option(
    "--git-hooks/--no-git-hooks",
    default=None,
    help="Have Git install what you have approved in a new worktree, and after a switch or a pull.",
)
@click.option("--unattended", type=click.Choice(["online", "offline"]), hidden=True)
@recursive_option
@harness_option
@local_option
def install(
    scope: "Scope", options: "SyncOptions", harnesses: list[str] | None, local: bool, git_hooks: bool | None
) -> "Report":
    """Make this checkout match inspan.toml and inspan.lock."""
    from inspan.install import operations
    from inspan.install.git_hooks import install_with_hooks, is_on

    if git_hooks is None and not options.unattended and is_on(scope):
        git_hooks = True  # A hook manager may have written over the line.
    if git_hooks is None:
        return operations.install(scope, options, harnesses=harnesses, local=local)

    report, changed = install_with_hooks(
        scope,
        options,
        lambda: operations.install(scope, options, harnesses=harnesses, local=local),
        git_hooks,
    )
    for file in changed:
        remark(f"{'added a line to' if git_hooks else 'took its line out of'} {scope.name_of(file)}")
    return report


@click.command()
@changes_a_scope
@click.option("--undo", is_flag=True, help="Keep the plugins' files out of Git again.")
@harness_option
def vendor(scope: "Scope", options: "SyncOptions", harnesses: list[str] | None, undo: bool) -> "Report":
    """Make the project carry its plugins, so that a clone needs no inspan.

    This is saved in inspan.toml, and later commands keep the files up to date. Commit all that they write.
    """
    from inspan.install import vendoring

    return vendoring.vendor(scope, options, harnesses=harnesses, undo=undo)


@click.command()
@changes_a_scope
@click.argument("plugins", metavar="[PLUGIN]...", nargs=-1, shell_complete=complete_installed)
@click.option("--diff", is_flag=True, help="Show the changed lines too.")
@harness_option
def update(
    scope: "Scope", options: "SyncOptions", plugins: tuple[str, ...], harnesses: list[str] | None
) -> "Report":
    """Take what the marketplaces now offer, and show what changed."""
    from inspan.install import operations

    return operations.update(scope, plugins, options, harnesses=harnesses)


@click.command()
@changes_a_scope
@click.argument("plugins", metavar="PLUGIN...", nargs=-1, shell_complete=complete_installed)
@click.option("--all", "everything", is_flag=True, help="Remove every plugin.")
def remove(scope: "Scope", options: "SyncOptions", plugins: tuple[str, ...], everything: bool) -> "Report":
    """Remove plugins, and all that they delivered."""
    if everything == bool(plugins):
        raise click.UsageError("name the plugins to remove, or give --all")
    from inspan.install import operations

    return operations.remove(scope, None if everything else plugins, options)


@click.command()
@recursive_option
@global_option
@json_option
def status(recursive: bool, user: bool, as_json: bool) -> None:
    """Show what is installed; exit 1 if it is out of step."""
    pause_collector()
    scope = current_scope(user)
    from inspan.install import operations

    def run(scope: "Scope") -> "Report":
        report = operations.status(scope)
        if not as_json:
            show_status(report)
        return report

    cover(scope, run, recursive=recursive, as_json=as_json, check=True)


@click.command("import")
@changes_a_scope
@harness_option
@click.option(
    "--exclude", metavar="PART,...", multiple=True, help="Leave out these: NAME, KIND or KIND:NAME."
)
@click.option("--undo", is_flag=True, help="Remove all that was imported, and all that it delivered.")
def import_(
    scope: "Scope", options: "SyncOptions", harnesses: list[str] | None, exclude: tuple[str, ...], undo: bool
) -> "Report":
    """Bring this project's own agent files to every harness.

    Its skills, commands, agents, rules, instructions, servers and hooks stay where they are, as the source.
    Plugins in enabledPlugins, skills-lock.json and apm.yml become entries of inspan.toml.
    """
    if undo and (harnesses or exclude):
        raise click.UsageError("--undo takes neither --harness nor --exclude")
    from inspan.install import importing

    if undo:
        return importing.undo(scope, options)
    return importing.import_all(scope, options, harnesses=harnesses, exclude=_split(exclude))
