"""No mount can forbid a name in every subfolder, or hold a link, so a command is checked afterwards.

What its policy leaves open is noted before it starts. Whatever differs from that note when it ends is set
aside: by the agent or, if that was killed, by this module run as a program.
"""

import json
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from .policy import Policy
from .survey import Survey, is_git_folder, real

_SOURCES = str(Path(__file__).parents[2])
_PROGRAM = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import main; main()"
# What `git init` and `git clone` write. None of it names a program.
_PLAIN_SETTING = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks)"
    r"|extensions\.(objectformat|refstorage)|user\.(name|email)|remote\..*\.(url|fetch)|branch\..*\.(remote|merge)"
)


class Sweep:
    """The check of one command. `versions` are those of the paths that `policy` could not protect."""

    def __init__(self, survey: Survey, policy: Policy, versions: dict[str, str]) -> None:
        self.policy, self._survey, self._versions = policy, survey, versions

    @classmethod
    def before_command(cls, survey: Survey) -> "Sweep":
        """Search the project, for the policy of a command that starts at this moment."""
        named = survey.named_paths()
        policy = survey.writing(named)
        versions = {}
        for path in _exposed(survey, policy, named):
            with suppress(OSError):  # The user has just deleted it.
                versions[str(path)] = _version(path)
        return cls(survey, policy, versions)

    def run(self) -> dict[Path, str]:
        """Undo what would run later. Gives each such path, with what has become of it."""
        undone = {}
        for link, target in self.policy.links.items():
            if not (os.path.islink(link) and os.readlink(link) == target):
                undone[link] = _undo(link, target)
        for path in _exposed(self._survey, self.policy, self._survey.named_paths()):
            with suppress(Exception):  # What cannot be read, for whatever reason, is not known to be inert.
                if self._versions.get(str(path)) == _version(path) or _is_inert(
                    self._survey, self.policy, path
                ):
                    continue
            undone[path] = _undo(path)
        return undone

    def as_program(self) -> tuple[list[str], str]:
        """A command that does what `run` does, and the line to give it as input."""
        state = {
            "root": str(self._survey.root),
            "env": {"HOME": str(self._survey.home), "PATH": self._survey.path},
            "writable": list(map(str, self._survey.opened)),
            "rules": {str(path): access for path, access in self.policy.rules.items()},
            "links": {str(link): target for link, target in self.policy.links.items()},
            "versions": self._versions,
        }
        return [sys.executable, "-I", "-S", "-B", "-c", _PROGRAM, _SOURCES], json.dumps(state)


def main() -> None:
    """The program of `Sweep.as_program`."""
    state = json.load(sys.stdin)
    survey = Survey(Path(state["root"]), state["env"], writable=state["writable"])
    rules = {Path(path): access for path, access in state["rules"].items()}
    links = {Path(link): target for link, target in state["links"].items()}
    Sweep(survey, Policy(rules, links=links), state["versions"]).run()


def _exposed(survey: Survey, policy: Policy, named: Iterable[Path]) -> Iterator[Path]:
    """Those of the named paths that exist, and that a command can change although the user did not say so."""
    for written in named:
        path = real(written.parent) / written.name
        if not os.path.lexists(path) or policy.access(path) != "write" or path in policy.links:
            continue
        is_opened = any(each.is_relative_to(real(path)) for each in survey.opened)
        if not (is_opened or is_git_folder(path)):
            yield path


def _version(path: Path) -> str:
    """A text that changes whenever the path or anything in it does."""
    inside = () if path.is_symlink() else path.rglob("*")
    statuses = [each.lstat() for each in (path, *inside)]
    return f"{statuses[0].st_ino} {sum(status.st_ctime_ns for status in statuses)}"


def _undo(path: Path, target: str | None = None) -> str:
    """Rename what is there, and make it a link to `target` again. One failure must not save the others."""
    done = []
    try:
        if not os.access(path.parent, os.W_OK | os.X_OK):
            path.parent.chmod(path.parent.stat().st_mode | stat.S_IWUSR | stat.S_IXUSR)
        if os.path.lexists(path):
            aside = path.rename(f"{path}.refused-{os.urandom(4).hex()}")
            done.append(f"it was renamed to {aside.name}")
        if target:
            path.symlink_to(target)
            done.append("the link was put back")
    except OSError as error:
        return f"the user must review it: it could not be undone ({error.strerror})"
    return " and ".join(done) or "it is gone"


def _is_inert(survey: Survey, policy: Policy, path: Path) -> bool:
    """Whether it is empty, or as Git itself makes it for a new repository or worktree."""
    if path.is_symlink():
        return False
    if path.is_dir():
        made = [each for each in path.iterdir() if policy.access(each) == "write"]  # Not the placeholders.
        return all(path.name == "hooks" and each.suffix == ".sample" for each in made)
    if not path.is_file():
        return False
    if path.name in ("config", "config.worktree"):
        settings = survey.git(survey.root, "config", "-z", "--name-only", "--list", "--file", str(path))
        return all(map(_PLAIN_SETTING.fullmatch, settings.split("\0")[:-1]))
    if path.name == "commondir":
        return path.read_bytes() in (b"./\n", b"../..\n" if path.parents[1].name == "worktrees" else None)
    if path.name == ".git":
        own = real(path.parent / os.fsdecode(path.read_bytes()).removeprefix("gitdir: ").rstrip("\n"))
        in_worktrees = own.parent in [folder / "worktrees" for folder in survey.repository]
        common = own / "commondir"
        return in_worktrees and common.is_file() and common.read_bytes() == b"../..\n"
    return False
