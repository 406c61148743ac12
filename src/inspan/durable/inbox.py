"""Where a submitted prompt waits until its turn has ended: in the session store, under an id of its own.

That id is its session's, a tab and a digest. No session's id has a tab, so the two never clash.
"""

from contextlib import suppress
from hashlib import sha256

from msgspec import Struct

from inspan.core import (
    ConfigError,
    HistoryImported,
    Record,
    SessionConflictError,
    SessionLog,
    TurnResumed,
    UserMessage,
)
from inspan.core.conversation.pending import NO_SETTINGS, Decision, KeptSettings
from inspan.sessions.in_memory import MemoryLog


class Submission(Struct, frozen=True):
    """A prompt, or else the decisions that resume a paused turn."""

    message: UserMessage | None
    decisions: tuple[Decision, ...] = ()
    settings: KeptSettings = NO_SETTINGS


class Inbox:
    def __init__(self, log: SessionLog, queue: str) -> None:
        if isinstance(log, MemoryLog):
            raise ConfigError(
                "durable turns need sessions that outlive the process, and these are kept in memory",
                hint="add PostgresSessions(...) to the agent, or SqliteSessions() on one machine",
            )
        self._log = log
        self._queue = queue

    async def put(self, session: str, key: str, submission: Submission) -> None:
        records: list[Record] = [HistoryImported(0, (submission.message,))] if submission.message else []
        if submission.decisions or submission.settings != NO_SETTINGS:
            records.append(TurnResumed(0, decisions=submission.decisions, settings=submission.settings))
        with suppress(SessionConflictError):  # The key was submitted before, and the first one stands.
            await self._log.append(self._id(session, key), 0, records)

    async def get(self, session: str, key: str) -> Submission | None:
        submission = None
        for record in await self._log.read(self._id(session, key)):
            match record:
                case HistoryImported(messages=[UserMessage() as message]):
                    submission = Submission(message)
                case TurnResumed(settings=KeptSettings() as settings):
                    prompt = submission.message if submission else None
                    submission = Submission(prompt, record.decisions, settings)
        return submission

    async def remove(self, session: str, key: str) -> None:
        await self._log.delete(self._id(session, key))

    def _id(self, session: str, key: str) -> str:
        return f"{session}\t" + sha256(f"{self._queue}\0{key}".encode()).hexdigest()
