"""Packages' hooks, run by the dispatcher's own logic at the points where the loop asks."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from msgspec import Struct
from msgspec.structs import replace

from inspan.core import (
    Allow,
    Ask,
    Deny,
    Hooks,
    SessionEnvironment,
    ToolCall,
    ToolResult,
    Turn,
    UserMessage,
    Verdict,
)
from inspan.core.turn.running import logger
from inspan.dispatcher.calls import HookCall
from inspan.dispatcher.claude_handlers import occasions
from inspan.dispatcher.decide import FAIL_CLOSED, UNDECLARED, decide
from inspan.dispatcher.dialects import HookDialect
from inspan.dispatcher.names import NameMap
from inspan.dispatcher.verdict import MAX_STOPS, HookVerdict, combine
from inspan.errors import InspanError
from inspan.harnesses.builtin import HOOKS, BuiltIn
from inspan.host.mounts import Found, Mount, Warn
from inspan.packages.model import Hook
from inspan.planning.confinement import sandbox_terms
from inspan.planning.hooks.tables import dialect_of, name_map, portable_group, translated_groups
from inspan.planning.hooks.vendor import carry

if TYPE_CHECKING:
    from inspan.dispatcher.decide import HookGroup
    from inspan.dispatcher.process import PluginPlace

_DIALECT = HookDialect(dialect_of(BuiltIn.name, HOOKS))
_REWRITING = ("transform", UNDECLARED)
_GUARDING = ("observe", "allow", "ask", "deny")
_PORTABLE = ("transform", *_GUARDING)
_EVERY = (*_PORTABLE, UNDECLARED)


class _TurnNotes(Struct):
    """What hooks have said in one turn, until the loop comes to ask for it."""

    rewrites: dict[str, tuple[HookVerdict, dict[str, Any]]] = {}
    """By call: the verdict of the hooks that may rewrite it, and the input that they left."""
    contexts: dict[str, str] = {}
    """By call: what goes with its result."""
    stops: int = 0


class PackageHooks(Hooks):
    insistent = True

    def __init__(
        self, found: Found, environment: SessionEnvironment, env: Mapping[str, str], report: Warn
    ) -> None:
        """`env` is what every handler gets: the variables of `environment`, less its secrets."""
        self._cwd, self._missing = str(environment.workspace), found.missing
        self._env = {**env, "CLAUDE_PROJECT_DIR": str(found.root)}
        self._groups: list[HookGroup] = []
        self._unapproved: list[tuple[HookGroup, str]] = []
        """The guards that may not run, and what the model is told in their place."""
        packages = [each.package for each in found.mounts]
        names = NameMap(name_map(found.mounts[0].names, packages) if packages else {})
        for mount in found.mounts:
            self._add(mount, _place(mount, names, environment.env), report)
        self._notes: WeakKeyDictionary[Turn, _TurnNotes] = WeakKeyDictionary()
        self._sessions: set[str] = set()
        """Those that have had a turn here. It stays empty unless a hook waits for their start or end."""
        # Not the loop's default pool: slow hooks there would hold up name resolution.
        self._threads = ThreadPoolExecutor(64, "inspan-hook")
        self._closed = False

    def _add(self, mount: Mount, place: "PluginPlace", report: Warn) -> None:
        package = mount.package
        for hook in package.all_hooks:
            if isinstance(hook, Hook):
                planned = [portable_group(package.name, hook)]
            else:
                carried = carry(package, hook, BuiltIn.name, HOOKS)
                if carried.way != "replaced" and len(carried.handlers) < len(hook.handlers):
                    report(f"{package.name}: hook {hook.name} is not run in full: {carried.notes[0]}")
                planned = translated_groups(package.name, hook, carried)
            for each in planned:
                group: HookGroup = {**each, **place}
                if (hook.kind, hook.name) not in mount.unapproved:
                    mount.unpack()
                    self._groups.append(group)
                elif _guards_a_tool(group):
                    reason = f"{package.name}: its hook is not approved. Ask the user to {mount.fix}"
                    self._unapproved.append((group, reason))

    async def aclose(self) -> None:
        try:
            endings = [self._event("SessionEnd", session, reason="other") for session in self._sessions]
            await asyncio.gather(*map(self._decide, endings))
        finally:
            self._closed = True
            await asyncio.to_thread(self._threads.shutdown)

    async def on_prompt(self, message: UserMessage, turn: Turn) -> UserMessage:
        if turn.depth:
            return message
        texts = []
        has_session_hooks = any(group["event"].startswith("Session") for group in self._groups)
        if has_session_hooks and turn.session not in self._sessions:
            self._sessions.add(turn.session)
            source = "resume" if turn.history.messages else "startup"
            started = await self._decide(self._event("SessionStart", turn.session, source=source))
            texts.append(started.context)
        verdict = await self._decide(self._event("UserPromptSubmit", turn.session, prompt=message.text))
        if verdict.decision == "deny":
            if not turn.history.messages:
                self._sessions.discard(turn.session)  # what the start hooks said is lost with the prompt
            raise InspanError(f"a hook refused the prompt: {verdict.reason}")
        added = "".join(f"\n\n<hook>\n{text}\n</hook>" for text in (*texts, verdict.context) if text)
        return replace(message, text=message.text + added) if added else message

    async def rewrite_call(self, call: ToolCall, turn: Turn) -> dict[str, Any] | None:
        verdict = await self._decide(self._tool_event("PreToolUse", turn, call), _REWRITING)
        arguments: dict[str, Any] | None = verdict.input
        self._notes_of(turn).rewrites[call.id] = verdict, call.arguments if arguments is None else arguments
        return arguments

    async def review_call(self, call: ToolCall, turn: Turn) -> Verdict | None:
        """Guards run here, apart from the transforms, so that they also judge the host's own rewrites."""
        event, notes = self._tool_event("PreToolUse", turn, call), self._notes_of(turn)
        earlier, judged = notes.rewrites.pop(call.id, (HookVerdict(), None))
        blocks = [*self._missing, *(why for group, why in self._unapproved if _is_due(group, event))]
        if blocks:
            return Deny("\n".join(dict.fromkeys(blocks)))
        verdicts = [earlier, await self._decide(event, _GUARDING)]
        if judged != call.arguments:
            verdicts.append(await self._decide(event, (UNDECLARED,)))
        verdict = combine(verdicts)
        if verdict.decision == "deny":
            return Deny(_joined(verdict.reason, verdict.context))
        notes.contexts[call.id] = verdict.context
        if verdict.decision == "ask":
            return Ask(verdict.reason)
        return Allow() if verdict.decision == "allow" else None

    async def after_call(self, call: ToolCall, result: ToolResult, turn: Turn) -> ToolResult:
        event = self._tool_event("PostToolUse", turn, call)
        event.output = result.text
        event.failed = result.is_error or _DIALECT.exited_badly(event)
        verdict = await self._decide(event)
        said = _joined(self._notes_of(turn).contexts.pop(call.id, ""), verdict.reason, verdict.context)
        return replace(result, text=f"{result.text}\n\n{said}") if said else result

    async def on_stop(self, turn: Turn) -> str | None:
        """As in other harnesses, Stop is the end of the person's turn, and not of a subagent's."""
        name, notes = "SubagentStop" if turn.depth else "Stop", self._notes_of(turn)
        event = self._event(name, turn.session, last_assistant_message=turn.state.steps[-1].text)
        event.again = turn.state.prolonged
        verdict = await self._decide(event, _EVERY if notes.stops < MAX_STOPS else _PORTABLE)
        notes.stops += 1
        return verdict.reason or None

    def _notes_of(self, turn: Turn) -> _TurnNotes:
        return self._notes.setdefault(turn, _TurnNotes())

    def _event(self, event: str, session: str, **details: str) -> HookCall:
        return HookCall(event, self._context(session), details=details)

    def _tool_event(self, event: str, turn: Turn, call: ToolCall) -> HookCall:
        context, tool = self._context(turn.session), _DIALECT.tools.get(call.name)
        return HookCall(event, context, call.name, tool, call.arguments, details={"tool_use_id": call.id})

    def _context(self, session: str) -> dict[str, str]:
        return {"harness": BuiltIn.name, "cwd": self._cwd, "session_id": session}

    async def _decide(self, call: HookCall, effects: tuple[str, ...] = _EVERY) -> HookVerdict:
        groups = [
            group for group in self._groups if group["event"] == call.event and group["effect"] in effects
        ]
        if not any(_is_due(group, call) for group in groups):
            return HookVerdict()
        left = False
        try:
            work = self._threads.submit(decide, groups, call, self._env, lambda: left or self._closed)
            verdict = await asyncio.wrap_future(work)
        finally:
            left = True
        for line in filter(None, (*verdict.ignored, verdict.notice)):
            logger.warning("%s", line)
        return verdict


def _place(mount: Mount, names: NameMap, env: Mapping[str, str]) -> "PluginPlace":
    secrets = {name: env[own] for name, own in mount.package.secret_env.items() if own in env}
    grants = mount.package.sandbox
    secrets |= {name: env[name] for name in (grants.env if grants else ()) if name in env}
    return {
        "root": mount.root,
        "data": mount.data,
        "env": mount.package.option_env | secrets,
        "names": names,
        "sandbox": sandbox_terms(grants) if grants else None,
    }


def _guards_a_tool(group: "HookGroup") -> bool:
    if group["effect"] == UNDECLARED:
        return group["event"] == "PreToolUse"
    return group["event"].endswith("ToolUse") and group["effect"] in FAIL_CLOSED


def _is_due(group: "HookGroup", call: HookCall) -> bool:
    if group["effect"] == UNDECLARED:
        return bool(occasions(group, call))
    return call.matches(group["matcher"], group["names"])


def _joined(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
