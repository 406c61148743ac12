"""Find an agent's packages, and give each its names and its folders."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from inspan.core import ConfigError, SessionEnvironment
from inspan.harnesses.base.region_markers import without_regions
from inspan.harnesses.base.target import Target
from inspan.harnesses.builtin import BuiltIn
from inspan.harnesses.registry import survey
from inspan.home import inspan_home
from inspan.host.policy import PolicyGate
from inspan.install.installed import Installed, installed, projects_around, tree_folder, unpack
from inspan.install.project.scope import Scope
from inspan.install.project.trust import Trust
from inspan.packages.confinement import confined
from inspan.packages.folder import from_folder
from inspan.packages.guards import require_guards
from inspan.packages.hidden import hidden_text_error
from inspan.packages.model import Package
from inspan.planning.mentions import with_called_commands
from inspan.planning.naming import NameClaim, Names, assign_names, outline
from inspan.planning.references import References

Warn = Callable[[str], None]


class Mount:
    """One package as this agent has it. Of what is unapproved only hooks remain, so that guards can deny."""

    def __init__(
        self,
        package: Package,
        target: Target,
        root: Path,
        unpack: Callable[[], None] | None = None,
        unapproved: Collection[tuple[str, str]] = (),
    ) -> None:
        self.package = with_called_commands(package)
        self.root, self.unapproved = root.as_posix(), unapproved
        self.data = target.plugin_data(package.name)
        self.fix = _fix(target.user)
        self.names = Names({})
        self._target, self._unpack = target, unpack

    @cached_property
    def references(self) -> References:
        target = replace(self._target, roots={self.package.name: self.root})
        return References(self.package, self.names, target)

    def unpack(self) -> None:
        """Put its verified files at `root`. Most packages are only text, and never need this."""
        if self._unpack:
            self._unpack()
            self._unpack = None

    def follow(self, text: str, file: str) -> str:
        """The text of one of its files, with names and paths that work from here."""
        text = self.references.follow(text.encode(), file).decode()
        if self.root in text:
            self.unpack()
        return text.strip()

    def summary(self, description: str, file: str) -> str:
        return " ".join(self.follow(description, file).split())


class Found(Struct):
    root: Path
    mounts: list[Mount] = []
    instructions: list[str] = []
    missing: list[str] = []
    """For each scope that lists plugins which this user lacks, that fact and its remedy."""


def find_packages(
    environment: SessionEnvironment,
    scopes: Collection[str],
    folders: Sequence[Path],
    report: Warn,
    *,
    allow_hidden_text: bool = False,
) -> Found:
    """Of two packages with one name, a named folder's beats the project's, which beats the user's."""
    home = inspan_home(environment.env).resolve()
    projects = projects_around(environment.workspace, home)
    found = Found(projects[0].root)
    gate = PolicyGate(projects[0])
    gate.check_folders(folders)
    mounts = _named_folders(folders, projects[0], report, sandbox=gate.confines(projects[0]))
    notes = {name: mount.package.notes for name, mount in mounts.items() if not allow_hidden_text}
    if error := hidden_text_error(notes, "pass `allow_hidden_text=True` to `Packages`"):
        raise error

    chosen = list(projects) if "project" in scopes else []
    if "global" in scopes:
        chosen.append(Scope(Path(environment.env.get("HOME") or "~").expanduser(), home, user=True))
    trusts = {scope: Trust(scope) for scope in chosen}
    listed = {
        scope: installed(scope, trust, confined=gate.confines(scope)) for scope, trust in trusts.items()
    }
    named = {Path(mount.root): mount.package for mount in mounts.values()}
    gate.check_packages(named, {scope: present for scope, (present, _) in listed.items()})
    users = {each.digest for scope, (present, _) in listed.items() if scope.user for each in present}
    shadowed = []
    claims: dict[str, NameClaim] = {}
    for scope, (present, missing) in listed.items():
        if missing:
            lacking = f"{scope.project_file} lists {', '.join(missing)}, which this user has not installed"
            found.missing.append(f"{lacking}; {_fix(scope.user)}")
            report(f"every tool is blocked, since a guard may be missing: {found.missing[-1]}")
        if not present:
            continue
        target = _target(scope, trusts[scope])
        for each in present:
            if each.unapproved and each.digest in users and not scope.user:
                continue  # The user has the very same plugin everywhere, and theirs is approved.
            mount = _mount(each, target, home, report)
            if (first := mounts.setdefault(each.package.name, mount)) is not mount:
                mount.package = _hooks_beyond(mount.package, first.package)
                shadowed.append(mount)
            else:
                claims[each.package.name] = each.claim

    found.mounts = [*mounts.values(), *shadowed]
    names = assign_names({name: outline(mount.package) for name, mount in mounts.items()}, claims)
    for mount in found.mounts:
        mount.names = names
    if "project" in scopes:
        found.instructions += _own_instructions(projects[-1].root, environment.workspace, mounts, report)
    for mount in mounts.values():
        found.instructions += _standing_texts(mount)
    return found


