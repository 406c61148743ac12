"""The default loop: answer calls, decide, ask. Its only state is the log, so it can pick up anywhere."""

from typing import Annotated

from msgspec import Meta

from inspan.core import telemetry
from inspan.core.conversation.messages import UserMessage
from inspan.core.conversation.records import Notice
from inspan.core.conversation.state import Step
from inspan.core.errors import MalformedReplyError, OutputError
from inspan.core.graph.plugin import Plugin, provides
from inspan.core.model import TextDelta
from inspan.core.turn.answer import answer_of
from inspan.core.turn.calls import answer_calls
from inspan.core.turn.hooks import hooks_of
from inspan.core.turn.running import Turn, TurnLoop
from inspan.core.turn.step import FINAL_STOPS, take_step


class Loop(Plugin):
    """The default `TurnLoop`: ask the model, run its calls, and repeat until it answers.

    Attributes:
        max_steps: The most model calls in a turn.
        max_tokens: The most tokens in a turn, checked before each call.
        max_corrections: The most mistaken steps in a row.
    """

    max_steps: Annotated[int, Meta(ge=1)] = 40
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    max_corrections: Annotated[int, Meta(ge=0)] = 5

    @provides
    def loop(self) -> TurnLoop:
        """Offers itself as the agent's loop."""
        return self

    async def run(self, turn: Turn) -> str | None:
        """None when the turn is complete; else the reason why it stopped."""
        with telemetry.span("engine.run") as span:
            try:
                return await self._run(turn)
            finally:
                if span:
                    span.set_attributes(telemetry.usage_attributes("engine.usage", turn.state.usage))

    async def _run(self, turn: Turn) -> str | None:
        state = turn.state
        while True:
            if calls := state.unanswered():
                await answer_calls(turn, calls)
                if state.unanswered():
                    return "paused"
            if state.replied:
                if reason := _cut_short(state.steps[-1]):
                    return reason
                if _is_an_answer(state.steps[-1], turn):
                    notice = await _correction(turn) or await _reason_to_go_on(turn)
                    if notice is None:
                        if answer := state.steps[-1].final_text:  # No model streamed it.
                            turn.publish(TextDelta(answer))
                        return None
                    await turn.record(notice)
                self._check_patience(turn)
            if limit := self._limit(turn):
                return limit
            try:
                await take_step(turn)
            except MalformedReplyError as error:
                if state.mistakes >= self.max_corrections:
                    raise
                text = f"Your last reply could not be read ({error.message[:500]}). Try again."
                await turn.record(Notice(turn.number, "malformed", UserMessage(text)))

    def _limit(self, turn: Turn) -> str | None:
        if turn.state.model_calls >= self.max_steps:
            return "max_steps"
        if self.max_tokens is not None and turn.state.usage.total_tokens >= self.max_tokens:
            return "max_tokens"
        return "max_corrections" if turn.state.mistakes > self.max_corrections else None

    def _check_patience(self, turn: Turn) -> None:
        if (turn.output or turn.setup.validate) and turn.state.mistakes > self.max_corrections:
            last = turn.state.messages[-1].text
            raise OutputError(f"the model gave no valid output in {turn.state.mistakes} tries: {last}")


def _cut_short(step: Step) -> str | None:
    """Why the turn cannot go on from this step, if it cannot."""
    if step.withheld:
        return "withheld"
    if step.stop in FINAL_STOPS or (step.stop == "length" and not step.tool_calls):
        return step.stop
    return None


def _is_an_answer(step: Step, turn: Turn) -> bool:
    """Whether the step means to end the turn, validly or not."""
    if not step.tool_calls or step.final_text is not None:
        return True
    return bool(turn.output and turn.output.answers(step))


async def _correction(turn: Turn) -> Notice | None:
    """What to tell the model, if its last step is no valid answer."""
    try:
        await answer_of(turn, turn.state)
    except ValueError as flaw:
        how = turn.output.how if turn.output else "again"
        return Notice(
            turn.number,
            "output",
            UserMessage(f"That is not a valid answer ({flaw}). Give your answer {how}."),
        )
    return None


async def _reason_to_go_on(turn: Turn) -> Notice | None:
    reasons = []
    for hooks in hooks_of(turn):
        if (reason := await hooks.on_stop(turn)) and (hooks.insistent or not turn.state.prolonged):
            reasons.append(reason)
    if not reasons:
        return None
    return Notice(turn.number, "hook", UserMessage("\n\n".join(reasons)))
