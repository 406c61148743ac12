"""What must change on disk for it to hold the plans. This reads, and writes nothing."""

import os
import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Literal, TypeVar

from msgspec import Struct

from inspan.errors import InspanError
from inspan.harnesses.base.artifacts import Entry, is_personal
from inspan.install.disk import read_if_present
from inspan.install.plan_cache import DISPATCH, Planned
from inspan.install.project.repository import EXCLUDE, Repository
from inspan.install.project.scope import Scope
from inspan.install.write.owned import Comparison, Owned, Stamp, are_untouched, compare, within
from inspan.install.write.places import Places
from inspan.install.write.receipts import Receipts, holders

T = TypeVar("T")
ConflictReason = Literal["foreign", "edited", "kept"]


class Conflict(Struct, frozen=True):
    """Something of the user's that we left alone."""

    path: str
    reason: ConflictReason
    """It was there first; it is an edit to what we delivered; or it outlives what we removed."""
    entry: str = ""
    """Which part of a shared file."""
    plugin: str = ""
    component: str = ""

    @property
    def what(self) -> str:
        thing = f"{self.entry} in {self.path}" if self.entry else self.path
        if self.reason == "foreign":
            part = f"{self.component.replace(':', ' ', 1) or 'a part'} of {self.plugin or 'the hooks'}"
            return f"{thing} is yours, so {part} is not delivered there"
        if self.reason == "edited":
            return f"{thing} has your edits, and is kept"
        return f"{thing} was edited or added by you, and is kept"

    @property
    def fix(self) -> str:
        if self.reason == "kept":
            return "no plugin needs it now; delete it when you are done with it"
        force = "`inspan install --force` replaces it, and keeps a backup"
        if self.reason == "foreign" and self.component and self.plugin:
            exclude = f"inspan add {self.plugin} --exclude {self.component}"
            if self.plugin == self.component.replace("mcp:", "mcp."):  # The project declares it.
                exclude = f"inspan mcp remove {self.component.removeprefix('mcp:')}"
            return f"move it, and run `inspan install`\nor `{exclude}` does without\nor {force}"
        return force


def _conflict(
    path: str, reason: ConflictReason, plugin: str | None, component: str | None, entry: str = ""
) -> Conflict:
    """`--json` shows these, and has an empty text for what does not apply."""
    return Conflict(path, reason, entry, plugin if plugin and plugin != DISPATCH else "", component or "")


class Update(Struct):
    """The changes to one folder, file or link that is wholly ours."""

    name: str
    place: str
    plugin: str | None
    """None when no plan wants it any more."""
    comparison: Comparison

    @property
    def folder(self) -> str:
        """The place of the folder that holds it."""
        return self.place.rpartition(os.sep)[0]


class Rewrite(Struct):
    """A shared file's new bytes. None is no file."""

    name: str
    place: str
    before: bytes | None
    after: bytes | None


class Changes(Struct):
    receipts: Receipts
    """As they will be."""
    updates: list[Update] = []
    rewrites: list[Rewrite] = []
    backups: dict[str, str] = {}
    """The places of what `--force` overwrites, by name."""
    read: dict[str, bytes | None] = {}
    """The shared files as they were found, by path."""
    conflicts: list[Conflict] = []
    warnings: list[str] = []

    def paths(self) -> Iterator[tuple[Literal["write", "delete"], str]]:
        for update in self.updates:
            if update.comparison.write or update.comparison.delete:
                yield "delete" if update.plugin is None else "write", update.name
        for rewrite in self.rewrites:
            yield "delete" if rewrite.after is None else "write", rewrite.name


