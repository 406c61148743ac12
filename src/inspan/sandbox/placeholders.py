"""Bubblewrap can protect only a path that exists, so an absent one gets a placeholder while a command runs.

A placeholder is an empty folder, which Git does not see. Its mode marks it, so that commands that run side
by side share it. Each holds a shared lock on the folder around it, and the last to end removes it.
"""

import os
import shlex
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from inspan.dispatcher.git_root import is_placeholder

from .policy import Policy

PROGRAMS = ("flock", "find")
_MARK = stat.S_ISVTX | 0o700
# Git stops at a folder where it expects one of its own files. These contents change nothing.
_GIT_CONTENT = {"commondir": b"./\n", "config": b"", "config.worktree": b""}
_LOCK_TRIES = 200


def needed(policy: Policy) -> list[Path]:
    """The paths that need a placeholder, or have one."""
    paths = sorted({*policy.pinned(), *policy.protected()})
    return [path for path in paths if is_placeholder(path) or not os.path.lexists(path)]


@contextmanager
def reserved(absent: list[Path], policy: Policy) -> Iterator[None]:
    """Make the placeholders, and keep other commands from removing them until the block ends."""
    with ExitStack() as locks:
        locked = set()
        for path in absent:
            with suppress(FileExistsError, FileNotFoundError, NotADirectoryError):
                if path.parent not in locked:
                    locks.enter_context(_shared(path.parent))
                    locked.add(path.parent)
                if os.access(path.parent, os.W_OK):
                    _make(path, b"" if path in policy.included else _GIT_CONTENT.get(path.name))
        yield


def _make(path: Path, content: bytes | None) -> None:
    if content is None or (path.name == "config" and not (path.parent / "HEAD").exists()):
        path.mkdir(_MARK)
    else:
        with open(path, "xb", buffering=0, opener=lambda name, flags: os.open(name, flags, _MARK)) as file:
            file.write(content)


@contextmanager
def _shared(folder: Path) -> Iterator[None]:
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for _ in range(_LOCK_TRIES):
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                break
            time.sleep(0.01)
        else:
            raise TimeoutError(f"another program keeps {folder} locked")
        yield
    finally:
        os.close(descriptor)


def removal(placeholders: list[Path]) -> str:
    """A shell script that removes those which no other command holds."""
    lines = []
    for folder in sorted({path.parent for path in placeholders}, reverse=True):
        paths = shlex.join(f"./{path.name}" for path in placeholders if path.parent == folder)
        # A folder that has got content stays, as an ordinary one.
        remove = r"-maxdepth 0 \( -type d -o -perm -1000 \) ! -delete -perm -1000 -exec chmod -t,go+rx {} +"
        lines.append(f"cd {shlex.quote(str(folder))} && flock -xn . find {paths} {remove}")
    return "\n".join(lines)
