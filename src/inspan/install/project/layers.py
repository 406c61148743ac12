"""The team's files and one person's inspan.local.toml, read as one project and written back apart."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from msgspec import json
from msgspec.structs import replace

from inspan.errors import InspanError
from inspan.install.disk import read_if_present
from inspan.install.edits.shared_receipt import KeyPath
from inspan.install.project.file import (
    Project,
    Wanted,
    edit_project,
    every_key,
    migrate_project,
    parse_project,
)
from inspan.install.project.lock import DECLARED, Pin, parse_lock, render_lock
from inspan.install.project.repository import Repository
from inspan.install.project.scope import LOCAL_FILE, Scope
from inspan.packages.names import slug


class Layers:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        paths = [scope.project_file, scope.lock_file]
        paths += [] if scope.user else [scope.local_file, scope.local_lock]
        self.contents = {path: read_if_present(path) for path in paths}
        # A linked worktree without a local file has its main checkout's, until it changes something in it.
        self._main = None if scope.user else _main_checkout(scope)
        self._borrows = self._main is not None and self.contents[scope.local_file] is None
        self._local_file, local_lock = (
            self.contents.get(scope.local_file),
            self.contents.get(scope.local_lock),
        )
        if self._main and self._borrows:
            self._local_file = _borrowed(self._main.local_file, self._main, scope)
            local_lock = _borrowed(self._main.local_lock, self._main, scope)
        self.has_local = self._local_file is not None
        self.exists = self.has_local or self.contents[scope.project_file] is not None
        self.warnings: list[str] = []

        self.shared_pins = parse_lock(self.contents[scope.lock_file])
        self.shared = parse_project(self.contents[scope.project_file], self.shared_pins)
        self._local_pins = parse_lock(local_lock, scope.name_of(scope.local_lock))
        self._local = parse_project(self._local_file, self._local_pins, LOCAL_FILE)

        self.project = with_servers(self.shared, self.shared.servers)
        if self.has_local:
            self.project = self._with_local(self.project)
        personal = {name: pin for name, pin in self._local_pins.items() if name not in self.shared.plugins}
        declared = {name: declared_pin(name) for name in self.project.declared}
        self.pins = personal | self.shared_pins | declared

    def _with_local(self, shared: Project) -> Project:
        """A person adds to the project, and overrides nothing of it."""
        local = with_servers(self._local, self._local.servers)
        twice = [name for name in local.listed if name in shared.plugins]
        twice += [
            f"the marketplace {name}"
            for name, source in local.marketplaces.items()
            if shared.marketplaces.get(name, source) != source
        ]
        self.warnings += [f"the project has {what}, so its line in {LOCAL_FILE} is ignored" for what in twice]
        extra = {name: wanted for name, wanted in local.plugins.items() if name not in shared.plugins}
        return replace(
            shared,
            marketplaces=local.marketplaces | shared.marketplaces,
            plugins=shared.plugins | extra,
            servers=local.servers | shared.servers,
            inherited=shared.inherited | local.inherited.intersection(extra),
            implied=shared.implied | local.implied.intersection(extra),
            personal=frozenset(extra.keys() - local.implied),
            personal_harnesses=local.harnesses,
        )

    def edits(
        self, project: Project, pins: Mapping[str, Pin], added: frozenset[KeyPath], *, migrate: bool
    ) -> tuple[list[tuple[Path, bytes | None, bytes | None]], frozenset[KeyPath]]:
        """Each file that must change, before and after; and `edit_project`'s keys for the project file."""
        scope, team = self._scope, shared_part(project, pins)
        shared = self._as_shared_file(team)
        data = self.contents[scope.project_file]
        data = migrate_project(data, self.shared) if migrate else data
        after: dict[Path, bytes | None] = {}
        after[scope.project_file], added = edit_project(data, self.shared, shared, added)

        locked = {name: pin for name, pin in pins.items() if pin.source != DECLARED}
        shared_pins = {name: pin for name, pin in locked.items() if name in team.plugins}
        if shared_pins != self.shared_pins:
            after[scope.lock_file] = render_lock(shared_pins)
        local_pins = {name: pin for name, pin in locked.items() if name not in team.plugins}
        if local_pins != self._local_pins or self._borrows:
            after[scope.local_lock] = render_lock(local_pins)
        if project.personal or project.personal_harnesses or self.project.personal:
            local = self._as_local_file(project, team)
            data, _ = edit_project(self._local_file, self._local, local, every_key(local), LOCAL_FILE)
            digests = [{pin.digest for pin in each.values()} for each in (local_pins, self._local_pins)]
            if data != self._local_file or digests[0] - digests[1]:
                after[scope.local_file] = data or (b"" if self._main else None)
        return [
            (path, self.contents[path], data) for path, data in after.items() if data != self.contents[path]
        ], added

    def _as_shared_file(self, team: Project) -> Project:
        used = _markets_of(team.plugins)
        return replace(
            team,
            marketplaces={
                name: source
                for name, source in team.marketplaces.items()
                if name in used or name in self.shared.marketplaces
            },
            plugins={name: wanted for name, wanted in team.plugins.items() if wanted.market != DECLARED},
            servers=dict(_servers_of(team, team.plugins)),
        )

    def _as_local_file(self, project: Project, team: Project) -> Project:
        before = self._local
        names = {name for name in project.plugins if name in project.personal or name not in team.plugins}
        mine = {name: wanted for name, wanted in project.plugins.items() if name in names - project.declared}
        ignored = {name: each for name, each in before.listed.items() if name in self.shared.plugins}
        # A marketplace leaves the project file with the team's last plugin from it.
        unused = self.shared.marketplaces.keys() - _markets_of(self.shared.plugins)
        needed = _markets_of(mine) - _markets_of(team.plugins) - unused
        sources = {name: source for name, source in project.marketplaces.items() if name in needed}
        servers = {name: entry for name, entry in before.servers.items() if name in self.shared.servers}
        return replace(
            before,
            harnesses=project.personal_harnesses,
            marketplaces=sources | before.marketplaces,
            plugins=mine | ignored,
            servers=servers | dict(_servers_of(project, names)),
            implied=project.implied.intersection(mine),
        )


