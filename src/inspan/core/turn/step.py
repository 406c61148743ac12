"""One step of a turn: ask the model, let the guards see its reply, and record it."""

from collections.abc import Sequence

from msgspec.structs import replace

from inspan.core import telemetry
from inspan.core.conversation.images import illustrated, within_limits
from inspan.core.conversation.messages import AssistantMessage
from inspan.core.conversation.records import ImagesOmitted, StepReplied, StepUsage
from inspan.core.errors import ContextOverflowError, ImageRefusedError
from inspan.core.model import Delta, LanguageModel, ModelReply, ModelRequest, Withdrawn
from inspan.core.turn.calls import offered_tools
from inspan.core.turn.hooks import Deny, Hooks, hooks_of
from inspan.core.turn.running import Memory, Turn

FINAL_STOPS = ("refusal", "unfinished")  # They end the turn, and no call of that reply runs.


async def take_step(turn: Turn) -> None:
    guards = list(filter(_reviews_replies, hooks_of(turn)))
    held: list[Delta] = []  # Nobody sees a reply before its guards have.
    with telemetry.span("engine.turn") as span:
        reply = await _ask(turn, held if guards else None)
        if span:
            span.set_attributes(telemetry.gen_ai_attributes(reply.usage))
            span.set_attributes({"engine.step": turn.state.model_calls + 1, "llm.model": reply.model})
    number = turn.number
    replied = StepReplied(number, _answerable(reply, turn), reply.stop, reply.refusal)
    usage = StepUsage(number, reply.usage, reply.model)
    if guards:
        try:
            verdict = await _verdict(turn, replied.message, guards)
        except BaseException:  # The reply is not cleared for the log, but it was paid for.
            turn.journal.queued.append(replace(usage, discarded=True))
            raise
        if verdict:
            replied = StepReplied(number, AssistantMessage(), "refusal", verdict.reason, withheld=True)
        else:
            for delta in _standing(held):
                turn.publish(delta)
    await turn.record(replied, usage)


async def _ask(turn: Turn, held: list[Delta] | None) -> ModelReply:
    """One reply. A request that is too long, or is refused over an image, is fixed and sent once more."""
    memory, model = turn.get(Memory), turn.get(LanguageModel)
    compacted = omitted = False
    while True:
        request = ModelRequest(
            messages=within_limits(await memory.recall(turn)),
            system=turn.system,
            tools=[tool.spec for tool in offered_tools(turn)],
            session_id=turn.session,
            options=turn.options,
            model=turn.model,
            output_schema=turn.output.schema if turn.output else None,
            tools_called=any(step.tool_calls for step in turn.state.steps),
        )
        for hooks in hooks_of(turn):
            request = await hooks.rewrite_request(request, turn) or request
        turn.last_delta = None
        try:
            try:
                return await model.generate(request, turn.publish if held is None else held.append)
            except BaseException as error:
                if held:
                    held.clear()
                elif turn.last_delta and not isinstance(turn.last_delta, Withdrawn):
                    turn.publish(Withdrawn(str(error) or "cancelled"))
                raise
        except ContextOverflowError:
            if compacted or not await memory.compact(turn):
                raise
            compacted = True
        except ImageRefusedError:
            if omitted or not illustrated(request.messages):
                raise
            await turn.record(ImagesOmitted(turn.number))
            omitted = True


def _answerable(reply: ModelReply, turn: Turn) -> AssistantMessage:
    """The message with an id of its own on each call, and no runnable call if the model was stopped."""
    calls = {}
    for index, call in enumerate(reply.message.tool_calls):
        if not call.id or call.id in calls:
            call = replace(call, id=f"call_{turn.number}_{turn.state.model_calls}_{index}")
        calls[call.id] = replace(call, truncated=True) if reply.stop in FINAL_STOPS else call
    fixed = tuple(calls.values())
    return reply.message if fixed == reply.message.tool_calls else replace(reply.message, tool_calls=fixed)


def _reviews_replies(hooks: Hooks) -> bool:
    return getattr(hooks.review_reply, "__func__", None) is not Hooks.review_reply


async def _verdict(turn: Turn, message: AssistantMessage, guards: Sequence[Hooks]) -> Deny | None:
    for guard in guards:
        if (verdict := await guard.review_reply(message, turn)) is not None:
            if not isinstance(verdict, Deny):
                raise TypeError(f"review_reply must return Deny or None, not {type(verdict).__name__}")
            return verdict
    return None


def _standing(deltas: list[Delta]) -> list[Delta]:
    """Those of the last attempt. No guard has seen the others."""
    withdrawals = [index for index, delta in enumerate(deltas) if isinstance(delta, Withdrawn)]
    return deltas[withdrawals[-1] + 1 :] if withdrawals else deltas
