"""A workspace's settings and credentials. They can redirect prompts, so they count only once trusted."""

import logging
import os
import time
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from inspan.approvals import Approvals, git_root
from inspan.core import ConfigError
from inspan.errors import InspanError
from inspan.home import inspan_home
from inspan.models.files import MakeError, read_object

NAMES = ("config.json", "auth.json", "runtime/auth.json")
_SETTLED_NS = 10 * 10**9


class WorkspaceFiles:
    """Reads the files of the user's home and of one workspace. `trusted` is a host's word for the latter."""

    def __init__(
        self, workspace: Path | str, home: Path | str | None, *, trusted: bool = False, quiet: bool = False
    ) -> None:
        self.home = Path(home or inspan_home()).resolve()
        self._workspace = Path(workspace).resolve()
        self.folder = Path(os.path.realpath(self._workspace / ".inspan"))
        own = trusted or self.folder == self.home
        self._guarded = {} if own else {self.folder / name: name for name in NAMES}
        self._tracked: dict[tuple[Path, int], bool] = {}
        self._warned = quiet

    @classmethod
    def of(
        cls, workspace: "Path | str | WorkspaceFiles", home: Path | str | None, trusted: bool
    ) -> "WorkspaceFiles":
        """Stores that are given the same one share its one warning."""
        return workspace if isinstance(workspace, WorkspaceFiles) else cls(workspace, home, trusted=trusted)

    def read(self, path: Path, failure: MakeError) -> dict[str, Any] | None:
        """The file's JSON object, or None if it is ignored."""
        try:
            os.lstat(path)
        except FileNotFoundError:  # As it is for most files, before every model call.
            return {}
        except OSError:
            return read_object(path, failure)
        if path not in self._guarded:
            return read_object(path, failure)
        approvals = Approvals(self.home, self._workspace)
        try:
            content = read_object(path, failure)
        except InspanError:
            if self._edits_apply(approvals, path):
                raise
            return None
        approved = approvals.get("content", self._key(approvals, path, content)) is not None
        return content if approved or self._edits_apply(approvals, path) else None

    def ignored(self) -> list[Path]:
        return [path for path in self._guarded if self._is_ignored(path)]

    def warning(self) -> str:
        names = ", ".join(f".inspan/{self._guarded[path]}" for path in self.ignored())
        return f"ignored until you run `inspan trust` in {self._workspace}: {names}"

    def warn_once(self) -> None:
        if not self._warned:
            self._warned = True
            logging.getLogger("inspan.models").warning("%s", self.warning())

    def trust(self, shown: dict[Path, dict[str, Any]]) -> None:
        """Approve these contents, and from here on any file that Git does not track."""
        for path, content in shown.items():
            self.allow(path, content)
        approvals = Approvals(self.home, self._workspace)
        place = self._place(approvals)
        approvals.put("workspace", place, place)

    def allow(self, path: Path, content: dict[str, Any]) -> None:
        """Approve one content: what the user saw, or what we are about to write for them."""
        if path in self._guarded:
            approvals = Approvals(self.home, self._workspace)
            place = self._place(approvals)
            approvals.put("workspace", (place, "has contents"), place)
            approvals.put("content", self._key(approvals, path, content), place)

    def revoke(self) -> None:
        approvals = Approvals(self.home, self._workspace)
        for kind in ("content", "workspace"):
            approvals.drop(kind, self._place(approvals))
        approvals.release()

    def _is_ignored(self, path: Path) -> bool:
        try:
            return self.read(path, ConfigError) is None
        except ConfigError:
            return False

    def _place(self, approvals: Approvals) -> str:
        return os.path.relpath(self._workspace, approvals.top)

    def _key(self, approvals: Approvals, path: Path, content: dict[str, Any]) -> tuple[str, str, str]:
        digest = sha256(msgspec.json.encode(content, order="sorted")).hexdigest()
        return self._place(approvals), self._guarded[path], digest

    def _edits_apply(self, approvals: Approvals, path: Path) -> bool:
        if approvals.get("workspace", self._place(approvals)) is None:
            return False
        # Git is asked once for each change to the file, not for each model call. It writes its index after
        # the files, so an answer about a fresh change is not kept.
        changed = (os.stat if os.path.exists(path) else os.lstat)(path).st_ctime_ns
        if (tracked := self._tracked.get((path, changed))) is None:
            tracked = _is_tracked(self._workspace, f".inspan/{self._guarded[path]}")
            if time.time_ns() - changed > _SETTLED_NS:
                self._tracked[path, changed] = tracked
        return not tracked


def _is_tracked(workspace: Path, name: str) -> bool:
    """Also through a tracked link or submodule, and when Git cannot tell, which is the careful answer."""
    if git_root(workspace) is None:
        return False
    import subprocess

    # A repository's own configuration can name a file monitor, which is a program.
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--", ":(icase).inspan"]
    env = {key: value for key, value in os.environ.items() if not key.endswith("_PATHSPECS")}
    try:
        listed = subprocess.run(command, cwd=workspace, env=env, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return True
    return any(f"{name}/".startswith(f"{entry}/") for entry in os.fsdecode(listed).casefold().split("\0"))