def _main_checkout(scope: Scope) -> Scope | None:
    """The same project in the checkout of which this is a linked worktree, if it has a local file there."""
    repository = Repository.around(scope.root)
    if not (repository and repository.worktree):
        return None
    main = Scope(repository.main_folder, scope.home)
    return main if main.local_file.is_file() else None


def _borrowed(file: Path, main: Scope, scope: Scope) -> bytes | None:
    """An untracked marketplace is in the main checkout alone, so its relative path is made to lead there."""
    data = read_if_present(file)
    for source in re.findall(rb'= *"(\./[^"]+)"', data or b""):
        if data and not (scope.root / (folder := os.fsdecode(source))).exists():
            data = data.replace(b'"%s"' % source, json.encode((main.root / folder).as_posix()))
    return data


def package_of(server: str) -> str:
    return f"mcp.{server}"


def with_servers(project: Project, servers: Mapping[str, dict[str, object]]) -> Project:
    """With a package for each of these servers."""
    packages = {package_of(name): Wanted(DECLARED) for name in servers}
    if taken := sorted(packages.keys() & project.plugins.keys() - project.declared):
        raise InspanError(f"{taken[0]} is both a plugin and a declared server", hint="rename the server")
    return replace(project, plugins=project.plugins | packages, servers=project.servers | dict(servers))


def declared_pin(package: str) -> Pin:
    """What a lock would have of it. The project file is all that there is of the package."""
    return Pin(source=DECLARED, live=True, names=(f"mcp:{slug(package.removeprefix('mcp.'))}",))


def shared_part(project: Project, pins: Mapping[str, Pin]) -> Project:
    """The project as a teammate has it."""
    if not (project.personal or project.personal_harnesses):
        return project
    listed = {name: wanted for name, wanted in project.listed.items() if name not in project.personal}
    plugins, users = dict(listed), list(listed)
    for user in users:
        for name, market in (spec.split("@") for spec in pins[user].needs):
            if name not in plugins:
                plugins[name] = Wanted(market)
                users.append(name)
    implied = frozenset(plugins.keys() - listed.keys())
    return replace(project, plugins=plugins, implied=implied, personal=frozenset(), personal_harnesses=None)


def _markets_of(plugins: Mapping[str, Wanted]) -> set[str]:
    return {wanted.market for wanted in plugins.values()}


def _servers_of(project: Project, packages: Collection[str]) -> Iterator[tuple[str, dict[str, object]]]:
    return ((name, entry) for name, entry in project.servers.items() if package_of(name) in packages)
