"""One scope as it is on disk: what it asks for, and the pins, packages and plans that follow from that."""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from inspan.errors import InspanError, nearest
from inspan.harnesses.registry import survey
from inspan.install.admission import Admission
from inspan.install.choices import AskOption
from inspan.install.live import LiveSources
from inspan.install.plan_cache import DISPATCH, PlanCache
from inspan.install.policy.rules import load_policy
from inspan.install.project.file import Project
from inspan.install.project.layers import Layers
from inspan.install.project.lock import DECLARED, ITS_OWN_FILES, Pin
from inspan.install.project.scope import LOCAL_FILE, LOCK_FILE, PROJECT_FILE, Scope
from inspan.install.project.trust import Trust
from inspan.install.report import PluginReport
from inspan.install.sources.markets import (
    BUNDLED,
    BUNDLED_NAME,
    Opener,
    Progress,
    local_source,
    no_progress,
    registered,
)
from inspan.install.sources.pinning import Sources, about
from inspan.install.sources.store import Store
from inspan.install.users_names import UsersNames
from inspan.install.write.changes import Changes, Differ
from inspan.install.write.places import Places
from inspan.install.write.receipts import Receipts
from inspan.packages.model import Package
from inspan.packages.tree import Tree

_ONE_MACHINES = ("receipts.json", "local.lock", "data", "backups", "hooks/__pycache__")


def _refuse(asked: object) -> bool:
    return False


class SyncOptions(Struct, frozen=True, kw_only=True):
    dry_run: bool = False
    force: bool = False
    frozen: bool = False
    offline: bool = False
    migrate: bool = True
    """Bring a project file and a lock of an earlier version up to date."""
    thorough: bool = False
    """Read every delivered file, even one that looks untouched."""
    diffs: bool = False
    unattended: bool = False
    """Nobody typed the command, so a branch without plugins is no reason to forget the approvals."""
    allow_hidden_text: bool = False
    purpose: Literal["deliver", "remove", "look"] = "deliver"
    """Removing and looking stay possible in a scope that a policy refuses."""
    approve: Callable[[list[PluginReport]], bool] = _refuse
    approve_folder: Callable[[Path], bool] = _refuse
    """Asked before a marketplace outside the repository is read."""
    ask_option: AskOption | None = None
    """None when there is nobody to ask."""
    progress: Progress = no_progress
    on_wait: Callable[[], None] = lambda: None
    """Called when another command has the scope, before waiting for it."""


