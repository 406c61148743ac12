"""A plugin's bytes, in memory: what the store keeps and the reader parses."""

from typing import Any

from msgspec import Struct


class File(Struct, frozen=True, array_like=True):
    data: bytes
    executable: bool = False


class Tree(Struct, frozen=True):
    files: dict[str, File]
    """By relative POSIX path, sorted. A link that stays inside the plugin is stored as its content."""
    left_out: dict[str, str] = {}
    """Paths that were not taken, each with the reason."""
    declared: dict[str, Any] = {}
    """What the marketplace entry adds to, or says in place of, the plugin's manifest."""
