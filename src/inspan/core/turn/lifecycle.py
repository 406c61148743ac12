"""A turn from end to end: start or resume it, run the loop, and always close."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from inspan.core import telemetry
from inspan.core.cancels import despite_cancels
from inspan.core.conversation.messages import ToolCall, UserMessage
from inspan.core.conversation.pending import Decision
from inspan.core.conversation.records import TurnResumed, TurnStarted
from inspan.core.conversation.state import TurnState
from inspan.core.errors import ConfigError, OutputError, SessionError
from inspan.core.tools.results import described, encodable
from inspan.core.tools.shapes import unquoted
from inspan.core.turn.answer import answer_of
from inspan.core.turn.calls import cleared
from inspan.core.turn.decisions import decisions_of
from inspan.core.turn.hooks import hooks_of
from inspan.core.turn.running import Turn, TurnLoop, TurnResult, logger

_CLOSING_SECONDS = 10

Opening = Callable[[], Awaitable[TurnStarted | TurnResumed]]


def refuse_empty(prompt: UserMessage) -> None:
    """Once stored, it would spoil every later request."""
    if not (prompt.text.strip() or prompt.attachments):
        raise SessionError("the prompt is empty", hint="providers refuse an empty message")


def start(turn: Turn, message: UserMessage, key: str | None, resumable: bool) -> Awaitable[TurnResult[Any]]:
    """Run a new turn, or go on with the one that has this key."""
    state = None if key is None else turn.history.keyed.get(key)
    if state is None:
        return _play(turn, partial(_starting, turn, message, key, resumable))
    return go_on(turn, state, (), None, None)


async def resume(
    turn: Turn, answers: Mapping[str, object], key: str | None, resumable: bool
) -> TurnResult[Any]:
    """Go on with the latest turn, given the caller's answers to its pending calls."""
    if key is not None and key in turn.history.keyed:
        return await go_on(turn, turn.history.keyed[key], (), None, None)
    decisions = decisions_of(answers, turn.history.turn, turn.session)
    with turn.as_current():
        decisions = [await _checked(turn, each) for each in decisions]
    return await go_on(turn, turn.state, decisions, key, resumable)


async def go_on(
    turn: Turn, state: TurnState, decisions: Sequence[Decision], key: str | None, resumable: bool | None
) -> TurnResult[Any]:
    """Continue a stored turn. One that has ended, and is told nothing new, gives its result."""
    if missing := [name for name in state.settings.unstored if name not in turn.setup.unstored]:
        raise ConfigError(
            f"the turn was started with {' and '.join(missing)}, which a session cannot store",
            hint="give the same again",
        )
    if state.ended and not decisions:
        with turn.as_current():
            answer = await _answer(turn, state) if state.ended.outcome == "completed" else None
        return _result(turn, state, answer)

    async def resuming() -> TurnResumed:
        settings = turn.kept_settings() if decisions else None
        return TurnResumed(turn.number, time.time(), tuple(decisions), key, resumable, settings)

    return await _play(turn, resuming)


async def _checked(turn: Turn, decision: Decision) -> Decision:
    """Refuse what could not be carried out while the call is still pending, and let hooks clear a result."""
    paused, pending = next(
        (record, each)
        for record in turn.state.paused.values()
        for each in record.pending
        if each.id == decision.id
    )
    tool = turn.tools.get(paused.call.name)
    if tool is None and (pending.subagent or decision.kind == "approved"):
        raise ConfigError(
            f"there is no tool {paused.call.name!r} to go on with", hint="give `resume` the turn's `tools`"
        )
    if tool and decision.arguments is not None and not pending.subagent:
        try:
            tool.parse(unquoted(decision.arguments, tool.parameters))
        except ValueError as error:
            raise SessionError(
                f"the changed arguments for {tool.name} are invalid: {error}",
                hint="the call is still pending",
            ) from None
    if decision.kind == "answered" and decision.result:
        call = ToolCall(pending.call_id, pending.name, pending.arguments)
        return replace(decision, result=await cleared(turn, call, decision.result))
    return decision


async def _play(turn: Turn, opening: Opening) -> TurnResult[Any]:
    with turn.as_current(), telemetry.span("agent.turn", {"session.id": turn.session}) as span:
        record = await opening()
        try:
            await turn.record(record)
            await turn.write_system()
            answer = await _finish(turn, await turn.get(TurnLoop).run(turn))
        except BaseException as error:
            await despite_cancels([asyncio.create_task(_close(turn, error))])
            raise
        finally:
            if span and (state := turn.history.turn) and state.started.turn == record.turn:
                span.set_attributes(telemetry.usage_attributes("inspan.usage", state.usage))
                span.set_attribute("inspan.outcome", state.ended.outcome if state.ended else "open")
        return _result(turn, turn.state, answer)


async def _starting(turn: Turn, message: UserMessage, key: str | None, resumable: bool) -> TurnStarted:
    if repairs := turn.history.repairs(turn.session):
        await turn.journal.write(repairs)  # An earlier turn's, so this one's listeners are not told.
    own = message.text
    for hooks in hooks_of(turn):
        message = await hooks.on_prompt(message, turn) or message
        if not isinstance(message, UserMessage):
            raise TypeError(f"on_prompt must return a UserMessage or None, not {type(message).__name__}")
    refuse_empty(message)
    # Only a place, since a hook may have changed the words in order to keep them out of the log.
    start = -1 if own == message.text else message.text.find(own)
    typed = None if start < 0 else (start, start + len(own))
    return TurnStarted(turn.history.next_turn, message, time.time(), key, resumable, typed)


async def _finish(turn: Turn, reason: str | None) -> Any:
    """End a turn whose loop has returned. Gives its answer, if it has one."""
    await turn.record()  # What is queued counts in the closing records.
    state = turn.state
    if pending := state.pending():
        if turn.log is None and turn.parent is None:
            raise SessionError(
                f"the call of {pending[0].name} paused a turn that has no session, which cannot be resumed",
                hint="give the turn a `session`",
            )
        return await turn.record(state.pausing())
    answer = None if reason else await _answer(turn, state)
    await turn.record(*state.closing("partial" if reason else "completed", reason))
    return answer


async def _answer(turn: Turn, state: TurnState) -> Any:
    """Here and not only in the loop, so that no loop and no stored result gets past the validator."""
    if turn.output is None and turn.setup.validate is None:
        return None
    try:
        return await answer_of(turn, state)
    except ValueError as flaw:
        raise OutputError(f"the turn's answer is not valid: {flaw}") from flaw


def _result(turn: Turn, state: TurnState, answer: Any) -> TurnResult[Any]:
    typed = bool(turn.output or turn.setup.validate)
    return TurnResult(turn.session if turn.log else None, state, answer, typed=typed)


async def _close(turn: Turn, error: BaseException) -> None:
    """Store what had finished, and end the turn. If the store fails too, the next turn repairs the log."""
    try:
        async with asyncio.timeout(_CLOSING_SECONDS):
            await turn.record()
            if (state := turn.history.open_turn) and not state.resumable:
                failed = isinstance(error, Exception)
                reason = encodable(described(error)) if failed else None
                await turn.record(*state.closing("failed" if failed else "cancelled", reason, error))
    except Exception as second:
        logger.warning("the end of a turn in session %r was not stored: %s", turn.session, second)
