"""The entries through which one harness reaches the dispatcher."""

import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import msgspec

from inspan.dispatcher import BEFORE_TOOL_EVENTS
from inspan.dispatcher.calls import BUDGET
from inspan.dispatcher.claude_view import plain_names
from inspan.dispatcher.codec import dumps
from inspan.dispatcher.decide import FAIL_CLOSED, UNDECLARED
from inspan.dispatcher.names import NameMap
from inspan.dispatcher.verdict import HookVerdict
from inspan.harnesses.base.artifacts import Artifact, Generated
from inspan.harnesses.base.harness import Harness
from inspan.harnesses.base.hooks import HookSupport
from inspan.harnesses.base.target import Target
from inspan.packages.model import COMMON_DIALECT, Package, VendorHook
from inspan.packages.tree import File
from inspan.planning.hooks.launch import (
    PYTHON_ARGUMENTS,
    climb_to_project,
    for_powershell,
    powershell_line,
    start_dispatcher,
    without_install,
)
from inspan.planning.hooks.tables import dialect_of, translated_groups
from inspan.planning.hooks.vendor import Carried, carry
from inspan.planning.naming import Names

if TYPE_CHECKING:
    from inspan.dispatcher.decide import PlannedGroup

_TIMEOUT = BUDGET + 30
_NOT_RUN = "inspan: a hook did not run; see inspan status"
_MISSING = (
    "inspan: this call is blocked, because its guards are missing, out of date or broken in this checkout. "
    "Ask the user to run: inspan install"
)


class _HookEntry(msgspec.Struct, frozen=True):
    event: str
    matcher: str | None
    handlers: list[dict[str, Any]]
    plugin: str | None = None
    """Whose vendor hook it is. None for the entry that runs all of an event's other hooks."""


def state_folder(target: Target) -> str:
    """As an entry spells it. A project's entry goes to the project's root first."""
    return target.absolute(target.state) if target.user else f"./{target.state}"


def _is_guard(group: "PlannedGroup") -> bool:
    return group["effect"] in FAIL_CLOSED or (
        group["effect"] == UNDECLARED and not group["terms"]["background"]
    )