def _standing_texts(mount: Mount) -> Iterator[str]:
    """Its instructions, and the rules that always apply and that no AGENTS.md holds already."""
    package = mount.package
    if own := package.instructions:
        yield mount.follow(own.text, own.file)
    for rule in package.rules:
        if rule.applies == "always" and not BuiltIn.reads(package.paths_of(rule)):
            yield mount.follow(rule.body, rule.file)


def _target(scope: Scope, trust: Trust) -> Target:
    return replace(survey(scope.root, [], user=scope.user, home=scope.home), data=trust.data)


def _named_folders(
    folders: Sequence[Path], project: Scope, report: Warn, *, sandbox: bool
) -> dict[str, Mount]:
    if not folders:
        return {}
    target = _target(project, Trust(project))
    mounts: dict[str, Mount] = {}
    for folder in folders:
        package = confined(from_folder(folder), sandbox)
        require_guards(package)
        if package.name in mounts:
            raise ConfigError(f"{mounts[package.name].root} and {folder} are both the plugin {package.name}")
        mounts[package.name] = Mount(package, target, folder)
        _report_left_out(package, report)
    return mounts


def _fix(user: bool) -> str:
    return "run `inspan install --global`" if user else "run `inspan install`"


def _report_left_out(package: Package, report: Warn, kinds: Collection[str] = ()) -> None:
    for note in package.notes:
        if note.skipped and (not kinds or note.kind in kinds):
            report(f"{package.name}: {note.kind} {note.name} is left out: {note.reason}")


def _mount(each: Installed, target: Target, home: Path, report: Warn) -> Mount:
    package = each.package
    _report_left_out(package, report, ("hook", "mcp"))  # For the rest, the install's word is enough.
    if unapproved := each.unapproved:
        parts = ", ".join(f"{kind} {name}" for kind, name in sorted(unapproved))
        report(f"{package.name}: not approved, so not run: {parts}; {_fix(target.user)} to review it")
        package = replace(
            package,
            skills=tuple(part for part in package.skills if (part.kind, part.name) not in unapproved),
            agents=tuple(part for part in package.agents if (part.kind, part.name) not in unapproved),
            servers=tuple(part for part in package.servers if (part.kind, part.name) not in unapproved),
        )
    folder = tree_folder(home, each.digest)
    return Mount(package, target, folder, partial(unpack, home, each.digest, package.tree), unapproved)


def _hooks_beyond(package: Package, first: Package) -> Package:
    """A project cannot switch the user's guard off by having a plugin of its name, or by excluding a hook."""
    running = first.all_hooks if (first.tree, first.sandbox) == (package.tree, package.sandbox) else ()
    return Package(
        name=package.name,
        tree=package.tree,
        hooks=tuple(hook for hook in package.hooks if hook not in running),
        vendor_hooks=tuple(hook for hook in package.vendor_hooks if hook not in running),
        option_env=package.option_env,
        secret_env=package.secret_env,
        sandbox=package.sandbox,
    )


def _own_instructions(root: Path, workspace: Path, plugins: Collection[str], report: Warn) -> Iterator[str]:
    """Each AGENTS.md from the root down, without the regions that the packages themselves supply."""
    for folder in reversed((workspace, *workspace.parents)):
        if not (folder.is_relative_to(root) and (path := folder / "AGENTS.md").is_file()):
            continue
        if not path.resolve().is_relative_to(root):
            report(f"{path} is not read: it is a link that leaves the project")
            continue
        text = path.read_text("utf-8-sig", errors="replace")
        yield without_regions(path.name, text, plugins)
