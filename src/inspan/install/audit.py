"""`inspan audit`. It changes no project and runs nothing, and it does not judge what a text means."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal

from msgspec import Struct

from inspan.errors import InspanError
from inspan.install.checkout import Checkout
from inspan.install.dependencies import Resolver
from inspan.install.disk import read_if_present
from inspan.install.policy.candidates import candidate, users_plugins, with_contents
from inspan.install.policy.rules import Forbidden
from inspan.install.project.file import Project
from inspan.install.project.lock import Pin
from inspan.install.sources.ignored import ignored_under
from inspan.install.sync import Sync
from inspan.install.write.receipts import RECEIPTS
from inspan.packages.hidden import hidden_in_file
from inspan.packages.invisible import spelled_out
from inspan.packages.model import Package
from inspan.packages.read import read_package
from inspan.packages.tree import File, Tree
from inspan.packages.unpinned import unpinned_packages

AuditRule = Literal["hidden-text", "policy", "edited-file", "unpinned-package", "not-checked"]
_READ_BY_MODELS = r"(?i).*\.mdc?|\.[^/]*rules|(.*/)?\.[^/]+/(skills|agents|commands|rules|prompts)/.*"
_NOT_SEARCHED = (".git", ".inspan", "node_modules")
_SERVERS_FILE = ".mcp.json"


class AuditFinding(Struct, frozen=True):
    rule: AuditRule
    message: str
    file: str
    """From the project's root. For a plugin's files, it is the file that lists the plugin."""
    line: int = 1
    plugin: str | None = None


class Audit(Struct):
    root: str
    plugins: list[str]
    findings: list[AuditFinding]


def audit(checkout: Checkout) -> Audit:
    """`checkout` must be a dry run's."""
    auditor = _Auditor(checkout)
    try:
        project, pins = Resolver(checkout, checkout.project, ()).resolve()
    except InspanError as error:
        project, pins = checkout.project, {name: pin for name, pin in checkout.pins.items() if pin.digest}
        auditor.add("not-checked", f"the plugins cannot all be found: {error.message}")
    edited = auditor.edits(project)
    packages = auditor.plugins(project, pins)
    auditor.own_text(edited)
    auditor.own_servers(packages)
    return Audit(str(checkout.scope.root), sorted(project.plugins), list(dict.fromkeys(auditor.findings)))


