"""Policy for an agent's packages. What it refuses stops the agent, since going on could lose a guard."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from inspan.install.installed import Installed
from inspan.install.policy.candidates import candidate, with_contents
from inspan.install.policy.patterns import of_folder
from inspan.install.policy.rules import Candidate, load_policy, raise_first
from inspan.install.project.scope import Scope
from inspan.packages.model import Package


class PolicyGate:
    def __init__(self, project: Scope) -> None:
        self._policy_of = cache(load_policy)
        self._own = self._policy_of(project)

    def confines(self, scope: Scope) -> bool:
        return bool(self._policy_of(scope).sandbox)

    def check_folders(self, folders: Sequence[Path]) -> None:
        """Before any is read."""
        self._own.check_readable()
        for folder in folders:
            raise_first(self._own.against_source(of_folder(folder)))

    def check_packages(self, named: Mapping[Path, Package], listed: Mapping[Scope, list[Installed]]) -> None:
        """A project's policy has no say over the plugins of the user or of a project around it."""
        plugins = []
        for folder, package in named.items():
            plugins.append(with_contents(Candidate(package.name, None, [of_folder(folder)]), package))
            raise_first(self._own.against(plugins[-1]))
        for scope, present in listed.items():
            policy = self._policy_of(scope)
            policy.check_readable()
            if not (policy.binds or self._own.binds):
                continue
            for each in present:
                plugin = candidate(scope, each.project, each.package.name, each.pin)
                plugins.append(with_contents(plugin, each.package))
                raise_first(policy.against(plugins[-1]))
        raise_first(self._own.unmet(plugins))
