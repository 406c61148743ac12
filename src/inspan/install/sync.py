"""The one path by which any command brings a scope in step."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from inspan.errors import InspanError
from inspan.harnesses.registry import HARNESSES, load
from inspan.install.admission import Admission
from inspan.install.arrivals import adopt_committed, adopt_locked
from inspan.install.checkout import Checkout
from inspan.install.choices import Assignments, require_options, with_choices
from inspan.install.dependencies import Resolver
from inspan.install.git_scripts import WORKTREE, remove_script, write_script
from inspan.install.plan_cache import DISPATCH, PlanCache
from inspan.install.project.file import Project
from inspan.install.project.layers import shared_part
from inspan.install.project.lock import ITS_OWN_FILES, Pin
from inspan.install.project.repository import EXCLUDE
from inspan.install.project.scope import LOCK_FILE, PROJECT_FILE, exclusive_lock
from inspan.install.report import PluginReport, Problem, Report, changed_files, describe
from inspan.install.settled import note_path, settle
from inspan.install.sharing import harnesses_of, lost_to_clones, state_files
from inspan.install.write.apply import apply, recover, tidy
from inspan.install.write.changes import Changes, Rewrite
from inspan.install.write.places import Places
from inspan.install.write.receipts import Receipts, load_receipts, was_interrupted
from inspan.packages.guards import broken_guard
from inspan.planning.naming import read_record
from inspan.version import __version__


class EmptyPlugins(InspanError):
    def __init__(self, causes: dict[str, str]) -> None:
        first = next(iter(causes))
        more = f"\n{len(causes)} of these plugins are empty" if len(causes) > 1 else ""
        super().__init__(f"{first} cannot be used: {causes[first]}{more}", hint="nothing was changed")
        self.causes = causes


class Sync:
    def __init__(self, checkout: Checkout) -> None:
        self._checkout, self._scope, self._options = checkout, checkout.scope, checkout.options
        self._before, self._locked, self._warnings = checkout.project, checkout.pins, checkout.warnings

    def run(
        self,
        project: Project,
        refresh: Collection[str] = (),
        *,
        added: Sequence[str] = (),
        assignments: Assignments | None = None,
        by_name: Collection[str] = (),
    ) -> Report:
        """Make the scope hold `project`. Nothing is written until everything has been checked.

        `assignments` are for the options of the `added` plugins. Those that were asked for `by_name` must
        have every option that their servers require.
        """
        scope, options = self._scope, self._options
        earlier_warnings = len(self._warnings)
        project, pins = Resolver(self._checkout, project, refresh).resolve()
        self._checkout.check_frozen(self._locked.keys() - pins.keys())
        project = with_choices(self._checkout, project, pins, added, assignments or {})
        if project.personal or project.personal_harnesses:
            from inspan.install.personal import plan_with_local

            planner = plan_with_local(self._checkout, project, pins)
        else:
            planner = self._checkout.plan(project, pins, harnesses_of(scope, project.harnesses))
        project = self._with_windows(project, pins, planner)
        named = self._with_names(project, pins, planner)
        self._warnings += (renamings := self._changed_names(named))
        places = Places(scope)
        receipts = load_receipts(scope.state, places)
        self._refuse_broken_guards(project, refresh, pins, planner, receipts)
        self._refuse_empty(pins, planner)
        for name in by_name:
            require_options(name, planner.plans[name].capabilities)
        admission = Admission(self._checkout, {*refresh, *added})
        admission.check_planned(project, pins, planner)
        report = Report(
            root=str(scope.root), harnesses=list(planner.target.harnesses), warnings=self._warnings
        )
        report.removed = sorted({*self._locked, *self._before.plugins, *receipts.plugins} - pins.keys())
        report.plugins = [
            self._describe(project, name, named, planner, receipts.plugins.get(name)) for name in sorted(pins)
        ]
        unapproved = [plugin for plugin in report.plugins if not plugin.approved]
        if unapproved and not options.dry_run and not options.approve(unapproved):
            raise InspanError(
                f"not approved: {', '.join(plugin.name for plugin in unapproved)}; nothing was changed",
                hint="read what is listed above, then run this again with --trust",
            )

        if not options.dry_run:
            recover(scope, places)
        live = {name: pin for name, pin in pins.items() if pin.live}
        adopt_locked(self._checkout, project, pins, places, receipts)
        adopt_committed(self._checkout, live, planner, places, receipts)
        with ExitStack() as held:
            if not options.dry_run:
                if places.repository:  # Its worktrees share the exclude file and the approvals.
                    held.enter_context(exclusive_lock(scope.home, "repository", places.repository.folder))
                if scope.user:
                    _take_harness_locks(held, planner, receipts)
            changes = self._checkout.diff(planner, places, receipts)
            self._record(project, named, places, changes)
            if not scope.user:
                sources = self._checkout.live.hook_sources(live, planner.plans)
                changes.rewrites += state_files(
                    scope, places, planner.plans, changes, sources, vendored=project.vendor, live=list(live)
                )
            report.take_in(changes)
            report.problems += admission.problems
            report.in_step &= not admission.problems
            if options.dry_run:
                pending = report.written or report.deleted or unapproved or was_interrupted(scope.state)
                edited = any(each.pin.live and each.state == "updated" for each in report.plugins)
                report.in_step &= not (pending or edited)
            else:
                report.backups = self._write(planner, places, receipts, changes, report.plugins)
                has_warned = len(self._warnings) > earlier_warnings + len(renamings)
                if pins and not (live or has_warned or changes.conflicts) and self._is_plain(project):
                    settle(self._checkout, project, planner.target, places, changes)
                else:
                    note_path(scope.home, scope.id).unlink(missing_ok=True)
        if pins and report.written and project.harnesses is None and len(report.harnesses) == 1:
            report.warnings.append(
                "no harness was found on this machine, so only inspan's own agent has the plugins; "
                "name yours, as in `inspan install --harness claude`"
            )
        if options.thorough or (report.written and not options.dry_run):
            report.waiting = _waiting(planner)
            # Until `install` has rewritten the exclude file, the rule that hides a file may be our own.
            is_early = options.dry_run and not project.vendor and EXCLUDE in report.written
            lost = [] if is_early else lost_to_clones(scope, places, planner.plans, vendored=project.vendor)
            if project.vendor and options.thorough:
                report.problems += lost
            else:
                report.warnings += [f"{each.what}; {each.fix}" for each in lost]
        return report

    def _is_plain(self, project: Project) -> bool:
        """Whether the next `install` would go by no more than `settle` notes."""
        is_personal = self._checkout.layers.has_local or project.personal or project.personal_harnesses
        is_special = self._scope.user or project.vendor or self._checkout.policy.binds
        return self._options.migrate and not (is_personal or is_special)

    def _refuse_broken_guards(
        self,
        project: Project,
        refresh: Collection[str],
        pins: Mapping[str, Pin],
        planner: PlanCache,
        receipts: Receipts,
    ) -> None:
        """One that is already delivered does not hold up a command about other plugins."""
        before = self._before.plugins
        named = {name for name in {*before, *pins} if before.get(name) != project.plugins.get(name)}
        named = {*named, *refresh} or {*pins}
        for name, pin in pins.items():
            if error := broken_guard(name, planner.plans[name].notes):
                if name in named or receipts.plugins.get(name) != pin.digest:
                    raise error
                self._warnings.append(error.message)

    def _refuse_empty(self, pins: Mapping[str, Pin], planner: PlanCache) -> None:
        """One that is already locked stays, so that the rest of the project still installs."""
        causes = {
            name: note.reason
            for name, pin in pins.items()
            if pin != self._locked.get(name)
            for note in planner.plans[name].notes
            if note.kind == "plugin"
        }
        if causes:
            raise EmptyPlugins(causes)

    def _with_windows(self, project: Project, pins: Mapping[str, Pin], planner: PlanCache) -> Project:
        """The project file must say that servers' entries are for Windows, or a teammate would undo it."""
        if project.windows or self._scope.user or not planner.target.windows:
            return project
        things = (thing for name in shared_part(project, pins).plugins for thing in planner.plans[name].owned)
        if not any(thing.path.startswith(f"{planner.target.state}/servers/") for thing in things):
            return project
        self._warnings.append(
            f"Windows needs `windows = true` in {PROJECT_FILE}, so that MCP servers start there; "
            "commit that line with their entries, which work on every system"
        )
        return replace(project, windows=True)

    def _with_names(self, project: Project, pins: dict[str, Pin], planner: PlanCache) -> dict[str, Pin]:
        """The pins as the lock is to have them."""
        named = {}
        for name, pin in pins.items():
            prefix, plan = project.plugins[name].prefix, planner.plans[name]
            stays = not self._options.migrate and pin.names is None and prefix
            named[name] = (
                pin if stays else replace(pin, prefix=prefix, names=plan.record, sources=plan.sources)
            )
        differing = [
            name
            for name in named
            if named[name] != pins[name] and not self._may_lag(project, name, pins[name])
        ]
        self._checkout.check_frozen(differing)
        return named

    def _may_lag(self, project: Project, name: str, pin: Pin) -> bool:
        """Whether its names follow from files in the repository, which anyone may edit without inspan."""
        locked, wanted = self._locked.get(name), project.plugins[name]
        if locked is None or (locked.source, locked.ref) != (pin.source, pin.ref):
            return False
        return (pin.live or wanted.is_imported) and (locked.names is None or locked.prefix == wanted.prefix)

    def _changed_names(self, pins: Mapping[str, Pin]) -> list[str]:
        """Said once, when a part first gets another name than its author's without asking for one."""
        changed = []
        for plugin, pin in pins.items():
            if not pin.prefix and pin != (old := self._locked.get(plugin)):
                new = set(pin.names or ()).difference(old.names or () if old else ())
                changed += [
                    f"{kind} {name} of {plugin} is called {delivered}"
                    for (kind, name), delivered in read_record(tuple(sorted(new))).items()
                    if delivered != name and pin.source != ITS_OWN_FILES
                ]
        if not changed:
            return []
        more = f", and {len(changed) - 3} more, as {LOCK_FILE} lists" if len(changed) > 3 else ""
        return [f"some names are taken, so {', '.join(changed[:3])}{more}"]

    def _write(
        self,
        planner: PlanCache,
        places: Places,
        receipts: Receipts,
        changes: Changes,
        plugins: list[PluginReport],
    ) -> str | None:
        """Save the trees, make the changes and keep the approvals. Returns the folder of backups, if any."""
        scope, backups = self._scope, None
        self._checkout.store.save()
        for plugin in plugins:
            if plugin.approved:
                self._checkout.trust.keep_grants(plugin.pin.approved_as, plugin.privileges)
                continue
            self._checkout.trust.approve(plugin.pin.approved_as, plugin.privileges)
            plugin.approved = True
        seen_by_git = planner.plans and not os.path.lexists(scope.state / ".gitignore")
        if changes.updates or changes.rewrites or changes.receipts != receipts or seen_by_git:
            backups = apply(scope, places, changes, planner.files)
        if planner.plans:
            self._checkout.trust.save()
        elif not self._options.unattended:
            self._checkout.trust.release()
        if places.repository and DISPATCH in planner.plans:
            write_script(places.repository, WORKTREE, scope.home)
        elif places.repository and not planner.plans and not self._checkout.trust.is_in_use():
            remove_script(places.repository, WORKTREE)
        tidy(scope)
        self._checkout.store.save()  # Delivering may have had to fetch a tree again.
        planner.remember()
        return scope.name_of(backups) if backups else None

    def _record(self, project: Project, pins: dict[str, Pin], places: Places, changes: Changes) -> None:
        """Add the project file and the lock to the changes."""
        changes.receipts.plugins = {name: pin.digest for name, pin in pins.items()}
        added = frozenset(changes.receipts.project_keys)
        pins = {name: pin.as_locked() for name, pin in pins.items()}
        if not self._options.migrate:
            pins |= {name: self._locked[name] for name in pins if self._may_lag(project, name, pins[name])}
        edits, added = self._checkout.layers.edits(project, pins, added, migrate=self._options.migrate)
        changes.receipts.project_keys = sorted(added)
        for path, before, after in edits:
            name = self._scope.name_of(path)
            changes.rewrites.append(Rewrite(name, places.of_shared(name), before, after))

    def _describe(
        self, project: Project, name: str, pins: Mapping[str, Pin], planner: PlanCache, delivered: str | None
    ) -> PluginReport:
        wanted, pin, old = project.plugins[name], pins[name], self._locked.get(name)
        plugin = describe(self._checkout.trust, name, wanted.market, pin, planner.plans[name])
        if name in project.implied:
            plugin.needed_by = [
                user for user, each in pins.items() if f"{name}@{wanted.market}" in each.needs
            ]
        relocked = old is not None and old.digest != pin.digest and not pin.live
        if relocked or delivered not in (None, pin.digest):
            plugin.state = "updated"
            if old and relocked:
                earlier = self._checkout.tree_if_obtainable(name, old)
            else:
                earlier = self._checkout.store.get(delivered or "")
            if earlier:
                now = self._checkout.sources.tree(name, pin)
                plugin.changes = changed_files(earlier, now, with_diffs=self._options.diffs)
            else:
                self._warnings.append(f"{name}: its earlier files cannot be had, so no changes are listed")
        elif old is None or delivered is None:
            plugin.state = "added"
        elif (project.harnesses, wanted) != (self._before.harnesses, self._before.plugins.get(name)):
            plugin.state = "updated"
        if pin.inspan and pin.inspan != __version__:
            self._warnings.append(
                f"{name} is locked to the copy that came with inspan {pin.inspan}, "
                f"and this is {__version__}; `inspan update {name}` takes the current one"
            )
        return plugin


def _take_harness_locks(held: ExitStack, planner: PlanCache, receipts: Receipts) -> None:
    """Of every harness, since a file that no plan wants any more may belong to one that is not selected."""
    files = {entry.path for plan in planner.plans.values() for entry in plan.entries} | receipts.shared.keys()
    for name in HARNESSES:
        held.enter_context(load(name).lock(Path(planner.target.root), files))


def _waiting(planner: PlanCache) -> list[Problem]:
    if not (kinds := {each.kind for plan in planner.plans.values() for each in plan.capabilities}):
        return []
    from inspan.install.waiting import waiting, without_sandbox

    found = waiting(planner.target, kinds) + without_sandbox(planner.plans)
    return [Problem(f"{name}: {each.what}", each.fix) for name, each in found]
