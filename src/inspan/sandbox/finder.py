"""Finds the protected names in a whole tree. A folder that has not changed is not read twice."""

import os
import stat
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from . import names

_SETTLED_NS = 2 * 10**9  # Some file systems round times down, so a later change could leave the same time.
_BY_FIRST_PART = {
    first: [name for name in names.PROTECTED if name.partition("/")[0] == first]
    for first in {name.partition("/")[0] for name in names.PROTECTED}
}


class _FolderEntries(NamedTuple):
    version: tuple[int, int] | None
    candidates: list[str]
    """The protected names that may be in the folder."""
    folders: list[str]


class NameFinder:
    """Remembers each folder's listing, for as long as the folder stays as it was."""

    def __init__(self) -> None:
        self._listings: dict[str, _FolderEntries] = {}

    def below(self, top: Path, skipped: Collection[str]) -> Iterator[Path]:
        """The protected paths at any depth. Folders whose name or path is in `skipped` are not entered."""
        waiting = [str(top)]
        while waiting:
            folder = waiting.pop()
            try:
                listing = self._listing(folder)
            except OSError:
                continue
            found = [f"{folder}{os.sep}{name}" for name in listing.candidates]
            found = [os.path.normpath(path) for path in found if os.path.lexists(path)]
            yield from map(Path, found)
            for path in listing.folders:
                if not (path in found or path in skipped or path.rpartition(os.sep)[2] in skipped):
                    waiting.append(path)

    def _listing(self, folder: str) -> _FolderEntries:
        status = os.lstat(folder)
        version = (status.st_ino, status.st_ctime_ns)  # A program can set every time but this one.
        known = self._listings.get(folder)
        if known and known.version == version:
            return known
        # Windows gives the time of creation there.
        is_settled = os.name == "posix" and status.st_ctime_ns < time.time_ns() - _SETTLED_NS
        listing = _FolderEntries(version if is_settled else None, [], [])
        for entry in _entries(folder, status.st_mode):
            listing.candidates.extend(_BY_FIRST_PART.get(entry.name.lower(), ()))
            if entry.is_dir(follow_symlinks=False):
                listing.folders.append(entry.path)
        self._listings[folder] = listing
        return listing


def _entries(folder: str, mode: int) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except PermissionError:
        if not mode & stat.S_IXUSR:
            raise
    # A folder that can be entered but not listed would hide files that still work.
    os.chmod(folder, mode | stat.S_IRUSR)
    try:
        return list(os.scandir(folder))
    finally:
        os.chmod(folder, mode)
