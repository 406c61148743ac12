"""Answer the calls of one step: check, rewrite, review, run, record."""

import asyncio
import inspect
from collections.abc import Sequence
from itertools import groupby
from typing import Any, Literal
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace

from inspan.core import telemetry
from inspan.core.cancels import cancels, forget_task_groups_cancel, with_grace
from inspan.core.conversation.messages import ToolCall, ToolResult
from inspan.core.conversation.pending import PendingCall
from inspan.core.conversation.records import ToolEnded, ToolPaused, ToolStarted
from inspan.core.conversation.state import INTERRUPTED
from inspan.core.errors import ToolError
from inspan.core.tools.approval import needs_approval
from inspan.core.tools.results import described, failure, result_of, type_names
from inspan.core.tools.shapes import unquoted
from inspan.core.tools.tool import Tool
from inspan.core.turn.answer import validated
from inspan.core.turn.decisions import denial
from inspan.core.turn.delegation import CallSubagents, SubagentPaused, current_subagents, is_pause
from inspan.core.turn.hooks import Allow, Approver, Ask, Deny, Hooks, Pause, hooks_of
from inspan.core.turn.running import Turn, logger
from inspan.errors import nearest

NOBODY_TO_ASK = "The call was denied: it needs approval, and there is nobody to ask."
WITHHELD = "The call ran to its end, but the turn stopped before its result was cleared. Do not repeat it."

_asking: WeakKeyDictionary[Turn, asyncio.Lock] = WeakKeyDictionary()


def offered_tools(turn: Turn) -> list[Tool]:
    return [tool for tool in turn.tools.values() if tool.when is None or tool.when(turn)]


async def answer_calls(turn: Turn, calls: Sequence[ToolCall]) -> None:
    """Give each call its result, or leave it waiting."""

    def runs_alone(call: ToolCall) -> bool:
        return call.name in turn.tools and turn.tools[call.name].sequential

    held = False  # A call waits, so those that must run after it are only reviewed.
    for alone, group in groupby(calls, runs_alone):
        for batch in ([call] for call in group) if alone else [list(group)]:
            if len(batch) == 1:
                await _answer(turn, batch[0], held)
            else:
                await _answer_together(turn, batch, held)
            held = held or any(call.id not in turn.state.answers for call in batch)


async def _answer_together(turn: Turn, calls: Sequence[ToolCall], held: bool) -> None:
    try:
        async with asyncio.TaskGroup() as tasks:
            for call in calls:
                tasks.create_task(_answer(turn, call, held))
    except ExceptionGroup as errors:  # Of a hook or the store: a tool's own is a result.
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


async def _answer(turn: Turn, call: ToolCall, held: bool) -> None:
    state, tool = turn.state, turn.tools.get(call.name)
    paused, decision = state.paused.get(call.id), state.decision(call.id)
    if paused and not any(each.id in state.decisions for each in paused.pending):
        return None
    if decision and decision.result:
        return await turn.record(_ended(turn, tool, decision.result))
    if call.id in state.running and not _may_run_again(turn, tool, call):
        return await turn.record(ToolEnded(turn.number, failure(call, INTERRUPTED)))
    if tool is None or (tool.when and not tool.when(turn)):
        hint = nearest(call.name, [each.name for each in offered_tools(turn)]) or "no tools are available"
        return await _correct(turn, call, f"There is no tool named {call.name!r}: {hint}")
    if call.truncated:
        return await _correct(turn, call, "The reply was cut before this call ended, so it was not run.")
    if call.malformed is not None:
        return await _correct(turn, call, f"The arguments are not a JSON object: {call.malformed[:200]}")

    # Giving the typed answer is not an action, so hooks have no say in it.
    hooks = () if turn.is_answer(tool) else hooks_of(turn)
    changed = decision.arguments if decision else None
    if paused and changed is None:
        call = paused.call  # As it was shown, and so already rewritten.
    else:
        call = await _rewritten(turn, tool, call, call.arguments if changed is None else changed, hooks)
    try:
        parsed = tool.parse(call.arguments)
        if turn.is_answer(tool):
            await validated(turn, parsed, len(state.steps), call.id)
    except ValueError as error:
        return await _correct(turn, call, f"Invalid arguments for {call.name}: {error}")

    is_under_way = paused and not decision  # It was cleared before its subagents paused.
    if (hooks or tool.needs_approval) and not is_under_way:
        match await _review(turn, tool, call, parsed, hooks):
            case Deny(text):
                return await turn.record(ToolEnded(turn.number, failure(call, text)))
            case Ask(question):
                return await turn.record(_pausing(turn, call, "approval", question))
    return None if held else await _execute(turn, tool, call, parsed, hooks)


def _may_run_again(turn: Turn, tool: Tool | None, call: ToolCall) -> bool:
    """Whether a call that was in flight when its turn stopped is safe to start again."""
    if tool and tool.repeatable:
        return True
    # After a pause it has been run again anyway, and it has not got past its subagents.
    waits = any(each.outcome in (None, "paused") for each in turn.state.delegations(call.id))
    return waits and call.id in turn.state.paused and turn.state.decision(call.id) is None


async def _rewritten(
    turn: Turn, tool: Tool, call: ToolCall, arguments: dict[str, Any], hooks: Sequence[Hooks]
) -> ToolCall:
    # Before the hooks, so that a guard judges the list that the tool will get, and not its text.
    if (arguments := unquoted(arguments, tool.parameters)) is not call.arguments:
        call = replace(call, arguments=arguments)
    for hook in hooks:
        if (others := await hook.rewrite_call(call, turn)) is not None:
            call = replace(call, arguments=others)
    return call


