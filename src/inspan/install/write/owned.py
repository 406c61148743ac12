"""Things that are wholly ours (a folder, a file, a link): plan, receipt and disk, compared file by file.

A thing's files are named relative to it, and `ITSELF` names a lone file or link, or the outermost folder.
"""

import os
import stat
from collections.abc import Container, Iterator, Mapping

from msgspec import Struct

from inspan.install.disk import checksum_if_present, read_if_present
from inspan.packages.tree import checksum

ITSELF = "."
CROSSING = ".inspan-partial"
"""The name that something from another file system is copied under, to be renamed from there."""
_LINK = "->"
_EXECUTABLE = "+x"
_UNREAD = "?"
_LARGEST_TEXT = 16 << 20


class Owned(Struct, frozen=True, array_like=True, gc=False):
    path: str
    component: str | None
    files: dict[str, str]
    """Fingerprints by name."""
    shared: bool = False
    """It is for the team to commit."""


class Stamp(Struct, array_like=True, omit_defaults=True, gc=False):
    """The receipt for one file."""

    fingerprint: str
    signature: str = ""
    """Spares reading a file that has not been touched. It never decides a deletion or an overwrite."""
    borrowed: bool = False
    """The user had this very file before we wanted it, so it stays theirs."""


class Comparison(Struct):
    stamps: dict[str, Stamp] = {}
    """The receipt once `write` and `delete` are done."""
    write: list[str] = []
    delete: list[str] = []
    prune: list[str] = []
    """Folders to remove if they are empty, deepest first."""
    theirs: list[str] = []
    """The user's bytes in the way: left alone or, when forced, backed up and replaced."""
    extra: list[str] = []
    """Files that are in neither plan nor receipt."""
    absent: bool = False


def fingerprint(checksum: str, executable: bool = False) -> str:
    return checksum[:32] + (_EXECUTABLE if executable else "")


def link_fingerprint(target: str) -> str:
    return _LINK + target


def link_target(fingerprint: str) -> str | None:
    return fingerprint.removeprefix(_LINK) if fingerprint.startswith(_LINK) else None


def same_bytes(one: str | None, other: str | None) -> bool:
    """Modes are left out: some file systems call everything executable."""
    return (
        one is not None
        and other is not None
        and one.removesuffix(_EXECUTABLE) == other.removesuffix(_EXECUTABLE)
    )


def is_converted(file: str, original: str) -> bool:
    """Whether a file has the fingerprint `original` but for its line ends, which Git may change."""
    status = os.lstat(file)
    if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST_TEXT:
        return False
    data = (read_if_present(file) or b"").replace(b"\r\n", b"\n")
    forms = () if b"\0" in data else (data, data.replace(b"\n", b"\r\n"))
    return any(same_bytes(fingerprint(checksum([form])), original) for form in forms)


def signature(status: os.stat_result) -> str:
    return f"{status.st_size:x}.{status.st_mtime_ns:x}.{status.st_ino:x}.{status.st_mode:x}"


def within(path: str, name: str) -> str:
    return path if name == ITSELF else f"{path}/{name}"


def folders_above(name: str) -> Iterator[str]:
    """Nearest first, ending with the thing itself."""
    while name != ITSELF:
        name = name.rpartition("/")[0] or ITSELF
        yield name


def are_untouched(path: str, stamps: Mapping[str, Stamp]) -> bool:
    """Whether nothing has touched a thing's files, found without reading them."""
    try:
        for name, stamp in stamps.items():
            if signature(os.lstat(within(path, name))) != stamp.signature:
                return False
    except OSError:
        return False
    return True


def scan(path: str, read: Container[str]) -> tuple[dict[str, str], list[str]]:
    """The files at `path` with their fingerprints, and the folders, following no link."""
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return {}, []

    def identify(name: str, is_link: bool, is_file: bool) -> str:
        if is_link:
            return link_fingerprint(os.readlink(within(path, name)))
        found = checksum_if_present(within(path, name)) if is_file and name in read else None
        return _UNREAD if found is None else fingerprint(found)

    if not stat.S_ISDIR(mode):
        return {ITSELF: identify(ITSELF, stat.S_ISLNK(mode), stat.S_ISREG(mode))}, []
    found, folders = {}, [ITSELF]
    for folder in folders:
        with os.scandir(within(path, folder)) as entries:
            for entry in entries:
                name = entry.name if folder == ITSELF else f"{folder}/{entry.name}"
                if entry.is_dir(follow_symlinks=False):
                    folders.append(name)
                else:
                    found[name] = identify(name, entry.is_symlink(), entry.is_file(follow_symlinks=False))
    return found, folders


