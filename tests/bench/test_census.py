"""The census finds a good install whole, and counts each way of breaking it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bench.census.__main__ import install, judge
from bench.census.loaders import FACTS, Installation
from bench.census.references import Index
from bench.census.source import read_market
from tests.lacking import WINDOWS, needs_sh

ROOT = Path(__file__).parents[2]
PROGRAM = Path(sys.executable).with_name("inspan")
HOOK = {"type": "command", "command": 'node "${CLAUDE_PLUGIN_ROOT}/hooks/guard.js"'}
FILES = {
    ".claude-plugin/marketplace.json": {"plugins": [{"name": "kit", "source": "./kit"}]},
    "kit/.claude-plugin/plugin.json": {"name": "kit"},
    "kit/skills/review/SKILL.md": """---
description: Reviews.
---
Run `/ship`, ask kit:critic, and call mcp__plugin_kit_db__query.
Read [the guide](../../shared/guide.md), and run ${CLAUDE_PLUGIN_ROOT}/shared/helper.py.
""",
    "kit/skills/review/scripts/run.py": """import pathlib
print((pathlib.Path(__file__).parents[3] / "shared/helper.py").read_text())
""",
    "kit/skills/review/checklist.md": "Check it.",
    "kit/shared/guide.md": "Be kind.",
    "kit/shared/helper.py": "",
    "kit/commands/ship.md": "Ship it, after `/review`.",
    "kit/agents/critic.md": "---\nname: critic\ndescription: Criticises.\n---\nFind every fault.",
    "kit/rules/types.md": "---\npaths: '*.ts'\n---\nExport types.",
    "kit/.mcp.json": {"db": {"type": "http", "url": "https://db.example/mcp"}},
    "kit/hooks/hooks.json": {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [HOOK]}]}},
    "kit/hooks/guard.js": "require('node:fs')",
}
SKILL = ".agents/skills/kit-review"
BREAKS = [  # The harness; the file; what to replace in it, or nothing to delete it; and the fault.
    ("claude", ".claude/skills/ship", None, "missing command"),
    ("codex", f"{SKILL}/SKILL.md", ("name: kit-review", "name: other"), "missing skill"),
    ("pi", f"{SKILL}/SKILL.md", ("the guide", ""), "missing skill"),
    ("codex", f"{SKILL}/checklist.md", None, "missing file"),
    ("codex", ".codex/agents/critic.toml", None, "missing agent"),
    ("opencode", ".opencode/agents/critic.md", ("mode: subagent", ""), "missing agent"),
    ("gemini", ".gemini/settings.json", (r"db\.example", "other.example"), "missing server"),
    ("codex", ".inspan/rules/kit.types.md", None, "missing rule"),
    ("pi", ".pi/extensions/inspan.js", None, "missing hook"),
    ("copilot", ".inspan/hooks/copilot.json", (r"guard\.js", "other.js"), "missing hook"),
    ("claude", ".agents/skills/ship/SKILL.md", ("/kit-review", "/review"), "dangling name"),
    ("qwen", f"{SKILL}/SKILL.md", ("ask critic", "ask kit:critic"), "dangling name"),
    ("claude", f"{SKILL}/SKILL.md", ("mcp__db", "mcp__plugin_kit_db"), "dangling tool name"),
    ("cline", ".inspan/plugins/kit/shared/guide.md", None, "dangling path"),
    ("claude", f"{SKILL}/SKILL.md", (r"run \S+/kit/", "run ${CLAUDE_PLUGIN_ROOT}/"), "unfilled variable"),
    (
        "claude",
        f"{SKILL}/scripts/run.py",
        (r"(?s).+", FILES["kit/skills/review/scripts/run.py"]),
        "broken script",
    ),
    ("codex", ".inspan/plugins/package.json", None, "broken script"),
    (
        "claude",
        f"{SKILL}/SKILL.md",
        ("\nname:", "\ndisable-model-invocation: true\nname:"),
        "hidden from the model",
    ),
    (
        "claude",
        ".agents/skills/ship/SKILL.md",
        ("\nname:", "\ndisable-model-invocation: true\nname:"),
        "command that the model cannot call",
    ),
]


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    root = tmp_path_factory.mktemp("market").resolve()
    for path, content in FILES.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(content if isinstance(content, str) else json.dumps(content))
    return root


@pytest.fixture(scope="module")
def project(market, tmp_path_factory):
    work = tmp_path_factory.mktemp("work").resolve()
    project, refused = install(PROGRAM, market, read_market(market), list(FACTS), work)
    assert not refused
    return project


def faults(market, project, harness):
    plugins = read_market(market)
    return judge(plugins, Index(plugins), Installation(project, harness))["kit"]


@pytest.mark.parametrize("harness", FACTS)
def test_a_good_install_is_whole(market, project, harness):
    assert faults(market, project, harness) == []


@pytest.mark.parametrize(("harness", "path", "change", "kind"), BREAKS)
def test_a_broken_install_is_counted(market, project, tmp_path, harness, path, change, kind):
    broken = shutil.copytree(project, tmp_path / "project", symlinks=True)
    if WINDOWS and harness == "claude":  # It has copies there, in place of links.
        path = path.replace(".agents/", ".claude/")
    if (broken / path).is_dir() and not (broken / path).is_symlink():
        shutil.rmtree(broken / path)
    elif change:
        (broken / path).write_text(re.sub(*change, (broken / path).read_text()))
    else:
        (broken / path).unlink()
    assert kind in dict(faults(market, broken, harness))


def census(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "bench.census", "--harness", "codex", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_it_prints_the_share_and_imports_nothing_of_inspan(market):
    done = census(market)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "| Whole | 100.0% |")
    assert "bench.census.judge" in done.stderr
    assert not re.search(r"\| +inspan\b", done.stderr)


@needs_sh
def test_a_program_that_installs_nothing_fails_it(market):
    done = census(market, "--inspan", shutil.which("true"))
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "| Whole | 0.0% |")
    assert "kit: missing skill: review (all)" in done.stdout
