"""A scope's plugins for a program that runs them itself. Nothing is taken from the project's `.inspan/`."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import Struct

from inspan.atomic import replace_file
from inspan.errors import InspanError
from inspan.install.disk import checksum_if_present
from inspan.install.project.file import Project
from inspan.install.project.layers import Layers
from inspan.install.project.lock import Pin
from inspan.install.project.scope import Scope, exclusive_lock, projects_above
from inspan.install.project.trust import Trust
from inspan.install.sources.markets import local_source
from inspan.install.sources.store import Store
from inspan.packages.guards import require_guards
from inspan.packages.hidden import hidden_text_error
from inspan.packages.model import Package
from inspan.packages.privileges import privileges
from inspan.packages.read import read_package
from inspan.packages.selection import select
from inspan.packages.tree import Tree
from inspan.planning.naming import NameClaim


class Installed(Struct, frozen=True):
    package: Package
    """The store's bytes for the lock's digest, narrowed by `only` and `exclude`."""
    digest: str
    unapproved: frozenset[tuple[str, str]]
    """The kind and name of each component that needs an approval which this user has not given."""
    claim: NameClaim
    project: Project
    pin: Pin


def projects_around(start: Path, home: Path) -> list[Scope]:
    """The project that holds `start`, then those around it in the same repository."""
    nearest = Scope.of_project(start, home, widen=True)
    return [nearest, *projects_above(nearest)]


def installed(scope: Scope, trust: Trust, *, confined: bool = False) -> tuple[list[Installed], list[str]]:
    """The plugins that the scope lists, and the names of those that this user has not installed here.

    With `confined`, each runs in the sandbox.
    """
    layers, store = Layers(scope), Store(scope.home)
    project, pins = layers.project.confining_dependencies(layers.pins), layers.pins
    if trust.earlier:
        with suppress(OSError):  # A read-only checkout has them for this once.
            trust.save()
    found, missing = [], []
    checkout = None
    if live := {name: pin.source for name, pin in pins.items() if pin.live and name in project.plugins}:
        from inspan.install.checkout import Checkout, SyncOptions

        checkout = Checkout(scope, SyncOptions(offline=True))
        held = {name: source for name, source in live.items() if checkout.live.holds(source)}
        pins = {name: pins[name] for name in pins.keys() - live.keys()} | checkout.live.read(project, held)
    is_allowed = cache(lambda source: trust.allows(local_source(source, scope.project_file.parent)))
    for name, wanted in sorted(project.plugins.items()):
        pin = pins.get(name)
        sources = (pin.source, project.marketplaces.get(wanted.market, pin.source)) if pin else ()
        allowed = all(map(is_allowed, sources))
        # A checkout's store also has what is vendored, whose source only `install` confirms.
        holder = checkout.store if checkout and name in live else store
        if pin is None or not allowed or (tree := holder.get(pin.digest)) is None:
            missing.append(name)
            continue
        if checkout:
            package = checkout.load(project, name, pin)
        else:
            sandbox = wanted.sandbox or confined
            package = read_package(
                name, tree, flat_commands=wanted.prefix, options=wanted.options, sandbox=sandbox
            )
            package = select(package, wanted.only, wanted.exclude)
        require_guards(package)
        install = f"inspan install{' --global' if scope.user else ''} --allow-hidden-text"
        if error := hidden_text_error({name: trust.unallowed(pin.digest, package.notes)}, f"run `{install}`"):
            raise error
        waiting = trust.unapproved(pin.approved_as, privileges(package))
        unapproved = frozenset((each.kind, each.name) for each in waiting)
        found.append(Installed(package, pin.digest, unapproved, project.claim(name, pin), project, pin))
    return found, missing


def tree_folder(home: Path, digest: str) -> Path:
    return home / "trees" / digest.removeprefix("sha256:")


def unpack(home: Path, digest: str, tree: Tree) -> None:
    """Make each of the tree's files in `tree_folder` hold exactly its bytes, whatever was there."""
    folder = tree_folder(home, digest)

    def is_intact(name: str) -> bool:
        file, path = tree.files[name], f"{folder}/{name}"
        is_same = checksum_if_present(path) == file.checksum
        return is_same and (not file.executable or os.access(path, os.X_OK))

    try:
        if not (boundary := home / "package.json").exists():
            replace_file(boundary, b"{}\n", durable=False)  # Or Node would take one from further up.
        if all(map(is_intact, tree.files)):
            return
        with exclusive_lock(home, f"tree-{folder.name}"):
            for name in tree.files:
                if not is_intact(name):
                    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
                    path.unlink(missing_ok=True)
                    with path.open("xb") as stream:
                        stream.writelines(tree.files[name].chunks())
                    path.chmod(0o755 if tree.files[name].executable else 0o644)
    except OSError as error:
        raise InspanError(
            f"cannot unpack a plugin into {folder}: {error.strerror}",
            hint="delete that folder if it exists, and make sure that INSPAN_HOME can be written",
        ) from None
