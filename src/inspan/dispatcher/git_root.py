"""Finds a folder's repository. The rest of inspan uses this too, so that all agree on where one ends."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def upward(folder: str) -> Iterator[str]:
    """The folder, and each one above it."""
    yield folder
    while (parent := os.path.dirname(folder)) != folder:
        yield parent
        folder = parent


def git_root(folder: str) -> str | None:
    """The nearest folder at or above this one that has a `.git`, which in a worktree is a file."""
    return next((above for above in upward(folder) if is_git_root(above)), None)


def git_folder(top: str) -> str:
    """A checkout's own Git folder: its `.git`, or the one that a file of that name points to."""
    if not os.path.isfile(entry := f"{top}/.git"):
        return entry
    with open(entry, "rb") as file:
        return os.path.join(top, os.fsdecode(file.read().removeprefix(b"gitdir:").strip()))


def index_version(folder: str) -> tuple[int, int] | None:
    """What changes whenever Git writes its index for the checkout around a folder."""
    if (top := git_root(folder)) is None:
        return None
    try:
        index = os.stat(f"{git_folder(top)}/index")
    except OSError:
        return None
    return index.st_ino, index.st_ctime_ns


def is_git_root(folder: str) -> bool:
    entry = os.path.join(folder, ".git")
    return os.path.exists(entry) and not is_placeholder(entry)


def is_placeholder(path: str | os.PathLike[str]) -> bool:
    """Whether a folder only stands in for an absent path, while a command runs in the sandbox."""
    try:
        return os.lstat(path).st_mode & 0o1777 == 0o1700
    except OSError:
        return False
