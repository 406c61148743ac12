"""From a project as it is on disk to its policy."""

import os
import shutil
import subprocess
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from . import names
from .finder import NameFinder
from .policy import PathRight, Policy

_LINK_DEPTH = 2  # Links are looked for this far inside a protected folder.
_GIT_SECONDS = 10
_MOST_LINKS = 40


def real(path: str | Path) -> Path:
    """Without links. Unlike `Path.resolve`, it bears a loop of them."""
    return Path(os.path.realpath(path))


class Survey:
    """Finds what to protect in the folder `root`, for the user whom `env` describes.

    `writable`, `readable` and `hidden` overrule the defaults for the paths that they name, which may start
    with `~` or be relative to `root`.
    """

    def __init__(
        self,
        root: Path,
        env: Mapping[str, str],
        *,
        network: bool = False,
        writable: Collection[str | Path] = (),
        readable: Collection[str | Path] = (),
        hidden: Collection[str | Path] = (),
    ) -> None:
        self.root, self.env, self.network = real(root), env, network
        self.home = real(env.get("HOME") or os.path.expanduser("~"))
        self._chosen: dict[Path, PathRight] = {
            **dict.fromkeys(map(self._place, readable), "read"),
            **dict.fromkeys(map(self._place, writable), "write"),
            **dict.fromkeys(map(self._place, hidden), "none"),
        }
        self.opened = [self._place(each) for each in writable]
        self._open = [self.root, *self.opened]
        # A command could put a `git` of its own in a folder of PATH, such as the project's `.venv/bin`.
        folders = [
            real(each) for each in env.get("PATH", os.defpath).split(os.pathsep) if os.path.isabs(each)
        ]
        safe = [str(each) for each in folders if not any(map(each.is_relative_to, self._open))]
        self.path = os.pathsep.join(safe) or os.defpath
        """Where to find the programs that run outside the sandbox."""
        self._finder = NameFinder()
        self._git_program = shutil.which("git", path=self.path)

    def reading(self) -> Policy:
        """The policy of a program that writes nothing. It is quick to make."""
        stores = [self.home / name for name in names.CREDENTIALS]
        for config in {self.home / ".config", self._place(self.env.get("XDG_CONFIG_HOME") or "~/.config")}:
            stores += [config / name for name in names.CONFIG_CREDENTIALS]
        for name in (*names.CREDENTIAL_VARIABLES, "INSPAN_HOME"):
            stores += [self._place(each) for each in self.env.get(name, "").split(os.pathsep) if each]
        stores += [
            folder / name for folder in (self.root, *self.root.parents) for name in names.PROJECT_CREDENTIALS
        ]
        rules: dict[Path, PathRight] = {real(each): "none" for each in stores if os.path.exists(each)}
        rules[self.root] = "read"
        rules |= {path: "none" if access == "none" else "read" for path, access in self._chosen.items()}
        return Policy(rules)

    def writing(self, named: Iterable[Path]) -> Policy:
        """The policy of a command that starts at this moment. `named` is what `named_paths` has found."""
        rules = dict(self.reading().rules)
        rules |= dict.fromkeys([self.root, *self.repository], "write")
        area = Policy({**rules, **self._chosen})
        links: dict[Path, str] = {}
        included: set[Path] = set()
        for written in self._run_later(named, included):
            if (path := real(written)) in self._chosen:
                continue
            if area.access(path) == "write" and path not in self._open:
                rules[path] = "read"
            if path != written:
                links |= _links_on_the_way(written)
        for path in list(rules):
            stores = [path / "runtime", path / "auth.json"] if path.name == ".inspan" else []
            rules |= {real(each): "none" for each in stores if os.path.exists(each)}
        policy = Policy(rules | self._chosen, self.network, included=included)
        return policy._replace(links={at: to for at, to in links.items() if policy.access(at) == "write"})

    def named_paths(self, *, dependencies: bool = True) -> list[Path]:
        """The paths that their names protect at this moment. Not all of them exist."""
        found = [self.root / name for name in (".git", *names.HARNESS_FILES, *names.HOOK_MANAGER_FILES)]
        if any(os.path.isfile(self.root / name) for name in names.LEFTHOOK_FILES):
            found += [self.root / name for name in names.LEFTHOOK_FILES]
        if any(map(self.home.is_relative_to, self._open)):
            found += [self.home / ".ssh", self.home / ".config", *self.home.glob(".*")]
        found.append(self.root / (self.env.get("INSPAN_HOME") or self.home / ".inspan"))
        skipped = {*map(str, found), *(() if dependencies else names.DEPENDENCY_FOLDERS)}
        found += self._finder.below(self.root, skipped)
        for folder in self.opened:
            found += [folder / name for name in names.PROTECTED if os.path.lexists(folder / name)]
        for folder in {*self.repository, *filter(is_git_folder, found)}:
            found += _git_files(folder)
        return list(dict.fromkeys(found))

    def is_in_dependency(self, path: Path) -> bool:
        """Whether a path is part of a package that was installed in the project."""
        inside = path.parts[len(self.root.parts) :] if path.is_relative_to(self.root) else ()
        return ".git" not in inside and any(name in inside for name in names.DEPENDENCY_FOLDERS)

    def protects_name(self, path: Path) -> bool:
        """Whether a path in the project is of a protected kind, at any depth and in any letter case."""
        lifted = [each for each in self._open if path.is_relative_to(each) and each.is_relative_to(self.root)]
        below = f"/{path.relative_to(max(lifted)).as_posix().lower()}/"
        in_home = max(lifted) in (self.home, *self.home.parents) and path.is_relative_to(self.home)
        if in_home and path.relative_to(self.home).as_posix().startswith("."):
            return True
        return any(f"/{name}/" in below for name in names.PROTECTED)

    def _place(self, written: str | Path) -> Path:
        parts = Path(written).parts
        return real(self.home.joinpath(*parts[1:]) if parts[:1] == ("~",) else self.root / written)

    def _run_later(self, named: Iterable[Path], included: set[Path]) -> Iterator[Path]:
        """Each path whose content something outside the sandbox would run. It need not exist.

        The files that Git's configuration includes are also added to `included`.
        """
        found: list[Path] = []
        for path in named:
            if path.name == ".git":
                found += self._configured(path.parent, included)
            # What is read-only cannot be deleted, and package managers delete their folders all the time.
            if not (is_git_folder(path) or self.is_in_dependency(path)):
                found.append(path)
        for path in dict.fromkeys(found):
            yield path
            if path.name != ".git":
                yield from _links_in(path, _LINK_DEPTH)

    def _configured(self, checkout: Path, included: set[Path]) -> Iterator[Path]:
        """The hooks and further configuration that a checkout's configuration names."""
        keys = r"^(core\.hookspath|include\.path|includeif\..*\.path)$"
        words = self.git(checkout, "config", "-z", "--show-origin", "--type=path", "--get-regexp", keys)
        if not words:
            return
        top = Path(self.git(checkout, "rev-parse", "--show-toplevel").rstrip("\n") or checkout)
        fields = words.split("\0")[:-1]
        for origin, entry in zip(fields[::2], fields[1::2], strict=True):
            key, _, value = entry.partition("\n")
            if value:
                base = top if key == "core.hookspath" else (top / origin.removeprefix("file:")).parent
                yield base / value
                if key != "core.hookspath":
                    included.add(real(base / value))

    @cached_property  # Found before the first command, so that none can point it elsewhere.
    def repository(self) -> list[Path]:
        """The Git folders that a commit writes, if they are really this checkout's."""
        asked = self.git(self.root, "rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir")
        if len(lines := asked.splitlines()) != 3:
            return []
        top, own, common = (real(self.root / line) for line in lines)
        if own != common:
            with suppress(OSError):
                back = real(own / os.fsdecode((own / "gitdir").read_bytes()).rstrip("\n"))
                if back == top / ".git" and own.parent.parent == common:
                    return [common]
            return []
        back = real(own / self.git(self.root, "config", "--local", "core.worktree").rstrip("\n"))
        return [own] if own == top / ".git" or back == top else []

    def git(self, folder: Path, *arguments: str) -> str:
        """What Git prints, run outside the sandbox."""
        if not self._git_program:
            return ""
        env = {name: value for name, value in self.env.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
        env["GIT_ALLOW_PROTOCOL"] = "none"  # A partial clone would fetch, with a program that it names.
        command = [self._git_program, *arguments]
        return os.fsdecode(
            subprocess.run(
                command,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_GIT_SECONDS,
            ).stdout
        )


def _entries(folder: str | Path) -> Iterable[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def is_git_folder(path: Path) -> bool:
    """Any other `.git` is a file that points to the Git folder, or the place for a new one."""
    return path.name == ".git" and os.path.exists(path / "HEAD")


def _git_files(top: Path) -> Iterator[Path]:
    """Those of a Git folder, and of its worktrees and submodules. A submodule's name may have slashes."""
    waiting = [top]
    while waiting:
        folder = waiting.pop()
        if os.path.exists(folder / "HEAD") or os.path.isfile(folder / "config"):
            yield from (folder / name for name in names.GIT_FILES)
            for entry in _entries(folder / "worktrees"):
                yield from (Path(entry, name) for name in ("commondir", "config.worktree"))
            folder /= "modules"
        waiting += (Path(entry) for entry in _entries(folder) if entry.is_dir(follow_symlinks=False))


def _links_in(folder: Path, depth: int) -> Iterator[Path]:
    """A hook is often a link to a script elsewhere in the project."""
    for entry in _entries(folder):
        if entry.is_symlink():
            if os.path.isfile(entry):
                yield Path(entry)
        elif depth > 1 and entry.is_dir():
            yield from _links_in(Path(entry), depth - 1)


def _links_on_the_way(path: Path) -> dict[Path, str]:
    links: dict[Path, str] = {}
    waiting = [path]
    while waiting and len(links) < _MOST_LINKS:
        last = waiting.pop()
        for each in (last, *last.parents):
            if os.path.islink(each) and (link := real(each.parent) / each.name) not in links:
                links[link] = os.readlink(link)
                waiting.append(link.parent / links[link])
    return links
