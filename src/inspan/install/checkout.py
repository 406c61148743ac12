"""One scope as it is on disk, and the one path by which any command brings it in step."""

from collections.abc import Callable, Collection, Mapping

from msgspec import Struct

from inspan.errors import InspanError
from inspan.harnesses.target import detect, survey
from inspan.install import trust
from inspan.install.apply import apply, recover, tidy
from inspan.install.changes import Changes, Differ, Rewrite
from inspan.install.disk import read_if_present
from inspan.install.lock import Pin, parse_lock, render_lock
from inspan.install.markets import BUNDLED, BUNDLED_NAME, Opener, Progress, no_progress, registered
from inspan.install.places import Places
from inspan.install.planning import DISPATCH, Planner
from inspan.install.project import Project, edit_project, parse_project
from inspan.install.receipts import Receipts, load_receipts, was_interrupted
from inspan.install.report import PluginReport, Problem, Report, changed_files, describe
from inspan.install.scope import LOCK_FILE, PROJECT_FILE, Scope
from inspan.install.sources import Sources, about
from inspan.install.store import Store
from inspan.packages.model import Package
from inspan.version import __version__


def _refuse(plugins: list[PluginReport]) -> bool:
    return False


class Options(Struct, frozen=True, kw_only=True):
    dry_run: bool = False
    force: bool = False
    frozen: bool = False
    offline: bool = False
    thorough: bool = False
    """Read every delivered file, even one that looks untouched."""
    diffs: bool = False
    approve: Callable[[list[PluginReport]], bool] = _refuse
    progress: Progress = no_progress


