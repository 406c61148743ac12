"""What a command may bring into a scope: policy and hidden text. `--trust` has no say in either."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from inspan.errors import InspanError
from inspan.install.plan_cache import PlanCache
from inspan.install.policy.rules import Candidate, raise_first
from inspan.install.project.file import Project
from inspan.install.project.lock import Pin
from inspan.install.report import Problem
from inspan.install.write.places import Places
from inspan.install.write.receipts import load_receipts

if TYPE_CHECKING:
    from inspan.install.checkout import Checkout


class Admission:
    """It looks at pins and plans, so it holds also when nothing is fetched or read."""

    def __init__(self, checkout: "Checkout", named: Collection[str] = ()) -> None:
        """`named` are the plugins that the command adds or updates."""
        self._checkout, self._named = checkout, named
        self._policy, self._purpose = checkout.policy, checkout.options.purpose
        self.problems: list[Problem] = []
        """What a command that only looks would have been refused for."""

    def check_wanted(self, project: Project) -> None:
        """What can be refused before anything is fetched."""
        if not self._policy.binds or self._purpose != "deliver":
            return
        from inspan.install.policy.candidates import candidate

        self._policy.check_readable()
        for name in project.plugins:
            raise_first(self._policy.against(candidate(self._checkout.scope, project, name)))

    def check_planned(self, project: Project, pins: Mapping[str, Pin], planner: PlanCache) -> None:
        if self._policy.binds:
            self._check_policy(project, pins, planner)
        self._check_hidden_text(pins, planner)

    def _check_policy(self, project: Project, pins: Mapping[str, Pin], planner: PlanCache) -> None:
        """A removal goes ahead in spite of what is already there, but it brings nothing forbidden in."""
        plugins = self._candidates(project, pins)
        there = {name for name, pin in pins.items() if self._is_delivered(name, pin, planner)}
        self._refuse(self._policy.faults, stands=there == pins.keys())
        for name, plugin in plugins.items():
            plan = planner.plans[name]
            parts = [(each.kind, each.name) for each in plan.capabilities]
            plugin = replace(plugin, parts=parts, privileges=plan.privileges)
            self._refuse(self._policy.against(plugin), stands=name in there)
        if self._purpose == "deliver" and self._policy.rules_on_sources:
            # The store finds bytes by digest alone, and a lock may name an allowed source for any of them.
            sources, locked = self._checkout.sources, self._checkout.pins
            claimed = [name for name in sorted(pins) if pins[name] == locked.get(name)]
            sources.restore({name: pins[name] for name in claimed if name not in there})
            sources.check_origins(
                {name: pins[name] for name in claimed if name in there and not pins[name].live}
            )
        if any(file.require for file in self._policy.files):
            before = self._candidates(self._checkout.project, self._checkout.pins)
            unmet = self._unmet(plugins.values())
            self._refuse(unmet.values(), stands=unmet.keys() <= self._unmet(before.values()).keys())

    def _candidates(self, project: Project, pins: Mapping[str, Pin]) -> dict[str, Candidate]:
        from inspan.install.policy.candidates import candidate

        scope, plugins = self._checkout.scope, project.plugins
        return {name: candidate(scope, project, name, pin) for name, pin in pins.items() if name in plugins}

    def _unmet(self, plugins: Iterable[Candidate]) -> dict[str, InspanError]:
        from inspan.install.policy.candidates import users_plugins

        scope = self._checkout.scope
        everywhere = [] if scope.user else users_plugins(scope.home)
        return {each.message: each for each in self._policy.unmet([*plugins, *everywhere])}

    def _refuse(self, refusals: Iterable[InspanError], *, stands: bool) -> None:
        """It `stands` when it was so before this command."""
        for refusal in refusals:
            if self._purpose == "look":
                self.problems.append(Problem(refusal.message, refusal.hint))
            elif self._purpose == "remove" and stands:
                self._checkout.warnings.append(refusal.message)
            else:
                raise refusal

    def _check_hidden_text(self, pins: Mapping[str, Pin], planner: PlanCache) -> None:
        """What is already delivered does not hold up a command about other plugins."""
        checkout, refused = self._checkout, {}
        for name, pin in pins.items():
            if not (notes := checkout.trust.unallowed(pin.digest, planner.plans[name].notes)):
                continue
            is_about_others = self._purpose == "remove" or (self._named and name not in self._named)
            if checkout.options.allow_hidden_text:
                checkout.trust.allow_hidden(pin.digest, notes)
            elif is_about_others and self._is_delivered(name, pin, planner):
                checkout.warnings.append(f"{name} has hidden text, which `inspan audit` shows")
            else:
                refused[name] = notes
        if refused:
            from inspan.packages.hidden import hidden_text_error

            error = hidden_text_error(refused, "give `add`, `install` or `update` --allow-hidden-text")
            self._refuse([error] if error else [], stands=False)

    def _is_delivered(self, name: str, pin: Pin, planner: PlanCache) -> bool:
        """Receipts may have come with a clone, so this user must have installed here too."""
        return planner.seen_before and self._delivered.get(name) == pin.digest

    @cached_property
    def _delivered(self) -> dict[str, str]:
        scope = self._checkout.scope
        return load_receipts(scope.state, Places(scope)).plugins
