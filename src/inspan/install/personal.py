"""Plans for a project with an inspan.local.toml, which must change no file that the team shares."""

import posixpath
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from inspan.harnesses.base.artifacts import Entry, Item, Region, is_personal
from inspan.harnesses.base.harness import Harness
from inspan.harnesses.base.report import Capability, Delivery, Unsupported
from inspan.harnesses.base.target import UNSEEN, Target
from inspan.harnesses.registry import BUILT_IN, selected
from inspan.install.disk import read_if_present
from inspan.install.edits.reconcile import reconcile
from inspan.install.plan_cache import DISPATCH, PlanCache, Planned
from inspan.install.project.file import Project
from inspan.install.project.layers import shared_part
from inspan.install.project.lock import Pin
from inspan.install.project.scope import LOCAL_FILE
from inspan.install.sharing import harnesses_of
from inspan.install.write.owned import ITSELF, Owned, link_fingerprint
from inspan.install.write.places import Places
from inspan.install.write.receipts import Receipts, load_receipts

if TYPE_CHECKING:
    from inspan.install.checkout import Checkout


def plan_with_local(checkout: "Checkout", project: Project, pins: Mapping[str, Pin]) -> PlanCache:
    """Plan twice. A shared file gets what a teammate's would, and any other file gets everything."""
    team = shared_part(project, pins)
    is_all_personal = project.harnesses is None and project.personal_harnesses and not team.plugins
    harnesses = () if is_all_personal else harnesses_of(checkout.scope, project.harnesses)
    shared = checkout.plan(team, {name: pins[name] for name in pins if name in team.plugins}, harnesses)
    # The team's parts are named first, so that the lock does not depend on this person.
    ordered = {name: pins[name] for name in sorted(pins, key=lambda name: name not in team.plugins)}
    whole = checkout.plan(project, ordered, [*harnesses, *(project.personal_harnesses or ())], shared)

    places = Places(checkout.scope)
    receipts = load_receipts(checkout.scope.state, places)
    theirs, mine = _by_file(shared.plans), _by_file(whole.plans)
    differing = {path for path in mine if mine[path] != theirs.get(path)}
    private = {
        path for path in differing if _is_private(places, receipts, path, theirs.get(path, []), mine[path])
    }
    withheld = {
        name: [each for each in _outside(plan, private) if each not in theirs.get(each.path, ())]
        for name, plan in whole.plans.items()
    }

    committed = {each.path: each for plan in shared.plans.values() for each in plan.owned if each.shared}
    hooks = whole.plans.get(DISPATCH)
    # A bridge learns of personal hooks from the dispatcher's table. Nothing else that is committed does.
    kept = [
        each.path
        for each in (hooks.owned if hooks else ())
        if committed.get(each.path, each) != each and not each.path.endswith(".js")
    ]

    # A file that the team has given up must be seen to go, before it can be this person's.
    given_up = [
        each.path
        for each in (hooks.owned if hooks else ())
        if each.shared and each.path not in committed and _is_tracked(places, each.path)
    ]
    kept += given_up

    narrowed, everyone = {}, selected(whole.target)
    personal = [harness for harness in everyone if harness.name not in shared.target.harnesses]
    for name, plan in whole.plans.items():
        entries = [_unshared(entry) for entry in plan.entries if entry.path in private]
        owned = [
            committed.get(each.path, replace(each, shared=False))
            for each in plan.owned
            if each.path not in given_up
        ]
        affected = everyone
        if teams := shared.plans.get(name):
            entries += _outside(teams, private)
            owned, affected = [*owned, *_way_to_root(name, teams, plan, whole.target)], personal
        capabilities = [
            _hook_as_delivered(each, name, withheld.get(DISPATCH, []), theirs, kept, affected)
            if each.kind == "hook"
            else _as_delivered(each, plan, withheld[name], affected)
            for each in plan.capabilities
        ]
        if name == DISPATCH and teams and whole.target.vendored:
            owned, entries = teams.owned, teams.entries
        narrowed[name] = replace(plan, owned=owned, entries=entries, capabilities=capabilities)
    whole.narrow(narrowed, shared)

    if files := sorted({*kept, *(entry.path for entries in withheld.values() for entry in entries)}):
        checkout.warnings.append(
            f"what {LOCAL_FILE} asks for is left out of these shared files: {', '.join(files)}; "
            "--global needs none of a project's files"
        )
    new = sorted(path for path in private - receipts.shared.keys() if not is_personal(path))
    if places.repository and new:
        checkout.warnings.append(
            f"do not commit {', '.join(new)}: Git shows it, as you may add settings, "
            f"but it holds only what {LOCAL_FILE} asks for"
        )
    if (
        places.repository
        and checkout.layers.has_local
        and places.repository.tracks(checkout.scope.local_file)
    ):
        checkout.warnings.append(
            f"{LOCAL_FILE} is tracked by Git, so it may not be yours; `git rm --cached` untracks it"
        )
    return whole


