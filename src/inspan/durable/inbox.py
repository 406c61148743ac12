"""Where a submitted prompt waits until its turn has ended: in the session store, under an id of its own.

That id is its session's, a tab and a digest. No session's id has a tab, so the two never clash.
"""

from contextlib import suppress
from hashlib import sha256

from inspan.core import ConfigError, HistoryImported, SessionConflictError, SessionLog, UserMessage
from inspan.sessions.in_memory import MemoryLog


class Inbox:
    def __init__(self, log: SessionLog, queue: str) -> None:
        if isinstance(log, MemoryLog):
            raise ConfigError(
                "durable turns need sessions that outlive the process, and these are kept in memory",
                hint="add PostgresSessions(...) to the agent, or SqliteSessions() on one machine",
            )
        self._log = log
        self._queue = queue

    async def put(self, session: str, key: str, message: UserMessage) -> None:
        with suppress(SessionConflictError):  # The key was submitted before, and its first prompt stands.
            await self._log.append(self._id(session, key), 0, [HistoryImported(0, (message,))])

    async def get(self, session: str, key: str) -> UserMessage | None:
        match await self._log.read(self._id(session, key)):
            case [HistoryImported(messages=[UserMessage() as message])]:
                return message
        return None

    async def remove(self, session: str, key: str) -> None:
        await self._log.delete(self._id(session, key))

    def _id(self, session: str, key: str) -> str:
        return f"{session}\t" + sha256(f"{self._queue}\0{key}".encode()).hexdigest()
