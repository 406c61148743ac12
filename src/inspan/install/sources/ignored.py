"""The files in a working tree that no clone of it has."""

import os
import re
import subprocess
from pathlib import Path

# Variables that point Git at the caller's repository, as in a hook, or make it log a URL.
_NOT_INHERITED = (
    r"GIT_(DIR|WORK_TREE|IMPLICIT_WORK_TREE|COMMON_DIR|INDEX_FILE|PREFIX|NAMESPACE|CONFIG|GRAFT_FILE|SHALLOW_FILE"
    r"|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|QUARANTINE_PATH|REPLACE_REF_BASE|CURL_VERBOSE|TRACE.*)"
)


def git_environment() -> dict[str, str]:
    """This process's, for running Git on another repository."""
    return {
        name: value
        for name, value in os.environ.items()
        if not (name.startswith("GIT_") and re.fullmatch(_NOT_INHERITED, name))
    }


def ignored_under(folder: Path) -> frozenset[str]:
    """What Git ignores and does not track, as absolute paths. A folder stands for all that is in it.

    Without Git, or in a folder that Git does not take for a working tree, nothing is ignored.
    """
    names = list_files(folder, "--others", "--ignored", "--exclude-standard", "--directory")
    return frozenset(str(folder / name) for name in names)


class IgnoredFiles:
    """`ignored_under` for `root`. Git walks all of it only when something outside `first` is looked up."""

    def __init__(self, root: Path, first: Path) -> None:
        self._root = root
        self._ask_about(first if first.is_relative_to(root) else root)

    def __contains__(self, path: object) -> bool:
        if not str(path).startswith(self._inside) and self._asked != self._root:
            self._ask_about(self._root)
        return path in self._paths

    def _ask_about(self, folder: Path) -> None:
        self._asked, self._inside, self._paths = folder, os.path.join(folder, ""), ignored_under(folder)


def list_files(folder: Path, *options: str) -> list[str]:
    """The rows of `git ls-files`, or none where it cannot be run."""
    # A repository's own configuration can name a file monitor, which is a program.
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", *options]
    try:
        listed = subprocess.run(command, cwd=folder, env=git_environment(), capture_output=True, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        return []
    return os.fsdecode(listed.stdout).split("\0")[:-1]
