"""Small files through which one run of the dispatcher tells a later or a parallel one what it did."""

from __future__ import annotations

import os
import time
from zlib import crc32

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MANY, _STALE = 200, 3600
"""Past this many marks, those older than this many seconds are cleared away."""
_FRESH = 2
"""Seconds for which one run's answer serves another that has the same input."""
_NAME_LOOKS = 100


class RunMark:
    """A mark that cannot be kept acts as one that was never made."""

    def __init__(self, home: str, *key: object) -> None:
        self._folder = f"{home}/cache/hooks"
        self._path = f"{self._folder}/{crc32(ascii(key).encode()):08x}"

    def exists(self) -> bool:
        return os.path.isfile(self._path)

    def make(self, text: str = "") -> None:
        """Leaves one that is there already as it is."""
        self._create(text)

    def race(self, runner: str) -> str:
        """Who came first of two runners. The second clears the mark, so that the next race starts afresh."""
        if self._create(runner):
            return runner
        for _ in range(_NAME_LOOKS):  # The first makes the file, and only then writes its name.
            if self._read() != "":
                break
            time.sleep(0.005)
        return self.take() or runner

    def _create(self, text: str) -> bool:
        """Makes the file, and returns False if another run had made it."""
        try:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            with open(self._path, "xb") as file:
                file.write(os.fsencode(text))
            if len(marks := list(os.scandir(self._folder))) > _MANY:
                for mark in marks:
                    if mark.stat().st_mtime < time.time() - _STALE:
                        os.unlink(mark)
        except OSError as error:
            return not (isinstance(error, FileExistsError) and error.filename == self._path)
        return True

    def share(self, work: Callable[[], str]) -> str:
        """Of runs that start together, the first does the work, and the others wait and have its line."""
        self.make()
        if os.name == "nt" or not os.access(self._path, os.W_OK):
            return work()
        import fcntl

        with open(self._path, "r+", encoding="ascii") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            line = file.read()
            if not line.endswith("\n") or abs(time.time() - os.fstat(file.fileno()).st_mtime) > _FRESH:
                line = f"{work()}\n"
                file.seek(0)
                file.write(line)
                file.truncate()
        return line[:-1]

    def take(self) -> str | None:
        """Removes it, and returns its text."""
        text = self._read()
        try:
            os.unlink(self._path)
        except OSError:
            return None
        return text

    def _read(self) -> str | None:
        try:
            with open(self._path, "rb") as file:
                return os.fsdecode(file.read())
        except OSError:
            return None
