"""Runs the workspace's commands and searches, in the sandbox where there is one."""

import asyncio
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from inspan.core import Ask, Hooks, ToolCall, ToolError, Turn
from inspan.core.turn.delegation import current_subagents
from inspan.core.turn.running import logger
from inspan.dispatcher.process import NotStarted, find_shell
from inspan.home import inspan_home
from inspan.host import children
from inspan.host.files import Files
from inspan.sandbox import ENDING_SECONDS, Sandbox, Survey, Sweep, variables

if TYPE_CHECKING:
    from inspan.host.workspace import Workspace

NO_SANDBOX = "There is no sandbox for this command"
_MOST_NOTES = 10
_SEARCH = Path(__file__).with_name("search.py")
_OnOutput = Callable[[str], None] | None


class Exemptions:
    """The commands that a person has read and approved one by one. Each runs once outside the sandbox."""

    def __init__(self) -> None:
        self.commands: set[tuple[str, str]] = set()
        """Each with its session."""


class CommandWatcher(Protocol):
    """Is given all that a running command has printed so far, within `max_output`, whenever there is more.

    It is a service and not an event, since no `after_call` hook has redacted that output yet.
    """

    def __call__(self, call_id: str, output: str, /) -> None: ...


class AskWithoutSandbox(Hooks):
    """A hook's question, unlike a tool's own, is waived by no other hook's `allow`."""

    def __init__(self, problem: str) -> None:
        self._reason = f"{NO_SANDBOX}: {problem}. `Workspace(sandbox=False)` runs commands without one."

    async def review_call(self, call: ToolCall, turn: Turn) -> Ask | None:
        return Ask(self._reason) if call.name == "shell" else None


class Shell:
    def __init__(self, options: "Workspace", root: Path, env: Mapping[str, str], keys: Sequence[str]) -> None:
        self._options = options
        self._survey = survey = Survey(
            root,
            env,
            network=options.network,
            writable=options.writable,
            readable=[inspan_home(env) / "trees", *options.readable],  # Skills' scripts are there.
            hidden=options.hidden,
        )
        self.files = Files(survey, options.max_output)
        self._env = self._full_env = children.without_secrets(env, keys, options.pass_env)
        self._sandbox: Sandbox | None = None
        self.problem: str | None = None
        """Why commands cannot be confined, although they should be."""
        if options.sandbox:
            self._env = variables(self._full_env, options.pass_env, network=options.network)
            needed: list[str | Path] = [
                root,
                survey.home,
                sys.prefix,
                sys.executable,
                _SEARCH,
                *([] if sys.platform == "win32" else [find_shell()]),  # There is no sandbox there.
            ]
            sandbox = Sandbox(survey.path, [*needed, *env.get("PATH", "").split(os.pathsep)])
            self.problem = sandbox.problem
            if self.problem:
                sandbox.close()
            else:
                self._sandbox = sandbox
                self._env |= sandbox.env

    @property
    def is_confined(self) -> bool:
        return self._sandbox is not None

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()

    async def shell(self, command: str, turn: Turn) -> str:
        """Run a shell command in the workspace. Nothing carries over, and background jobs end with it."""
        try:
            argv = [find_shell(), "-c", command]
        except NotStarted as failure:
            raise ToolError(f"A command {failure}.") from None
        exempt = turn.services.find(Exemptions)
        watcher, running = turn.services.find(CommandWatcher), current_subagents.get()
        watch = partial(watcher, running.call_id) if watcher and running else None
        if exempt and (turn.session, command) in exempt.commands:
            exempt.commands.remove((turn.session, command))
            code, output = await self._run(argv, self._full_env, watch)
        elif self._sandbox:
            code, output = await self._run_confined(self._sandbox, argv, watch)
        else:
            code, output = await self._run(argv, self._env, watch)
        return f"{output.rstrip()}\n[exit code {code}]".lstrip("\n") if code else output or "[no output]"

    def describe(self) -> str:
        """What the model should know about `shell`, so that it does not fight the sandbox."""
        if not self._sandbox:
            return str(self.shell.__doc__)
        network = "" if self._options.network else " There is no network."
        return (
            f"{self.shell.__doc__} In the sandbox only the workspace and $TMPDIR are writable, and "
            f"Git's hooks and config and agents' settings are read-only, or empty placeholders.{network}"
        )

    async def search(self, query: str = "", path: str = ".", glob: str = "") -> str:
        """Find lines in the workspace's files, skipping hidden and Git-ignored ones.

        Args:
            query: A Python regular expression. Leave it out to list the files instead.
            path: The folder or file to search.
            glob: Only files that match this, such as *.py.
        """
        root, policy = self.files.root, self._survey.reading()
        start = str(self.files.resolve(path).relative_to(root))
        hidden = [
            str(each) for each, access in policy.rules.items() if access == "none" and root in each.parents
        ]
        # In a process of its own, since nothing can stop a regular expression that runs away. It is
        # confined too, since a command can replace a `python` or `git` that lies in the workspace.
        argv = [sys.executable, "-I", "-S", str(_SEARCH), query, start, glob, *hidden]
        if self._sandbox:
            with _explained(), self._sandbox.prefix(policy) as prefix:
                code, output = await self._run([*prefix, *argv], self._env)
        else:
            code, output = await self._run(argv, self._env)
        if code:
            raise ToolError(output.strip())
        return output or "[nothing found]"

    async def _run_confined(self, sandbox: Sandbox, argv: list[str], watch: _OnOutput) -> tuple[int, str]:
        sweep = await asyncio.to_thread(Sweep.before_command, self._survey)
        with _explained(), sandbox.prefix(sweep.policy, sweep) as prefix:
            pause = ENDING_SECONDS
            try:
                code, output = await self._run([*prefix, *argv], self._env, watch)
                pause = 0
            finally:  # A thread goes on to its end, even through a cancel.
                notes = await asyncio.shield(asyncio.to_thread(_swept, sweep, pause))
        for note in islice(notes.values(), _MOST_NOTES):
            output += f"\n[{note}]"
        if len(notes) > _MOST_NOTES:
            output += f"\n[and {len(notes) - _MOST_NOTES} more]"
        # Packages often come with an editor's settings, and are installed well enough without them.
        if not all(map(self._survey.is_in_dependency, notes)):
            code = code or 1
        return code, output

    async def _run(self, argv: list[str], env: Mapping[str, str], watch: _OnOutput = None) -> tuple[int, str]:
        seconds, limit = self._options.timeout, self._options.max_output
        with _explained():
            code, output = await children.run(argv, self.files.root, env, seconds, limit, watch)
        if code is None:
            raise ToolError(f"{output}\n[timed out after {seconds:g} s, and was stopped]".lstrip())
        return code, output


def _swept(sweep: Sweep, pause: float) -> dict[Path, str]:
    """A note on each path that was undone. The user is told too, since one may have been theirs."""
    time.sleep(pause)
    notes = {}
    for path, outcome in sweep.run().items():
        notes[path] = f"{path} is protected, since it would run later, so {outcome}"
        logger.warning("%s", notes[path])
    return notes


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise ToolError(f"It could not start: {error}") from None
