"""Session stores."""

from inspan.sessions.in_memory import MemorySessions
from inspan.sessions.sqlite import SqliteSessions

__all__ = ["MemorySessions", "SqliteSessions"]
