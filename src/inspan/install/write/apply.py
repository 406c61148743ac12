"""Carry out changes so that stopping at any point loses nothing.

Everything is first written to a staging folder, where a full disk does no harm. Then it is moved into place,
one rename at a time, and the last rename is that of the receipts.
"""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from inspan.atomic import move_over, remove_tree
from inspan.errors import InspanError
from inspan.home import IGNORE_ITSELF
from inspan.install.disk import read_if_present
from inspan.install.project.scope import LOCAL_FILE, LOCAL_LOCK, Scope
from inspan.install.write.changes import Changes, Rewrite, Update
from inspan.install.write.owned import CROSSING, folders_above, link_target, signature, within
from inspan.install.write.places import Places
from inspan.install.write.receipts import (
    RECEIPTS,
    STAGING,
    Receipts,
    encode_receipts,
    load_receipts,
    staged_path,
    was_interrupted,
)
from inspan.packages.tree import File

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)

Contents = Callable[[str, str], Mapping[str, File]]
"""The files that a plugin's plan has at a path."""


def recover(scope: Scope, places: Places) -> None:
    """Settle the receipts of a command that was cut short, and clear away what it had staged."""
    if not was_interrupted(scope.state):
        return
    staging = scope.state / STAGING
    if staging.is_symlink():
        staging.unlink()
        return
    if (staging / RECEIPTS).exists():
        receipts = load_receipts(scope.state, places)
        _remove_crossings(scope, places, receipts)
        remove_tree(str(staging / "settled"))
        _create(str(staging / "settled"), [encode_receipts(receipts)], durable=True)
        move_over(staging / "settled", scope.state / RECEIPTS)
        os.unlink(staging / RECEIPTS)
    remove_tree(str(staging))


def apply(scope: Scope, places: Places, changes: Changes, contents: Contents) -> Path | None:
    """Returns the folder of backups, if any were made."""
    staging = scope.state / STAGING
    try:
        os.makedirs(staging)
        new_folders = _new_folders(changes.updates)
        backups = _stage(scope, places, changes, contents, new_folders)
    except BaseException:
        with suppress(OSError):
            (staging / RECEIPTS).unlink(missing_ok=True)
            remove_tree(str(staging))
            tidy(scope)
        raise

    # What runs is in place before anything names it, and the project file moves last: until then,
    # the next command undoes this one.
    last = {scope.name_of(scope.project_file), scope.name_of(scope.lock_file), LOCAL_FILE, LOCAL_LOCK}
    for folder in new_folders:
        _move(staged_path(staging, folder), folder)
    for update in changes.updates:
        if update.plugin is not None and update.folder not in new_folders:
            _land_update(staged_path(staging, update.name), update)
    for rewrite in changes.rewrites:
        if rewrite.name not in last:
            _land_rewrite(staged_path(staging, rewrite.name), rewrite)
    for update in changes.updates:
        if update.plugin is None:
            _land_update(staged_path(staging, update.name), update)
    for rewrite in changes.rewrites:
        if rewrite.name in last:
            _land_rewrite(staged_path(staging, rewrite.name), rewrite)

    for name in reversed(changes.receipts.folders):
        with suppress(InspanError):
            _remove_if_empty(places.of(name))
    move_over(staging / RECEIPTS, scope.state / RECEIPTS)
    if not (changes.receipts.plugins or changes.receipts.owned or changes.receipts.shared):
        os.unlink(scope.state / RECEIPTS)
    remove_tree(str(staging))
    return backups


def tidy(scope: Scope) -> None:
    """Remove the state folder once nothing of ours is in it."""
    if not (scope.state / RECEIPTS).exists():
        for folder in (*scope.state.glob("data/*"), scope.state / "data"):
            with suppress(OSError):
                folder.rmdir()
    with suppress(OSError):
        if {*os.listdir(scope.state)} <= {".gitignore", "config.json"}:
            if read_if_present(scope.state / ".gitignore") == IGNORE_ITSELF:
                os.unlink(scope.state / ".gitignore")
            os.rmdir(scope.state)


def _new_folders(updates: Iterable[Update]) -> list[str]:
    """The folders that these go into and that are yet to be made, outermost first. Each is moved in whole."""
    folders = {update.folder for update in updates if update.comparison.write}
    return sorted(folder for folder in folders if not os.path.lexists(folder))


