"""Session stores."""

from inspan.sessions.in_memory import MemorySessions
from inspan.sessions.postgres import PostgresSessions
from inspan.sessions.sqlite import SqliteSessions

__all__ = ["MemorySessions", "PostgresSessions", "SqliteSessions"]
