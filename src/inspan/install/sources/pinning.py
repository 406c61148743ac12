"""From a plugin's name to its bytes: pin it at its source, or get back exactly what a pin names."""

from collections.abc import Collection, Container, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from inspan.approvals import git_root
from inspan.errors import InspanError
from inspan.install.project.lock import Pin
from inspan.install.sources.markets import BUNDLED, Market, Opener
from inspan.install.sources.store import Store, digest_of
from inspan.packages.market_model import MarketEntry
from inspan.packages.tree import Tree
from inspan.version import __version__

if TYPE_CHECKING:
    from inspan.install.sources.git import GitRemote


class Sources:
    def __init__(self, opener: Opener, store: Store, project: Path | None) -> None:
        self._opener, self._store, self._project = opener, store, project
        self.places: dict[str, tuple[Path, Path]] = {}
        """Where each plugin was last read: its folder, and its marketplace's manifest."""
        self._ignored_by_root: dict[Path, Container[str]] = {}

    def pin(
        self, sources: Mapping[str, str], *, refresh: bool, optional: Collection[str] = ()
    ) -> dict[str, Pin]:
        """Pin each plugin at what its marketplace offers. An `optional` one may have left it."""
        blanks = {name: Pin(source=source, digest="") for name, source in sources.items()}
        return self._take(blanks, refresh, optional)

    def pin_commit(self, name: str, source: str, commit: str | None) -> Pin:
        """Pin a plugin at what its marketplace offered at a commit."""
        return self._take({name: Pin(source=source, commit=commit)}, refresh=False)[name]

    def pin_ref(self, name: str, source: str, ref: str) -> Pin:
        """Pin a plugin at a ref of the repository that holds its files."""
        if source == BUNDLED:
            raise InspanError(f"{name} comes with inspan, so it has no ref", hint=f"leave out #{ref}")
        from inspan.packages.marketplace import find_entry

        pin = Pin(source=source, ref=ref, digest="")
        [market] = self._opener.open([(source, None)])
        entry = find_entry(market.catalog, name) if market.catalog.lists(name) else None
        if entry and (located := _remote_of(entry, pin, market)):
            self._opener.check_entry(source, located[0])
            [fetched] = self._opener.fetch([(replace(located[0], ref=ref), None)], refresh=True)
            pin = replace(pin, commit=market.commit, remote_commit=fetched.commit)
        else:
            [market] = self._opener.open([(_at(source, ref), None)], refresh=True)
            pin = replace(pin, commit=market.commit)
        return self._take({name: pin}, refresh=False)[name]

    def tags(self, name: str, pin: Pin, prefix: str) -> dict[str, str]:
        """The commit of each tag with this prefix in the plugin's repository. A folder has none."""
        if not (pin.remote or pin.commit):
            return {}
        from inspan.packages.marketplace import find_entry

        [market] = self._opener.open([(pin.source, pin.commit)])
        located = _remote_of(find_entry(market.listing(name), name), pin, market)
        remote = located[0] if located else self._opener.locate(pin.source)
        return {} if isinstance(remote, Path) else self._opener.tags(remote, prefix)

    def pin_at(self, name: str, pin: Pin, tag: str, commit: str) -> Pin:
        """The plugin at one of its `tags`."""
        moved = replace(pin, remote_commit=commit) if pin.remote else replace(pin, commit=commit)
        return replace(self._take({name: replace(moved, digest="")}, refresh=False)[name], tag=tag)

    def restore(self, pins: Mapping[str, Pin]) -> None:
        """Put the pinned bytes in the store, or fail."""
        try:
            taken = self._take(pins, refresh=False)
        except InspanError as error:
            if not (recovered := self._from_newest(pins, error)):
                raise
            self.restore({name: pin for name, pin in pins.items() if name not in recovered})
        else:
            for name, found in taken.items():
                if found.digest != pins[name].digest:
                    raise _mismatch(name, pins[name], found)

    def check_origins(self, pins: Mapping[str, Pin]) -> None:
        """Fail unless each plugin is where its pin says. One in a folder may have changed since."""
        self.restore({name: pin for name, pin in pins.items() if pin.commit})
        in_folders = {name: pin for name, pin in pins.items() if not pin.commit}
        for name, found in self._take(in_folders, refresh=False).items():
            if found.remote and found.digest != pins[name].digest:
                raise _mismatch(name, pins[name], found)

    def _from_newest(self, pins: Mapping[str, Pin], error: InspanError) -> list[str]:
        """After history is rewritten, the newest commit will do for a lost one if the bytes are the same."""
        from inspan.install.sources.git import MissingCommit

        if not isinstance(error, MissingCommit):
            return []
        lost = {name: pin for name, pin in pins.items() if error.commit in (pin.commit, pin.remote_commit)}
        newest = self.pin({name: pin.source for name, pin in lost.items()}, refresh=True, optional=lost)
        same = [name for name, pin in newest.items() if pin.digest == lost[name].digest]
        return same if len(same) == len(lost) else []

    def tree(self, name: str, pin: Pin) -> Tree:
        if (tree := self._store.get(pin.digest)) is not None:
            return tree
        self.restore({name: pin})
        return self.tree(name, pin)

    def _take(self, pins: Mapping[str, Pin], refresh: bool, optional: Collection[str] = ()) -> dict[str, Pin]:
        """Read each plugin at the commits that its pin has, and say what was found."""
        if not pins:
            return {}
        from inspan.packages.marketplace import find_entry

        opened = self._opener.open([(_source_of(pin), pin.commit) for pin in pins.values()], refresh=refresh)
        markets = dict(zip(pins, opened, strict=True))
        listings = {name: market.listing(name) for name, market in markets.items()}
        entries = {
            name: find_entry(listing, name)
            for name, listing in listings.items()
            if name not in optional or listing.lists(name)
        }
        remotes = {
            name: located
            for name, entry in entries.items()
            if (located := _remote_of(entry, pins[name], markets[name])) is not None
        }
        for name, (remote, _) in remotes.items():
            self._opener.check_entry(pins[name].source, remote)
        # An entry without a commit means its newest; `market update` has no say over other repositories.
        checkouts = dict(zip(remotes, self._opener.fetch(list(remotes.values()), refresh=True), strict=True))

        found = {}
        for name, entry in entries.items():
            source, checkout = pins[name].source, checkouts.get(name)
            try:
                root = checkout.path.resolve() if checkout else markets[name].folder
                folder = _folder_of(root, entry)
                is_local = not (checkout or markets[name].commit or source == BUNDLED)
                tree = self._read(root, folder, entry, is_local=is_local, is_alone=len(entries) == 1)
                if is_local:
                    self.places[name] = folder, root / (listings[name].manifest or ".")
                if pins[name].digest and digest_of(tree) != pins[name].digest:
                    former = self._read_as_before(root, markets[name].catalog.former.get(name, entry))
                    tree = former if former and digest_of(former) == pins[name].digest else tree
            except InspanError as error:
                raise about(name, error) from None
            found[name] = Pin(
                source=source,
                commit=markets[name].commit,
                inspan=__version__ if source == BUNDLED else None,
                remote=remotes[name][0].public_url if checkout else None,
                remote_commit=checkout.commit if checkout else None,
                ref=pins[name].ref,
                digest=self._store.add(tree),
            )
        return found

    def _read(self, root: Path, folder: Path, entry: MarketEntry, *, is_local: bool, is_alone: bool) -> Tree:
        from inspan.install.sources.committed import as_committed, as_fetched
        from inspan.packages.scan import read_tree

        ignored: Container[str] = ()
        if top := git_root(folder) if is_local else None:
            root = top if top.is_relative_to(root) else root
            ignored = self._ignored(root, folder if is_alone else root)
        tree = self._without_project(read_tree(folder, entry.declared, ignored, root), folder)
        if top:
            return as_committed(tree, folder)
        return tree if is_local else as_fetched(tree, folder, root)

    def _read_as_before(self, root: Path, entry: MarketEntry) -> Tree | None:
        """What inspan 0.1.0 locked: with the files that Git ignores, and with no link out of the plugin."""
        from inspan.packages.scan import read_tree

        try:
            folder = _folder_of(root, entry)
            return self._without_project(read_tree(folder, entry.declared), folder)
        except InspanError:
            return None

    def _ignored(self, root: Path, first: Path) -> Container[str]:
        """What a clone would lack. Git is asked once a marketplace, and again for a repository inside it."""
        from inspan.install.sources.ignored import IgnoredFiles

        if root not in self._ignored_by_root:
            self._ignored_by_root[root] = IgnoredFiles(root, first)
        return self._ignored_by_root[root]

    def _without_project(self, tree: Tree, folder: Path) -> Tree:
        """A plugin that held what is delivered from it would change with every update."""
        if self._project is None or not self._project.is_relative_to(folder):
            return tree
        if self._project == folder:
            raise InspanError(
                "this project is the plugin's own folder, so delivering would change the plugin",
                hint="try it with `inspan plugin test .`, or add it in another project or with --global",
            )
        inside = f"{self._project.relative_to(folder).as_posix()}/"
        return replace(
            tree, files={path: file for path, file in tree.files.items() if not path.startswith(inside)}
        )