def _stage(
    scope: Scope, places: Places, changes: Changes, contents: Contents, new_folders: list[str]
) -> Path | None:
    staging = scope.state / STAGING
    is_planned = any(each.name == scope.name_of(scope.state / ".gitignore") for each in changes.rewrites)
    if not (is_planned or os.path.lexists(scope.state / ".gitignore")):
        _create(str(staging / "ignore"), [IGNORE_ITSELF])
        move_over(staging / "ignore", scope.state / ".gitignore")

    staged_folders = {folder: staged_path(staging, folder) for folder in new_folders}
    for staged in staged_folders.values():
        os.mkdir(staged)
    for update in changes.updates:
        if update.plugin is not None:
            if staged_folder := staged_folders.get(update.folder):
                staged = staged_folder + update.place.removeprefix(update.folder)
            else:
                staged = staged_path(staging, update.name)
            _stage_update(staged, update, update.plugin, contents)
    for rewrite in changes.rewrites:
        mode = None if rewrite.before is None else stat.S_IMODE(os.stat(rewrite.place).st_mode)
        data = rewrite.after or b""
        _create(staged_path(staging, rewrite.name), [data], exact_mode=mode, durable=bool(data))
    backups = _back_up(scope, places, changes.backups) if changes.backups else None

    _create(str(staging / "next"), [encode_receipts(changes.receipts)], durable=True)
    move_over(staging / "next", staging / RECEIPTS)
    return backups


def _stage_update(staged: str, update: Update, plugin: str, contents: Contents) -> None:
    comparison = update.comparison
    folders = {within(staged, folder) for name in comparison.write for folder in folders_above(name)}
    for folder in sorted(folders):
        os.mkdir(folder)
    for name in comparison.write:
        path, stamp = within(staged, name), comparison.stamps[name]
        if (target := link_target(stamp.fingerprint)) is not None:
            os.symlink(target, path, target_is_directory=True)
            stamp.signature = signature(os.lstat(path))
        else:
            file = contents(plugin, update.name)[name]
            stamp.signature = signature(
                _create(path, file.chunks(), mode=0o777 if file.executable else 0o666)
            )


def _create(
    path: str,
    chunks: Iterable[bytes],
    *,
    mode: int = 0o666,
    exact_mode: int | None = None,
    durable: bool = False,
) -> os.stat_result:
    descriptor = os.open(path, _CREATE, mode if exact_mode is None else exact_mode)
    try:
        for data in chunks:
            while data:
                data = data[os.write(descriptor, data) :]
        if exact_mode is not None:
            os.chmod(path, exact_mode)
        if durable:
            os.fsync(descriptor)
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def _back_up(scope: Scope, places: Places, files: Mapping[str, str]) -> Path:
    from shutil import copy2

    staged = scope.state / STAGING / "backup"
    for name, place in files.items():
        copy = staged.joinpath(*(part for part in Path(name).parts if part != Path(name).anchor))
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy2(place, copy, follow_symlinks=False)
    moment = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    folder = places.of(scope.name_of(scope.state / "backups" / moment))
    _move(str(staged), folder)
    return Path(folder)


def _land_update(staged: str, update: Update) -> None:
    comparison = update.comparison
    if comparison.absent:
        if comparison.write:
            _move(staged, update.place)
        return
    for name in comparison.delete:
        os.unlink(within(update.place, name))
    for name in comparison.prune:
        _remove_if_empty(within(update.place, name))
    for name in comparison.write:
        _move(within(staged, name), within(update.place, name))


def _land_rewrite(staged: str, rewrite: Rewrite) -> None:
    if read_if_present(rewrite.place) != rewrite.before:
        raise InspanError(f"{rewrite.name} changed while inspan was working", hint="run the command again")
    if rewrite.after is None:
        os.unlink(rewrite.place)
        os.unlink(staged)
    else:
        _move(staged, rewrite.place)


def _move(staged: str, place: str) -> None:
    try:
        try:
            move_over(staged, place)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(place))
            move_over(staged, place)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        from shutil import copy2, copytree

        os.makedirs(os.path.dirname(place), exist_ok=True)
        crossing = _crossing(place)
        if os.path.isdir(staged) and not os.path.islink(staged):
            copytree(staged, crossing, symlinks=True)
        else:
            copy2(staged, crossing, follow_symlinks=False)
        move_over(crossing, place)
        remove_tree(staged)


def _crossing(place: str) -> str:
    """Where something from another file system is copied, to be renamed from there."""
    return os.path.join(os.path.dirname(place), CROSSING)


def _remove_crossings(scope: Scope, places: Places, receipts: Receipts) -> None:
    # A thing's own files need no look: `compare` takes a crossing among them for litter.
    ours = {*receipts.owned, *receipts.folders}
    for name in [*ours, *receipts.shared, scope.name_of(scope.project_file)]:
        with suppress(InspanError):
            remove_tree(_crossing(places.of(name) if name in ours else places.of_shared(name)))


def _remove_if_empty(folder: str) -> None:
    try:
        os.rmdir(folder)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT, errno.ENOTDIR, errno.EBUSY):
            raise
