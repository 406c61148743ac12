"""Set a turn up from what its caller gave, and hold its session while it runs."""

import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from msgspec.structs import asdict, replace

from inspan.core.conversation.history import History
from inspan.core.conversation.images import check_attachments
from inspan.core.conversation.log import (
    Journal,
    SessionLog,
    holding,
    is_subagents,
    recent_history,
    subagent_prefix,
)
from inspan.core.conversation.messages import AssistantMessage, Message, UserMessage
from inspan.core.conversation.records import (
    Event,
    HistoryImported,
    StepUsage,
    SubagentEvent,
    SubagentStarted,
    TurnEnded,
)
from inspan.core.conversation.usage import NO_USAGE, TokenUsage
from inspan.core.errors import ConfigError, SessionError, ToolError
from inspan.core.graph.plugin import Use
from inspan.core.graph.resolve import overlooked
from inspan.core.graph.services import Services, supplied
from inspan.core.model import LanguageModel
from inspan.core.request_options import NO_OPTIONS
from inspan.core.tools.output import output_for
from inspan.core.tools.results import encodable
from inspan.core.tools.tool import Tool, ToolLike, tools_by_name
from inspan.core.turn import lifecycle
from inspan.core.turn.delegation import current_subagents
from inspan.core.turn.hooks import Hooks, Instructions
from inspan.core.turn.keywords import ResumeOptions, TurnOptions, check_keywords
from inspan.core.turn.running import (
    DelegateOptions,
    Listener,
    Memory,
    SystemPrompt,
    Turn,
    TurnResult,
    TurnSetup,
)

_CACHED_SESSIONS = 64


def new_id() -> str:
    return os.urandom(12).hex()