class Differ:
    def __init__(
        self,
        scope: Scope,
        places: Places,
        receipts: Receipts,
        *,
        new_plugins: Collection[str],
        seen_before: bool,
        force: bool,
        thorough: bool,
        private: Collection[str] = (),
    ) -> None:
        """What the user already has of `new_plugins` stays theirs. For other plugins it is adopted: it came
        with a clone. A project that this user has not `seen_before` may have come with forged receipts."""
        self._scope, self._places, self._old = scope, places, receipts
        self._new_plugins, self._seen_before = new_plugins, seen_before
        self._is_status = thorough
        self._force, self._thorough = force, thorough or not seen_before
        self._private = private  # Further files to keep out of Git.
        self._state = scope.name_of(scope.state) + "/"
        self._changes = Changes(Receipts(project_keys=receipts.project_keys))

    def diff(self, plans: Mapping[str, Planned]) -> Changes:
        had = self._by_place(self._old.owned, self._places.of)
        claimed: set[str] = set()
        wanted: dict[str, list[tuple[str, Entry]]] = {}
        for plugin, plan in plans.items():
            skipped = self._diff_plugin(plugin, plan, had, claimed)
            for entry in plan.entries:
                if entry.component not in skipped:
                    wanted.setdefault(entry.path, []).append((plugin, entry))
        self._diff_unwanted({place: receipt for place, receipt in had.items() if place not in claimed})
        self._diff_shared(
            wanted, {each.path for plan in plans.values() for each in plan.owned if each.shared}
        )
        self._note_folders()
        return self._changes

    def _by_place(self, receipts: Mapping[str, T], locate: Callable[[str], str]) -> dict[str, tuple[str, T]]:
        found = {}
        for name, receipt in receipts.items():
            try:
                place = locate(name)
            except InspanError as error:
                self._changes.warnings.append(f"ignored a receipt: {error.message}")
                continue
            if self._seen_before or self._places.is_inside(place):
                found[place] = (name, receipt)
        return found

    def _diff_plugin(
        self, plugin: str, plan: Planned, had: Mapping[str, tuple[str, dict[str, Stamp]]], claimed: set[str]
    ) -> set[str]:
        """Returns the components that are skipped because the user has something in their place."""
        changes, pending, skipped = self._changes, [], set()
        for owned in plan.owned:
            if (place := self._places.of(owned.path)) in claimed:
                continue
            claimed.add(place)
            stamps = had[place][1] if place in had else {}
            is_current = owned.files == {name: stamp.fingerprint for name, stamp in stamps.items()}
            if is_current and not self._thorough and are_untouched(place, stamps):
                changes.receipts.owned[owned.path] = stamps
                continue
            comparison = self._compare(plugin, plan, owned, place, stamps)
            if comparison.theirs and not stamps and not self._force:
                changes.conflicts.append(_conflict(owned.path, "foreign", plugin, owned.component))
                if owned.component is not None:
                    skipped.add(owned.component)
            else:
                pending.append((owned, Update(owned.path, place, plugin, comparison), stamps))

        for owned, update, stamps in pending:
            if owned.component not in skipped or stamps:
                changes.receipts.owned[owned.path] = update.comparison.stamps
                self._accept(update, owned.component, dropped=stamps.keys() - owned.files.keys())
        return skipped

    def _compare(
        self, plugin: str, plan: Planned, owned: Owned, place: str, stamps: dict[str, Stamp]
    ) -> Comparison:
        in_state = owned.path.startswith(self._state)
        # Hooks and servers run from the state folder, so what we did not put there must not stay there.
        unproven = (
            in_state and (plugin == DISPATCH or bool(plan.privileges)) and not (self._seen_before and stamps)
        )
        if owned.shared and self._is_status:  # Of vendored files, only those that Git has are judged.
            unproven = False
        borrow = plugin in self._new_plugins and not in_state
        # What is committed is as Git checks it out. The state folder tells Git to convert nothing.
        any_line_ends = owned.shared and not in_state
        comparison = compare(
            place,
            owned.files,
            stamps,
            force=self._force,
            borrow=borrow,
            purge=unproven,
            any_line_ends=any_line_ends,
        )
        if unproven and comparison.theirs and not self._force:
            raise InspanError(
                f"{within(owned.path, comparison.theirs[0])} was not approved, and could be run",
                hint="run this again with --force, which moves it to a backup",
            )
        return comparison

    def _diff_unwanted(self, had: Mapping[str, tuple[str, dict[str, Stamp]]]) -> None:
        for place, (name, stamps) in had.items():
            comparison = compare(place, {}, stamps, force=self._force, borrow=False)
            self._accept(Update(name, place, None, comparison), None, dropped=stamps)
            added = [file for file in comparison.extra if file not in stamps]
            self._changes.conflicts += [Conflict(within(name, file), "kept") for file in added]

    def _accept(self, update: Update, component: str | None, dropped: Collection[str]) -> None:
        changes, comparison = self._changes, update.comparison
        for file in comparison.theirs:
            if self._force:
                changes.backups[within(update.name, file)] = within(update.place, file)
            else:
                reason: ConflictReason = "kept" if file in dropped else "edited"
                changes.conflicts.append(
                    _conflict(within(update.name, file), reason, update.plugin, component)
                )
        if comparison.write or comparison.delete or comparison.prune:
            changes.updates.append(update)

    def _diff_shared(self, wanted: Mapping[str, list[tuple[str, Entry]]], committed: set[str]) -> None:
        receipts = {name: receipt for name, receipt in self._old.shared.items() if name != EXCLUDE}
        had = self._by_place(receipts, self._places.of_shared)
        # Two names may be one file, as when CLAUDE.md is a link to AGENTS.md.
        files: dict[str, tuple[str, list[tuple[str, Entry]]]] = {
            place: (name, []) for place, (name, _) in had.items()
        }
        for name, entries in wanted.items():
            files.setdefault(self._places.of_shared(name), (name, []))[1].extend(entries)

        private = [
            name
            for name in self._changes.receipts.owned.keys() - committed
            if not name.startswith(self._state)
        ]
        private += self._private
        for_git = set(committed)
        for place, (name, entries) in files.items():
            self._diff_file(name, place, entries)
            if is_personal(name):
                receipt = self._changes.receipts.shared.get(name)
                private += [name] if receipt and receipt.made_file else []
            elif entries:
                for_git.add(name)
        if repository := self._places.repository:
            regions: list[tuple[str, Entry]] = [
                (DISPATCH, region) for region in repository.excluding(private)
            ]
            self._diff_file(EXCLUDE, self._places.of_shared(EXCLUDE), regions)
            self._show_to_git(repository, for_git)

    def _show_to_git(self, repository: Repository, names: set[str]) -> None:
        rewrites, place = self._changes.rewrites, self._places.of_shared(EXCLUDE)
        planned = next((each for each in rewrites if each.name == EXCLUDE), None)
        text = planned.after if planned else read_if_present(place)
        if text and (shown := repository.showing(self._scope.root, names, text)) != text:
            if planned:
                planned.after = shown
            else:
                rewrites.append(Rewrite(EXCLUDE, place, text, shown))

    def _excludes_only_ours(self, exclude: bytes | None) -> bool:
        names = [*self._old.owned, *self._old.shared, *self._private]
        repository = self._places.repository
        return repository is not None and repository.excludes_only(names, exclude or b"")

    def _diff_file(self, name: str, place: str, entries: list[tuple[str, Entry]]) -> None:
        changes, receipt = self._changes, self._old.shared.get(name)
        if not entries and receipt is None:
            return
        from inspan.install.edits.reconcile import entry_id, reconcile

        owners = {entry_id(entry): (plugin, entry.component) for plugin, entry in entries}
        borrow = {id for id, (plugin, _) in owners.items() if plugin in self._new_plugins}
        if borrow:  # Several plugins may want one setting, and it came with the clone if an earlier one does.
            borrow -= {entry_id(entry) for plugin, entry in entries if plugin not in self._new_plugins}
        borrow.update(self._old.borrowed.get(name, ()))
        before = changes.read[place] = read_if_present(place)
        # Our part of the exclude file outlives its receipt in a `git clean`, and other worktrees shorten it.
        reclaim = name == EXCLUDE and (receipt is None or self._excludes_only_ours(before))
        want = [entry for _, entry in entries]
        outcome = reconcile(name, before, receipt, want, force=reclaim, borrow=borrow)

        # Where the user has a setting of their own, theirs wins, even over --force.
        settings = {
            id for id, (_, component) in owners.items() if component and component.startswith("setting:")
        }
        conflicts = [conflict for conflict in outcome.conflicts if conflict.id not in settings]
        if conflicts and self._force:
            theirs = settings.intersection(conflict.id for conflict in outcome.conflicts)
            want = [entry for entry in want if entry_id(entry) not in theirs]
            outcome = reconcile(name, before, receipt, want, force=True, borrow=borrow)
            changes.backups[name] = place
        else:
            for each in conflicts:
                if each.id in owners:
                    changes.conflicts.append(_conflict(name, each.reason, *owners[each.id], each.label))
                else:
                    changes.conflicts.append(Conflict(name, "kept", each.label))

        if outcome.receipt is not None:
            changes.receipts.shared[name] = outcome.receipt
        if outcome.borrowed:
            changes.receipts.borrowed[name] = outcome.borrowed
        if outcome.data != before:
            after, repository = outcome.data, self._places.repository
            if name == EXCLUDE and repository and after:
                after = repository.without_removed_worktrees(after)
            changes.rewrites.append(Rewrite(name, place, before, after))

    def _note_folders(self) -> None:
        """Keep the folders that we made and that are still there, and add those that we are about to make."""
        changes = self._changes
        made = {name for name in self._old.folders if os.path.isdir(self._scope.root / name)}
        written = {name for action, name in changes.paths() if action == "write"} - {EXCLUDE}
        new, old = changes.receipts, self._old
        adopted = [
            name
            for name in new.owned.keys() - old.owned.keys() - written
            if not any(stamp.borrowed for stamp in new.owned[name].values())
        ]
        adopted += new.shared.keys() - old.shared.keys() - written - {EXCLUDE}
        made |= holders(adopted)
        for folder in set(map(posixpath.dirname, written)):
            while folder.strip("/") and not os.path.lexists(self._scope.root / folder):
                made.add(folder)
                folder = posixpath.dirname(folder)
        changes.receipts.folders = sorted(made)