def _at(source: str, ref: str) -> str:
    return f"{source.partition('#')[0]}#{ref}"


def _source_of(pin: Pin) -> str:
    """A folder is read as it stands, unless a ref has made a commit of it."""
    return _at(pin.source, pin.commit) if pin.ref and pin.commit else pin.source


def _folder_of(root: Path, entry: MarketEntry) -> Path:
    from inspan.packages.marketplace import folder_of

    return folder_of(root, entry.source if isinstance(entry.source, str) else entry.source.path)


def about(name: str, error: InspanError) -> InspanError:
    """The error, sure to say which of many plugins it is about."""
    return error if name in error.message else InspanError(f"{name}: {error.message}", hint=error.hint)


def _remote_of(entry: MarketEntry, pin: Pin, market: Market) -> "tuple[GitRemote, str | None] | None":
    if isinstance(entry.source, str):
        return None
    from inspan.install.sources.git import parse_remote

    url, ref = entry.source.url, entry.source.sha or entry.source.ref
    url = Path(url).as_uri() if Path(url).is_absolute() else url
    if (remote := parse_remote(f"{url}#{ref}" if ref else url)) is None:
        raise InspanError(
            f"the marketplace gives {entry.name} a source that is not a Git URL",
            hint="tell the marketplace's owner",
        )
    if remote.url.startswith("file:") and market.commit and not pin.source.startswith("file:"):
        raise InspanError(
            f"{entry.name} comes from {pin.source}, which may not point at a repository on this machine",
            hint="tell the marketplace's owner",
        )
    sha = entry.source.sha or ""
    return remote, pin.remote_commit or (sha if len(sha) == 40 else None)


def _mismatch(name: str, locked: Pin, found: Pin) -> InspanError:
    if locked.inspan and locked.inspan != found.inspan:
        return InspanError(
            f"{name} is locked to the copy that came with inspan {locked.inspan}, and this is {found.inspan}",
            hint=f"run `inspan update {name}`, or install inspan {locked.inspan}",
        )
    return InspanError(
        f"{name} does not match its digest in inspan.lock: "
        f"locked {locked.digest[:19]}, but {locked.source} has {found.digest[:19]}",
        hint=f"if the change is expected, `inspan update {name}` takes it",
    )
