"""Where a submitted prompt waits until its turn has ended: in the session store, under an id of its own."""

from contextlib import suppress
from hashlib import sha256

from inspan.core import ConfigError, HistoryImported, SessionConflictError, SessionLog, UserMessage
from inspan.sessions.in_memory import MemoryLog


class Inbox:
    def __init__(self, log: SessionLog) -> None:
        if isinstance(log, MemoryLog):
            raise ConfigError(
                "durable turns need sessions that outlive the process, and these are kept in memory",
                hint="add PostgresSessions(...) to the agent, or SqliteSessions() on one machine",
            )
        self._log = log

    async def put(self, session: str, key: str, message: UserMessage) -> None:
        with suppress(SessionConflictError):  # The key was submitted before, and its first prompt stands.
            await self._log.append(_id(session, key), 0, [HistoryImported(0, (message,))])

    async def get(self, session: str, key: str) -> UserMessage | None:
        match await self._log.read(_id(session, key)):
            case [HistoryImported(messages=[UserMessage() as message])]:
                return message
        return None

    async def remove(self, session: str, key: str) -> None:
        await self._log.delete(_id(session, key))


def _id(session: str, key: str) -> str:
    return "inspan-inbox/" + sha256(f"{session}\0{key}".encode()).hexdigest()
