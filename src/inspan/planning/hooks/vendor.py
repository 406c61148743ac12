"""Hooks in a vendor's dialect: by which way one reaches a harness, and how much of it."""

import re
import shlex
from typing import Any, Literal

from msgspec import Struct

from inspan.dispatcher.claude_view import plain_names
from inspan.harnesses.base.hooks import ALIAS_OF, HookSupport
from inspan.harnesses.registry import load
from inspan.packages.model import COMMON_DIALECT, SPEAKS, Package, VendorHook, command_of

_NEEDS = {"prompt": "prompt", "agent": "prompt", "http": "url"}
"""For each type of handler that a harness runs by itself, the field that it cannot do without."""
_CLAUDE_ONLY = ("if", "asyncRewake")
_CLAUDES_TOOLS = (
    *ALIAS_OF,
    "Skill",
    "WebFetch",
    "TodoWrite",
    "EnterPlanMode",
    "ExitPlanMode",
    "AskUserQuestion",
)
_VARIABLES = {
    "${extensionPath}": "${PLUGIN_ROOT}",
    "${workspacePath}": "${CLAUDE_PROJECT_DIR}",
    "${pathSeparator}": "/",
    "${/}": "/",
}
_FOLDER = r"\$\{(?:(?:CLAUDE_|CURSOR_|COPILOT_)?PLUGIN_(?:ROOT|DATA)|CLAUDE_PROJECT_DIR)\}"
_BARE_FOLDER = r"\$(?:CLAUDE_)?PLUGIN_(?:ROOT|DATA)\b"
# An escape, a comment, a string in either quotes, or a folder that stands outside all of those.
_SHELL_PART = (
    rf"""(?s)\\.|(?<!\S)#[^\n]*|"(?:\\.|\$\((?:\\.|[^\\()])*\)|[^\\"])*"|'[^']*'|{_FOLDER}|{_BARE_FOLDER}"""
)


class Carried(Struct, frozen=True):
    way: Literal["entry", "translated", "replaced", "borrowed", "none"]
    """It has an entry of its own; or the dispatcher translates it; or its twin in another dialect runs;
    or the harness finds it in another's file."""
    handlers: list[tuple[dict[str, Any], str | None]] = []
    """Each handler's fields, and its shell line. The harness itself runs one with no line."""
    notes: list[str] = []


def carry(package: Package, hook: VendorHook, harness: str, hooks: HookSupport) -> Carried:
    if load(harness).reads(package.paths_of(hook)):
        is_claudes = hook.dialect == COMMON_DIALECT and SPEAKS not in hook.handlers[0]
        if is_claudes and (loss := hooks.borrowing_losses.get(hook.event)):
            return Carried("borrowed", notes=[f"the harness runs Claude's hook by itself, but {loss}"])
        return Carried("replaced")
    dialect = hooks.dialect or harness
    if hook.dialect == dialect and SPEAKS not in hook.handlers[0]:
        # An event that it does not know may void its whole file. Claude's are those that have capitals.
        known = (*hooks.events, *hooks.events.values(), *hooks.claude_events)
        if hooks.claude_events and hook.event[:1].isupper() and hook.event not in known:
            return Carried("none", notes=[f"there is no {hook.event} event"])
        return _with_handlers("entry", hook, hooks, own=True)
    if hook.dialect != COMMON_DIALECT:
        if any(each.dialect in (dialect, COMMON_DIALECT) for each in package.vendor_hooks):
            return Carried("replaced", notes=[f"it is for {hook.dialect}; the plugin's other hooks run here"])
        return Carried(
            "none", notes=[f"it is in {hook.dialect}'s own dialect; a portable hooks.json would run here"]
        )
    for own in () if package.origins else package.vendor_hooks:
        # In a file that mixes dialects, a hook stands in only for those of its own moment.
        if own.dialect == dialect and (own.file != hook.file or hooks.events.get(own.event) == hook.event):
            return Carried("replaced", notes=[f"the plugin's own {own.file} runs in its place"])
    if hooks.own_event(moment_of(hook)) and (
        hook.event != "PostToolUseFailure" or "failure" not in hooks.lacks
    ):
        return _with_handlers("translated", hook, hooks, own=False)
    if hook.event in hooks.claude_events and SPEAKS not in hook.handlers[0]:
        return _with_handlers("entry", hook, hooks, own=False)
    return Carried("none", notes=[f"there is no {hook.event} event"])


