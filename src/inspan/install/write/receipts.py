"""The record of everything that we have written in a scope, and of a write that was cut short.

Before anything moves, the next receipts are put in the staging folder. While they are there, the disk is
somewhere between the two sets, and `load_receipts` works out which one holds for each file.
"""

import os
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from inspan.errors import InspanError
from inspan.harnesses.base.artifacts import Entry
from inspan.install.disk import load_json, read_if_present
from inspan.install.edits.shared_receipt import KeyPath, SharedReceipt
from inspan.install.project.lock import Digest
from inspan.install.write.owned import ITSELF, Owned, Stamp, folders_above, holds, scan, within
from inspan.install.write.places import Places

VERSION = 1
RECEIPTS = "receipts.json"
STAGING = "staging"
_STORED_ITSELF = ""
"""How version 1 of the file spells `ITSELF`."""


class Receipts(Struct):
    version: int = VERSION
    plugins: dict[str, Digest] = {}
    """What is delivered here, which a pull leaves behind the lock."""
    owned: dict[str, dict[str, Stamp]] = {}
    shared: dict[str, SharedReceipt] = {}
    borrowed: dict[str, list[str]] = {}
    """By shared file, the entries that the user had before we wanted them."""
    folders: list[str] = []
    """Those that we made, or that came with something we adopted. Each goes once it is empty."""
    project_keys: list[KeyPath] = []
    """What we added to the project file unasked."""


def staged_path(staging: Path, name: str) -> str:
    return f"{staging}/{sha256(os.fsencode(name)).hexdigest()[:20]}"


def was_interrupted(state: Path) -> bool:
    return os.path.lexists(state / STAGING)


def read_receipts(path: Path) -> Receipts | None:
    fix = "delete it and run `inspan install`, which adopts every file that matches the lock"
    stored = load_json(path, Receipts, version=VERSION, fix=fix)
    return None if stored is None else _respelled(stored, _STORED_ITSELF, ITSELF)


def encode_receipts(receipts: Receipts) -> bytes:
    return msgspec.json.encode(_respelled(receipts, ITSELF, _STORED_ITSELF))


def _respelled(receipts: Receipts, old: str, new: str) -> Receipts:
    owned = dict(receipts.owned)
    for path, stamps in receipts.owned.items():
        if old in stamps:
            owned[path] = {new if name == old else name: stamp for name, stamp in stamps.items()}
    return replace(receipts, owned=owned)


def _present(place: str, stamps: dict[str, Stamp]) -> dict[str, Stamp]:
    """Those of the stamps whose bytes are on disk."""
    disk, _ = scan(place, stamps)
    return {
        file: stamps[file]
        for file in stamps
        if file in disk and holds(within(place, file), disk[file], stamps[file])
    }


def adopt(receipts: Receipts, places: Places, owned: Iterable[Owned], entries: Iterable[Entry]) -> None:
    """Add a receipt for each of these that is on disk as planned: another clone delivered it."""
    from inspan.install.edits.reconcile import entry_id, reconcile

    names = []
    for thing in owned:
        had = receipts.owned.get(thing.path, {})
        stamps = {file: Stamp(fingerprint) for file, fingerprint in thing.files.items()}
        if found := _present(places.of(thing.path), stamps):
            receipts.owned[thing.path] = had | found | {file: had[file] for file in had if had[file].borrowed}
            names += [] if had else [thing.path]

    files: dict[str, dict[str, Entry]] = {}
    for entry in entries:
        if (id := entry_id(entry)) not in receipts.borrowed.get(entry.path, ()):
            files.setdefault(entry.path, {})[id] = entry
    for name, wanted in files.items():
        data = read_if_present(places.of_shared(name))
        present = reconcile(name, data, None, list(wanted.values()), borrow=wanted).borrowed
        if receipt := reconcile(name, data, None, [wanted[id] for id in present]).receipt:
            names += [] if name in receipts.shared else [name]
            mine = receipts.shared.setdefault(name, receipt)
            known = {mark.key[:depth] for mark in mine.entries.values() for depth in range(len(mark.key) + 1)}
            mine.made = sorted({*mine.made} | {*receipt.made} - known)
            mine.entries |= receipt.entries
    receipts.folders = sorted({*receipts.folders, *holders(names)})


def holders(names: Iterable[str]) -> set[str]:
    """The folders that Git makes for these paths, and that it would take away with them."""
    return {folder for name in names if not os.path.isabs(name) for folder in folders_above(name)} - {ITSELF}


def load_receipts(state: Path, places: Places) -> Receipts:
    receipts = read_receipts(state / RECEIPTS) or Receipts()
    if (state / STAGING).is_symlink() or (intended := read_receipts(state / STAGING / RECEIPTS)) is None:
        return receipts

    for name, stamps in intended.owned.items():
        try:
            landed = _present(places.of(name), stamps)
        except InspanError:
            continue
        # An empty receipt still claims the folders that were made on the way to its files.
        receipts.owned[name] = receipts.owned.get(name, {}) | landed

    for name in receipts.shared.keys() | intended.shared.keys():
        try:
            current = read_if_present(places.of_shared(name))
        except InspanError:
            continue
        staged = read_if_present(staged_path(state / STAGING, name))
        # What is staged for a file disappears when it lands; a deletion stages an empty stand-in.
        if name in intended.shared and staged in (None, current):
            receipts.shared[name] = intended.shared[name]
        elif name not in intended.shared and (staged in (None, current) or current is None):
            del receipts.shared[name]
    receipts.borrowed |= intended.borrowed
    receipts.folders = sorted({*receipts.folders, *intended.folders})
    receipts.project_keys = sorted({*receipts.project_keys, *intended.project_keys})
    return receipts