def _by_file(plans: Mapping[str, Planned]) -> dict[str, list[Entry]]:
    files: dict[str, list[Entry]] = {}
    for name in sorted(plans):
        for entry in plans[name].entries:
            files.setdefault(entry.path, []).append(entry)
    return files


def _outside(plan: Planned, files: set[str]) -> list[Entry]:
    return [entry for entry in plan.entries if entry.path not in files]


def _way_to_root(plugin: str, teams: Planned, mine: Planned, target: Target) -> list[Owned]:
    """A personal harness may move a plugin's folder from where the team's instructions say that it is."""
    former = f"{target.state}/{UNSEEN}/plugins/{plugin}"
    moved = {each.path for each in teams.owned} - {each.path for each in mine.owned}
    if former not in moved or not target.links:
        return []
    way = posixpath.relpath(target.plugin_root(plugin), posixpath.dirname(former))
    return [Owned(former, None, {ITSELF: link_fingerprint(way)})]


def _is_tracked(places: Places, name: str) -> bool:
    return places.repository is not None and places.repository.tracks(Path(places.of(name)))


def _is_local(entry: Entry) -> bool:
    return not isinstance(entry, Region) and entry.local


def _unshared(entry: Entry) -> Entry:
    return entry if isinstance(entry, Region) else replace(entry, local=True)


def _is_private(
    places: Places, receipts: Receipts, path: str, theirs: list[Entry], mine: list[Entry]
) -> bool:
    """Whether nobody has committed the file, or has a reason to. Instructions are always meant for all."""
    if not all(map(_is_local, theirs)) or any(isinstance(entry, Region) for entry in mine):
        return False
    place = places.of_shared(path)
    if places.repository and places.repository.tracks(Path(place)):
        return False
    if (data := read_if_present(place)) is None or is_personal(path):
        return True
    receipt = receipts.shared.get(path)
    return receipt is not None and reconcile(path, data, receipt, []).data is None


def _skipped(planned: Delivery, files: set[str]) -> Delivery:
    return Delivery("unsupported", planned.name, [f"skipped: {min(files)} is shared"])


def _hook_as_delivered(
    hook: Capability,
    plugin: str,
    withheld: list[Entry],
    theirs: Mapping[str, list[Entry]],
    kept: list[str],
    harnesses: list[Harness],
) -> Capability:
    """The team's entry for an event runs everyone's hooks, but only for the tools that it names."""
    delivery = dict(hook.delivery)
    for harness in harnesses:
        planned = delivery[harness.name]
        if planned.route == "unsupported" or not (harness.hooks and harness.hooks.file):
            continue
        files = {harness.hook_files()[-1], harness.hook_files(plugin)[-1], f"{harness.target.state}/hooks"}
        event = ("hooks", harness.hooks.own_event(planned.name) or planned.name)
        missing = {each.path for each in withheld if not isinstance(each, Item) or each.key == event}
        if not (lost := files & {*kept, *missing}):
            continue
        delivery[harness.name] = _skipped(planned, lost)
        teams = theirs.get(harness.hook_file(), ())
        if any(isinstance(each, Item) and each.key == event for each in teams):
            notes = [*planned.notes, f"it runs only where the team's entry in {min(lost)} starts it"]
            delivery[harness.name] = Delivery("adapted", planned.name, notes)
    return replace(hook, delivery=delivery)


def _as_delivered(
    part: Capability, plan: Planned, withheld: list[Entry], harnesses: list[Harness]
) -> Capability:
    component, delivery = f"{part.kind}:{part.name}", dict(part.delivery)
    paths = {entry.path for entry in withheld if entry.component == component}
    own_files = [each.path for each in plan.owned if each.component == component]
    for harness in harnesses:
        planned, settings = delivery[harness.name], set()
        has_rule = any(path.startswith(f"{harness.folder}/rules/") for path in own_files)
        if planned.route == "unsupported" or has_rule or harness.name == BUILT_IN:
            continue
        with suppress(Unsupported):
            settings = paths & {harness.servers_file()}
        texts = paths & {harness.instructions_file()} if part.kind in ("instructions", "rule") else set()
        if lost := settings if part.kind == "mcp" else texts:
            delivery[harness.name] = _skipped(planned, lost)
        elif settings:
            notes = [*planned.notes, f"it does without its setting in {min(settings)}, which is shared"]
            delivery[harness.name] = Delivery("adapted", planned.name, notes)
    return replace(part, delivery=delivery)
