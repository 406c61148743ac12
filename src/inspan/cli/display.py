"""Reports, in words."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from inspan.cli.output import (
    at_most,
    can_ask,
    count,
    grouped,
    one_line,
    remark,
    say,
    say_table,
    table,
    terminal_width,
    warn,
    with_hint,
)

if TYPE_CHECKING:
    from pathlib import Path

    from inspan.harnesses.base.report import Capability
    from inspan.install.report import PluginReport, Problem, Report
    from inspan.install.write.changes import Conflict
    from inspan.packages.model import Note, Privilege

_NOUNS = {
    "skill": "skill",
    "agent": "agent",
    "mcp": "MCP server",
    "hook": "hook",
    "rule": "rule",
    "lsp": "LSP server",
    "output-style": "output style",
    "bin": "program",
    "workflow": "workflow",
    "theme": "theme",
    "monitor": "monitor",
    "settings": "setting",
    "app": "app",
    "extension": "extension",
    "policy": "policy file",
    "context": "context file",
    "excluded-tool": "excluded tool",
}
_MARKS = {"added": "+", "changed": "~", "removed": "-"}
_MOST_REMARKS = 12
_MOST_PATHS = 20


def ask_approval(plugins: Sequence["PluginReport"], *, trusted: bool) -> bool:
    for plugin in plugins:
        origin = plugin.pin.remote or plugin.pin.source.strip("()")
        say(f" ({origin}) needs your approval:", label=plugin.name, err=True)
        show_privileges(plugin.privileges, err=True)
        if plugin.changes and not trusted:
            say("  Since you last had it:", err=True)
            _show_changes(plugin, err=True)
    if trusted:
        say("Approved by --trust.", err=True)
    return trusted or (can_ask() and click.confirm("Allow all of this?", err=True))


def ask_folder(folder: "Path", *, trusted: bool) -> bool:
    say(f"This project takes plugins from a folder outside it: {one_line(str(folder))}", err=True)
    if trusted:
        say("Approved by --trust.", err=True)
    return trusted or (can_ask() and click.confirm("Let it read and copy files from there?", err=True))


def show_privileges(privileges: Iterable["Privilege"], *, err: bool = False) -> None:
    for each in privileges:
        # Every line of a command is marked, so that none can pass for ours.
        detail = each.detail.replace("\n", "\n    | ")
        say(f"  {each.kind} {each.name} {each.action}: {detail}", err=err)


def show_change(report: "Report", *, dry_run: bool) -> None:
    changed = [plugin for plugin in report.plugins if plugin.state != "installed"]
    for plugin in changed:
        mark, color = ("+ ", "green") if plugin.state == "added" else ("~ ", "yellow")
        say(f"{_title(plugin)}: {_summary(plugin)}", label=mark, color=color)
        _show_changes(plugin)
        for note in plugin.notes:
            if note.skipped:
                say(f"    not delivered: {_note(note)}")
            else:
                warn(f"{plugin.name}: {_note(note)}")
    for name in report.removed:
        say(name, label="- ", color="red")
    if changed:
        _show_deliveries(changed, report.harnesses)

    if dry_run:
        _show_paths(report, "would write", "would delete", most=sys.maxsize)
        for plugin in report.plugins:
            if not plugin.approved:
                say(f"{plugin.name} would need your approval:")
                show_privileges(plugin.privileges)
    if not (changed or report.removed or report.written or report.deleted):
        from inspan.install.settled import nothing_to_do

        say(nothing_to_do(len(report.plugins)))
    elif not (changed or report.removed or dry_run):
        _show_paths(report, "wrote", "deleted")
    elif dry_run:
        say("This was a dry run: nothing was changed.")
    if report.backups:
        say(f"What was replaced is in {report.backups}")


def show_warnings(report: "Report") -> None:
    for text in grouped([(each.what, each.fix) for each in report.conflicts], "warning: "):
        warn(text)
    for warning in report.warnings:
        warn(warning)
    for waiting in report.waiting:
        remark(waiting.what, waiting.fix)


def show_status(report: "Report") -> None:
    if report.plugins:
        say_table([(_title(plugin), _summary(plugin)) for plugin in report.plugins])
        _show_deliveries(report.plugins, report.harnesses, remarks=False)
        say()
    for plugin in report.plugins:
        if plugin.pin.live and plugin.changes:
            say(f"{plugin.name} was edited since the last install:")
            _show_changes(plugin)
    _show_paths(report, "missing or out of date:", "no longer wanted:")
    for warning in report.warnings:
        warn(warning)
    findings: list[Problem | Conflict] = [*report.problems, *report.conflicts]
    for text in grouped((each.what, each.fix) for each in findings):
        say(text)
    for plugin in report.plugins:
        if not (plugin.approved or report.in_step):
            say(f"{plugin.name} is not approved")
    for waiting in report.waiting:
        remark(waiting.what, waiting.fix)
    if not report.in_step:
        explained = report.conflicts or any(problem.fix for problem in report.problems)
        fix = "run `inspan install`" if report.written or report.deleted or not explained else None
        say(with_hint("", fix), label="Out of step.", color="red")
    else:
        say(label="In step." if report.plugins else f"No plugins in {report.root}.", color="green")


def show_plugin(plugin: "PluginReport") -> None:
    say(f" ({plugin.state})", label=_title(plugin))
    if plugin.description:
        say(one_line(plugin.description))
    say()
    harnesses = list(plugin.capabilities[0].delivery) if plugin.capabilities else []
    footnotes: dict[str, int] = {}
    rows = [["", *harnesses]]
    for capability in plugin.capabilities:
        rows.append([f"{capability.kind} {capability.name}"])
        for delivery in map(capability.delivery.__getitem__, harnesses):
            numbers = [footnotes.setdefault(note, len(footnotes) + 1) for note in delivery.notes]
            rows[-1].append(f"{delivery.route} {','.join(map(str, numbers))}".strip())
    if plugin.capabilities:
        _show_routes(rows)
    elif not plugin.dependencies:
        say("It is empty: there is nothing to deliver.")
    if footnotes:
        say()
        say_table([(str(number), one_line(note)) for note, number in footnotes.items()])

    if plugin.dependencies:
        say(label="\nNeeds")
        for each in plugin.dependencies:
            say(f"  {each.name}@{each.marketplace or plugin.market} {one_line(each.version)}")
    if plugin.options:
        say(label="\nOptions")
        for option in plugin.options:
            kind = ("secret" if option.secret else option.type) + (", required" if option.required else "")
            say("  " + one_line(f"{option.key} ({kind}) {option.description or option.title}"))
    for heading, skipped in (("Not delivered", True), ("Warnings", False)):
        if notes := [note for note in plugin.notes if note.skipped == skipped]:
            say("".join(f"\n  {_note(note)}" for note in notes), label=f"\n{heading}")
    if plugin.privileges:
        say(label=f"\n{'Approved' if plugin.approved else 'Needs your approval'}")
        show_privileges(plugin.privileges)
    runs = "" if plugin.privileges else " It runs no commands."
    say(f"\nIt adds about {count(plugin.tokens, 'token')} to every prompt.{runs}")


def _show_routes(rows: list[list[str]]) -> None:
    """On a terminal too narrow for the table, each capability lists its harnesses by route."""
    lines, width = table(rows), terminal_width()
    if 0 < width < max(map(len, lines)):
        from textwrap import wrap

        lines, harnesses = [], rows[0][1:]
        for capability, *routes in rows[1:]:
            lines.append(capability)
            for route in dict.fromkeys(routes):
                names = ", ".join(name for name, own in zip(harnesses, routes, strict=True) if own == route)
                lines += wrap(f"{route}: {names}", width, initial_indent="  ", subsequent_indent="    ")
    say("\n".join(lines))


def _show_changes(plugin: "PluginReport", *, err: bool = False) -> None:
    for change in plugin.changes:
        line = f"    {_MARKS[change.change]} {one_line(change.path)}"
        say(f"{line}\n{change.diff}" if change.diff else line, err=err)


def _title(plugin: "PluginReport") -> str:
    ref = f"#{plugin.pin.ref}" if plugin.pin.ref else ""
    return one_line(f"{plugin.name}@{plugin.market}{ref} {plugin.version or ''}")


def _note(note: "Note") -> str:
    place = note.file if note.line == 1 else f"{note.file}:{note.line}"
    where = "" if place in (note.name, ".") else f" ({place})"
    return one_line(f"{note.kind} {note.name}: {note.reason}{where}")


def _summary(plugin: "PluginReport") -> str:
    parts = [_contents(plugin.capabilities)] if plugin.capabilities or not plugin.dependencies else []
    if plugin.dependencies:
        parts.append(f"needs {' and '.join(each.name for each in plugin.dependencies)}")
    return ", ".join(parts) + (f" (for {', '.join(plugin.needed_by)})" if plugin.needed_by else "")


def _contents(capabilities: Iterable["Capability"]) -> str:
    kinds = Counter(capability.kind for capability in capabilities)
    parts = [count(kinds[kind], noun) for kind, noun in _NOUNS.items() if kinds[kind]]
    if "instructions" in kinds:
        parts.append("instructions")
    return ", ".join(parts) or "empty"


def _show_deliveries(
    plugins: Sequence["PluginReport"], harnesses: Sequence[str], *, remarks: bool = True
) -> None:
    """What each harness received, then everything that one did not, then how the rest was adapted."""
    from inspan.harnesses.base.report import NOT_RUN_NOTE
    from inspan.harnesses.registry import load

    rows = []
    lost: dict[tuple[str, str], list[str]] = {}
    adapted: dict[str, list[tuple[str, str]]] = {}
    for harness in harnesses:
        received = []
        for plugin in plugins:
            for capability in plugin.capabilities:
                delivery = capability.delivery[harness]
                notes = [note for note in delivery.notes if note != NOT_RUN_NOTE]
                name = "" if capability.kind == "instructions" else f" {capability.name}"
                thing = f"{capability.kind}{name} of {plugin.name}"
                if delivery.route == "unsupported":
                    why = one_line("; ".join(notes))
                    why = why if why.startswith("skipped: ") else f"unsupported: {why}"
                    lost.setdefault((thing, why), []).append(harness)
                    continue
                received.append(capability)
                for note in notes:
                    adapted.setdefault(note, []).append((harness, thing))
        caveat = f" ({NOT_RUN_NOTE})" if load(harness).documented_only else ""
        rows.append((harness, (_contents(received) if received else "nothing") + caveat))
    say()
    say_table(rows)

    lines = [f"{', '.join(where)}: {thing} is {why}" for (thing, why), where in lost.items()]
    if remarks:
        notes = [_adaptation(note, affected) for note, affected in adapted.items()]
        lines += at_most(notes, _MOST_REMARKS, "more notes: see `inspan plugin inspect PLUGIN`")
    if lines:
        say("\n" + "\n".join(lines))


def _adaptation(note: str, affected: list[tuple[str, str]]) -> str:
    """One line for a note, however many pairs of a harness and a component it is about."""
    harnesses = dict.fromkeys(harness for harness, _ in affected)
    things = {thing for _, thing in affected}
    subject = things.pop() if len(things) == 1 else count(len(things), "component")
    return f"{', '.join(harnesses)}: {subject}: {one_line(note)}"


def _show_paths(report: "Report", write: str, delete: str, *, most: int = _MOST_PATHS) -> None:
    lines = [f"{write} {path}" for path in report.written] + [f"{delete} {path}" for path in report.deleted]
    if lines:
        say("\n".join(at_most(lines, most)))