class _Auditor:
    def __init__(self, checkout: Checkout) -> None:
        self._checkout, self._scope = checkout, checkout.scope
        self.findings: list[AuditFinding] = []

    def add(self, rule: AuditRule, message: str, plugin: str | None = None) -> None:
        self.findings.append(AuditFinding(rule, message, *self._listing(plugin), plugin))

    def edits(self, project: Project) -> list[str]:
        """The edited files. A clone has no receipts, so there whatever differs from the plan counts."""
        try:
            conflicts = Sync(self._checkout).run(project).conflicts
        except InspanError as error:
            self.add("not-checked", f"edited files cannot be looked for: {error.message}")
            return []
        reasons = ("edited",) if (self._scope.state / RECEIPTS).exists() else ("edited", "foreign")
        edited = [each for each in conflicts if each.reason in reasons]
        for each in edited:
            message = f"{each.entry or 'it'} differs from what {each.plugin or 'inspan'} delivers"
            self.findings.append(AuditFinding("edited-file", message, each.path, plugin=each.plugin or None))
        return [each.path for each in edited]

    def plugins(self, project: Project, pins: Mapping[str, Pin]) -> list[Package]:
        policy, packages, candidates = self._checkout.policy, [], []
        self._refusals(policy.faults)
        for name in sorted(project.plugins):
            plugin = candidate(self._scope, project, name, pins.get(name))
            pin = pins.get(name)
            if pin and pin.digest and (package := self._load(project, name, pin)):
                packages.append(package)
                plugin = with_contents(plugin, package)
                self._contents(package)
                if policy.rules_on_sources and not pin.live:
                    self._origin(name, pin)
            candidates.append(plugin)
            self._refusals(policy.against(plugin))
        if policy.binds:
            self._refusals(policy.unmet([*candidates, *users_plugins(self._scope.home)]))
        return packages

    def own_text(self, edited: Iterable[str]) -> None:
        root = self._scope.root
        for name in sorted({*edited, *(() if self._scope.user else _read_by_models(root))}):
            # A link that leaves the project could put any file's text into a public report.
            if (path := root / name).is_file() and path.resolve().is_relative_to(root):
                self.findings += (
                    AuditFinding("hidden-text", what, spelled_out(name), line)
                    for line, what in hidden_in_file(name, File(path.read_bytes()))
                )

    def own_servers(self, packages: Iterable[Package]) -> None:
        """Those that plugins deliver there have been reported as theirs."""
        path = self._scope.root / _SERVERS_FILE
        if self._scope.user or path.is_symlink() or not (data := read_if_present(path)):
            return
        known = {
            each for package in packages for server in package.servers for each in unpinned_packages(server)
        }
        for server in read_package("project", Tree({_SERVERS_FILE: File(data)})).servers:
            self.findings += (
                AuditFinding("unpinned-package", _unpinned(server.name, each), _SERVERS_FILE, server.line)
                for each in unpinned_packages(server)
                if each not in known
            )

    def _load(self, project: Project, name: str, pin: Pin) -> Package | None:
        try:
            return self._checkout.load(project, name, pin)
        except InspanError as error:
            self.add("not-checked", f"{name} cannot be read: {error.message}", name)
            return None

    def _origin(self, name: str, pin: Pin) -> None:
        try:
            self._checkout.sources.check_origins({name: pin})
        except InspanError as error:
            self.add("not-checked", f"the source of {name} cannot be confirmed: {error.message}", name)

    def _contents(self, package: Package) -> None:
        name = package.name
        for note in package.notes:
            if note.hidden:
                what = note.reason.removeprefix("hidden text: ")
                self.add("hidden-text", f"{name}: {note.file}:{note.line}: {what}", name)
        for server in package.servers:
            for each in unpinned_packages(server):
                self.add("unpinned-package", f"{name}: {_unpinned(server.name, each)}", name)

    def _refusals(self, refusals: Iterable[Forbidden]) -> None:
        for refusal in refusals:
            self.add("policy", refusal.message, refusal.plugin)

    def _listing(self, plugin: str | None) -> tuple[str, int]:
        """The file and line that ask for a plugin. Only the lock names a dependency."""
        scope = self._scope
        for path in (scope.project_file, scope.local_file, scope.lock_file) if plugin else ():
            key = re.escape(str(plugin).removeprefix("mcp."))
            text = (read_if_present(path) or b"").decode(errors="replace")
            start = max(0, text.find("[plugins"))  # A marketplace may have the same name.
            listed = re.compile(rf"""^[ \t]*(\[\w+\.)?["']?{key}["']?[ \t]*[=\].]""", re.M)
            if found := listed.search(text, start) or listed.search(text):
                return scope.name_of(path), text.count("\n", 0, found.start()) + 1
        return scope.name_of(scope.project_file), 1


def _unpinned(server: str, package: str) -> str:
    return f"the server {server} runs {package}, which names no exact version"


def _read_by_models(root: Path) -> Iterator[str]:
    """Markdown files, and what harnesses keep in their folders, which Git often ignores."""
    ignored = ignored_under(root)
    for folder, folders, files in os.walk(root):
        inside = Path(folder).relative_to(root)
        folders[:] = [
            name
            for name in folders
            if name not in _NOT_SEARCHED
            and not os.path.exists(f"{folder}/{name}/pyvenv.cfg")
            and (os.path.join(folder, name) not in ignored or (inside / name).parts[0].startswith("."))
        ]
        names = ((inside / name).as_posix() for name in files)
        yield from (name for name in names if re.fullmatch(_READ_BY_MODELS, name))
