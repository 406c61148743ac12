"""Every plugin's plan, remembered in the user's home so that an unchanged plugin is not even read.

The memory is outside the project because it says what needs approval, and a project's files prove nothing.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import Struct

from inspan.atomic import replace_file
from inspan.harnesses.base.artifacts import Artifact, Entry, Folder, Generated, Link
from inspan.harnesses.base.report import Capability
from inspan.harnesses.base.target import Target
from inspan.install.conditions import code_stamp, key_of
from inspan.install.disk import read_if_present
from inspan.install.project.scope import Scope
from inspan.install.write.owned import ITSELF, Owned, fingerprint, link_fingerprint
from inspan.packages.model import Dependency, Note, Option, Package, Privilege
from inspan.packages.tree import File
from inspan.planning.naming import NameClaim, Named, Names, Outline, assign_names, outline, record_of

DISPATCH = "(hooks)"
"""Stands for a plugin's name on the one plan that runs every plugin's hooks. No plugin can have it."""


class Planned(Struct, kw_only=True):
    """A plan, with fingerprints in place of its files' bytes."""

    key: str
    owned: list[Owned]
    entries: list[Entry]
    outline: Outline | None = None
    record: tuple[str, ...] = ()
    """Its names, as the lock records them."""
    sources: dict[str, tuple[str, ...]] = {}
    names: dict[str, bytes] = {}
    """The delivered names that it depends on, by plugin."""
    description: str = ""
    version: str | None = None
    capabilities: list[Capability] = []
    notes: list[Note] = []
    privileges: list[Privilege] = []
    dependencies: tuple[Dependency, ...] = ()
    options: tuple[Option, ...] = ()
    tokens: int = 0
    has_hooks: bool = False


class _StoredPlans(Struct):
    lock_file: str
    """So that pruning can tell which trees are in use."""
    conditions: str
    plans: msgspec.Raw
    version: int = 1
    """One of version 1 also shows where that version's approvals were used."""


def _memory_path(scope: Scope) -> Path:
    return scope.home / "projects" / scope.id


def _recall(path: Path) -> _StoredPlans | None:
    try:
        return msgspec.msgpack.decode(read_if_present(path) or b"", type=_StoredPlans)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def known_lock_files(home: Path) -> dict[Path, Path]:
    """The lock file of each project that this user has installed in, by the file that remembers it."""
    memories = {path: _recall(path) for path in (home / "projects").glob("[!.]*")}
    return {path: Path(memory.lock_file) for path, memory in memories.items() if memory}


