"""Spares `install` its work while nothing has changed since a command left the project in step.

A note in the user's home has a checksum of each file that the work would read. It can only say that there is
nothing to do: in any doubt, the work is done.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from inspan.atomic import replace_file
from inspan.errors import InspanError
from inspan.harnesses.base.target import Target
from inspan.harnesses.registry import BUILT_IN, HOOK_FILES, detect, survey
from inspan.install.conditions import code_stamp, key_of
from inspan.install.disk import checksum_if_present, read_if_present
from inspan.install.git_scripts import GIT_HOOK, WORKTREE, script_path
from inspan.install.policy.rules import policy_paths
from inspan.install.project.repository import EXCLUDE
from inspan.install.project.scope import LOCAL_FILE, PROJECT_FILE, Scope
from inspan.install.sources.store import Store
from inspan.install.write.owned import are_untouched
from inspan.install.write.places import Places
from inspan.install.write.receipts import load_receipts, was_interrupted
from inspan.packages.tree import checksum

if TYPE_CHECKING:
    from inspan.install.checkout import Checkout
    from inspan.install.project.file import Project
    from inspan.install.write.changes import Changes


class _Settled(Struct):
    harnesses: tuple[str, ...]
    were_detected: bool
    conditions: str
    checksums: dict[bytes, str | None]
    """By path. None is no file."""


def note_path(home: Path, scope_id: str) -> Path:
    return home / "settled" / scope_id


def settle(
    checkout: "Checkout", project: "Project", target: Target, places: Places, changes: "Changes"
) -> None:
    """Leave the note, for a project whose files are now as `changes` made them."""
    scope, repository = checkout.scope, places.repository
    # What the command went by or wrote is not read again, so that an edit made meanwhile counts as a change.
    contents = {str(path): data for path, data in checkout.layers.contents.items()} | changes.read
    contents |= {rewrite.place: rewrite.after for rewrite in changes.rewrites}
    files = [
        *policy_paths(scope.home),
        *(folder / name for folder in scope.root.parents for name in (PROJECT_FILE, LOCAL_FILE)),
        *(scope.root / name for name in (*HOOK_FILES, *changes.receipts.shared) if name != EXCLUDE),
        *filter(Path.is_file, scope.state.iterdir()),
        *checkout.trust.files(),
    ]
    if repository:
        files += [repository.main_folder / LOCAL_FILE, script_path(repository, WORKTREE)]
    with suppress(InspanError, OSError):
        checksums = {path: checksum_if_present(path) for path in map(str, files) if path not in contents}
        checksums |= {path: None if data is None else checksum([data]) for path, data in contents.items()}
        note = _Settled(
            target.harnesses,
            project.harnesses is None,
            _conditions(target, places),
            {os.fsencode(path): each for path, each in checksums.items()},
        )
        replace_file(note_path(scope.home, scope.id), msgspec.msgpack.encode(note), durable=False)


def settled_plugins(scope: Scope) -> int:
    """How many plugins the project has, if it is as it was left. Otherwise 0."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, InspanError, OSError):
        note = msgspec.msgpack.decode(read_if_present(note_path(scope.home, scope.id)) or b"", type=_Settled)
        places = Places(scope)
        if _holds(note, scope, places):
            receipts = load_receipts(scope.state, places)
            is_stored = all(map(Store(scope.home).has, receipts.plugins.values()))
            is_whole = all(are_untouched(places.of(name), stamps) for name, stamps in receipts.owned.items())
            return len(receipts.plugins) if is_stored and is_whole else 0
    return 0


def nothing_to_do(plugins: int) -> str:
    return f"Nothing to do: {plugins:,} plugin{'' if plugins == 1 else 's'} installed."


def _holds(note: _Settled, scope: Scope, places: Places) -> bool:
    if any(checksum_if_present(os.fsdecode(path)) != each for path, each in note.checksums.items()):
        return False
    if places.repository and script_path(places.repository, GIT_HOOK).exists():
        return False  # `install` also mends Git's hooks.
    if note.were_detected and {*detect(), BUILT_IN} != {*note.harnesses}:
        return False
    target = survey(scope.root, note.harnesses, user=False, home=scope.home)
    return _conditions(target, places) == note.conditions and not was_interrupted(scope.state)


def _conditions(target: Target, places: Places) -> str:
    surveyed = replace(target, data=None, for_windows=False)  # These two follow from files.
    return key_of(surveyed, places.repository, code_stamp(), sys.executable)
