"""A repository's own files, kept for several harnesses and imported, in each real CLI."""

import json

import pytest

from inspan.harnesses.registry import load
from tests.harnesses.samples import SERVER
from tests.install.test_import import foreign_guard
from tests.live.harnesses.test_delivery import ping, run
from tests.world import EVERY_HARNESS, commit, snapshot, write

GUARD = """#!/bin/sh
input=$(cat)
case $input in *counted*) echo fired >> "$HOME/fired";; esac
case $input in *forbidden*) echo OWNGUARD >&2; exit 2;; esac
"""
TELLING = '    if request["method"] == "tools/list":\n        open("server.up", "w")\n'


def page(name, description):
    return f"---\nname: {name}\ndescription: {description}\n---\n\nDo the work with care.\n"


HOOK = {"type": "command", "command": '"$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh'}
FILES = {
    "CLAUDE.md": "CLAUDETEXT\n",
    "AGENTS.md": "AGENTSTEXT\n",
    "GEMINI.md": "GEMINITEXT\n",
    ".cursor/rules/all.mdc": "---\nalwaysApply: true\n---\nCURSORTEXT\n",
    ".claude/skills/tidy/SKILL.md": page("tidy", "CLAUDESKILL"),
    ".agents/skills/sweep/SKILL.md": page("sweep", "SHAREDSKILL"),
    ".github/skills/dust/SKILL.md": page("dust", "COPILOTSKILL"),
    ".claude/agents/checker.md": page("checker", "CLAUDEAGENT"),
    ".github/agents/prober.agent.md": page("prober", "COPILOTAGENT"),
    ".opencode/commands/ship.md": "---\ndescription: SHIPCOMMAND\n---\nShip it.\n",
    ".mcp.json": {"mcpServers": {"tools": {"command": "python3", "args": ["server.py"]}}},
    ".claude/settings.json": {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [HOOK]}]}},
    ".claude/hooks/guard.sh": GUARD,
    "server.py": SERVER + TELLING,
}


def test_each_part_arrives_once_and_undoing_leaves_no_trace(cli, scratch):
    commit(write(scratch.project, FILES))
    before, label = snapshot(scratch.project), cli.recipe.label
    code, output = scratch.inspan("import", "--trust", "--harness", EVERY_HARNESS)
    assert code == 0, output
    imported = snapshot(scratch.project)

    has_servers = label != "cline"
    script = [cli.recipe.call("shell", command=f"touch {name}") for name in ("counted", "forbidden")]
    script += [ping(cli, "tools")] if has_servers else []
    turn = run(
        scratch, cli, *script, ready=lambda: not has_servers or (scratch.project / "server.up").exists()
    )
    once = ["CLAUDETEXT", "AGENTSTEXT", "GEMINITEXT", "CURSORTEXT"]
    once += [] if label == "cline" else ["CLAUDESKILL", "SHAREDSKILL", "COPILOTSKILL"]  # It lists only names.
    once += [] if label == "pi" else ["CLAUDEAGENT", "COPILOTAGENT"]
    text = turn.requests[1].text
    assert {word: text.count(word) for word in once} == dict.fromkeys(once, 1)
    assert "SHIPCOMMAND" not in text
    assert (scratch.home / "fired").read_text() == "fired\n"
    assert (scratch.project / "counted").exists() and not (scratch.project / "forbidden").exists()
    assert not has_servers or "args" in turn.results[3], turn.results

    clis_own = snapshot(scratch.project).keys() - imported.keys()
    code, output = scratch.inspan("import", "--undo")
    assert code == 0, output
    after = snapshot(scratch.project)
    left = {
        name: after[name] for name in after if not any(f"{each}/".startswith(f"{name}/") for each in clis_own)
    }
    assert left == {name: before[name] for name in before if name in left or name not in after}


@pytest.mark.parametrize("cli", ["claude", "opencode2"], indirect=True)
def test_a_guard_written_for_gemini_blocks_elsewhere(cli, scratch):
    write(scratch.project, foreign_guard("gemini"))
    code, output = scratch.inspan("import", "--trust", "--harness", EVERY_HARNESS)
    assert code == 0, output
    turn = scratch.run(
        cli, [cli.recipe.call("shell", command=f"touch {name}") for name in ("fine", "forbidden")]
    )
    assert "NOTTHAT" in turn.results[1], turn.output
    assert (scratch.project / "fine").exists() and not (scratch.project / "forbidden").exists()


@pytest.mark.parametrize("cli", ["copilot"], indirect=True)
def test_copilot_loses_of_claudes_hooks_what_we_say_it_does(cli, scratch):
    def running(*commands):
        return [{"hooks": [{"type": "command", "command": each} for each in commands]}]

    def adding(event):
        answer = {"hookSpecificOutput": {"hookEventName": event, "additionalContext": "LOST"}}
        return f"touch {event}; echo '{json.dumps(answer)}'"

    objecting = "echo LOST >&2; exit 2"
    blocking = """echo '{"decision": "block", "reason": "LOST"}'"""
    hooks = {
        "SessionStart": running("echo LOST", adding("SessionStart")),
        "UserPromptSubmit": running("echo LOST", adding("UserPromptSubmit")),
        "PreToolUse": running(f"case $(cat) in *by-exit*) {objecting};; *) {blocking};; esac"),
        "PostToolUse": running(objecting, adding("PostToolUse")),
        "Stop": running(f"[ -e Stop ] && exit 0; touch Stop; {objecting}"),
    }
    write(scratch.project, {".claude/settings.json": {"hooks": hooks}})
    script = [cli.recipe.call("shell", command=f"touch {name}") for name in ("by-exit", "by-answer")]
    turn = scratch.run(cli, script)
    made = {each.name for each in scratch.project.glob("[!.]*")}
    assert made == {"by-answer", *hooks} - {"PreToolUse"} and "LOST" not in turn.text
    assert hooks.keys() == load("copilot").hooks.borrowing_losses.keys()
