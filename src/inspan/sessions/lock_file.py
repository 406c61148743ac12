"""Locks by name between processes, on one file descriptor however many are held."""

import errno
import os
import sys
import threading
from hashlib import sha256
from pathlib import Path

_changing = threading.Lock()
# The system counts such locks as the process's, and drops them all when it closes any descriptor of the
# file. So the process has one descriptor for a file, and its own list of the bytes that it holds.
_open: dict[Path, tuple[int, set[int]]] = {}

if sys.platform == "win32":
    import msvcrt

    def _set(descriptor: int, byte: int, *, locked: bool) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    os.register_at_fork(after_in_child=_open.clear)  # A child holds none of them.

    def _set(descriptor: int, byte: int, *, locked: bool) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, byte)


def try_lock(path: Path, name: str) -> bool:
    """Take the lock unless someone, in any process, holds it. The system frees it if this process dies."""
    with _changing:
        if path not in _open:
            _open[path] = os.open(path, os.O_CREAT | os.O_RDWR, 0o600), set()
        descriptor, held = _open[path]
        if (byte := _byte(name)) in held:
            return False
        try:
            _set(descriptor, byte, locked=True)
        except OSError as error:
            _close_if_unused(path)
            if error.errno not in (errno.EACCES, errno.EAGAIN, 0):  # Wine sets no number.
                raise
            return False
        held.add(byte)
        return True


def unlock(path: Path, name: str) -> None:
    with _changing:
        descriptor, held = _open[path]
        _set(descriptor, _byte(name), locked=False)
        held.remove(_byte(name))
        _close_if_unused(path)


def _close_if_unused(path: Path) -> None:
    if not _open[path][1]:
        os.close(_open.pop(path)[0])


def _byte(name: str) -> int:
    # Windows must seek to it, and a file system may refuse a place beyond its largest file.
    return int.from_bytes(sha256(name.encode()).digest()[: 5 if sys.platform == "win32" else 7])