class PlanCache:
    def __init__(
        self,
        scope: Scope,
        target: Target,
        inputs: Mapping[str, object],
        load: Callable[[str], Package],
        claims: Mapping[str, NameClaim],
        user_has: Callable[[str, Named], bool],
    ) -> None:
        """`inputs` holds, by plugin, all that decides what `load` returns for it."""
        self._scope, self.target, self._load = scope, target, load
        self._claims, self._user_has = claims, user_has
        self._keys = {name: key_of(facts) for name, facts in sorted(inputs.items())}
        self._conditions = key_of(target, code_stamp())
        self._files: dict[str, dict[str, Mapping[str, File]]] = {}

        memory = _recall(_memory_path(scope))
        self.seen_before = memory is not None
        self._remembered: dict[str, Planned] = {}
        if inputs and memory and memory.conditions == self._conditions:
            self._remembered = msgspec.msgpack.decode(memory.plans, type=dict[str, Planned])
        self.plans: dict[str, Planned] = {}
        self._team: PlanCache | None = None
        self.unnarrowed: dict[str, Planned] | None = None

    def unread(self) -> list[str]:
        """The plugins whose trees `plan` is sure to need."""
        return [name for name, key in self._keys.items() if self._recalled(name, key) is None]

    def plan(self) -> None:
        records = {name: plan.record for name, plan in self._remembered.items() if name != DISPATCH}
        if not self.unread() and records == {name: claim.record for name, claim in self._claims.items()}:
            self.plans = dict(self._remembered)
            return
        for name, key in self._keys.items():
            old = self._recalled(name, key)
            self.plans[name] = old if old and old.names == self._names_of(old.names) else self._plan(name)
        if self._hooked():
            self.plans[DISPATCH] = self._recalled(DISPATCH, self._dispatch_key()) or self._plan(DISPATCH)

    def narrow(self, plans: dict[str, Planned], team: "PlanCache") -> None:
        """Deliver these, which depend on the state of the disk, and remember the whole ones.

        What is to be committed has the `team`'s bytes.
        """
        self.unnarrowed, self.plans, self._team = self.plans, plans, team

    def files(self, plugin: str, path: str) -> Mapping[str, File]:
        """The bytes behind one of a plan's `owned`."""
        if self._team and any(each.shared and each.path == path for each in self.plans[plugin].owned):
            return self._team.files(plugin, path)
        if plugin not in self._files:
            self._plan(plugin)
        return self._files[plugin][path]

    def remember(self) -> None:
        path = _memory_path(self._scope)
        if not self.plans:
            path.unlink(missing_ok=True)
        elif self._files or self.plans.keys() != self._remembered.keys():
            plans = msgspec.Raw(msgspec.msgpack.encode(self.unnarrowed or self.plans))
            memory = _StoredPlans(str(self._scope.lock_file), self._conditions, plans, version=2)
            replace_file(path, msgspec.msgpack.encode(memory), durable=False)

    @cached_property
    def _outlines(self) -> dict[str, Outline]:
        outlines = {}
        for name in self._claims:
            old = self._recalled(name, self._keys[name])
            known = old.outline if old else None
            outlines[name] = outline(self._load(name)) if known is None else known
        return outlines

    @cached_property
    def _names(self) -> Names:
        return assign_names(self._outlines, self._claims, self._user_has)

    def _recalled(self, name: str, key: str) -> Planned | None:
        old = self._remembered.get(name)
        return old if old and old.key == key else None

    def _names_of(self, plugins: Iterable[str]) -> dict[str, bytes]:
        return {plugin: msgspec.json.encode(self._names.of(plugin), order="sorted") for plugin in plugins}

    def _hooked(self) -> list[str]:
        return [name for name in self._keys if self.plans[name].has_hooks]

    def _dispatch_key(self) -> str:
        """A hook may name a part of any plugin."""
        return key_of([self._keys[name] for name in self._hooked()], self._hooked(), self._names)

    def _plan(self, name: str) -> Planned:
        if name == DISPATCH:
            from inspan.planning.hooks import plan_dispatch

            owned, entries = self._split(
                name, plan_dispatch([self._load(each) for each in self._hooked()], self._names, self.target)
            )
            return Planned(key=self._dispatch_key(), owned=owned, entries=entries)

        from inspan.packages.privileges import privileges
        from inspan.planning.plan import plan_package

        package = self._load(name)
        plan = plan_package(package, self._names, self.target)
        owned, entries = self._split(name, plan.artifacts)
        return Planned(
            key=self._keys[name],
            owned=owned,
            entries=entries,
            outline=self._outlines[name],
            record=record_of(self._names.of(name)),
            sources={
                f"{each.kind}:{each.delivered}": origin.paths
                for each in self._names.of(name)
                if (origin := package.origins.get(f"{each.kind}:{each.name}"))
            },
            names=self._names_of(sorted({name, *plan.mentions})),
            description=package.description,
            version=package.version,
            capabilities=list(plan.capabilities),
            notes=[note for note in package.notes if not note.quiet],
            privileges=privileges(package),
            dependencies=package.dependencies,
            options=package.options,
            tokens=plan.tokens,
            has_hooks=bool(package.all_hooks),
        )

    def _split(self, plugin: str, artifacts: Iterable[Artifact]) -> tuple[list[Owned], list[Entry]]:
        owned, entries = [], []
        contents = self._files[plugin] = {}
        for artifact in artifacts:
            if isinstance(artifact, Link):
                prints = {ITSELF: link_fingerprint(artifact.target)}
                owned.append(Owned(artifact.path, artifact.component, prints, self.target.vendored))
            elif isinstance(artifact, Folder | Generated):
                files = artifact.files if isinstance(artifact, Folder) else {ITSELF: artifact.file}
                contents[artifact.path] = files
                prints = {name: fingerprint(file.checksum, file.executable) for name, file in files.items()}
                if isinstance(artifact, Folder):
                    prints |= {name: link_fingerprint(target) for name, target in artifact.links.items()}
                shared = self.target.vendored or (isinstance(artifact, Generated) and artifact.shared)
                owned.append(Owned(artifact.path, artifact.component, prints, shared))
            else:
                entries.append(artifact)
        return owned, entries
