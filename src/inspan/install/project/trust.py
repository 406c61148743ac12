"""What the user allows in one scope: each plugin's components, and marketplaces outside the repository."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

from inspan.approvals import Approvals
from inspan.errors import InspanError
from inspan.harnesses.base.target import data_name
from inspan.install.project.scope import Scope
from inspan.install.project.upgrade import earlier_install
from inspan.install.sources.markets import LocalSource, local_source, registered
from inspan.packages.model import SANDBOX, Note, Privilege


def _refuse(folder: Path) -> bool:
    return False


class _DataFolder(NamedTuple):
    """What is kept about a project: the inode of its folder, and the name of its plugins' data folder."""

    inode: str
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        inode, _, name = text.partition(" ")
        return cls(inode, name)

    @property
    def text(self) -> str:
        return f"{self.inode} {self.name}"


class Trust:
    """New approvals stay in memory until `save`, so that a refused or dry run writes nothing."""

    def __init__(self, scope: Scope, ask: Callable[[Path], bool] = _refuse) -> None:
        self._scope, self._ask = scope, ask
        self._kept = Approvals(scope.home, None if scope.user else scope.root)
        self.earlier = earlier_install(scope)
        self._components: dict[str, set[str]] = {}  # Approved but not yet saved, by content digest.
        self._replaced: set[str] = set()  # The digests for which that takes the place of what is saved.
        self._folders: dict[Path, bool] = {}  # The answer for each marketplace, so that none is asked twice.
        if self.earlier:
            self._components.update(self.earlier.components)
            self._folders.update(dict.fromkeys(self.earlier.folders, True))

    def unapproved(self, digest: str, privileges: Sequence[Privilege]) -> list[Privilege]:
        """A plugin may always be confined further. With more grants, or no sandbox, all is asked again."""
        approved = self._approved(digest) if privileges else set()
        before, wanted = _grants(approved), _grants(map(_component, privileges))
        if before and not (wanted and wanted <= before):
            return list(privileges)
        return [each for each in privileges if _component(each) not in approved | wanted]

    def approve(self, digest: str, privileges: Sequence[Privilege]) -> None:
        # What was approved inside a sandbox is not approved for a wider one.
        earlier = set() if _grants(self._approved(digest)) else self._approved(digest)
        self._components[digest] = earlier.union(map(_component, privileges))
        self._replaced.add(digest)

    def keep_grants(self, digest: str, privileges: Sequence[Privilege]) -> None:
        """Note that an approved plugin is confined, so that to undo that needs an approval."""
        if (wanted := _grants(map(_component, privileges))) and wanted != _grants(self._approved(digest)):
            self.approve(digest, privileges)

    def unallowed(self, digest: str, notes: Iterable[Note]) -> list[Note]:
        """Those of the notes that tell of hidden text which the user has not let through."""
        return [note for note in notes if note.hidden and _hidden(note) not in self._approved(digest)]

    def allow_hidden(self, digest: str, notes: Iterable[Note]) -> None:
        self._components[digest] = self._approved(digest).union(map(_hidden, notes))

    def is_own(self, source: LocalSource) -> bool:
        """Whether the marketplace came with the repository, and so shows it nothing new."""
        top = self._kept.top
        if top is None:
            return False
        if source.fetched:
            # Git reads this one, and a `.git` file in a subfolder could send Git to any other repository.
            return source.path == top
        return source.path.is_relative_to(top)

    def allows(self, source: LocalSource | None) -> bool:
        """Whether the marketplace may be read without a question."""
        return source is None or not self._needs_approval(source) or self._is_approved(source.path)

    def allow_folder(self, folder: Path) -> None:
        self._folders[folder] = True

    def check_source(self, source: LocalSource | None) -> None:
        """Ask before anything is read of a marketplace that only the project vouches for."""
        if source is None or not self._needs_approval(source):
            return
        if source.path not in self._folders:
            self._folders[source.path] = self._is_approved(source.path) or self._ask(source.path)
        if not self._folders[source.path]:
            raise InspanError(
                f"not approved: the marketplace at {source.path}, which is outside this repository",
                hint="to let this project take plugins from there, run `inspan install --trust`\n"
                "or register it with `inspan market add`",
            )

    @cached_property
    def data(self) -> str:
        """The name of the folder that holds this scope's plugins' data. It stays when the project moves."""
        if self._scope.user:
            return "global"
        if kept := self._kept.get("project", self._place):
            return _DataFolder.parse(kept).name
        # A project that has moved within its repository has a new place, but the same inode.
        for folder in map(_DataFolder.parse, self._kept.all("project")):
            if folder.inode == self._inode:
                return folder.name
        if self.earlier and self.earlier.root:
            return data_name(self.earlier.root.as_posix())
        return self._free_name()

    def save(self) -> None:
        if not self._scope.user:
            entry = _DataFolder(self._inode, self.data).text
            if self._kept.get("project", self._place) is None:
                self._kept.drop("project", entry)  # If it has moved, this is its entry for the old place.
            self._kept.put("project", self._place, entry)
        for digest in self._components:
            self._kept.put("plugin", digest, "\0".join(sorted(self._approved(digest))))
        for folder, allowed in self._folders.items():
            if allowed:
                self._kept.put("folder", str(folder), str(folder))

    def release(self) -> None:
        """Forget the project once its last plugin is gone.

        Its data folder is renamed after the project's present path, where a later `add` will look for it.
        """
        if self._scope.user:
            self._kept.drop("plugin")
        elif kept := self._kept.get("project", self._place):
            data = self._scope.home / "data"
            self._kept.drop("project", kept)
            with suppress(OSError):
                os.rename(data / _DataFolder.parse(kept).name, data / self._free_name())
        self._kept.release()

    def files(self) -> list[Path]:
        return self._kept.files()

    def is_in_use(self) -> bool:
        """Whether some project of the repository, in any worktree, has plugins."""
        return bool(self._kept.all("project"))

    def _needs_approval(self, source: LocalSource) -> bool:
        # From a worktree at another depth, a relative source leads nowhere, and so shows nothing.
        leads_nowhere = self._kept.worktree and not source.path.exists() and self.is_in_use()
        return not (self._scope.user or self.is_own(source) or leads_nowhere)

    def _is_approved(self, folder: Path) -> bool:
        if folder in self._folders:
            return self._folders[folder]
        return self._kept.get("folder", str(folder)) is not None or folder in self._registered

    def _approved(self, digest: str) -> set[str]:
        kept = self._kept.get("plugin", digest)
        saved = set(kept.split("\0")) if kept and digest not in self._replaced else set()
        return saved | self._components.get(digest, set())

    @cached_property
    def _registered(self) -> set[Path]:
        sources = (local_source(source, self._scope.home) for source in registered(self._scope.home).values())
        return {source.path for source in sources if source}

    @cached_property
    def _place(self) -> tuple[str | None, str]:
        """Which project of the repository this is: its worktree, and its folder there."""
        return self._kept.worktree, os.path.relpath(self._scope.root, self._kept.top)

    @cached_property
    def _inode(self) -> str:
        return str(self._scope.root.stat().st_ino)

    def _free_name(self) -> str:
        """A data folder's name made from this path, with a number if a project that moved away has it."""
        entries = [*self._kept.elsewhere("project"), *self._kept.all("project")]
        folders = [_DataFolder.parse(entry) for entry in entries]
        if not os.path.lexists(self._scope.root / ".git"):
            # Without Git, deleting `.inspan` deletes the token. The inode shows that the data is still ours.
            folders = [folder for folder in folders if folder.inode != self._inode]
        taken = {folder.name for folder in folders}
        first = data_name(self._scope.root.as_posix())
        names = (first if number == 1 else f"{first}-{number}" for number in count(1))
        return next(name for name in names if name not in taken)


def _hidden(note: Note) -> str:
    return f"hidden:{sha256(f'{note.file} {note.reason}'.encode(errors='replace')).hexdigest()}"


def _grants(components: Iterable[str]) -> set[str]:
    return {each for each in components if each.startswith(f"{SANDBOX}:")}


def _component(privilege: Privilege) -> str:
    """Approval goes by component, so a hook that was excluded at the time is asked about when it is added."""
    given = f":{sha256(privilege.given.encode()).hexdigest()}" if privilege.given else ""
    return f"{privilege.kind}:{privilege.name}{given}"
