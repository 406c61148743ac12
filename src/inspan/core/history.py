"""Fold a session's records into its conversation and the state of its latest turn. No I/O."""

import time
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from inspan.core.errors import SessionBusyError
from inspan.core.images import illustrated, keeping
from inspan.core.messages import Message, ToolCall, ToolResult
from inspan.core.model import StopReason
from inspan.core.records import (
    Compacted,
    HistoryImported,
    ImagesOmitted,
    Notice,
    Outcome,
    Record,
    StepReplied,
    StepUsage,
    ToolEnded,
    ToolStarted,
    TurnEnded,
    TurnStarted,
)
from inspan.core.usage import NO_USAGE, TokenUsage

INTERRUPTED = "The call was interrupted while it ran. It may or may not have taken effect."
NOT_RUN = "The call was not run: the turn ended first."


class Step(Struct):
    """One reply of the model, with the results of its calls in the calls' order."""

    text: str
    tool_calls: tuple[ToolCall, ...]
    reasoning: str
    stop: StopReason
    refusal: str = ""
    usage: TokenUsage = NO_USAGE
    model: str = ""
    results: tuple[ToolResult, ...] = ()


class TurnState(Struct):
    """All that the log says of one turn, which is enough to continue it."""

    started: TurnStarted
    prompt_index: int  # Of its prompt in `History.messages`.
    steps: list[Step] = []
    usage: TokenUsage = NO_USAGE
    model_calls: int = 0  # Steps, and replies too malformed to be one.
    mistakes: int = 0  # Model calls in a row that needed correcting.
    replied: bool = False  # The model spoke last.
    prolonged: bool = False  # A hook has kept the turn going.
    running: set[str] = set()  # Ids of the latest step's calls that were started.
    answers: dict[str, ToolEnded] = {}  # Of the latest step, by call id.
    ended: TurnEnded | None = None

    def unanswered(self) -> list[ToolCall]:
        calls = self.steps[-1].tool_calls if self.steps else ()
        return [call for call in calls if call.id not in self.answers]

    def answer(self, ended: ToolEnded) -> tuple[ToolResult, ...]:
        """Take in one result. With the step's last come all of them, in the calls' order."""
        step = self.steps[-1]
        self.answers[ended.result.call_id] = ended
        if len(self.answers) != len(step.tool_calls):
            return ()
        step.results = tuple(self.answers[call.id].result for call in step.tool_calls)
        self.mistakes = self.mistakes + 1 if all(each.invalid for each in self.answers.values()) else 0
        return step.results

    def closing(self, outcome: Outcome, reason: str | None = None) -> list[Record]:
        """The records that end the turn here, with a result for every call."""
        number = self.started.turn
        results = [
            ToolResult(call.id, call.name, INTERRUPTED if call.id in self.running else NOT_RUN, is_error=True)
            for call in self.unanswered()
        ]
        ended = TurnEnded(number, outcome, self.usage, reason, time.time())
        return [*(ToolEnded(number, result) for result in results), ended]


class History:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.length = 0  # In records.
        self.last: Record | None = None
        self.messages: list[Message] = []
        self.compacted: Compacted | None = None
        self.turn: TurnState | None = None
        self.keyed: dict[str, TurnState] = {}
        self.derived: dict[str, Any] = {}  # A memory's notes. Emptied when the window does more than grow.
        for record in records:
            self.apply(record)

    @property
    def open_turn(self) -> TurnState | None:
        return self.turn if self.turn and not self.turn.ended else None

    @property
    def next_turn(self) -> int:
        return self.turn.started.turn + 1 if self.turn else 1

    def mending(self, session: str) -> list[Record]:
        """The records that end the turn which a dead process left open. Only the session's holder may ask."""
        if (left := self.open_turn) is None:
            return []
        if left.started.resumable:
            raise SessionBusyError(
                f"session {session!r} has an unfinished turn with the key {left.started.key!r}",
                hint="run that key again, or end it with `sessions.end_turn`",
            )
        return left.closing("interrupted")

    def window(self) -> list[Message]:
        """The messages, with the latest summary in place of those that it stands for."""
        if self.compacted is None:
            return list(self.messages)
        kept = [] if self.compacted.kept is None else [self.messages[self.compacted.kept]]
        return [self.compacted.summary, *kept, *self.messages[self.compacted.messages :]]

    def apply(self, record: Record) -> None:
        self.length += 1
        self.last = record
        if isinstance(record, TurnStarted):
            self.turn = TurnState(record, len(self.messages))
            if record.message.text or record.message.attachments:  # A turn that never began has neither.
                self.messages.append(record.message)
            if record.key is not None:
                self.keyed[record.key] = self.turn
        elif isinstance(record, HistoryImported):
            self.messages.extend(record.messages)
        elif self.turn:
            self._advance(self.turn, record)

    def _advance(self, turn: TurnState, record: Record) -> None:
        match record:
            case StepReplied(message=message):
                step = Step(message.text, message.tool_calls, message.reasoning, record.stop, record.refusal)
                turn.steps.append(step)
                turn.model_calls += 1
                turn.replied = True
                turn.running, turn.answers = set(), {}
                if message.text.strip() or message.tool_calls:  # Providers refuse an empty message.
                    self.messages.append(message)
            case StepUsage():
                turn.usage += record.usage
                if record.subagent is None:
                    turn.steps[-1].usage, turn.steps[-1].model = record.usage, record.model
            case ToolStarted():
                turn.running.add(record.call.id)
            case ToolEnded():
                self.messages.extend(turn.answer(record))
            case Notice():
                self.messages.append(record.message)
                turn.replied = False
                if record.cause == "hook":
                    turn.prolonged = True
                else:
                    turn.mistakes += 1
                if record.cause == "malformed":  # A call that gave no step.
                    turn.model_calls += 1
            case ImagesOmitted():
                for index in illustrated(self.messages):
                    self.messages[index] = keeping(self.messages[index])
                self.derived.clear()
            case Compacted():
                self.compacted = record
                self.derived.clear()
            case TurnEnded():
                turn.ended = record