class HookEntries:
    """`groups` are the portable hooks. Those in a vendor's dialect are taken from the packages."""

    def __init__(
        self,
        harness: Harness,
        hooks: HookSupport,
        packages: Sequence[Package],
        groups: Sequence["PlannedGroup"],
        names: Names,
        delivered: dict[str, Any],
    ) -> None:
        self.harness, self.hooks, self._target = harness, hooks, harness.target
        self._outlines, self._names = names, NameMap(delivered)
        self._servers: list[str] = list(delivered["mcp"])
        self.commands: dict[str, str] = {}
        """The shell line of each handler that has an entry of its own."""
        self.claude_handlers: dict[str, str | None] = {}
        self.translated: list[PlannedGroup] = []
        self.left_out: set[str] = set()
        """Each `plugin/hook` that does not reach this harness."""
        self._theirs: list[_HookEntry] = []
        for package in packages:
            for hook in package.vendor_hooks:
                carried = carry(package, hook, harness.name, hooks)
                self.translated += translated_groups(package.name, hook, carried)
                if carried.way == "entry":
                    self._add_entry(package.name, hook, carried)
                elif carried.way == "none":
                    self.left_out.add(f"{package.name}/{hook.name}")
        self._groups = [*groups, *self.translated]

    @property
    def missing(self) -> str:
        """What the model is told when a guard cannot be reached."""
        return _MISSING + (" --global" if self._target.user else "")

    def artifacts(self) -> list[Artifact]:
        by_plugin = self.by_plugin()
        if by_plugin and self.hooks.bridge:
            return [self._bridge(self.hooks.bridge)]
        artifacts: list[Artifact] = []
        for plugin, events in by_plugin.items():
            artifacts += [each for each in self.harness.hook_entries(plugin, events) if each not in artifacts]
        return artifacts

    def table(self) -> dict[str, Any]:
        """What the dispatcher needs to know of this harness and its entries."""
        table = {
            "python": None if self._target.vendored else self._target.python,  # For an entry with no `sh`.
            "events": self.hooks.events,
            "dialect": dialect_of(self.harness.name, self.hooks),
            "claude_groups": self.translated,
            "vendor": self.commands,
            "claude_handlers": self.claude_handlers,
        }
        return table | {"hooked": self.hooked(), "guarded": self.guarded()} if self.hooks.bridge else table

    def by_plugin(self) -> dict[str | None, dict[str, list[Any]]]:
        """The entries by event: the dispatcher's own, and each plugin's in a vendor's dialect."""
        by_plugin: dict[str | None, dict[str, list[Any]]] = {}
        ungrouped = self.hooks.ungrouped_events
        for entry in (*self._ours(), *self._theirs):
            matcher = {"matcher": entry.matcher} if entry.matcher else {}
            values = by_plugin.setdefault(entry.plugin, {}).setdefault(entry.event, [])
            if ungrouped == "all" or entry.event in ungrouped:
                values += [matcher | handler for handler in entry.handlers]
            else:
                values.append(matcher | {"hooks": entry.handlers})
        return by_plugin

    def _groups_at(self, event: str) -> list["PlannedGroup"]:
        """Those that need an entry at an event. Context that comes too early is passed on after the tool."""
        groups = [group for group in self._groups if group["event"] == event]
        if event == "PostToolUse" and "early-context" in self.hooks.lacks and event not in self.hooks.deaf_at:
            groups += [group for group in self.translated if group["event"] == "PreToolUse"]
        return groups

    def _tools(self, event: str, *, guarded: bool = False) -> list[str] | None:
        """The native tools that an event's hooks may match, or only its guards. None is every tool."""
        tools: set[str] = set()
        for group in self._groups_at(event):
            if guarded and not _is_guard(group):
                continue
            if not event.endswith("ToolUse") or (matched := self._matched_tools(group)) is None:
                return None
            tools.update(matched)
        return sorted(tools)

    def _matched_tools(self, group: "PlannedGroup") -> list[str] | None:
        if group["effect"] != UNDECLARED:
            if not group["matcher"] or any(each.startswith("native:mcp__") for each in group["matcher"]):
                return None
            return [name for matcher in group["matcher"] for name in self.hooks.tools_for(matcher)]
        names = plain_names(group["terms"]["pattern"] or "")
        if not names or any(name.startswith("mcp__") for name in names):
            return None
        own = [name for name, tool in self.hooks.tools.items() if set(tool.like) & set(names)]
        # A name that is no tool of Claude's may be one of this harness's.
        return own + [name for name in names if not name[0].isupper()]

    def _ours(self) -> Iterator[_HookEntry]:
        hooks, taken = self.hooks, {entry.event for entry in self._theirs}
        for own, event in hooks.events.items():
            tools, guarded = self._tools(event), self._tools(event, guarded=True) != []
            # A fixed entry also goes in before any vendor's hook, whose removal would move it.
            if hooks.fixed_entries and (self._groups_at(event) or own in taken):
                tools, guarded = None, True
            if tools != []:
                command = self._command(own, None, blocks=guarded and event == "PreToolUse")
                handler = {"type": "command", **command, hooks.timeout_key: _TIMEOUT * hooks.timeout_unit}
                matcher = f"^({'|'.join(map(re.escape, tools))})$" if tools else None
                yield _HookEntry(own, matcher, [handler | hooks.entry_fields.get(own, {})])

    def _add_entry(self, plugin: str, hook: VendorHook, carried: Carried) -> None:
        """The harness itself matches, times and merges these, as their authors expect."""
        is_claudes, matcher, handlers = hook.dialect == COMMON_DIALECT, hook.matcher, []
        # A pattern for servers' tools has too many spellings to rewrite. So the entry takes every plugin's
        # server, and the dispatcher applies the pattern to the name that Claude's own loader would give.
        names_servers = bool(self._servers and re.search("mcp__|plugin_", matcher or ""))
        is_ours_to_match = is_claudes and names_servers and all(line for _, line in carried.handlers)
        if matcher and is_ours_to_match:
            exact = [f"^{name}$" for name in plain_names(matcher)]
            matcher = "|".join([*(exact or [matcher]), f"^mcp__({'|'.join(self._servers)})__"])
        elif matcher:
            matcher = self._followed(matcher, plugin)
        for number, (fields, line) in enumerate(carried.handlers, 1):
            fields = fields | {
                key: self._names.follow(fields[key]) for key in ("if", "prompt") if key in fields
            }
            if line:
                name = f"{plugin}/{hook.name}/{number}"
                self.commands[name] = line
                if is_claudes:
                    self.claude_handlers[name] = hook.matcher if is_ours_to_match else None
                fields |= self._command(hook.event, name, blocks=hook.event.lower() in BEFORE_TOOL_EVENTS)
            handlers.append(fields)
        self._theirs.append(_HookEntry(hook.event, matcher, handlers, plugin))

    def _followed(self, matcher: str, plugin: str) -> str:
        """A matcher may name the plugin's own skills, agents and servers, as its vendor's loader would."""
        outline = self._outlines.of(plugin)
        for named in outline:
            if named.kind == "mcp":
                for authored in (named.name, *named.aliases):
                    old, new = (
                        self.hooks.mcp_tool.format(server=each, tool="")
                        for each in (authored, named.delivered)
                    )
                    matcher = re.sub(rf"(?<![\w-]){re.escape(old)}", new, matcher)
        parts = "|".join(named.delivered for named in outline if named.kind != "mcp")
        return re.sub(rf"\b{re.escape(plugin)}:\.[*+]", f"({parts})", self._names.follow(matcher))

    def _command(self, event: str, vendor_handler: str | None, *, blocks: bool) -> dict[str, str]:
        plugin = vendor_handler.partition("/")[0] if vendor_handler else None
        failure = self._denial(event) if blocks else f'echo "{_NOT_RUN}" >&2'
        steps = [*self._go_to_project(plugin), *self._start(for_vendor=plugin is not None), failure]
        arguments = [self.harness.name, event, *([vendor_handler] if vendor_handler else [])]
        lines = {self.hooks.command_key: shlex.join(["sh", "-c", "; ".join(steps), "inspan", *arguments])}
        if self.hooks.powershell_key and not vendor_handler:
            lines[self.hooks.powershell_key] = self._powershell(event, blocks=blocks)
        return lines

    def _powershell(self, event: str, *, blocks: bool) -> str:
        failure = (
            for_powershell(self._denying_answer(event))
            if blocks
            else f"Write-Error '{_NOT_RUN}' -EA Continue"
        )
        entry_file = None if self._target.user else self.harness.hook_file()
        return powershell_line(state_folder(self._target), self.harness.name, event, failure, entry_file)

    def _start(self, *, for_vendor: bool, climbed: bool = True) -> list[str]:
        """Steps that end the shell, unless the hooks could not be run."""
        start = start_dispatcher(state_folder(self._target), for_vendor=for_vendor)
        return [start] if self._target.user else [start, *without_install(climbed=climbed)]

    def _go_to_project(self, plugin: str | None) -> list[str]:
        if self._target.user:
            return []
        climb = climb_to_project(self._target.state, self.harness.name, self.harness.hook_files(plugin))
        variable = self.hooks.project_variable
        return [f'cd "${{{variable}:-.}}"', climb] if variable else [climb]

    def _denial(self, event: str) -> str:
        if self.hooks.denies_by_exit_code:
            return f'echo "{self.missing}" >&2; exit 2'
        return 'echo "{}"'.format(self._denying_answer(event).replace('"', '\\"'))

    def _denying_answer(self, event: str) -> str:
        answer = self.hooks.answer(
            self.hooks.own_event("PreToolUse") or event, HookVerdict("deny", self.missing)
        )
        return dumps(answer)

    def hooked(self) -> dict[str, list[str] | None]:
        """By event, the tools for which a bridge starts the dispatcher."""
        return {own: self._tools(event) for own, event in self.hooks.events.items()}

    def guarded(self) -> list[str] | None:
        return self._tools("PreToolUse", guarded=True)

    def _bridge(self, own_part: str) -> Generated:
        path = self.harness.hook_file()
        config = {
            "harness": self.harness.name,
            "user": self._target.user,
            "up": "/".join(".." for _ in PurePosixPath(path).parts[1:]),
            "line": "; ".join([*self._start(for_vendor=False, climbed=False), "exit 1"]),
            "state": state_folder(self._target),
            "start": PYTHON_ARGUMENTS,
            "hooked": self.hooked(),
            "guarded": self.guarded(),
            "missing": self.missing,
            "timeout": _TIMEOUT * 1000,
        }
        common = (
            Path(__file__)
            .with_name("bridge.js")
            .read_bytes()
            .replace(b"CONFIG", msgspec.json.encode(config), 1)
        )
        own = Path(str(sys.modules[self.harness.__module__].__file__)).with_name(own_part).read_bytes()
        return Generated(path=path, file=File(common + b"\n" + own), shared=True)
