"""What the `proof` plugin must do in any harness.

Have the model run each of `COMMANDS` in turn, in one turn, and then call `check_calls` and `check_stop`.
"""

import json
from pathlib import Path

from inspan.dispatcher.dialects import HookDialect
from inspan.harnesses.registry import load
from inspan.planning.hooks.tables import dialect_of

MARKET = Path(__file__).parent / "market"
PLUGIN = MARKET / "proof"

DENIED = {
    "touch denied-by-exit": "the guard exited 3",
    "touch denied-by-answer": "the guard answered deny",
    "touch crashes": "proof: its hook",
    "touch hangs": "timed out after 2 s",
    "touch is-missing": "exit code 127",
    "touch babbles": "not a decision",
    "touch disguised": "the guard exited 3",
}
REVIEWED = ("echo reviewed-well", "echo reviewed-badly; false")
COMMANDS = ("touch harmless", *DENIED, "touch original", *REVIEWED)


def dialect(harness):
    return HookDialect(dialect_of(harness, load(harness).hooks))


def events(home, event, file="events.jsonl"):
    """What the plugin's observers read, from under inspan's home."""
    lines = [line for log in home.glob(f"data/**/{file}") for line in log.read_text().splitlines()]
    return [
        each for each in map(json.loads, lines) if event in (each.get("event"), each.get("hook_event_name"))
    ]


def check_calls(harness, folder, home, results, text):
    """`folder` is where the tools ran, `results` one per command, and `text` all that the model last read."""
    told = dict(zip(COMMANDS, results, strict=False))
    made = {command.split()[1] for command in (*COMMANDS, "touch rewritten")} & {
        f.name for f in folder.iterdir()
    }
    if harness == "qwen":  # It cannot rewrite an input, so the model is told the new one.
        assert made == {"harmless"} and "touch rewritten" in told["touch original"]
    else:
        assert made == {"harmless", "rewritten"}
    for command, reason in DENIED.items():
        # Cline's own limit is close to that of the guard that hangs.
        late = (harness, command) == ("cline", "touch hangs") and "did not answer in" in told[command]
        assert reason in told[command] or late, command
    for command in REVIEWED:
        assert f"the review objects to {command}" in text

    before = [each for each in events(home, "PreToolUse") if each["tool"]["portable"] == "shell"]
    final = {"touch original": "touch rewritten", "touch disguised": "touch denied-by-exit"}
    assert [each["input"] for each in before[: len(COMMANDS)]] == [
        {"command": final.get(each, each)} for each in COMMANDS
    ]
    assert before[0]["context"]["harness"] == harness
    assert before[0]["context"]["cwd"] == str(folder)
    assert before[0]["context"]["session_id"]

    after = [each for each in events(home, "PostToolUse") if each["input"].get("command") in REVIEWED]
    assert len(after) == 2
    assert "reviewed-well" in after[0]["output"]
    assert "reviewed-badly" in after[1]["output"]


def check_stop(home, text):
    """The hook always says to keep going, and is obeyed once."""
    assert "proof: keep going" in text
    assert len(stops := events(home, "Stop")) == 2, stops
