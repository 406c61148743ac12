"""Starts commands under a policy, with what this system has."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from inspan.dispatcher.sandbox_words import ISOLATION, SEATBELT_PROGRAM, sockets

from . import names, placeholders
from .policy import PathRight, Policy, bubblewrap_arguments, seatbelt_arguments
from .survey import real
from .sweep import Sweep

ENDING_SECONDS = 0.2
"""What the processes of a command that was stopped are given to go."""
_TMP, _RUN = Path("/tmp"), Path("/run")


def variables(env: Mapping[str, str], passed: Collection[str], *, network: bool) -> dict[str, str]:
    """The short list that a confined command inherits, and those in `passed`."""
    wanted = {*names.VARIABLES, *passed, *(names.NETWORK_VARIABLES if network else ())}
    return {
        name: value
        for name, value in env.items()
        if name in wanted or name.startswith(names.VARIABLE_FAMILIES)
    }


class Sandbox:
    """The system's sandbox, and a temporary folder that lasts until `close`.

    `programs` is a PATH that no command can write in. `needed` are paths that commands use, and that must
    stay in sight if they lie in `/tmp` or `/run`, which are replaced.
    """

    def __init__(self, programs: str, needed: Iterable[str | Path] = ()) -> None:
        self._programs = programs
        self._needed = [path for each in needed if each for path in (Path(each), real(each))]
        self._program, self.problem = _find(programs)
        """Why nothing can be confined here, with the remedy. It is None when all is well."""
        self._scratch = tempfile.TemporaryDirectory(prefix="inspan-", ignore_cleanup_errors=True)
        self._temp, self._stub = (real(self._scratch.name) / name for name in ("tmp", "stub"))
        self._temp.mkdir()
        self._stub.mkdir()
        # Shown in a placeholder, it keeps `git clean` and `git stash -u` from trying to remove that.
        (self._stub / ".gitignore").write_text("*\n")

    def close(self) -> None:
        """Remove the temporary folder."""
        self._scratch.cleanup()

    @property
    def env(self) -> dict[str, str]:
        """The variables that let tools work with a home that they cannot write, and no signing key."""
        temp = self._temp if sys.platform == "darwin" else _TMP
        return {
            "TMPDIR": str(temp),
            "XDG_CACHE_HOME": f"{temp}/.cache",
            "npm_config_cache": f"{temp}/.cache/npm",
            "CCACHE_DIR": f"{temp}/.cache/ccache",
            "GOCACHE": f"{temp}/.cache/go-build",
            "GIT_CONFIG_PARAMETERS": "'commit.gpgsign=false'",
        }

    @contextmanager
    def prefix(self, policy: Policy, sweep: Sweep | None = None) -> Iterator[list[str]]:
        """The words to put before a command. Start it in a new session, and let it end within the block.

        Run `sweep` within the block too. If this process is killed there, another one runs it.
        """
        if self.problem:
            raise OSError(self.problem)
        absent = [] if sys.platform == "darwin" else placeholders.needed(policy)
        rescue = self._stub.with_name(f"rescue-{os.urandom(8).hex()}")
        with self._tidied(rescue, placeholders.removal(absent)), placeholders.reserved(absent, policy):
            if sys.platform == "darwin":
                rules: dict[Path, PathRight] = {**policy.rules, self._temp: "write"}
                words = [self._program, *seatbelt_arguments(policy._replace(rules=rules))]
            else:
                words = [self._program, *self._bubblewrap(policy, absent)]
            if sweep:
                # Confined like the command, which may have replaced a Python that lies in the workspace.
                program, line = sweep.as_program()
                rescue.write_bytes(os.fsencode(f"{shlex.join([*words, *program])} <<'END'\n{line}\nEND\n"))
            yield words

    @contextmanager
    def _tidied(self, rescue: Path, script: str) -> Iterator[None]:
        """Run `script` when the block is left. After a kill, run the one in `rescue` and then that."""
        # No line comes when the command was stopped, or this process killed.
        waiting = f'read line || {{ sleep {ENDING_SECONDS}; /bin/sh "$0"; }}'
        tidier = subprocess.Popen(
            ["/bin/sh", "-c", f"{waiting}\n{script}", rescue],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": self._programs},
            start_new_session=True,
        )
        ended = b""
        try:
            yield
            ended = b"\n"
        finally:
            rescue.unlink(missing_ok=True)
            tidier.communicate(ended)

    def _bubblewrap(self, policy: Policy, reserved: list[Path]) -> list[str]:
        rules = {path: access for path, access in policy.rules.items() if os.path.exists(path)}
        for path in policy.protected():
            if path not in rules:  # It could get no placeholder, so the folder around it stays as it is.
                rules[next(filter(os.path.exists, path.parents))] = "read"
        sources = {path: self._stub for path in reserved if path in rules and _is_empty_folder(path)}
        # These two are where services and the user's other programs keep their sockets.
        wanted = [*self._needed, *(path for path, access in rules.items() if access == "write")]
        wanted += [real("/etc/resolv.conf")] if policy.network else []
        shown: dict[Path, PathRight] = {}
        for path in filter(os.path.exists, wanted):
            if _TMP in path.parents:
                shown[Path(*path.parts[:3])] = "read"
            elif _RUN in path.parents:
                shown[path] = "read"
        if _RUN.is_dir():
            shown[_RUN] = "none"
        rules = {self._stub.parent: "none", **shown, **rules}
        visible = Policy({_TMP: "none", **rules})
        for path in map(Path, sockets()):
            if path not in rules and visible.access(path) != "none":
                rules[path] = "none"
        # What lies in a hidden folder needs no rule of its own to be hidden.
        covered = {path for path in rules if rules[path] == "none" and visible.access(path.parent) == "none"}
        rules = {path: access for path, access in rules.items() if path not in covered}
        pinned = policy._replace(rules=rules).pinned()
        if _TMP not in rules:
            rules[_TMP], sources[_TMP] = "write", self._temp
        files = {path for path in rules if not path.is_dir()}
        return bubblewrap_arguments(policy._replace(rules=rules), pinned, files, sources)


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not os.listdir(path)


def _find(programs: str) -> tuple[str, str | None]:
    """The sandbox's program, and why it cannot be used."""
    if sys.platform == "darwin":
        return SEATBELT_PROGRAM, _try(SEATBELT_PROGRAM, *seatbelt_arguments(Policy({})))
    if sys.platform != "linux":
        return "", "this system has none: use WSL 2, and install bubblewrap there"
    if not (program := shutil.which("bwrap", path=programs)):
        return "", "install bubblewrap, as with `apt install bubblewrap`"
    if not all(shutil.which(name, path=programs) for name in placeholders.PROGRAMS):
        return "", "bubblewrap needs `flock` and `find` beside it: install util-linux and findutils"
    failure = _try(program, *ISOLATION)
    return program, failure and f"{failure}; allow bubblewrap to make user namespaces"


@cache
def _try(*words: str) -> str | None:
    try:
        ran = subprocess.run([*words, "/bin/sh", "-c", ":"], capture_output=True, env={}, cwd="/")
    except OSError as error:
        return str(error)
    said = ran.stderr.decode(errors="replace").strip()
    return f"{words[0]} does not work here ({said})" if ran.returncode else None