class Engine:
    def __init__(
        self, services: Services, system: SystemPrompt, tools: Sequence[Tool], listeners: list[Listener]
    ) -> None:
        self._system = system
        self._tools = tools
        self._listeners = listeners
        # Two tools of one name are refused here, and not in the first turn.
        self._offered = list(services.get(list[Tool]))
        self._usual = _named([*tools, *self._offered])
        # Recent sessions, so that a turn reads only new records and messages keep their cached encodings.
        self._histories: dict[str, History] = {}

    def tools(self, services: Services, own: Sequence[ToolLike] = ()) -> dict[str, Tool]:
        offered = services.get(list[Tool])
        return (
            _named([*self._tools, *offered, *own]) if own or offered != self._offered else dict(self._usual)
        )

    async def start(
        self, services: Services, session: str, keep: bool, prompt: str, output: Any, options: TurnOptions
    ) -> TurnResult[Any]:
        check_keywords(options, TurnOptions, "a turn")
        if not isinstance(prompt, str):
            raise TypeError(f"the prompt must be a string, not {type(prompt).__name__}")
        key, resumable = _key_of(options, keep)
        message = UserMessage(encodable(prompt), tuple(options.get("attachments") or ()))
        check_attachments(message.attachments)
        if (earlier := options.get("history")) is not None and keep:
            raise SessionError(
                "a turn takes a `session` or a `history`, not both",
                hint="to start a session from a history, use `agent.sessions.import_history`",
            )

        setup = self._setup(services, self._system, output, options)
        log = setup.services.get(SessionLog) if keep else None
        async with self._journal(setup, log, session, key) as journal:
            if earlier is not None:
                from inspan.core.conversation.imported import conversation

                await journal.write([HistoryImported(0, conversation(earlier))])
            return await lifecycle.start(Turn(setup, journal), message, key, resumable)

    async def resume(
        self,
        services: Services,
        session: str,
        answers: Mapping[str, object],
        output: Any,
        options: ResumeOptions,
    ) -> TurnResult[Any]:
        check_keywords(options, ResumeOptions, "a resume")
        if is_subagents(session):  # It would go on with the agent's own tools and system prompt.
            raise SessionError(f"session {session!r} is a subagent's", hint="resume the one that delegated")
        key, resumable = _key_of(options, True)
        setup = self._setup(services, self._system, output, options)
        async with self._journal(setup, setup.services.get(SessionLog), session, key) as journal:
            return await lifecycle.resume(Turn(setup, journal), answers, key, resumable)

    async def delegate(
        self, parent: Turn, prompt: str, system: SystemPrompt, output: Any, given: DelegateOptions
    ) -> TurnResult[Any]:
        check_keywords(given, DelegateOptions, "`delegate`")
        if parent.depth >= (max_depth := given.get("max_depth", 3)):
            raise ToolError(f"Subagents nest at most {max_depth} deep. Do this task yourself.")
        message, fresh = UserMessage(encodable(prompt)), subagent_prefix(parent.session) + new_id()[:12]
        subagents = current_subagents.get()
        if subagents is None or subagents.turn is not parent:  # A hook delegates, and not a tool.
            result = await self._subagent(parent, fresh, message, system, output, given, resumable=False)
            if result.pending:
                raise SessionError(
                    "a subagent paused, but no tool had started it", hint="delegate from a tool"
                )
            return result

        task = _digest(system, message.text)
        earlier = subagents.claim(task)
        session = earlier.started.subagent if earlier else fresh
        async with subagents.running(session):
            if earlier is None:
                await parent.record(SubagentStarted(parent.number, session, subagents.call_id, task))
            resumable = parent.state.resumable and subagents.call_id in parent.state.paused
            result = await self._subagent(
                parent, session, message, system, output, given, resumable=resumable
            )
            if earlier:
                await parent.record()  # That it has ended, before the tool goes on to what must happen once.
        if result.pending:
            await subagents.pause(session, result.pending)
        return result

    async def _subagent(
        self,
        parent: Turn,
        session: str,
        message: UserMessage,
        system: SystemPrompt,
        output: Any,
        given: DelegateOptions,
        *,
        resumable: bool,
    ) -> TurnResult[Any]:
        setup = self._setup(parent.services, system, output, _inherited(parent, session, given), parent)
        async with self._journal(setup, parent.log, session, None) as journal:
            turn = Turn(setup, journal)
            try:
                if (state := turn.history.turn) is None:
                    if (earlier := given.get("history")) is not None and not turn.history.length:
                        await journal.write([_handed_over(earlier)])
                    return await lifecycle.start(turn, message, None, resumable)
                decided = parent.state.decisions
                decisions = [decided[each.id] for each in state.pending() if each.id in decided]
                return await lifecycle.go_on(turn, state, decisions, None, resumable)
            finally:
                if turn.history.turn and parent.history.open_turn:
                    # Stored with the parent's next record, even after a cancel.
                    parent.journal.queued.append(_usage_of(turn, parent))

    def _setup(
        self,
        services: Services,
        system: SystemPrompt,
        output: Any,
        options: ResumeOptions,
        parent: Turn | None = None,
    ) -> TurnSetup:
        own_services = _supplied(uses) if (uses := options.get("services")) else {}
        services = services.overlaid(own_services) if own_services else services
        services.get(LanguageModel)  # Refused before anything is stored.
        native = options.get("output_mode") == "native"
        if native and output is None:
            raise ConfigError('output_mode="native" needs an `output`')
        typed = None if output is None else output_for(output, native)
        own_tools = [*(options.get("tools") or ()), *(typed.tools.values() if typed else ())]
        tools = _named(own_tools) if parent else self.tools(services, own_tools)
        listener, request_options = options.get("on_event"), options.get("options") or NO_OPTIONS
        unstored = {
            "`output`": typed,
            '`output_mode="native"`': native,
            "`validate`": options.get("validate"),
            "hooks in `services`": own_services.get(list[Hooks]),
            "headers in `options`": request_options.headers,
        }
        relay = listener if options.get("subagent_events") else None
        return TurnSetup(
            services=services,
            system=system,
            instructions=[
                each.text for each in services.get(list[Instructions]) if not each.tool or each.tool in tools
            ],
            tools=tools,
            output=typed,
            validate=options.get("validate"),
            model=options.get("model"),
            options=request_options,
            unstored=tuple(name for name, value in unstored.items() if value),
            subagent_listener=parent.setup.subagent_listener if parent else relay,
            listeners=[*self._listeners, listener] if listener else [*self._listeners],
            hooks=services.get(list[Hooks]),
            delegate=self.delegate,
            parent=parent,
        )

    @asynccontextmanager
    async def _journal(
        self, setup: TurnSetup, log: SessionLog | None, session: str, key: str | None
    ) -> AsyncIterator[Journal]:
        """The session's journal, while the session is held."""
        if log is None:
            yield Journal(None, session, History())
            return
        whole = not getattr(setup.services.find(Memory), "reads_only_window", False)
        async with holding(log, session):
            history = await self._cached(log, session)
            if history is None or (whole and history.start.records) or history.may_have_skipped(key):
                history = (
                    History(await log.read(session)) if whole else await recent_history(log, session, key)
                )
            try:
                yield Journal(log, session, history)
            finally:
                # One whose bookmark has moved is read afresh, which lets go of what a summary replaced.
                is_lean = (
                    whole or not hasattr(log, "length") or history.bookmark.records == history.start.records
                )
                if is_lean and isinstance(history.last, TurnEnded) and setup.parent is None:
                    self._histories[session] = history
                    if len(self._histories) > _CACHED_SESSIONS:
                        del self._histories[next(iter(self._histories))]

    async def _cached(self, log: SessionLog, session: str) -> History | None:
        if history := self._histories.pop(session, None):
            # Its last record holds a time, so finding it in place shows that this is still the same log.
            records = await log.read(session, history.length - 1)
            if records and records[0] == history.last:
                for record in records[1:]:
                    history.apply(record)
                return history
        return None


