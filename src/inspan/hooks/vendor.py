"""Runs one handler in a vendor's dialect. It reads the harness's own payload, and answers the harness."""

import os
import subprocess
from shutil import which
from typing import Any

from .codec import dumps, loads
from .decide import plugin_env
from .dialects import read_call
from .marks import Mark
from .scopes import Table, occasion

MAX_STOPS = 25


def run_vendor(table: Table, event: str, name: str, stdin: bytes, payload: dict[str, Any]) -> int:
    table = next((each for each in table.and_enclosing() if name in each.vendor), table)
    plugin, command, cwd = name.partition("/")[0], table.vendor[name], payload.get("cwd") or os.getcwd()
    if table.is_taken(plugin, table.other_scope(cwd), name, *occasion(event, payload)):
        return 0
    if event.lower() in ("stop", "agentstop", "subagentstop") and _stops(table, name, payload) >= MAX_STOPS:
        return 0
    root = table.root(plugin)
    env = {"CLAUDE_PROJECT_DIR": os.getcwd(), **os.environ, f"{table.harness.upper()}_PLUGIN_ROOT": root}
    adapted = table.harness == "copilot" and event[0].isupper()
    ran = subprocess.run(
        [which("bash") or "sh", "-c", command],
        input=stdin,
        env=env | plugin_env(root, table.data[plugin]),
        cwd=cwd if os.path.isdir(cwd) else None,
        capture_output=adapted,
    )
    if not adapted:
        return ran.returncode
    print(dumps(claude_to_copilot(ran.returncode, ran.stdout, ran.stderr)))
    return 0


def _stops(table: Table, name: str, payload: dict[str, Any]) -> int:
    """How often in a row this stop was put off. A vendor's hook may loop on purpose, but not for ever."""
    call = read_call(table.harness, "Stop", payload, "")
    mark = Mark(table.home, table.state, call.context["session_id"], name)
    before = int(mark.take() or 0)
    mark.make(str(stops := before + 1 if call.again else 0))
    return stops


def claude_to_copilot(code: int, out: bytes, err: bytes) -> dict[str, Any]:
    """Copilot sends Claude's payload, but reads only a part of Claude's answer, and denies on any failure."""
    if code == 2:
        reason = err.decode(errors="replace").strip() or "A hook denied it."
        denial = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return denial | {"decision": "block", "reason": reason}
    if code or not out.strip():
        return {}
    try:
        answer = loads(out)
        return {**answer.get("hookSpecificOutput", {}), **answer}
    except (ValueError, AttributeError, TypeError):
        return {"additionalContext": out.decode(errors="replace").strip()}