def compare(
    path: str,
    want: Mapping[str, str],
    had: Mapping[str, Stamp],
    *,
    force: bool,
    borrow: bool,
    purge: bool = False,
    any_line_ends: bool = False,
) -> Comparison:
    """What makes `path` hold `want`.

    With `borrow`, identical files that have no receipt stay the user's. With `purge`, extras are in the way.
    """
    disk, folders = scan(path, want.keys() | had.keys())
    if not disk and not folders:
        return Comparison({name: Stamp(wanted) for name, wanted in want.items()}, list(want), absent=True)

    result, bytecode = Comparison(), []
    for name, found in disk.items():
        wanted, stamp = want.get(name), had.get(name)
        borrowed = stamp.borrowed if stamp else borrow
        file = within(path, name)
        if wanted is not None and (
            same_bytes(found, wanted) or (any_line_ends and is_converted(file, wanted))
        ):
            status = os.lstat(file)
            result.stamps[name] = Stamp(wanted, signature(status), borrowed)
            if not borrowed and _has_wrong_mode(wanted, stamp, status):
                result.write.append(name)
        elif wanted is None and stamp is None and _is_bytecode(name):
            bytecode.append(name)
        elif name.rpartition("/")[2] == CROSSING:
            result.delete.append(name)
        elif wanted is None and (stamp is None or borrowed):
            (result.theirs if purge else result.extra).append(name)
        elif stamp is not None and not borrowed and holds(file, found, stamp):
            (result.delete if wanted is None else result.write).append(name)
        else:
            result.theirs.append(name)

    _add_missing(result, [name for name in want if name not in disk], force=force)
    if folders and link_target(want.get(ITSELF, "")) and ITSELF not in result.write:
        # The user's files keep a link from taking the folder's place, so the folder stays whole.
        return Comparison(dict(had), theirs=result.theirs[:1])
    if force:
        for name in result.theirs:
            (result.write if name in want else result.delete).append(name)
    result.stamps |= {name: Stamp(want[name]) for name in result.write}
    result.stamps |= {name: had[name] for name in want if name in had and name not in result.stamps}
    if result.write or result.delete or purge or not want:
        result.delete += bytecode
    result.prune = _spare_folders(folders, want, [*had, *result.delete])
    return result


def holds(file: str, found: str, stamp: Stamp) -> bool:
    """Whether nobody's work is in a file whose fingerprint is `found`."""
    return same_bytes(found, stamp.fingerprint) or is_converted(file, stamp.fingerprint)


def _has_wrong_mode(wanted: str, stamp: Stamp | None, status: os.stat_result) -> bool:
    """For a file with the wanted bytes: the plugin changed only its mode, or it lost its executable bit."""
    if stamp is not None and stamp.fingerprint != wanted and same_bytes(stamp.fingerprint, wanted):
        return True
    return wanted.endswith(_EXECUTABLE) and os.name == "posix" and not status.st_mode & stat.S_IXUSR


def _add_missing(result: Comparison, missing: list[str], *, force: bool) -> None:
    """A file of the user's may stand where a folder is needed, or inside what must become a file."""
    staying = {*result.theirs, *result.extra}
    inside: dict[str, list[str]] = {}
    for name in staying:
        for folder in folders_above(name):
            inside.setdefault(folder, []).append(name)
    for name in missing:
        blockers = [*staying.intersection(folders_above(name)), *inside.get(name, ())]
        result.theirs += sorted({*blockers}.difference(result.theirs)) if blockers else []
        if force or not blockers:
            result.write.append(name)
    theirs = set(result.theirs)
    result.extra = [name for name in result.extra if name not in theirs]


def _spare_folders(folders: list[str], want: Mapping[str, str], ours: list[str]) -> list[str]:
    """Of the folders that no wanted file needs, those that held one of ours or stand in a file's place."""
    held_ours = {folder for name in ours for folder in folders_above(name)}
    needed = {folder for name in want for folder in folders_above(name)}
    return [
        folder
        for folder in reversed(folders)
        if folder not in needed
        and (folder in held_ours or any(name in want for name in (folder, *folders_above(folder))))
    ]


def _is_bytecode(name: str) -> bool:
    """Python leaves it beside a plugin's scripts. It is nobody's work, and would be an orphan."""
    return name.endswith(".pyc") and name.rpartition("/")[0].endswith("__pycache__")
