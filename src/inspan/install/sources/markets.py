"""The marketplaces that a user has registered, and opening one wherever it lives."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import msgspec
from msgspec import Struct

from inspan.atomic import replace_file
from inspan.errors import InspanError, nearest
from inspan.install.disk import load_json, read_if_present
from inspan.install.policy.rules import Policies, load_users_policy, raise_first
from inspan.install.project.scope import exclusive_lock
from inspan.packages.market_model import Marketplace
from inspan.packages.names import NAME_RULE, is_safe_name

if TYPE_CHECKING:
    from inspan.install.sources.git import FetchedCommit, GitRemote

VERSION = 1
BUNDLED_NAME = "inspan"
BUNDLED = "bundled"
"""The source of the marketplace that ships in this package."""

Progress = Callable[[str, int, int], None]


def no_progress(what: str, done: int, total: int) -> None:
    """The Progress of a caller that shows none."""


class NotFetched(InspanError):
    """A command that may not use the network needs a commit that is not in the cache."""


class Market(Struct, frozen=True):
    folder: Path
    commit: str | None
    catalog: Marketplace

    def listing(self, plugin: str) -> Marketplace:
        """The catalog, which also has `plugin` where that is a skill that the marketplace leaves out."""
        from inspan.packages.marketplace import unlisted_skills

        catalog = self.catalog
        if catalog.lists(plugin) or plugin not in (skills := unlisted_skills(self.folder.resolve(), catalog)):
            return catalog
        return msgspec.structs.replace(catalog, entries=catalog.entries | {plugin: skills[plugin]})


class LocalSource(Struct, frozen=True):
    """A source on this machine."""

    path: Path
    fetched: bool
    """Git reads it, as a repository."""


class Gate(Protocol):
    """Decides which sources on this machine may be read."""

    def is_own(self, source: LocalSource) -> bool: ...

    def check_source(self, source: LocalSource | None) -> None: ...


class _Registry(Struct):
    version: int
    marketplaces: dict[str, str]


def registered(home: Path) -> dict[str, str]:
    """Sources by name. Local ones are absolute."""
    fix = "delete it, and add your marketplaces again"
    registry = load_json(home / "marketplaces.json", _Registry, version=VERSION, fix=fix)
    return {**(registry.marketplaces if registry else {}), BUNDLED_NAME: BUNDLED}


@contextmanager
def _editing(home: Path, dry_run: bool) -> Iterator[dict[str, str]]:
    """The registered sources, which are saved as the block leaves them."""
    if dry_run:
        yield registered(home)
        return
    home.mkdir(parents=True, exist_ok=True)
    with exclusive_lock(home, "marketplaces", home):
        yield (sources := registered(home))
        own = {name: source for name, source in sorted(sources.items()) if name != BUNDLED_NAME}
        data = msgspec.json.format(msgspec.json.encode(_Registry(VERSION, own)))
        replace_file(home / "marketplaces.json", data + b"\n", durable=False)


def unknown_market(name: str, known: Mapping[str, str]) -> InspanError:
    return InspanError(
        f"unknown marketplace {name!r}",
        hint=f"{nearest(name, known)} (`inspan market add SOURCE` adds one)",
    )


def local_source(source: str, base: Path) -> LocalSource | None:
    """Where a source really is, if it is on this machine."""
    if source == BUNDLED:
        return None
    if os.path.isdir(folder := base / os.path.expanduser(source)):
        return LocalSource(folder.resolve(), _is_git_folder(folder))
    path = source.partition("#")[0]
    if path and os.path.isdir(folder := base / os.path.expanduser(path)):
        return LocalSource(folder.resolve(), fetched=True)
    return _file_url(path)


def _file_url(text: str) -> LocalSource | None:
    if not (url := re.match(r"(?i)(?:git\+)?file://(.*)", text.strip())):
        return None
    from urllib.parse import unquote

    # Git decodes first, and then passes over any host.
    path = re.sub(r"^[^/]*(/(?=\w:))?", "", unquote(url[1], errors="surrogateescape")).partition("\0")[0]
    return LocalSource(Path(os.path.realpath(path or "/")), fetched=True)


class Opener:
    """Opens marketplaces and other repositories by source, fetching each at most once."""

    def __init__(
        self,
        home: Path,
        base: Path,
        progress: Progress = no_progress,
        *,
        offline: bool = False,
        gate: Gate | None = None,
        policy: Policies | None = None,
        reads_at_hand: bool = False,
    ):
        """With `reads_at_hand`, a policy that cannot be read stops only what would be downloaded."""
        self._policy = load_users_policy(home) if policy is None else policy
        self._reads_at_hand = reads_at_hand
        self._cache = home / "cache"
        self._base = base
        self._gate = gate
        self._progress = progress
        self._offline = offline
        self._opened: dict[Path, Marketplace] = {}
        self._refreshed: set[str] = set()

    def locate(self, source: str) -> "Path | GitRemote":
        if source == BUNDLED:
            return Path(__file__).parents[2] / "bundled"
        local = local_source(source, self._base)
        # Every command reads a folder of the project's own, so refusing it would rule out removing too.
        if not (self._reads_at_hand and local and self._gate and self._gate.is_own(local)):
            self._check_policy(source, at_hand=True)
        if self._gate:
            self._gate.check_source(local)
        if local and not local.fetched:
            return local.path
        from inspan.install.sources.git import parse_remote

        # A path is fetched from when it has a ref, or is a repository with no files checked out.
        path, _, ref = source.partition("#")
        if local and not _file_url(path):
            source = f"{local.path.as_uri()}#{ref}"
        if remote := parse_remote(source):
            return remote
        raise InspanError(
            f"there is no marketplace folder at {source}",
            hint=f"a source is owner/repo, a Git URL, or a folder, which is looked for from {self._base}",
        )

    def _check_policy(self, source: str, *, at_hand: bool) -> None:
        if not self._policy.binds:
            return
        from inspan.install.policy.candidates import of_source

        if not (at_hand and self._reads_at_hand):
            self._policy.check_readable()
        raise_first(self._policy.against_source(of_source(source, self._base)))

    def check_entry(self, source: str, remote: "GitRemote") -> None:
        """A marketplace that came with the project cannot vouch for a repository on this machine."""
        if self._gate and (market := local_source(source, self._base)) and self._gate.is_own(market):
            self._gate.check_source(_file_url(remote.url))

    def open(self, wanted: Sequence[tuple[str, str | None]], *, refresh: bool = False) -> list[Market]:
        """Each source at its commit. Without one: at the last fetched or, with `refresh`, the newest."""
        from inspan.packages.marketplace import read_marketplace

        places = {(source, commit): self.locate(source) for source, commit in dict.fromkeys(wanted)}
        remotes = {key: (place, key[1]) for key, place in places.items() if not isinstance(place, Path)}
        checkouts = dict(zip(remotes, self.fetch(list(remotes.values()), refresh=refresh), strict=True))
        markets = {}
        for key, place in places.items():
            if isinstance(place, Path):
                folder, commit, name = place, None, place.name
            else:
                folder, commit = checkouts[key].path, checkouts[key].commit
                name = Path(place.public_url.replace(":", "/")).name.removesuffix(".git")
            if folder not in self._opened:
                self._opened[folder] = read_marketplace(folder, name)
            markets[key] = Market(folder.resolve(), commit, self._opened[folder])
        return [markets[key] for key in wanted]

    def fetch(
        self, wanted: Sequence[tuple["GitRemote", str | None]], *, refresh: bool
    ) -> list["FetchedCommit"]:
        if not wanted:
            return []
        from inspan.install.sources.git import checkout_all

        requests = [(remote, commit or self._last_fetched(remote, refresh)) for remote, commit in wanted]
        asked = []
        for remote, commit in requests:
            at_hand = commit is not None and (self._cache / "git" / commit).is_dir()
            self._check_policy(remote.url, at_hand=at_hand)
            if self._offline and not at_hand:
                raise NotFetched(f"{remote} has not been fetched", hint="run `inspan market update`")
            if commit and at_hand:
                self._confirm(remote, commit)
            else:
                asked.append((remote, commit))
        checkouts = checkout_all(requests, self._cache / "git", self._progress)
        for (remote, commit), checkout in zip(requests, checkouts, strict=True):
            if (remote, commit) in asked:
                replace_file(self._origin(remote, checkout.commit), b"", durable=False)
            if commit is None:
                replace_file(self._head(remote), checkout.commit.encode(), durable=False)
                self._refreshed.add(str(remote))
        return checkouts

    def _confirm(self, remote: "GitRemote", commit: str) -> None:
        """The cache finds a commit by its id alone, so an allowed repository must show that it has it."""
        if self._offline or not self._policy.rules_on_sources or self._origin(remote, commit).exists():
            return
        from tempfile import TemporaryDirectory

        from inspan.install.sources.git import checkout_all

        with TemporaryDirectory() as empty:
            checkout_all([(remote, commit)], Path(empty), self._progress)
        replace_file(self._origin(remote, commit), b"", durable=False)

    def _origin(self, remote: "GitRemote", commit: str) -> Path:
        """It exists once this repository has been seen to hold this commit."""
        return self._cache / "origins" / sha256(f"{remote.public_url} {commit}".encode()).hexdigest()

    def tags(self, remote: "GitRemote", prefix: str) -> dict[str, str]:
        self._check_policy(remote.url, at_hand=False)
        if self._offline:
            raise NotFetched(f"the tags of {remote} have not been fetched", hint="run `inspan install`")
        from inspan.install.sources.git.fetch import list_tags

        return list_tags(remote, prefix)

    def refs(self, remote: "GitRemote") -> tuple[str | None, list[str]]:
        self._check_policy(remote.url, at_hand=False)
        from inspan.install.sources.git.fetch import list_refs

        return list_refs(remote)

    def _head(self, remote: "GitRemote") -> Path:
        return self._cache / "heads" / sha256(str(remote).encode()).hexdigest()[:24]

    def _last_fetched(self, remote: "GitRemote", refresh: bool) -> str | None:
        if refresh and str(remote) not in self._refreshed:
            return None
        return (read_if_present(self._head(remote)) or b"").decode() or None


def _is_git_folder(folder: Path) -> bool:
    return (folder / "HEAD").is_file() and (folder / "objects").is_dir()


def last_fetched_commits(home: Path) -> set[str]:
    return {head.read_text() for head in (home / "cache" / "heads").glob("[!.]*")}


def register(
    home: Path, source: str, name: str | None, opener: Opener, *, dry_run: bool
) -> tuple[str, str, Market]:
    """Add a marketplace, under its own name unless given another. Returns name, stored source and market."""
    if source == BUNDLED:  # To a user that word is only a folder's name.
        source = f"./{source}"
    stored = str(opener.locate(source))
    [market] = opener.open([(source, None)], refresh=True)
    name = name or market.catalog.name
    if not is_safe_name(name):
        raise InspanError(f"a marketplace cannot be called {name!r}", hint=f"choose a --name; {NAME_RULE}")
    save_source(home, name, stored, dry_run=dry_run)
    return name, stored, market


def save_source(home: Path, name: str, stored: str, *, dry_run: bool) -> None:
    with _editing(home, dry_run) as sources:
        if sources.setdefault(name, stored) != stored:
            way_out = "" if name == BUNDLED_NAME else f", or first run `inspan market remove {name}`"
            raise InspanError(
                f"the name {name} is taken by the marketplace at {sources[name]}",
                hint=f"choose another with --name{way_out}",
            )


def unregister(home: Path, name: str, *, dry_run: bool) -> None:
    if name == BUNDLED_NAME:
        raise InspanError(f"the marketplace {name} ships with inspan, and is always there")
    with _editing(home, dry_run) as sources:
        if sources.pop(name, None) is None:
            raise unknown_market(name, sources)
