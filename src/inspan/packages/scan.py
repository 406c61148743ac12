"""Read a plugin's folder into a Tree. This is all the I/O that a plugin needs."""

import os
import stat
import sys
from collections.abc import Container, Mapping
from pathlib import PurePath
from typing import Any

from inspan.errors import InspanError
from inspan.packages import limits
from inspan.packages.tree import CHUNK, GIT_IGNORES, File, OnDisk, Tree, checksum

_IGNORED = frozenset({".git", ".inspan", "__pycache__", ".ds_store"})
HAS_MODES = os.name != "nt"


def read_tree(
    root: str | os.PathLike[str],
    declared: Mapping[str, Any] | None = None,
    ignored: Container[str] = (),
    market: str | os.PathLike[str] | None = None,
) -> Tree:
    """Every file under `root`, but for those in `ignored`. Links may lead anywhere in `market`.

    Those two are real paths. The limits are checked before any content is read.
    """
    root, outer = os.path.realpath(root), None if market is None else os.fspath(market)
    files, room = {}, limits.PLUGIN_BYTES_IN_MEMORY
    try:
        found, left_out = _survey(root, outer or root, ignored)
        for path, (source, status) in sorted(found.items(), key=lambda each: each[1][1].st_size):
            room -= status.st_size
            content = _read(source, in_memory=room >= 0)
            # Windows has no executable bit. Scripts mostly have it elsewhere, and a lock should fit both.
            is_script = bool(status.st_mode & stat.S_IXUSR) if HAS_MODES else File(content).starts_with(b"#!")
            files[path] = File(content, is_script)
    except OSError as error:
        raise InspanError(f"cannot read {error.filename or root}: {error.strerror}") from None
    is_repository = root == outer or os.path.lexists(os.path.join(root, ".git"))
    return Tree(
        dict(sorted(files.items())), dict(sorted(left_out.items())), dict(declared or {}), is_repository
    )


def _read(path: str, *, in_memory: bool) -> bytes | OnDisk:
    with open(path, "rb", buffering=0) as stream:
        if in_memory:
            return stream.read()
        found = checksum(iter(lambda: stream.read(CHUNK), b""))
        return OnDisk(stream.tell(), found, path)


def _survey(
    root: str, market: str, ignored: Container[str]
) -> tuple[dict[str, tuple[str, os.stat_result]], dict[str, str]]:
    found: dict[str, tuple[str, os.stat_result]] = {}
    left_out: dict[str, str] = {}
    size = folders = 0
    pending: list[tuple[str, tuple[str, ...]]] = [("", (root,))]  # a prefix, and the real folders down to it
    while pending:
        prefix, trail = pending.pop()
        with os.scandir(trail[-1]) as entries:
            for entry in entries:
                if entry.name.lower() in _IGNORED:
                    continue
                path, source = prefix + entry.name, entry.path
                if not _is_portable(entry.name):
                    left_out[ascii(path)[1:-1]] = "its name has a character that other systems cannot store"
                    continue
                if source in ignored:
                    left_out[path] = GIT_IGNORES
                    continue
                if entry.is_symlink() or _is_junction(entry):
                    source = os.path.realpath(source)
                    if reason := _link_fault(source, trail, market, ignored):
                        left_out[path] = reason
                        continue
                if entry.is_dir():
                    pending.append((f"{path}/", (*trail, source)))
                    folders += 1
                elif entry.is_file():
                    found[path] = source, entry.stat()
                    size += entry.stat().st_size
                else:
                    left_out[path] = "it is neither a file nor a folder"
                if size > limits.PLUGIN_BYTES:
                    raise _too_large(root, f"{limits.PLUGIN_BYTES // limits.MB} MB")
                if max(len(found), folders) > limits.PLUGIN_FILES:
                    raise _too_large(root, f"{limits.PLUGIN_FILES:,} files")
    return found, left_out


def _is_junction(entry: os.DirEntry[str]) -> bool:
    """Windows's other kind of link."""
    return sys.platform == "win32" and bool(entry.stat(follow_symlinks=False).st_reparse_tag)


def is_taken(name: str) -> bool:
    """Whether a tree can have a file of this name."""
    return name.lower() not in {*_IGNORED, "", ".", ".."}


def _is_portable(name: str) -> bool:
    """No backslash, control character or byte that is not UTF-8."""
    if name.isprintable():
        return "\\" not in name
    return not any(char < " " or char == "\\" or "\ud800" <= char <= "\udfff" for char in name)


def _link_fault(target: str, trail: tuple[str, ...], market: str, ignored: Container[str]) -> str | None:
    inside, target_folder = os.path.join(trail[0], ""), os.path.join(target, "")
    if not target_folder.startswith(inside):
        inside = os.path.join(market, "")
    if not target_folder.startswith(inside):
        return f"it is a link that leaves the {'plugin' if market == trail[0] else 'marketplace'}"
    if _IGNORED.intersection(target[len(inside) :].lower().split(os.sep)):
        return "it is a link into a folder that is no part of the plugin"
    above = (str(folder) for folder in PurePath(target).parents if str(folder).startswith(inside))
    if any(path in ignored for path in (target, *above)):
        return "it is a link to something that Git ignores"
    if not os.path.exists(target):
        return "it is a link that leads nowhere"
    if any(os.path.join(folder, "").startswith(target_folder) for folder in trail):
        return "it is a link that loops"
    return None


def _too_large(root: str, limit: str) -> InspanError:
    return InspanError(
        f"the plugin at {root} is past the limit of {limit}",
        hint="keep dependencies and data out of the plugin's folder, and fetch them into ${PLUGIN_DATA}",
    )
