"""What each harness's entries run: `STATE HARNESS EVENT [VENDOR_HANDLER]`, with the payload on stdin.

Any failure of its own ends in a non-zero exit, which the entry turns into a denial wherever a guard is.
"""

from __future__ import annotations

import os
import sys

from .codec import dumps, loads
from .decide import Verdict, decide, plugin_env
from .dialects import DIALECTS, claude_to_copilot, read_call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from .decide import Group
    from .dialects import Json

TABLE_VERSION = 1
MAX_VENDOR_STOPS = 25


class Run:
    def __init__(self, state: str, harness: str, native_event: str, stdin: bytes) -> None:
        self.state, self.harness, self.native_event, self.stdin = state, harness, native_event, stdin
        self.payload: Json = loads(stdin)
        self.table = self.load(state)
        self.cwd: str = self.payload.get("cwd") or os.getcwd()

    def load(self, state: str) -> Json:
        with open(f"{state}/hooks/{self.harness}.json", "rb") as file:
            table: Json = loads(file.read())
        if table["version"] != TABLE_VERSION:
            raise ValueError(f"another version of inspan wrote {file.name}")
        return table

    def projects_above(self, folder: str) -> Iterator[str]:
        """The state folders with hooks for this harness, from `folder` up to the top of its repository."""
        while True:
            if os.path.isfile(f"{folder}/.inspan/hooks/{self.harness}.json"):
                yield f"{folder}/.inspan"
            if os.path.exists(f"{folder}/.git") or folder == (folder := os.path.dirname(folder)):
                return

    def tables(self) -> Iterator[tuple[str, Json]]:
        """An entry finds the nearest project, so that one answers for those around it in its repository."""
        yield self.state, self.table
        if not self.table["user"]:
            states = list(self.projects_above(os.path.dirname(self.state)))[1:]
            if states and _in_repository(states[-1]):
                yield from ((state, self.load(state)) for state in states)

    def is_borrowed(self) -> bool:
        """Whether this is Claude's entry, run by another harness that has entries of its own."""
        copilot = "COPILOT_CLI" in os.environ and "timestamp" in self.payload
        other = "cursor" if "cursor_version" in self.payload else "copilot" if copilot else None
        return bool(other and self.harness == "claude" and os.path.isfile(f"{self.state}/hooks/{other}.json"))

    def share(self, plugins: set[str], part: str = "") -> tuple[set[str], dict[str, str]]:
        """A plugin that both the project and the user have, unchanged, is run by whichever entry comes first.

        Returns the plugins that the other entry has taken, and the user's data folder for those in both.
        """
        user = self.table["user"]
        other = next(self.projects_above(self.cwd), "") if user else f"{self.table['home']}/global"
        try:
            theirs = self.load(other)["plugins"] if other and plugins else {}
        except (OSError, ValueError):
            theirs = {}
        ours = self.table["plugins"]
        both = [
            name for name in plugins if name in theirs and name in ours and theirs[name][0] == ours[name][0]
        ]
        taken = set()
        for name in both:
            from .marks import Mark

            call = self.payload.get("tool_use_id") or self.stdin
            mark = Mark(
                self.table["home"], self.native_event, self.payload.get("session_id"), call, name, part
            )
            if not mark.make(self.state) and mark.take() not in (None, self.state):
                taken.add(name)
        return taken, {name: (ours if user else theirs)[name][1] for name in both}

    def portable(self) -> Verdict:
        event = self.table["events"][self.native_event]
        call = read_call(self.harness, event, self.payload, self.cwd)
        groups: list[Group] = [
            group | {"root": f"{state}/plugins/{group['plugin']}"}
            for state, table in self.tables()
            for group in table["groups"]
            if group["event"] == event and call.matches(group["matcher"])
        ]
        taken, data = self.share({group["plugin"] for group in groups})
        # An input that is rewritten here has not been judged there.
        rewrites = any(group["effect"] == "transform" and group["plugin"] not in taken for group in groups)
        groups = [
            g for g in groups if g["plugin"] not in taken or (rewrites and g["effect"] in ("deny", "ask"))
        ]
        for group in groups:
            group["data"] = data.get(group["plugin"], group["data"])
        if event != "Stop" or self.harness != "antigravity":
            return decide(groups, call, os.environ)
        from .marks import Mark

        # Antigravity does not say whether a hook has already put this stop off.
        mark = Mark(self.table["home"], self.state, call.context["session_id"])
        call.again = mark.take() is not None
        if (verdict := decide(groups, call, os.environ)).decision:
            mark.make("")
        return verdict

    def vendor(self, name: str) -> int:
        """Runs a vendor's handler: it reads the harness's payload, and answers the harness."""
        import subprocess
        from shutil import which

        state, handler = next(
            (s, table["vendor"][name]) for s, table in self.tables() if name in table["vendor"]
        )
        plugin = handler["plugin"]
        taken, data = self.share({plugin}, name)
        if taken or self.stops_too_often(name):
            return 0
        root = f"{state}/plugins/{plugin}"
        env = {"CLAUDE_PROJECT_DIR": os.getcwd(), **os.environ, f"{self.harness.upper()}_PLUGIN_ROOT": root}
        env |= plugin_env(root, data.get(plugin, handler["data"]))
        cwd = self.cwd if os.path.isdir(self.cwd) else None
        argv = [which("bash") or "sh", "-c", handler["command"]]
        adapted = self.harness == "copilot" and self.native_event[0].isupper()
        ran = subprocess.run(argv, input=self.stdin, env=env, cwd=cwd, capture_output=adapted)
        if not adapted:
            return ran.returncode
        print(dumps(claude_to_copilot(ran.returncode, ran.stdout, ran.stderr)))
        return 0

    def stops_too_often(self, name: str) -> bool:
        """A vendor's Stop hook may keep a turn going on purpose, but not for ever."""
        if self.native_event.lower() not in ("stop", "agentstop", "subagentstop"):
            return False
        from .marks import Mark

        call = read_call(self.harness, "Stop", self.payload, self.cwd)
        mark = Mark(self.table["home"], self.state, call.context["session_id"], name)
        stops = int(mark.take() or 0)
        stops = stops + 1 if call.again else 0
        mark.make(str(stops))
        return stops >= MAX_VENDOR_STOPS


def _in_repository(folder: str) -> bool:
    while not os.path.exists(f"{folder}/.git"):
        if folder == (folder := os.path.dirname(folder)):
            return False
    return True


def _interrupt(number: int, _frame: Any) -> None:
    sys.exit(128 + number)  # unwinding ends the handler's process group


def main() -> None:
    import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`

    _signal.signal(_signal.SIGTERM, _interrupt)
    state, harness, native_event, *handler = sys.argv[1:]
    try:
        run = Run(os.path.abspath(state), harness, native_event, sys.stdin.buffer.read())
        if run.is_borrowed():
            return
        if handler:
            sys.exit(run.vendor(*handler))
        verdict = run.portable()
    except (OSError, ValueError) as error:
        sys.exit(f"inspan: {error}")
    for failure in verdict.ignored:
        print(failure, file=sys.stderr, flush=True)
    dialect = DIALECTS[harness]
    if (answer := dialect.answer(native_event, dialect.fit(verdict))) is not None:
        print(dumps(answer), flush=True)
    os._exit(0)  # Python's own shutdown takes a tenth of the whole
