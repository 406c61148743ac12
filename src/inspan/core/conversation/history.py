"""Fold a session's records into its conversation and the state of its latest turn. No I/O."""

from collections.abc import Iterable
from typing import Any, Literal
from zlib import crc32

from msgspec.structs import replace

from inspan.core.conversation.images import illustrated, keeping
from inspan.core.conversation.messages import Message, ToolResult, UserMessage, without_state
from inspan.core.conversation.records import (
    Bookmark,
    Compacted,
    HistoryImported,
    ImagesOmitted,
    Notice,
    Record,
    StepReplied,
    StepUsage,
    SubagentStarted,
    ToolEnded,
    ToolPaused,
    ToolStarted,
    TurnEnded,
    TurnResumed,
    TurnStarted,
    refusal_in,
)
from inspan.core.conversation.state import Delegation, Step, TurnState
from inspan.core.errors import SessionBusyError

REFUSED = "The call ran, but the provider refused the request that held its result, so that is left out."
BEGINNING = Bookmark()


def _checksum(kind: str, name: str) -> bytes:
    return crc32(f"{kind} {name}".encode(errors="replace")).to_bytes(4)


class History:
    """A session's records, folded.

    Attributes:
        messages: The conversation from `start` on. `window` gives what a model may be sent of it.
        start: How many `records` and `messages` of the session come before the first that was read.
        turn: The state of the latest turn.
        length: How many records the log has.
    """

    def __init__(self, records: Iterable[Record] = (), start: Bookmark = BEGINNING) -> None:
        self.start = start
        self.bookmark = start  # Where the next turn may start reading.
        self.length = start.records  # In records.
        self.last: Record | None = None
        self.messages: list[Message] = []
        self.compacted: Compacted | None = None  # With indexes into `messages`.
        self.turn: TurnState | None = None
        self.keyed: dict[str, TurnState] = {}
        self.derived: dict[str, Any] = {}  # A memory's notes. Emptied when the window does more than grow.
        self.refused: dict[int, Message | None] = {}  # By index: what is sent in a refused message's place.
        self._accepted = 0  # How many of the messages a model has replied to.
        self._last_refusal: str | None = None
        self._turn_starts: list[Bookmark] = []
        self._stored_bookmark = BEGINNING
        self._names = bytearray()
        for record in records:
            self.apply(record)

    @property
    def open_turn(self) -> TurnState | None:
        """The latest turn, unless it has ended."""
        return self.turn if self.turn and not self.turn.ended else None

    @property
    def next_turn(self) -> int:
        """The number that a new turn gets."""
        return self.turn.started.turn + 1 if self.turn else 1

    def may_have_used(self, kind: Literal["key", "call"], name: str) -> bool:
        """Whether a key or a pending call has had this name, before `start` too. Rarely, a wrong yes."""
        return _checksum(kind, name) in self._names

    def may_have_skipped(self, key: str | None) -> bool:
        """Whether the turn with this key may lie before `start`."""
        if key is None or key in self.keyed:
            return False
        return self.start.records > 0 and self.may_have_used("key", key)

    def bookmarked(self, record: Record) -> Record:
        """The record as it is stored next. A turn's end says where the next turn may start reading."""
        if not (self.bookmark.records and isinstance(record, TurnEnded)):
            return record
        has_moved = self.bookmark.records != self._stored_bookmark.records
        return replace(
            record, bookmark=replace(self.bookmark, names=bytes(self._names) if has_moved else None)
        )

    def repairs(self, session: str) -> list[Record]:
        """The records that let a new turn start. Only the session's holder may ask.

        They end the turn that a dead process left open, or decline the calls of a paused one.
        """
        left = self.turn
        if left is None or (left.ended and left.ended.outcome != "paused"):
            return []
        if left.ended:
            return left.closing("cancelled", "a new prompt declined its pending calls")
        if left.resumable:
            raise SessionBusyError(
                f"session {session!r} has an unfinished turn with the key {left.key!r}",
                hint="run that key again, or end it with `sessions.end_turn`",
            )
        return left.closing("interrupted")

    def window(self, end: int | None = None) -> list[Message]:
        """What a model may be sent of the messages before index `end`.

        The latest summary takes the place of those that it stands for, and refused ones are left out.
        """
        compacted = self.compacted
        if compacted is None and not self.refused:
            return self.messages[:end]
        sent: list[Message | None] = [*self.messages]
        for index, note in self.refused.items():
            sent[index] = note
        if compacted is None:
            return list(filter(None, sent[:end]))
        kept = None if compacted.kept is None else sent[compacted.kept]
        return list(filter(None, [compacted.summary, kept, *sent[compacted.messages : end]]))

    def apply(self, record: Record) -> None:
        """Take in the log's next record."""
        self.length += 1
        self.last = record
        if type(record) is TurnStarted:  # `isinstance` takes several times as long to say no to a Struct.
            self._turn_starts.append(Bookmark(self.length - 1, self.start.messages + len(self.messages)))
            self.turn = TurnState(record, len(self.messages), record.key, record.resumable)
            if record.message.text or record.message.attachments:  # A turn that never began has neither.
                self._add(self.turn, record.message)
            self._note_key(record.key, self.turn)
        elif type(record) is HistoryImported:
            self.messages.extend(record.messages)
            self._accepted = len(self.messages)
        elif self.turn:
            self._advance(self.turn, record)

    def _advance(self, turn: TurnState, record: Record) -> None:
        match record:
            case StepReplied():
                message = record.message
                step = Step(message.text, message.tool_calls, message.reasoning, record.stop, record.refusal)
                step.withheld, step.citations = record.withheld, message.citations
                turn.steps.append(step)
                turn.model_calls += 1
                turn.replied = True
                self._accepted = len(self.messages)
                if message.refused_state:
                    self.messages[:] = without_state(self.messages, message.refused_state)
                    self.derived.clear()
                turn.running, turn.paused, turn.answers, turn.subagents = set(), {}, {}, {}
                if message.text.strip() or message.tool_calls:  # Providers refuse an empty message.
                    self._add(turn, message)
            case StepUsage():
                turn.usage += record.usage
                if record.subagent is None:
                    if not record.discarded:
                        turn.steps[-1].usage, turn.steps[-1].model = record.usage, record.model
                elif delegation := turn.subagents.get(record.subagent):
                    delegation.usage += record.usage
                    delegation.outcome = record.outcome
            case TurnEnded():
                turn.ended = record
                if bookmark := record.bookmark:
                    self._stored_bookmark = bookmark
                    self._names = bytearray(bookmark.names) if bookmark.names else self._names
                if refusal := refusal_in(record):
                    self._set_aside(turn, record.reason, too_long=refusal == "size")
            case ToolStarted():
                turn.running.add(record.call.id)
            case ToolEnded():
                self._add(turn, *turn.answer(record))
            case ToolPaused():
                turn.running.discard(record.call.id)
                turn.paused[record.call.id] = record
                turn.settings = record.settings
                self._names += b"".join(_checksum("call", each.id) for each in record.pending)
            case TurnResumed():
                turn.resume(record)
                self._note_key(record.key, turn)
            case SubagentStarted():
                turn.subagents[record.subagent] = Delegation(record)
            case Notice():
                self._add(turn, record.message)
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
                self._compact(record)

    def _compact(self, record: Compacted) -> None:
        oldest = record.messages if record.kept is None else min(record.kept, record.messages)
        self.bookmark = next(
            (each for each in reversed(self._turn_starts) if each.messages <= oldest), self.start
        )
        skipped = self.start.messages
        kept = None if record.kept is None else record.kept - skipped
        self.compacted = replace(record, messages=record.messages - skipped, kept=kept)
        self.derived.clear()

    def _note_key(self, key: str | None, turn: TurnState) -> None:
        if key is not None:
            self.keyed[key] = turn
            self._names += _checksum("key", key)

    def _add(self, turn: TurnState, *messages: Message) -> None:
        self.messages += messages
        turn.messages += messages

    def _set_aside(self, turn: TurnState, reason: str | None, too_long: bool) -> None:
        """Stop sending what was new in a refused request, which would get every later one refused too."""
        # An earlier turn's results are suspect only once leaving out a prompt has not helped.
        again = any(index >= self._accepted for index in self.refused)
        # The same refusal without them shows that it was not about them, so they are sent again.
        cleared = [
            index
            for index, note in self.refused.items()
            if note and index >= self._accepted and reason == self._last_refusal
        ]
        self._last_refusal = reason
        for index, message in enumerate(self.messages[self._accepted :], self._accepted):
            if isinstance(message, UserMessage):
                self.refused[index] = None
            # Results that are merely too long are summarised in the next turn.
            elif isinstance(message, ToolResult) and not too_long and (again or index > turn.prompt_index):
                self.refused[index] = ToolResult(message.call_id, message.name, REFUSED, is_error=True)
        for index in cleared:
            del self.refused[index]
        self.derived.clear()