def moment_of(hook: VendorHook) -> str:
    """The portable event at which a hook in Claude's dialect runs."""
    return "PostToolUse" if hook.event == "PostToolUseFailure" else hook.event


def quote_folders(command: str) -> str:
    """Makes `${PLUGIN_ROOT}` and its like expand as text, however they are quoted and whatever they hold."""

    def quoted(match: re.Match[str]) -> str:
        if (part := match[0]).startswith("'"):
            return re.sub(_FOLDER, "'\"\\g<0>\"'", part)
        return f'"{part}"' if part.startswith("$") else part

    return re.sub(_SHELL_PART, quoted, command)


def _with_handlers(
    way: Literal["entry", "translated"], hook: VendorHook, hooks: HookSupport, *, own: bool
) -> Carried:
    notes = []
    if not own and moment_of(hook).endswith("ToolUse") and (names := plain_names(hook.matcher or "")):
        likes = {name for tool in hooks.tools.values() for name in tool.like}
        kinds = {ALIAS_OF.get(name, name) for name in names if name in likes}
        lacking = [name for name in names if name in _CLAUDES_TOOLS and name not in likes]
        if missed := [name for name in lacking if ALIAS_OF.get(name, name) not in kinds]:
            notes.append(f"there is no tool like {', '.join(missed)}")
        if lacking == names:
            return Carried("none", notes=notes)
    handlers: list[tuple[dict[str, Any], str | None]] = []
    for handler in hook.handlers:
        kind = str(handler.get("type", "command"))
        line = _shell_line(handler, in_plugin=own and hooks.starts_in_plugin)
        fields = {"type": kind} | _known_fields(handler, hooks) if way == "entry" else handler
        special = [name for name in _CLAUDE_ONLY if handler.get(name)]
        if special and way == "entry" and not own:
            notes.append(f"a handler with `{special[0]}` runs only in Claude")
        elif kind == "command" and line:
            handlers.append((fields, line))
        elif own and _NEEDS.get(kind) in fields:
            handlers.append((fields, None))
        else:
            notes.append(f"a handler of type {kind} with no shell command cannot run here")
    return Carried(way if handlers else "none", handlers, list(dict.fromkeys(notes)))


def _known_fields(handler: dict[str, Any], hooks: HookSupport) -> dict[str, Any]:
    return {
        name: handler[name]
        for name, wanted in hooks.handler_fields.items()
        if isinstance(handler.get(name), wanted) and not (name.startswith("time") and handler[name] <= 0)
    }


def _shell_line(handler: dict[str, Any], *, in_plugin: bool) -> str | None:
    if not (command := command_of(handler)) or handler.get("shell") == "powershell":
        return None
    if isinstance(args := handler.get("args"), list):
        command = shlex.join([command, *map(str, args)])
    for theirs, ours in _VARIABLES.items():
        command = command.replace(theirs, ours)
    setup = []
    if in_plugin and isinstance(cwd := handler.get("cwd"), str):
        setup.append(f'cd "$CLAUDE_PROJECT_DIR" && cd -- {shlex.quote(cwd)} || exit')
    elif in_plugin:
        setup.append('cd "$PLUGIN_ROOT" || exit')
    if isinstance(env := handler.get("env"), dict):
        setup += [f"export {shlex.quote(f'{name}={value}')}" for name, value in env.items()]
    return quote_folders("\n".join([*setup, command]))