async def _review(
    turn: Turn, tool: Tool, call: ToolCall, parsed: object, hooks: Sequence[Hooks]
) -> Deny | Ask | None:
    """`Deny` with what the model reads, `Ask` with a question that is left for later, or None to run it."""
    questions, allowed = [], False
    for hook in hooks:
        match await hook.review_call(call, turn):
            case Deny(reason):
                return Deny(f"The call was denied: {reason}" if reason else "The call was denied.")
            case Ask(reason):
                questions.append(reason)
            case Allow():
                allowed = True
            case None:
                pass
            case other:
                raise TypeError(f"review_call must return Allow, Ask, Deny or None, not {other!r}")
    question = "\n".join(filter(None, questions))
    if turn.state.decision(call.id):  # Approved, which does not cover a question that nobody was shown.
        is_unseen = question and not turn.state.paused[call.id].pending[0].reason
        return Ask(question) if is_unseen else None
    if not questions:
        if allowed:
            return None
        if not await needs_approval(tool.needs_approval, tool.parameters, call, parsed, turn):
            return None
    if (approve := turn.services.find(Approver)) is None:
        # An approver that was given to the turn alone is gone after a resume, but someone does answer.
        return Ask(question) if turn.root.state.decisions else Deny(f"{NOBODY_TO_ASK} {question}".strip())
    async with _asking.setdefault(turn.root, asyncio.Lock()):  # Subagents share their person.
        asked = approve(call, question)
        if not inspect.isawaitable(asked):
            raise TypeError("an Approver must be `async def`")
        answer = await asked
    if isinstance(answer, Pause):
        return Ask(question)
    return None if answer is True else Deny(denial(answer, question))  # "no" is truthy.


def _pausing(
    turn: Turn, call: ToolCall, needs: Literal["approval", "result"], reason: str = ""
) -> ToolPaused:
    # Providers repeat ids, and an answer that is sent twice must not approve a later call.
    id = f"{call.id}.{turn.session[-12:]}" if turn.parent else call.id
    if turn.history.may_have_used("call", id):
        id = f"{id}.{turn.history.length}"
    pending = PendingCall(id, call.name, call.arguments, call_id=call.id, needs=needs, reason=reason)
    return ToolPaused(turn.number, call, (pending,), turn.kept_settings())


async def _execute(turn: Turn, tool: Tool, call: ToolCall, parsed: object, hooks: Sequence[Hooks]) -> None:
    await turn.record(ToolStarted(turn.number, call))
    before = cancels()
    subagents = CallSubagents(turn, call.id)
    entered = current_subagents.set(subagents)
    try:
        result = await _run(tool, call, parsed, before)
    finally:
        current_subagents.reset(entered)

    if subagents.paused:
        await turn.record(ToolPaused(turn.number, call, subagents.pending(), turn.kept_settings()))
    elif result is None:
        await turn.record(_pausing(turn, call, "result"))
    else:
        decision = turn.state.decision(call.id)
        if decision and decision.arguments is not None and not tool.ends_turn:  # An answer takes no note.
            changed = msgspec.json.encode(decision.arguments).decode()
            result = replace(result, text=f"{result.text}\n[The user changed the arguments to {changed}.]")
        if hooks:
            try:
                result = await with_grace(asyncio.create_task(cleared(turn, call, result)), before)
            except BaseException:  # A hook may be there to redact it, so the result is not stored as it came.
                turn.journal.queued.append(ToolEnded(turn.number, failure(call, WITHHELD)))
                raise
        await turn.record(_ended(turn, tool, result))
    if cancels() > before:  # The tool caught or outlasted a cancel that was meant for the turn.
        raise asyncio.CancelledError


def _ended(turn: Turn, tool: Tool | None, result: ToolResult) -> ToolEnded:
    return ToolEnded(turn.number, result, final=bool(tool and tool.ends_turn and not result.is_error))


async def cleared(turn: Turn, call: ToolCall, result: ToolResult) -> ToolResult:
    """The result as the `after_call` hooks leave it."""
    for hook in hooks_of(turn):
        if (other := await hook.after_call(call, result, turn)) is not None:
            result = result_of(call, other)
    return result


async def _correct(turn: Turn, call: ToolCall, problem: str) -> None:
    await turn.record(ToolEnded(turn.number, failure(call, problem), invalid=True))


async def _run(tool: Tool, call: ToolCall, parsed: object, before: int) -> ToolResult | None:
    """None if the tool, or a subagent of it, paused."""
    with telemetry.span("engine.tool") as span:
        try:
            value = await tool.run(parsed)
            if isinstance(value, Pause):
                return None
            result = result_of(call, value)
        except ToolError as error:
            result = failure(call, str(error))
        except (Exception, SystemExit, asyncio.CancelledError, SubagentPaused, BaseExceptionGroup) as error:
            if isinstance(error, BaseExceptionGroup):
                forget_task_groups_cancel(before)
            if is_pause(error):
                return None
            if isinstance(error, asyncio.CancelledError) and cancels() > before:
                raise
            logger.warning("tool %s failed: %s", call.name, described(error), exc_info=True)
            if span:
                telemetry.record_error(span, error, reveal=True)
            result = failure(call, type_names(error))
        if span:
            span.set_attributes(
                {
                    "gen_ai.tool.name": call.name,
                    "gen_ai.tool.call.id": call.id,
                    "gen_ai.tool.call.arguments": telemetry.content(str(call.arguments)),
                    "gen_ai.tool.call.result": telemetry.content(result.text),
                    "engine.tool.is_error": result.is_error,
                }
            )
    return result
