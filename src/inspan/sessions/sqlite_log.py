"""A `SessionLog` on SQLite that several processes can share."""

import asyncio
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

from filelock import FileLock

from inspan.core import (
    HistoryImported,
    Record,
    SessionError,
    SessionInfo,
    ToolStarted,
    TurnEnded,
    decode_record,
    encode_record,
)
from inspan.core.conversation.log import SessionLocks, conflict
from inspan.sessions.lock_file import try_lock, unlock

T = TypeVar("T")

_VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE sessions (id TEXT PRIMARY KEY, length INTEGER NOT NULL, updated_at REAL NOT NULL);
CREATE TABLE records (
    session TEXT NOT NULL, position INTEGER NOT NULL, body BLOB NOT NULL, PRIMARY KEY (session, position)
);
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_BUSY_SECONDS = 30
_POLL_SECONDS = 0.02


class SqliteLog:
    """One thread owns the connection, so the event loop never waits and operations keep their order.

    A session is held through a file lock, which the system releases the moment its holder dies.
    """

    def __init__(self, path: Path) -> None:
        self._path = path = path.resolve()
        self._lock_folder = path.with_name(f"{path.name}-locks")
        self._locks = SessionLocks()
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="inspan-sqlite")
        self._db: sqlite3.Connection

    async def __aenter__(self) -> Self:
        try:
            await self._call(self._open)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        closed = self._thread.submit(self._close)
        self._thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closed))

    async def read(self, session: str, start: int = 0, *, limit: int = -1) -> Sequence[Record]:
        query = "SELECT body FROM records WHERE session = ? AND position >= ? ORDER BY position LIMIT ?"
        return await self._call(
            lambda: [decode_record(row[0]) for row in self._db.execute(query, (session, start, limit))]
        )

    async def length(self, session: str) -> int:
        return await self._call(self._length, session)

    async def append(self, session: str, expected: int, records: Sequence[Record]) -> None:
        await self._call(self._append, session, expected, records)

    @asynccontextmanager
    async def lock(self, session: str) -> AsyncIterator[None]:
        async with self._locks.hold(session):
            file = self._lock_folder / "sessions"
            try:
                while not try_lock(file, session):
                    await asyncio.sleep(_POLL_SECONDS)
            except OSError as error:
                raise self._unusable(error) from error
            try:
                yield
            finally:
                unlock(file, session)

    async def list(self) -> Sequence[SessionInfo]:
        query = "SELECT id, length, updated_at FROM sessions ORDER BY updated_at DESC"
        return await self._call(lambda: [SessionInfo(*row) for row in self._db.execute(query)])

    async def delete(self, session: str) -> None:
        await self._call(self._delete, session)

    async def _call(self, operation: Callable[..., T], *arguments: Any) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, operation, *arguments)
        except (sqlite3.Error, OSError) as error:
            raise self._unusable(error) from error

    def _unusable(self, error: Exception) -> SessionError:
        return SessionError(f"the session store {self._path} cannot be used: {error}")

    def _open(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._lock_folder.mkdir(mode=0o700, exist_ok=True)
        # Switching a new file to WAL does not wait for other processes, so they take turns here.
        with FileLock(self._lock_folder / "schema").acquire(timeout=_BUSY_SECONDS):
            if not self._path.exists():  # Conversations are private, and the WAL takes this file's mode.
                os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._db = db = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version == 0 and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                db.execute("PRAGMA journal_mode = WAL")
                db.executescript(_SCHEMA)
            elif version != _VERSION:
                raise SessionError(
                    f"{self._path} is not a session store of version {_VERSION}",
                    hint="if a newer inspan wrote it, upgrade; otherwise choose another `path`",
                )
        db.execute("PRAGMA secure_delete = ON")

    def _close(self) -> None:
        if hasattr(self, "_db"):
            self._db.close()

    def _length(self, session: str) -> int:
        row = self._db.execute("SELECT length FROM sessions WHERE id = ?", (session,)).fetchone()
        return int(row[0]) if row else 0

    def _append(self, session: str, expected: int, records: Sequence[Record]) -> None:
        rows = [
            (session, position, encode_record(record)) for position, record in enumerate(records, expected)
        ]
        # Waiting for the disk is slow, so it is kept for what others act on. It covers all earlier writes.
        awaited = any(isinstance(record, ToolStarted | TurnEnded | HistoryImported) for record in records)
        self._db.execute(f"PRAGMA synchronous = {'FULL' if awaited else 'NORMAL'}")
        with self._db as db:
            db.execute("BEGIN IMMEDIATE")
            if (length := self._length(session)) != expected:
                raise conflict(session, expected, length)
            if rows:
                db.executemany("INSERT INTO records VALUES (?, ?, ?)", rows)
                db.execute(
                    "INSERT INTO sessions VALUES (?, ?, ?) ON CONFLICT (id) "
                    "DO UPDATE SET length = excluded.length, updated_at = excluded.updated_at",
                    (session, length + len(rows), time.time()),
                )

    def _delete(self, session: str) -> None:
        self._db.execute("PRAGMA synchronous = FULL")
        with self._db as db:
            db.execute("BEGIN IMMEDIATE")
            db.execute("DELETE FROM records WHERE session = ?", (session,))
            db.execute("DELETE FROM sessions WHERE id = ?", (session,))
