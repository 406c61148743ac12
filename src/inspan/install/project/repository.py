"""The Git repository around a project: what it tracks, and keeping generated files out of it."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Self

from msgspec import Struct

from inspan.approvals import git_root
from inspan.dispatcher.git_root import git_folder
from inspan.harnesses.base.artifacts import Region
from inspan.install.write.owned import folders_above

EXCLUDE = ".git/info/exclude"
"""What receipts call the exclude file, wherever the repository keeps it."""


class Repository(Struct, frozen=True):
    folder: Path
    """The Git folder that all its worktrees share."""
    prefix: str
    """The project's folder in the repository, with a slash at each end."""
    worktree: str
    """A linked worktree's name. Worktrees share one exclude file."""

    @classmethod
    def around(cls, root: Path) -> Self | None:
        if (top := git_root(root)) is None:
            return None
        folder, worktree = top / ".git", ""
        if folder.is_file():
            folder = Path(git_folder(str(top)))
            if not (folder / "HEAD").is_file():
                return None
            if (common := folder / "commondir").is_file():
                folder, worktree = folder / common.read_text("utf-8", "replace").strip(), folder.name
        prefix = "".join(f"/{part}" for part in root.relative_to(top).parts)
        return cls(Path(os.path.normpath(folder)), f"{prefix}/", worktree)

    @property
    def main_folder(self) -> Path:
        """The project's folder in the checkout that holds the Git folder."""
        return self.folder.parent / self.prefix.strip("/")

    @property
    def exclude_file(self) -> Path:
        return self.folder / "info" / "exclude"

    def excluding(self, names: Iterable[str]) -> list[Region]:
        patterns = self._patterns(sorted(names))
        label = _label(self.worktree, self.prefix)
        return [Region(path=EXCLUDE, name=label, text=patterns)] if patterns else []

    def _patterns(self, names: Iterable[str]) -> str:
        return re.sub(r"[\\*?\[ ]", r"\\\g<0>", "\n".join(self.prefix + name for name in names))

    def excluded(self, exclude: bytes) -> list[Region]:
        """This project's part of the exclude file, as it stands."""
        from inspan.install.edits.regions import body_of

        label = _label(self.worktree, self.prefix)
        return [Region(path=EXCLUDE, name=label, text=body_of(EXCLUDE, os.fsdecode(exclude), label))]

    def excludes_only(self, names: Iterable[str], exclude: bytes) -> bool:
        """Whether that part has no line but for these."""
        return {*self.excluded(exclude)[0].text.splitlines()} <= {*self._patterns(names).splitlines()}

    def showing(self, root: Path, names: Collection[str], exclude: bytes) -> bytes:
        """Without the lines by which other worktrees would keep these from being committed.

        A branch that is not vendored hides what a vendored one commits. A tracked file needs no help.
        """
        text = os.fsdecode(exclude)
        if not (hiding := {*self._patterns(names).splitlines()}.intersection(text.splitlines())):
            return exclude
        from inspan.install.edits.regions import without_lines

        tracked = {each for file in self.tracked(root) for each in (file, *folders_above(file))}
        unwanted = hiding.difference(self._patterns(tracked).splitlines())
        return os.fsencode(without_lines(EXCLUDE, text, unwanted))

    def without_removed_worktrees(self, exclude: bytes) -> bytes:
        """Git tells nobody when a worktree goes, and its lines would hide files in all the others."""
        from inspan.install.edits.regions import without_regions

        worktrees = ["", *(path.name for path in self.folder.glob("worktrees/*"))]

        def is_abandoned(name: str, body: str) -> bool:
            first = body.partition("\n")[0]
            prefixes = [first[: slash.end()] for slash in re.finditer("/", first)]
            labels = {_label(worktree, prefix) for worktree in worktrees for prefix in prefixes}
            return name.startswith("generated-") and name not in labels

        return os.fsencode(without_regions(EXCLUDE, os.fsdecode(exclude), is_abandoned))

    def tracks(self, path: Path) -> bool:
        """True as well when Git cannot tell, since that is the careful answer."""
        listed = _git(path.parent, "--literal-pathspecs", "ls-files", "--", path.name)
        return path.parent.exists() if listed is None else bool(listed)

    def tracked(self, folder: Path) -> list[str]:
        return _names(_git(folder, "ls-files", "-z"))

    def unchanged(self, folder: Path) -> set[str]:
        """The files whose very bytes Git has."""
        modified = _git(folder, "ls-files", "-z", "--modified")
        return set() if modified is None else {*self.tracked(folder)} - {*_names(modified)}

    def ignored(self, folder: Path, names: Iterable[str]) -> list[str]:
        """Those that `git add` would pass over."""
        return _names(_git(folder, "check-ignore", "-z", "--stdin", stdin="\0".join(names)))

    def hooks_folder(self, folder: Path) -> Path:
        """Where Git looks for hooks, which `core.hooksPath` may change."""
        told = _git(folder, "rev-parse", "--git-path", "hooks")
        return Path(os.path.abspath(folder / told.removesuffix("\n"))) if told else self.folder / "hooks"


def _label(worktree: str, prefix: str) -> str:
    return re.sub(r"[^\w.]+", "-", f"generated {worktree} {prefix}").strip("-")


def _git(folder: Path, *arguments: str, stdin: str = "") -> str | None:
    """What it printed, or None if it failed."""
    import subprocess

    # A repository's own configuration can name a file monitor, which is a program.
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    try:
        ran = subprocess.run(command, cwd=folder, input=os.fsencode(stdin), capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return os.fsdecode(ran.stdout)


def _names(listing: str | None) -> list[str]:
    return (listing or "").split("\0")[:-1]
