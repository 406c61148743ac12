"""What a user has approved in one repository. The record is in their home, and both halves read it.

A repository is known by a random token that we leave in its Git folder or, without Git, in `.inspan`. A
download cannot guess one, and a later repository at the same path has none. The record also notes the
folder that was given the token, so that a copy of the token, or a link to it, counts for nothing.
"""

import os
import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import Struct

from inspan.atomic import remove_tree, replace_file
from inspan.dispatcher.git_root import git_root as find_git_root
from inspan.home import IGNORE_ITSELF

_USER = "user"
"""In place of a token, for the user's own scope."""


class _Site(Struct, frozen=True):
    """Where a checkout keeps its token."""

    top: Path
    """The checkout's outermost folder."""
    marker: Path
    """Holds a token for each user who has approved something here."""
    owner: Path
    """The folder that the token was given to."""
    worktree: str | None = None
    """The name of a linked worktree, which shares the token of its main checkout."""

    @property
    def in_project(self) -> bool:
        return self.marker.parent == self.top / ".inspan"


class _Owner(Struct, frozen=True):
    """What the user's home notes, in `owner.json`, about the folder that was given a token."""

    version: int
    marker: bytes
    path: bytes
    device: int
    inode: int


class Approvals:
    """Short texts by kind and key. Each is a file, so commands in two worktrees need no lock."""

    def __init__(self, home: Path, folder: Path | None) -> None:
        """Open the approvals of the repository around the real path `folder`. None is the user's scope."""
        self._records = home / "repositories" / "v1"
        self._token: str | None = _USER
        self._site = self._git = None
        self.top, self.worktree = folder, None
        if folder is None:
            return
        self._git = _git_site(folder)
        plain = _Site(folder, folder / ".inspan" / "id", folder)
        # A project that was approved before `git init` still has its token in `.inspan`, so that comes first.
        self._site, self._token = plain, self._recognised(plain)
        if self._token is None and self._git is not None:
            self._site, self._token = self._git, self._recognised(self._git)
        self.top, self.worktree = self._site.top, self._site.worktree

    def get(self, kind: str, key: object) -> str | None:
        return _read(self._path(kind, key)) if self._token else None

    def all(self, kind: str) -> list[str]:
        return [_read(path) or "" for path in self._paths(kind)]

    def elsewhere(self, kind: str) -> list[str]:
        """The texts of this kind that other repositories have."""
        paths = self._records.glob(f"*/{kind}/[!.]*")
        return [_read(path) or "" for path in paths if path.parent.parent.name != self._token]

    def files(self) -> list[Path]:
        """All that the approvals rest on."""
        record = self._records / str(self._token)
        return [record / "owner.json", *record.glob("*/[!.]*"), *([self._site.marker] if self._site else [])]

    def put(self, kind: str, key: object, text: str = "") -> None:
        if self._site:
            self._mark(self._site)
        _write(self._path(kind, key), os.fsencode(text))

    def drop(self, kind: str, text: str | None = None) -> None:
        """Remove the entries of this kind that hold `text`, or all of them."""
        for path in self._paths(kind):
            if text is None or _read(path) == text:
                path.unlink(missing_ok=True)

    def release(self) -> None:
        """Forget the repository and take our token out, unless a project or a workspace still needs it."""
        if not self._site or self._paths("project") or self._paths("workspace"):
            return
        self._unmark(self._site)
        if self._token:
            with suppress(OSError):
                remove_tree(str(self._records / self._token))
        self._token = None

    def _path(self, kind: str, key: object) -> Path:
        name = sha256(ascii(key).encode()).hexdigest()
        return self._records / f"{self._token}/{kind}/{name}"

    def _paths(self, kind: str) -> list[Path]:
        return list((self._records / self._token / kind).glob("[!.]*")) if self._token else []

    def _recognised(self, site: _Site) -> str | None:
        """The token at this site that this user gave to this very folder, if there is one."""
        for token in _tokens(site.marker):
            with suppress(OSError, msgspec.DecodeError):
                known = msgspec.json.decode((self._records / token / "owner.json").read_bytes(), type=_Owner)
                if _is_owner(known, site, token):
                    return token
        return None

    def _mark(self, found: _Site) -> None:
        """Give the repository a token if it has none, and note where it is today."""
        # Once a project has become a repository, its token moves from `.inspan` to the Git folder.
        site = self._git if self._git and self._git.top == found.top else found
        self._token = token = self._token or self._recognised(site) or os.urandom(16).hex()
        _write(self._records / token / "owner.json", msgspec.json.encode(_owner(site)))
        if token not in _tokens(site.marker):
            _add_token(site, token)
        if site != found:
            self._unmark(found)
            self._site = site

    def _unmark(self, site: _Site) -> None:
        """Take our token out.

        In a Git folder, other users' tokens stay. In `.inspan` the whole file goes, even with a token that
        came with a copy of the project, so that we leave nothing among the project's files.
        """
        tokens = _tokens(site.marker)
        others = [token for token in tokens if token != self._token]
        if site.in_project or not others:
            if os.path.isfile(site.marker):
                site.marker.unlink(missing_ok=True)
        elif others != tokens:
            _write(site.marker, "".join(f"{token}\n" for token in others).encode())


