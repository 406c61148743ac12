"""The plugin that keeps sessions in one SQLite file."""

from collections.abc import AsyncIterator
from pathlib import Path

from inspan.core import Plugin, SessionEnvironment, SessionLog, provides


class SqliteSessions(Plugin):
    path: str | Path | None = None  # Relative to the workspace. By default `sessions.db` in inspan's home.

    @provides
    async def log(self, environment: SessionEnvironment) -> AsyncIterator[SessionLog]:
        from inspan.sessions.sqlite_log import SqliteLog

        path = self.path
        if path is None:
            env = environment.env
            path = Path(env.get("INSPAN_HOME") or Path(env.get("HOME") or "~", ".inspan"), "sessions.db")
        async with SqliteLog(environment.workspace / Path(path).expanduser()) as log:
            yield log