class Checkout:
    def __init__(self, scope: Scope, options: SyncOptions) -> None:
        scope.check_paths()
        self.scope, self.options = scope, options
        self.layers = Layers(scope)
        self.project, self.pins, self.warnings = self.layers.project, self.layers.pins, self.layers.warnings
        self.unregistered: dict[str, str] = {}
        """The marketplaces that this command was given by address."""
        self.store = Store(scope.home)
        self._carried: Collection[str] = ()
        if self.project.vendor:
            from inspan.install.vendoring import take_vendored

            self._carried = take_vendored(scope, self.pins, self.store)
        self.trust = Trust(scope, options.approve_folder)
        self.policy = load_policy(scope)
        self.opener = Opener(
            scope.home,
            scope.project_file.parent,
            options.progress,
            offline=options.offline,
            gate=self.trust,
            policy=self.policy,
            reads_at_hand=options.purpose != "deliver",
        )
        self.sources = Sources(self.opener, self.store, None if scope.user else scope.root)
        self.live = LiveSources(self)
        self.preset: dict[str, Pin] = {}
        """Pins for plugins that the lock does not have yet."""

    @property
    def exists(self) -> bool:
        return self.layers.exists

    def marketplaces(self) -> dict[str, str]:
        """Every source by name. The project's own win over the user's."""
        yours = registered(self.scope.home) | self.unregistered
        return {**yours, **self.project.marketplaces, BUNDLED_NAME: BUNDLED}

    def stored(self) -> set[str]:
        """The locked plugins whose bytes need no fetching."""
        return {name for name, pin in self.pins.items() if pin.live or self.store.has(pin.digest)}

    def resolve(self, project: Project, refresh: Collection[str] = ()) -> dict[str, Pin]:
        """A pin for each plugin: the lock's where it still fits, and otherwise a new one."""
        Admission(self).check_wanted(project)
        sources = {name: _source_of(project, name) for name in project.plugins}
        # Even where the store has the bytes, but not where the project itself does.
        for source in sorted({sources[name] for name in sources if name not in self._carried}):
            self.trust.check_source(local_source(source, self.scope.project_file.parent))
        asked = {name: (source, project.plugins[name].ref) for name, source in sources.items()}
        known = self.preset | self.pins
        locked = {name: pin for name, pin in known.items() if (pin.source, pin.ref) == asked.get(name)}
        pins = {name: pin for name, pin in locked.items() if name not in refresh or pin.ref}
        self.check_frozen(sources.keys() - pins.keys())
        own = {source for source in {*sources.values()} if self.live.holds(source)}
        live = {
            name: source
            for name, (source, ref) in asked.items()
            if source in own and not (ref or (name in locked and locked[name].remote))
        }
        pins = {name: pin for name, pin in pins.items() if not pin.live} | self.live.read(project, live)
        locked = {name: pin for name, pin in locked.items() if not pin.live} | pins
        for name, (source, ref) in asked.items():
            if ref and name not in pins:
                pins[name] = locked[name] = self.sources.pin_ref(name, source, ref)
        unpinned = {name: source for name, source in sources.items() if name not in pins}
        found = self.sources.pin(unpinned, refresh=bool(refresh), optional=locked)
        for name in unpinned:
            old, new = locked.get(name), found.get(name)
            if new is None:
                market = project.plugins[name].market
                self.warnings.append(f"{market} no longer offers {name}, so it stays as locked")
            # A commit that changed only other plugins is no reason to touch the lock.
            elif not old or (old.remote, old.inspan, old.digest) != (new.remote, new.inspan, new.digest):
                locked[name] = new
        return {name: self._obtainable(name, locked[name]) for name in project.plugins}

    def check_frozen(self, differing: Collection[str]) -> None:
        """Only the team's lock is frozen."""
        shared = {*self.layers.shared.plugins, *self.layers.shared_pins}
        if self.options.frozen and (names := sorted(shared.intersection(differing))):
            raise _frozen(names)

    def _obtainable(self, name: str, pin: Pin) -> Pin:
        """A copy that came with another inspan can be fetched from nowhere, so this one's takes its place."""
        if pin.source != BUNDLED or self.options.frozen or self.store.has(pin.digest):
            return pin
        current = self.sources.pin({name: BUNDLED}, refresh=False, optional=())[name]
        if current.digest == pin.digest:
            return pin
        self.warnings.append(f"the locked copy of {name} is not on this machine, so this inspan's is taken")
        return current

    def tree_if_obtainable(self, name: str, pin: Pin) -> Tree | None:
        if not pin.digest:
            return None
        try:
            return self.sources.tree(name, pin)
        except InspanError:
            return None

    def load(self, project: Project, name: str, pin: Pin) -> Package:
        from inspan.packages.read import read_package
        from inspan.packages.selection import select

        tree, wanted = self.sources.tree(name, pin), project.plugins[name]
        try:
            sandbox = wanted.sandbox or bool(self.policy.sandbox)
            package = read_package(
                name, tree, flat_commands=wanted.prefix, options=wanted.options, sandbox=sandbox
            )
            package = select(package, wanted.only, wanted.exclude)
        except InspanError as error:
            raise about(name, error) from None
        if not (wanted.imported and (own := project.adopted)):
            return package
        from inspan.packages.adopted import without_copied

        return without_copied(
            package, self.load(project, own, self.live.read(project, {own: ITS_OWN_FILES})[own])
        )

    def plan(
        self,
        project: Project,
        pins: Mapping[str, Pin],
        harnesses: Collection[str],
        team: PlanCache | None = None,
        *,
        as_committed: bool = False,
    ) -> PlanCache:
        """`team` has the plans that a teammate gets, whose names hold here too.

        With `as_committed`, the project file alone says whether the plans are for Windows.
        """
        scope = self.scope
        target = survey(
            scope.root,
            list(harnesses),
            user=scope.user,
            home=scope.home,
            vendored=project.vendor and not scope.user,
        )
        for_windows = project.windows or (target.windows and not as_committed)
        target = replace(target, data=self.trust.data, for_windows=for_windows)
        project = project.confining_dependencies(pins)
        inputs: dict[str, object] = {
            name: (pin.digest, project.plugins[name], self.policy.sandbox) for name, pin in pins.items()
        }
        if (own := project.adopted) and own in pins:
            inputs |= {name: (inputs[name], inputs[own]) for name in pins if project.plugins[name].imported}
        known = {name: pins[name] for name in project.declared} | self.pins
        claims = {name: project.claim(name, known.get(name)) for name in pins}
        if team:
            target = replace(target, personal=tuple(sorted(pins.keys() - team.plans.keys())))
            for name in claims.keys() & team.plans.keys():
                claims[name] = replace(claims[name], record=team.plans[name].record)
        package = cache(lambda name: self.load(project, name, pins[name]))
        planner = PlanCache(scope, target, inputs, package, claims, UsersNames(scope, package).has)
        # inspan's own agent reads the store, so a plugin is not delivered while its tree is missing there.
        needed = pins if self.options.purpose == "deliver" else planner.unread()
        self.sources.restore({name: pins[name] for name in needed if not self.store.has(pins[name].digest)})
        planner.plan()
        return planner

    def diff(self, planner: PlanCache, places: Places, receipts: Receipts) -> Changes:
        private = [LOCAL_FILE] if self.layers.has_local or planner.unnarrowed else []
        if planner.target.vendored and planner.plans:
            # A switch to a branch that is not vendored takes away the state folder's own `.gitignore`.
            private += [self.scope.name_of(self.scope.state / name) for name in _ONE_MACHINES]
        return Differ(
            self.scope,
            places,
            receipts,
            new_plugins=planner.plans.keys() - self.project.plugins.keys() - {DISPATCH},
            seen_before=planner.seen_before,
            force=self.options.force,
            thorough=self.options.thorough,
            private=private,
        ).diff(planner.plans)


def _frozen(differing: list[str]) -> InspanError:
    return InspanError(
        f"{LOCK_FILE} does not match {PROJECT_FILE} for {', '.join(differing)}, "
        "and --frozen forbids changing it",
        hint="run `inspan install`, and commit the lock",
    )


def _source_of(project: Project, name: str) -> str:
    market = project.plugins[name].market
    if market == BUNDLED_NAME:
        return BUNDLED
    if market in (ITS_OWN_FILES, DECLARED):
        return market
    if market not in project.marketplaces:
        raise InspanError(
            f"{PROJECT_FILE} takes {name} from the marketplace {market!r}, which it does not list",
            hint=f"{nearest(market, [*project.marketplaces, BUNDLED_NAME])}\n"
            f'or add {market} = "SOURCE" under [marketplaces]',
        )
    return project.marketplaces[market]