def git_root(folder: Path) -> Path | None:
    """The dispatcher's search, for those who work with `Path`."""
    top = find_git_root(str(folder))
    return None if top is None else Path(top)


def same_place(one: Path, other: Path) -> bool:
    """Whether two real paths are one folder of a repository, in whichever of its worktrees."""
    first, second = _git_site(one), _git_site(other)
    if first is None or second is None:
        return one == other
    return first.owner == second.owner and one.relative_to(first.top) == other.relative_to(second.top)


def _git_site(folder: Path) -> _Site | None:
    """The site of the repository around a folder. None where there is no repository that counts."""
    top = git_root(folder)
    # A repository around the user's home, such as one of dotfiles, does not count: whatever the user
    # downloads would lie in it, and share its approvals.
    user_home = Path(os.path.realpath(os.path.expanduser("~")))
    if top is None or user_home.is_relative_to(top):
        return None
    entry = top / ".git"
    git = Path(os.path.realpath(entry)) if entry.is_dir() else _pointed_at(entry)
    if git is None or not os.path.isfile(git / "HEAD"):
        return None
    if git == entry:  # An ordinary checkout.
        return _Site(top, git / "inspan-id", git)
    # `.git` points elsewhere. A worktree's points to `<common>/worktrees/<name>`, but a download's could
    # too. So the approvals are shared only if that folder points back here, which a download cannot arrange.
    common = git.parent.parent
    if _pointed_at(git / "gitdir") == entry and _pointed_at(git / "commondir") == common:
        return _Site(top, common / "inspan-id", common, worktree=git.name)
    # Any other pointer, such as a submodule's, gets a token that is good for this checkout alone.
    return _Site(top, git / "inspan-id", top)


def _pointed_at(file: Path) -> Path | None:
    """The real path that one of Git's pointer files names."""
    target = (_read(file) or "").removeprefix("gitdir:").strip()
    return Path(os.path.realpath(file.parent / target)) if target and "\0" not in target else None


def _owner(site: _Site) -> _Owner:
    found = site.owner.stat()
    return _Owner(1, os.fsencode(site.marker), os.fsencode(site.owner), found.st_dev, found.st_ino)


def _is_owner(known: _Owner, site: _Site, token: str) -> bool:
    """Whether the site's folder is the `known` one that was given the token, and not a copy of it."""
    found = _owner(site)
    if (found.device, found.inode) == (known.device, known.inode):
        return True
    # The numbers also change after a remount or a move to another disk. Without them to go by, the token
    # must lie in the folder itself, and not behind a link or a pointer.
    if not site.marker.resolve().is_relative_to(site.owner):
        return False
    if found.path == known.path:
        return True
    # A move takes the token away from the old place, and a copy leaves it there.
    old_marker = Path(os.fsdecode(known.marker))
    return found.device != known.device and token not in _tokens(old_marker)


def _add_token(site: _Site, token: str) -> None:
    ignore = site.marker.with_name(".gitignore")
    if site.in_project and not os.path.lexists(ignore):
        _write(ignore, IGNORE_ITSELF)
    if site.marker.is_symlink():  # It may have come with a download, and lead to any file.
        site.marker.unlink()
    with open(site.marker, "a") as marker:
        marker.write(f"\n{token}\n")


def _tokens(marker: Path) -> list[str]:
    return re.findall(r"\b[0-9a-f]{32}\b", _read(marker) or "")


def _read(path: Path) -> str | None:
    if not os.path.isfile(path):  # A project may hold a link to a device, which has no end.
        return None
    with open(path, "rb") as file:
        return os.fsdecode(file.read(1 << 20))


def _write(path: Path, data: bytes) -> None:
    if _read(path) != os.fsdecode(data):
        replace_file(path, data, durable=False)
