"""`plugin check`: conformance, broken references and what each harness would lose. It runs nothing."""

import os
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from inspan.errors import InspanError
from inspan.harnesses.base.report import NOT_RUN_NOTE
from inspan.harnesses.base.target import Target
from inspan.harnesses.registry import HARNESSES, survey
from inspan.install.sources.ignored import ignored_under
from inspan.lab.cases import read_cases
from inspan.packages.dangling import broken_references
from inspan.packages.folder import NotAPlugin, from_folder
from inspan.packages.manifest import ENTRY, PLUGIN_SCHEMA, BadManifest
from inspan.packages.market_model import MarketEntry, Marketplace, RemoteSource
from inspan.packages.marketplace import LOCATIONS, folder_of, read_list, read_marketplace
from inspan.packages.model import Note, Package
from inspan.packages.read import read_package
from inspan.packages.scan import read_tree
from inspan.packages.text import JsonFile
from inspan.packages.tree import Tree
from inspan.planning.naming import Names
from inspan.planning.plan import plan_package


class Finding(Struct, frozen=True, kw_only=True):
    level: Literal["error", "warning", "loss"]
    file: str
    line: int
    kind: str
    name: str
    reason: str
    harnesses: tuple[str, ...] = ()
    """For a loss: those that would suffer it."""


class Checked(Struct):
    plugins: list[str] = []
    remote: list[str] = []
    """A marketplace's plugins in other repositories. Only their entries are checked."""
    findings: list[Finding] = []

    def count(self, level: str) -> int:
        return sum(finding.level == level for finding in self.findings)


def check_folder(root: Path, harnesses: Sequence[str] | None = None) -> Checked:
    """Check the marketplace in a folder with each of its local plugins, or else the plugin there."""
    with TemporaryDirectory() as empty:  # losses must not depend on the project that one happens to be in
        target = survey(Path(empty), harnesses or HARNESSES, user=False, home=Path(empty))
    checker = _Checker(root, target)
    try:
        if any((root / location).is_file() for location in LOCATIONS):
            checker.marketplace()
        else:
            checker.plugin()
    except BadManifest as error:
        checker.add([error.note])
    checker.checked.findings.sort(key=lambda finding: (finding.level == "loss", finding.file, finding.line))
    return checker.checked


