"""The policies that bind one scope. Each must be met, so a further one can only tighten the others."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from inspan.errors import InspanError
from inspan.install.disk import load_toml, read_if_present
from inspan.install.project.scope import Scope, projects_above
from inspan.packages.model import Privilege

if TYPE_CHECKING:
    from inspan.install.policy.file import PolicyFile
    from inspan.install.policy.patterns import SourceAddress

MACHINE = Path("/etc/inspan")
"""No variable moves it, since whoever is bound could set that."""
POLICY_FILE = "policy.toml"


class Forbidden(InspanError):
    """A policy refuses something, or cannot be read."""

    def __init__(self, message: str, hint: str, plugin: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.plugin = plugin


class Candidate(Struct, frozen=True):
    """A plugin as a policy sees it, so far as it is known yet."""

    name: str
    market: str | None
    sources: "list[SourceAddress]"
    """Its marketplace, and the repository that its entry points to. The bundled plugins have none."""
    parts: Collection[tuple[str, str]] = ()
    """The kind and name of each component."""
    privileges: Collection[Privilege] = ()
    is_whole: bool = True


class Policies(Struct, frozen=True):
    files: "list[PolicyFile]" = []
    faults: list[Forbidden] = []
    """One for each file that cannot be read."""

    @property
    def binds(self) -> bool:
        return bool(self.files or self.faults)

    @property
    def sandbox(self) -> str | None:
        """The rule that requires the sandbox, in words. None when there is none."""
        rules = [f"`sandbox` in {file.path}" for file in self.files if file.sandbox]
        return next(iter([*rules, *(fault.message for fault in self.faults)]), None)

    @property
    def rules_on_sources(self) -> bool:
        return any(file.rules_on_sources for file in self.files)

    def check_readable(self) -> None:
        raise_first(self.faults)

    def against_source(self, source: "SourceAddress", plugin: str | None = None) -> Iterator[Forbidden]:
        from inspan.install.policy.patterns import matches

        subject = f"{plugin} comes from {source}, which" if plugin else f"the source {source}"
        for file in self.files:
            if file.allow is not None and not any(matches(each, source) for each in file.allow.values()):
                hint = f"that policy allows {', '.join(file.allow) or 'only the bundled plugins'}"
                yield Forbidden(f"{subject} is not in `allow` of {file.path}", hint, plugin)
            for rule in file.forbid:
                if rule.name == "*" and rule.source and matches(rule.source, source):
                    message = f"{subject} is forbidden by {rule.text!r} in `forbid` of {file.path}"
                    yield Forbidden(message, "take plugins from another source", plugin)

    def against(self, plugin: Candidate) -> Iterator[Forbidden]:
        name = plugin.name
        for source in plugin.sources:
            yield from self.against_source(source, name)
        for file in self.files:
            for rule in file.forbid:
                is_of_source = rule.name == "*" and rule.source
                if not is_of_source and rule.covers(name, plugin.market, plugin.sources):
                    message = f"{name} is forbidden by {rule.text!r} in `forbid` of {file.path}"
                    yield Forbidden(
                        message, "do without it; `inspan remove` takes out one that is installed", name
                    )
            if parts := _parts_of_kinds(plugin, file.forbid_kinds):
                kinds = ", ".join(dict.fromkeys(parts.values()))
                message = f"{name} has a part of kind {kinds}, which is in `forbid_kinds` of {file.path}"
                rest = f"`inspan add {name} --exclude {','.join(parts)}` takes the rest"
                yield Forbidden(message, rest if len(parts) < len(plugin.parts) else "do without it", name)

    def unmet(self, plugins: Collection[Candidate]) -> Iterator[Forbidden]:
        """A required plugin counts only when it is whole, or its guard could be left out."""
        for file in self.files:
            whole = [each for each in plugins if each.is_whole]
            lacking = [
                rule
                for rule in file.require
                if not any(rule.covers(each.name, each.market, each.sources) for each in whole)
            ]
            if lacking:
                specs = " ".join(rule.name if rule.source else rule.text for rule in lacking)
                texts = ", ".join(rule.text for rule in lacking)
                yield Forbidden(
                    f"{texts} must be installed whole, by `require` of {file.path}",
                    f"run `inspan add {specs} --only '*'`, in the project or with --global",
                )


def _parts_of_kinds(plugin: Candidate, kinds: Collection[str]) -> dict[str, str]:
    """The kind that rules out each part, as `--exclude` names it. Frontmatter may hold further parts."""
    if not kinds:
        return {}
    from inspan.packages.privileges import embedded_kind

    found = {f"{kind}:{name}": kind for kind, name in plugin.parts if kind in kinds}
    for each in plugin.privileges:
        if (kind := embedded_kind(each)) and kind in kinds:
            found[f"{each.kind}:{each.name}"] = kind
    return found


def raise_first(refusals: Iterable[Forbidden]) -> None:
    if first := next(iter(refusals), None):
        raise first


def load_policy(scope: Scope) -> Policies:
    """The machine's, the user's, and the `[policy]` tables of the project and of those around it."""
    policies = load_users_policy(scope.home)
    for each in (scope, *projects_above(scope)):
        for path in (each.project_file, each.local_file):
            if b"policy" in (read_if_present(path) or b""):
                _add(policies, path, table="policy")
    return policies


def policy_paths(home: Path) -> tuple[Path, Path]:
    return MACHINE / POLICY_FILE, home / POLICY_FILE


def load_users_policy(home: Path) -> Policies:
    """What binds outside any project."""
    policies = Policies()
    for path in policy_paths(home):
        try:
            os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            pass  # There may be one, and reading it says what is in the way.
        _add(policies, path)
    return policies


def _add(policies: Policies, path: Path, table: str | None = None) -> None:
    from inspan.install.policy.file import VERSION, parse_policy
    from inspan.install.project.file import VERSION as PROJECT_VERSION

    try:
        value = load_toml(
            "it", path.read_bytes(), version=PROJECT_VERSION if table else VERSION, fix="fix that line"
        )
        if table is None or table in value:
            policies.files.append(parse_policy(path, value[table] if table else value))
        return
    except OSError as error:
        cause, hint = error.strerror, None
    except InspanError as error:
        cause, hint = error.message, error.hint
    message = f"the policy in {path} cannot be read, so everything is refused: {cause}"
    policies.faults.append(Forbidden(message, hint or "fix that file, or ask whoever keeps it"))
