"""Gives receipts to those of our files and entries that arrived through Git, and so have none here."""

from contextlib import suppress

from inspan.errors import InspanError
from inspan.install.checkout import Checkout
from inspan.install.disk import read_if_present
from inspan.install.plan_cache import DISPATCH, PlanCache
from inspan.install.project.file import Project, Wanted
from inspan.install.project.lock import Pin
from inspan.install.project.repository import EXCLUDE
from inspan.install.sharing import adopt_committed_hooks, adopt_unwanted_hooks, harnesses_of
from inspan.install.write.places import Places
from inspan.install.write.receipts import Receipts, adopt


def adopt_committed(
    checkout: Checkout, live: dict[str, Pin], planner: PlanCache, places: Places, receipts: Receipts
) -> None:
    """Recognise the hook entries, and the copies of the repository's own files, that others committed."""
    scope = checkout.scope
    for name, pin in live.items():
        if name in checkout.pins and name not in receipts.plugins:
            adopt(receipts, places, [], checkout.live.earlier_entries(pin, planner.plans[name]))
    if checkout.project.vendor and (locked := checkout.pins.keys() & live.keys()):
        from inspan.install.vendoring import adopt_copies

        copied = [plan for name, plan in planner.plans.items() if name in (*locked, DISPATCH)]
        adopt_copies(scope, places, receipts, copied)
    if DISPATCH in planner.plans and not scope.user:
        adopt_committed_hooks(scope, places, receipts, planner.plans[DISPATCH])
    adopt_unwanted_hooks(scope, places, receipts, planner.plans.get(DISPATCH))


def adopt_locked(
    checkout: Checkout, project: Project, pins: dict[str, Pin], places: Places, receipts: Receipts
) -> None:
    """Recognise what came with a clone or a pull, when a command leaves it behind before `install`."""
    scope, before, earlier = checkout.scope, checkout.project, dict(checkout.pins)
    for name, pin in checkout.pins.items():
        with suppress(InspanError):
            earlier |= checkout.live.read(before, {name: pin.source}) if pin.live else {}
    left = [
        name
        for name, pin in earlier.items()
        if receipts.plugins.get(name) != pin.digest
        and (pins.get(name), project.plugins.get(name), project.harnesses, project.vendor)
        != (pin, before.plugins.get(name), before.harnesses, before.vendor)
    ]
    if project.windows != before.windows:
        left = list(earlier)
    if not left:
        return
    locked = {
        name: pin
        for name, pin in earlier.items()
        if name not in left or checkout.tree_if_obtainable(name, pin)
    }
    checkout.warnings += [
        f"the locked files of {name} cannot be had, so its entries in shared files count as yours"
        for name in checkout.pins.keys() - locked.keys()
    ]
    plugins = {
        name: before.plugins.get(name, Wanted("", prefix=pin.prefix or pin.names is None))
        for name, pin in locked.items()
    }
    inherited = frozenset(name for name, pin in locked.items() if pin.names is None)
    harnesses = harnesses_of(scope, before.harnesses)
    with suppress(InspanError):  # What was never deliverable has left nothing.
        was = Project(plugins=plugins, inherited=inherited, vendor=before.vendor, windows=before.windows)
        plans = checkout.plan(was, locked, harnesses, as_committed=not scope.user).plans.values()
        state = scope.name_of(scope.state) + "/"
        owned = [
            thing
            for plan in plans
            for thing in plan.owned
            if thing.shared or not thing.path.startswith(state)
        ]
        entries = [entry for plan in plans for entry in plan.entries]
        if places.repository and EXCLUDE not in receipts.shared:  # It outlives a `git clean`.
            entries += places.repository.excluded(read_if_present(places.of_shared(EXCLUDE)) or b"")
        adopt(receipts, places, owned, entries)
