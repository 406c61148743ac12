"""What each harness's entries run: `STATE HARNESS EVENT [VENDOR_HANDLER]`, with the payload on stdin.

Any failure of its own ends in a non-zero exit, which the entry turns into a denial wherever a guard is.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`
import os
import sys

from .codec import dumps, loads
from .decide import Verdict, decide
from .dialects import DIALECTS, read_call
from .scopes import Table, occasion

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .calls import Call
    from .decide import Group
    from .dialects import Json


def main() -> None:
    _signal.signal(_signal.SIGTERM, lambda *_: sys.exit(1))  # unwinding ends the handler's process group
    state, harness, event, *handler = sys.argv[1:]
    try:
        payload = loads(stdin := sys.stdin.buffer.read())
        table = Table(os.path.abspath(state), harness)
        if _is_borrowed(table, payload):
            return
        if handler:
            from .vendor import run_vendor

            sys.exit(run_vendor(table, event, handler[0], stdin, payload))
        verdict = _judge(table, event, payload)
    except (OSError, ValueError) as error:
        sys.exit(f"inspan: {error}")
    for failure in verdict.ignored:
        print(failure, file=sys.stderr, flush=True)
    dialect = DIALECTS[harness]
    if (answer := dialect.answer(event, dialect.fit(verdict))) is not None:
        print(dumps(answer), flush=True)
    os._exit(0)  # there is nothing to clean up, and Python's own shutdown is slow


def _is_borrowed(table: Table, payload: Json) -> bool:
    """Whether this is Claude's entry, run by another harness that has entries of its own."""
    copilot = "COPILOT_CLI" in os.environ and "timestamp" in payload
    other = "cursor" if "cursor_version" in payload else "copilot" if copilot else None
    return bool(other and table.harness == "claude" and os.path.isfile(f"{table.state}/hooks/{other}.json"))


def _judge(table: Table, event: str, payload: Json) -> Verdict:
    call = read_call(table.harness, table.events[event], payload, os.getcwd())
    other = table.other_scope(call.context["cwd"])
    plugins = {group["plugin"] for group in table.matching(call)}
    taken = {each for each in plugins if table.is_taken(each, other, *occasion(event, payload))}
    groups = [group for each in table.and_enclosing() for group in each.matching(call)]
    ours = [group for group in groups if group["plugin"] not in taken]
    if call.event == "Stop" and table.harness == "antigravity":
        return _stop_once(table, ours, call)
    # The harness gives the other scope's entry the original input, so its guards judge a new one here.
    theirs = other.matching(call) if other and other.user else [g for g in groups if g["plugin"] in taken]
    guards = [each for each in theirs if each["effect"] in ("deny", "ask") and not _among(each, ours)]
    return decide(ours, call, os.environ, if_rewritten=guards)


def _among(group: Group, groups: list[Group]) -> bool:
    """Only a plugin that both scopes have unchanged shares a data folder."""
    return any(each["data"] == group["data"] for each in groups)


def _stop_once(table: Table, groups: list[Group], call: Call) -> Verdict:
    """For a harness that does not say whether a hook has already put this stop off."""
    from .marks import Mark

    mark = Mark(table.home, table.state, call.context["session_id"])
    call.again = mark.take() is not None
    if (verdict := decide(groups, call, os.environ)).decision:
        mark.make("")
    return verdict
