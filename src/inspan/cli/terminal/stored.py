"""Stored sessions: which there are, in which folder, and how one is made shorter."""

import os
from collections.abc import Container
from datetime import datetime
from hashlib import sha256
from pathlib import Path

from msgspec import Struct

from inspan.cli.output import one_line, safe
from inspan.core import (
    Agent,
    Compacted,
    History,
    LanguageModel,
    SessionError,
    SessionInfo,
    Sessions,
    UserMessage,
    UtilityLlm,
)
from inspan.core.conversation.log import Journal, holding, subagent_prefix
from inspan.errors import nearest
from inspan.home import inspan_home
from inspan.sessions import SqliteSessions
from inspan.sessions.sqlite_log import SqliteLog

_PIECE = 300_000  # Characters that are summarised at once. A model that overflows is given fewer.


class Listed(Struct):
    id: str
    updated: datetime
    turns: int
    prompt: str


async def latest(limit: int | None) -> tuple[list[Listed], int]:
    """The latest conversations, subagents' aside, and how many more there are."""
    async with Agent.define([SqliteSessions()]) as agent:
        every = {info.id: info for info in await agent.sessions.list()}
        own = [info for info in every.values() if not _is_subagent(info.id, every)]
        listed = [await described(info, agent.sessions) for info in own[:limit]]
        return listed, len(own) - len(listed)


async def described(info: SessionInfo, sessions: Sessions) -> Listed:
    log = sessions.log
    # Only an imported history comes before the first turn, and every record has its turn's number.
    opening = await (log.read(info.id, limit=2) if isinstance(log, SqliteLog) else log.read(info.id))
    prompt = next((each.message.text for each in opening if each.type == "turn.started"), "")
    turns = max((each.turn for each in await log.read(info.id, info.length - 1)), default=0)
    updated = datetime.fromtimestamp(round(info.updated_at)).astimezone()
    return Listed(info.id, updated, turns, prompt.strip().partition("\n")[0])


def rows_of(listed: list[Listed]) -> list[tuple[str, ...]]:
    rows = [
        (each.id, f"{each.updated:%Y-%m-%d %H:%M}", str(each.turns), one_line(safe(each.prompt), 42))
        for each in listed
    ]
    return [("session", "updated", "turns", "first prompt"), *rows]


def note_folder(folder: Path, session: str) -> None:
    """A session's log does not say where it was held, so an empty file does."""
    (place := _folders() / _digest(folder)).mkdir(parents=True, exist_ok=True)
    (place / _digest(session)).touch()


async def held_in(folder: Path, sessions: Sessions) -> list[SessionInfo]:
    """The sessions that have had a turn in this folder, latest first."""
    noted = {path.name for path in (_folders() / _digest(folder)).glob("*")}
    return [info for info in await sessions.list() if _digest(info.id) in noted]


def _folders() -> Path:
    return inspan_home() / "session-folders" / "v1"


def _digest(name: str | Path) -> str:
    return sha256(os.fsencode(name)).hexdigest()[:24]


async def compact(agent: Agent, session: str) -> int:
    """Let a summary stand for the whole conversation. Returns for how many messages it does."""
    from inspan.memory.budget import SUMMARY_HEADING
    from inspan.memory.summaries import summarise

    log = agent.sessions.log
    async with holding(log, session):
        history = History(await log.read(session))
        journal = Journal(log, session, history)
        await journal.write(history.repairs(session))
        messages = len(history.messages)
        earlier = history.compacted.messages if history.compacted else 0
        if history.turn is None or messages == earlier:
            return 0
        model = agent.get(UtilityLlm) if agent.has(UtilityLlm) else agent.get(LanguageModel)
        summary = UserMessage(SUMMARY_HEADING + await summarise(model, history.window(), _PIECE, session))
        await journal.write([Compacted(history.turn.started.turn, summary, messages)])
    return messages - earlier


def _is_subagent(session: str, known: Container[str]) -> bool:
    parent = session.rpartition("/")[0]
    return parent in known and session.startswith(subagent_prefix(parent))


async def check_stored(session: str, sessions: Sessions) -> None:
    known = [info.id for info in await sessions.list()]
    if session not in known:
        raise SessionError(f"there is no session {session!r}", hint=nearest(session, known))


async def delete(session: str) -> None:
    async with Agent.define([SqliteSessions()]) as agent:
        await check_stored(session, agent.sessions)
        await agent.sessions.delete(session)
    for note in _folders().glob(f"*/{_digest(session)}"):
        note.unlink(missing_ok=True)