class _Checker:
    def __init__(self, root: Path, target: Target) -> None:
        self.root, self.target = root, target
        self.checked = Checked()
        self._ignored = ignored_under(root.resolve())  # An install leaves these out.

    def plugin(self) -> None:
        try:
            package = from_folder(self.root, self._ignored)
        except NotAPlugin:
            raise InspanError(
                f"{self.root} is neither a plugin nor a marketplace",
                hint="give the folder that holds plugin.json or marketplace.json",
            ) from None
        self.add(_conformance(package, listed=False))
        self._package(package)

    def marketplace(self) -> None:
        market = read_marketplace(self.root)
        self.add(market.notes)
        path = market.manifest or ""
        data = (self.root / path).read_bytes()
        listing = JsonFile(path, data, len(data))
        lines: dict[str, int] = {}
        for index, item in enumerate(listing.value["plugins"]):
            if isinstance(item, dict):
                lines.setdefault(str(item.get("name")), listing.line("plugins", index))
        for entry in market.entries.values():
            if isinstance(entry.source, RemoteSource):
                self.checked.remote.append(entry.name)
            elif not entry.problem:
                self._entry(entry, entry.source, (path, lines[entry.name]))
        for other in [other for other in LOCATIONS if (self.root / other).is_file()][1:]:
            self.add(_unread_entries(self.root, other, market))
        for old, new in market.renames.items():
            if new not in market.entries and new not in market.renames:
                reason, line = f"it is renamed to {new}, which is not listed", listing.line("renames", old)
                self.add([Note(kind="plugin", name=old, file=path, line=line, reason=reason, error=True)])

    def _entry(self, entry: MarketEntry, folder: str, place: tuple[str, int]) -> None:
        """`place` is the file and line of the entry, for faults in what it declares."""
        try:
            root = self.root.resolve()
            tree = read_tree(folder_of(root, folder), entry.declared, self._ignored, market=root)
            package = read_package(entry.name, tree)
        except BadManifest as error:
            self.add([error.note], folder)
        except InspanError as error:
            note = Note(kind="plugin", name=entry.name, file=ENTRY, reason=error.message, error=True)
            self.add([note], "", place)
        else:
            self.add(_conformance(package, listed=True), folder, place)
            self._package(package, folder, place)

    def _package(self, package: Package, folder: str = "", place: tuple[str, int] = ("", 1)) -> None:
        self.checked.plugins.append(package.name)
        self.add([*package.notes, *broken_references(package), *_bad_cases(package)], folder, place)
        parts = {(str(part.kind), part.name): part for part in package.components}
        for capability in plan_package(package, Names({}), self.target).capabilities:
            losers: dict[str, list[str]] = {}
            for harness, delivery in capability.delivery.items():
                if delivery.route != "native":
                    notes = "; ".join(note for note in delivery.notes if note != NOT_RUN_NOTE)
                    prefix = "not delivered: " if delivery.route == "unsupported" else ""
                    losers.setdefault(prefix + notes, []).append(harness)
            part = parts[capability.kind, capability.name]
            file, line = self._locate(part.file, part.line, folder, place)
            self.checked.findings += (
                Finding(
                    level="loss",
                    file=file,
                    line=line,
                    kind=part.kind,
                    name=part.name,
                    reason=reason,
                    harnesses=tuple(names),
                )
                for reason, names in losers.items()
            )

    def add(self, notes: Sequence[Note], folder: str = "", place: tuple[str, int] = ("", 1)) -> None:
        for note in notes:
            file, line = self._locate(note.file, note.line, folder, place)
            reason = f"not delivered: {note.reason}" if note.skipped else note.reason
            level: Literal["error", "warning"] = "error" if note.error else "warning"
            self.checked.findings.append(
                Finding(level=level, file=file, line=line, kind=note.kind, name=note.name, reason=reason)
            )

    def _locate(self, file: str, line: int, folder: str, entry: tuple[str, int]) -> tuple[str, int]:
        """A place that an editor can open from the current folder."""
        path, line = entry if file == ENTRY else (posixpath.join(folder, file), line)
        return Path(os.path.normpath(self.root / path)).as_posix(), line


def _unread_entries(root: Path, path: str, market: Marketplace) -> list[Note]:
    """Of several lists only the first is read, which loses the plugins that only a later one has."""
    try:
        entries = read_list(root, path, market.name).entries
    except BadManifest as error:
        return [replace(error.note, error=False, skipped=False)]
    reason = f"{market.manifest} is the list that is read, and lacks it"
    return [
        Note(kind="plugin", name=name, file=path, reason=reason, skipped=True)
        for name in entries
        if name not in market.entries
    ]


def _bad_cases(package: Package) -> list[Note]:
    if package.manifest != "plugin.json":
        return []
    notes = []
    for path in package.tree.under("tests"):
        try:
            read_cases(Tree({path: package.tree.files[path]}))
        except InspanError as error:
            reason = f"{error.message.removeprefix(f'{path}: ')}; {error.hint}"
            line = int(found[1]) if (found := re.search(r"\(at line (\d+)", reason)) else 1
            notes.append(
                Note(kind="test", name=Path(path).stem, file=path, line=line, reason=reason, error=True)
            )
    return notes


def _conformance(package: Package, *, listed: bool) -> list[Note]:
    """A vendor's layout does not claim to conform, so only a root manifest, or none at all, can fail here."""

    def note(reason: str, *, error: bool) -> Note:
        file = package.manifest or "plugin.json"
        return Note(kind="manifest", name=package.name, file=file, reason=reason, error=error)

    notes = []
    if package.manifest == "plugin.json" and not package.standard:
        notes.append(note(f'Agent Plugins requires "$schema": "{PLUGIN_SCHEMA}"', error=True))
    elif not listed and not package.standard:
        reason = "it is not an Agent Plugins package, since it has no plugin.json at its root"
        notes.append(note(reason, error=package.manifest is None))
    has_other_name = package.manifest_name not in (None, package.name)
    if listed and has_other_name and not package.tree.declared.get("skills"):
        reason = f"`name` is {package.manifest_name}, but it is installed under its marketplace entry's name"
        notes.append(note(reason, error=False))
    return notes