def _named(tools: Iterable[ToolLike]) -> dict[str, Tool]:
    problems: list[str] = []
    named = tools_by_name(tools, problems)
    if problems:
        raise ConfigError(problems)
    return named


def _supplied(uses: Iterable[Use[Any]]) -> dict[Any, Any]:
    problems: list[str] = []
    own = supplied(uses, problems)
    problems += overlooked(own)
    if problems:
        raise ConfigError(problems)
    return own


def _key_of(options: ResumeOptions, keep: bool) -> tuple[str | None, bool]:
    key, resumable = options.get("key"), options.get("resumable", False)
    if (key is not None and not keep) or (resumable and key is None):
        raise SessionError("`key` needs a `session`, and `resumable` needs a `key`")
    return key, resumable


def _digest(system: SystemPrompt, prompt: str) -> str:
    from hashlib import sha256

    return sha256(repr([system if isinstance(system, str) else None, prompt]).encode()).hexdigest()[:16]


def _inherited(parent: Turn, session: str, given: DelegateOptions) -> ResumeOptions:
    """A subagent's keywords: those that `delegate` was given, over what it takes from its parent."""
    if (tools := given.get("tools")) is None:
        tools = [tool for tool in parent.tools.values() if not parent.is_answer(tool)]
    model, options = given.get("model") or parent.model, given.get("options") or NO_OPTIONS
    if model == parent.model and parent.options is not NO_OPTIONS:  # Another model may be another provider's.
        options = options.over(replace(parent.options, tool_choice=None))

    def listener(event: Event) -> None:
        if relay := parent.setup.subagent_listener:
            assert not isinstance(event, SubagentEvent)
            relay(SubagentEvent(session, event))
        if own := given.get("on_event"):
            own(event)

    return {
        "tools": [*tools, *(tool for tool in parent.tools.values() if tool.inherited)],
        "services": given.get("services") or (),
        "model": model,
        "options": options,
        "validate": given.get("validate"),
        "on_event": listener,
    }


def _handed_over(history: Iterable[Message | Mapping[str, Any]]) -> HistoryImported:
    """Without the step that is delegating, whose calls have no results yet."""
    from inspan.core.conversation.imported import conversation

    messages = list(history)
    if messages and isinstance(messages[-1], AssistantMessage) and messages[-1].tool_calls:
        messages.pop()
    return HistoryImported(0, conversation(messages))


def _usage_of(subagent: Turn, parent: Turn) -> StepUsage:
    """What the subagent has used that its parent has not yet counted."""
    state, earlier = subagent.state, parent.state.subagents.get(subagent.session)
    counted = asdict(earlier.usage if earlier else NO_USAGE)
    usage = TokenUsage(**{name: tokens - counted[name] for name, tokens in asdict(state.usage).items()})
    outcome = state.ended.outcome if state.ended else None
    return StepUsage(parent.number, usage, subagent=subagent.session, outcome=outcome)