class Checkout:
    def __init__(self, scope: Scope, options: Options) -> None:
        self.scope, self.options = scope, options
        self._project_bytes = read_if_present(scope.project_file)
        self._lock_bytes = read_if_present(scope.lock_file)
        self.project = parse_project(self._project_bytes)
        self.pins = parse_lock(self._lock_bytes)
        self.store = Store(scope.home)
        self.opener = Opener(scope.home, scope.project_file.parent, options.progress, offline=options.offline)
        self.sources = Sources(self.opener, self.store, None if scope.user else scope.root)

    @property
    def exists(self) -> bool:
        return self._project_bytes is not None

    def marketplaces(self) -> dict[str, str]:
        """Every source by name. The project's own win over the user's."""
        return {**registered(self.scope.home), **self.project.marketplaces, BUNDLED_NAME: BUNDLED}

    def resolve(self, project: Project, refresh: Collection[str] = ()) -> dict[str, Pin]:
        """A pin for each plugin: the lock's where it still fits, and otherwise a new one."""
        sources = {name: _source_of(project, name) for name in project.plugins}
        pins = {
            name: pin
            for name, source in sources.items()
            if (pin := self.pins.get(name)) and pin.source == source and name not in refresh
        }
        if self.options.frozen and (differing := sorted((sources.keys() | self.pins.keys()) - pins.keys())):
            raise InspanError(
                f"{LOCK_FILE} does not match {PROJECT_FILE} for {', '.join(differing)}, "
                "and --frozen forbids changing it",
                hint="run `inspan install`, and commit the lock",
            )
        unpinned = {name: source for name, source in sources.items() if name not in pins}
        for name, pin in self.sources.pin(unpinned, refresh=bool(refresh)).items():
            # A commit that changed only other plugins is no reason to touch the lock.
            old = self.pins.get(name)
            same = old and (old.source, old.remote, old.inspan, old.digest) == (
                pin.source,
                pin.remote,
                pin.inspan,
                pin.digest,
            )
            pins[name] = old if old and same else pin
        return pins

    def load(self, project: Project, name: str, pin: Pin) -> Package:
        from inspan.packages.read import read_package
        from inspan.packages.selection import select

        tree, wanted = self.sources.tree(name, pin), project.plugins[name]
        try:
            return select(read_package(name, tree), wanted.only, wanted.exclude)
        except InspanError as error:
            raise about(name, error) from None

    def plan(self, project: Project, pins: Mapping[str, Pin], harnesses: Collection[str]) -> Planner:
        scope = self.scope
        target = survey(scope.root, list(harnesses), user=scope.user, home=scope.home)
        inputs = {name: (pin.digest, project.plugins[name]) for name, pin in pins.items()}
        planner = Planner(scope, target, inputs, lambda name: self.load(project, name, pins[name]))
        self.sources.restore(
            {name: pins[name] for name in planner.unread() if not self.store.has(pins[name].digest)}
        )
        planner.plan()
        return planner

    def diff(self, planner: Planner, places: Places, receipts: Receipts) -> Changes:
        return Differ(
            self.scope,
            places,
            receipts,
            new_plugins=planner.plans.keys() - self.project.plugins.keys() - {DISPATCH},
            seen_before=planner.seen_before,
            force=self.options.force,
            thorough=self.options.thorough,
        ).diff(planner.plans)

    def sync(self, project: Project, refresh: Collection[str] = ()) -> Report:
        """Make the scope hold `project`. Nothing is written until everything has been checked."""
        scope, options = self.scope, self.options
        pins = self.resolve(project, refresh)
        planner = self.plan(project, pins, detect() if project.harnesses is None else project.harnesses)
        report = Report(root=str(scope.root), harnesses=list(planner.target.harnesses))
        report.removed = sorted((self.pins.keys() | self.project.plugins.keys()) - pins.keys())
        report.plugins = [self._describe(project, name, pins[name], planner, report) for name in sorted(pins)]
        unapproved = [plugin for plugin in report.plugins if not plugin.approved]
        if unapproved and not options.dry_run and not options.approve(unapproved):
            raise InspanError(
                f"not approved: {', '.join(plugin.name for plugin in unapproved)}; nothing was changed",
                hint="read what is listed above, then run this again with --trust",
            )

        places = Places(scope)
        if not options.dry_run:
            recover(scope, places)
        receipts = load_receipts(scope.state, places)
        changes = self.diff(planner, places, receipts)
        self._record(project, pins, places, changes)
        report.take_in(changes)
        for plugin in report.plugins:
            if plugin.state == "installed" and planner.target.plugin_root(plugin.name) not in receipts.owned:
                plugin.state = "added"

        if options.dry_run:
            pending = report.written or report.deleted or unapproved or was_interrupted(scope.state)
            report.in_step &= not pending
        else:
            self.store.save()
            for plugin in unapproved:
                trust.approve(scope.home, plugin.pin.digest, plugin.privileges)
                plugin.approved = True
            if changes.updates or changes.rewrites or changes.receipts != receipts:
                backups = apply(scope, places, changes, planner.files)
                report.backups = scope.name_of(backups) if backups else None
            tidy(scope)
            self.store.save()  # Delivering may have had to fetch a tree again.
            planner.remember()
        if options.thorough or (report.written and not options.dry_run):
            report.waiting = _waiting(planner)
        return report

    def _record(self, project: Project, pins: dict[str, Pin], places: Places, changes: Changes) -> None:
        """Add the project file and the lock to the changes."""
        added = frozenset(changes.receipts.project_keys)
        project_bytes, added = edit_project(self._project_bytes, self.project, project, added)
        changes.receipts.project_keys = sorted(added)
        lock_bytes = self._lock_bytes if pins == self.pins else render_lock(pins)
        for path, before, after in (
            (self.scope.project_file, self._project_bytes, project_bytes),
            (self.scope.lock_file, self._lock_bytes, lock_bytes),
        ):
            if before != after:
                name = self.scope.name_of(path)
                changes.rewrites.append(Rewrite(name, places.of_shared(name), before, after))

    def _describe(
        self, project: Project, name: str, pin: Pin, planner: Planner, report: Report
    ) -> PluginReport:
        wanted, old = project.plugins[name], self.pins.get(name)
        plugin = describe(self.scope.home, name, wanted.market, pin, planner.plans[name])
        if old is None:
            plugin.state = "added"
        elif (project.harnesses, wanted) != (self.project.harnesses, self.project.plugins.get(name)):
            plugin.state = "updated"
        if old and old.digest != pin.digest:
            plugin.state = "updated"
            try:
                trees = self.sources.tree(name, old), self.sources.tree(name, pin)
                plugin.changes = changed_files(*trees, with_diffs=self.options.diffs)
            except InspanError:
                report.warnings.append(f"{name}: its earlier files cannot be had, so no changes are listed")
        if pin.inspan and pin.inspan != __version__:
            report.warnings.append(
                f"{name} is locked to the copy that came with inspan {pin.inspan}, "
                f"and this is {__version__}; `inspan update {name}` takes the current one"
            )
        return plugin


def _waiting(planner: Planner) -> list[Problem]:
    if not (kinds := {each.kind for plan in planner.plans.values() for each in plan.capabilities}):
        return []
    from inspan.harnesses.waiting import waiting

    return [Problem(f"{each.harness}: {each.what}", each.mend) for each in waiting(planner.target, kinds)]


def _source_of(project: Project, name: str) -> str:
    market = project.plugins[name].market
    if market == BUNDLED_NAME:
        return BUNDLED
    if market not in project.marketplaces:
        raise InspanError(
            f"{PROJECT_FILE} takes {name} from the marketplace {market!r}, which it does not list",
            hint=f'run `inspan add {name}@{market}`, or add {market} = "SOURCE" under [marketplaces]',
        )
    return project.marketplaces[market]
