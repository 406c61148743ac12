"""What each real CLI does in a worktree, a fresh clone and a vendored clone, with no command typed there."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from inspan.lab.scratch import Scratch
from tests.harnesses.samples import FLOW, markdown, marketplace, vendor
from tests.hooks import proof
from tests.live.harnesses.test_delivery import check_offer, ping, run
from tests.live.harnesses.test_hooks import install, shell
from tests.world import commit, git, write

ONLY_FROM_THE_ROOT = ("gemini", "pi", "qwen")


def clone(scratch):
    """On another machine, whose home is empty."""
    commit(scratch.project)
    git(scratch.project, "clone", "-q", ".", scratch.project.parent / "elsewhere/project")
    return Scratch(scratch.project.parent / "elsewhere", scratch.env["PATH"])


def test_a_new_worktree_is_guarded_and_usable(cli, scratch):
    home = install(scratch, "proof@proofs", "vendor@proofs")
    write(scratch.project, {"below/file": ""})
    commit(scratch.project)
    worktree = scratch.project.parent / "trees/second"
    git(scratch.project, "worktree", "add", "-q", worktree)
    scratch.project = worktree
    folder = worktree if cli.recipe.label in ONLY_FROM_THE_ROOT else worktree / "below"
    commands = ["touch harmless", "touch denied-by-exit", "touch vendor-denied"]
    turn = scratch.run(cli, shell(cli, *commands), cwd=str(folder))

    assert [name for name in commands if (folder / name.split()[1]).exists()] == ["touch harmless"], turn.text
    assert "the guard exited 3" in turn.results[1] and "the vendor hook objects" in turn.results[2]
    assert [each["input"]["command"] for each in proof.events(home, "PreToolUse")] == commands
    assert len(proof.events(home, "SessionStart", "starts.jsonl")) == 1
    # Qwen Code adds a version to its own settings.
    assert not git(worktree, "status", "--porcelain", "--untracked-files=no", "--", ":!.qwen")


@pytest.mark.parametrize("cli", ["copilot"], indirect=True)
def test_a_harness_that_reads_both_of_claudes_files_fires_each_hook_once(cli, scratch):
    scratch.inspan("market", "add", str(proof.MARKET))
    scratch.inspan("add", "proof@proofs", "vendor@proofs", "--trust", "--harness", "claude")
    scratch.run(cli, shell(cli, "touch harmless", "touch denied-by-exit"))
    assert (scratch.project / "harmless").exists() and not (scratch.project / "denied-by-exit").exists()
    assert len(proof.events(scratch.home / ".inspan", "PreToolUse")) == 2
    starts = proof.events(scratch.home / ".inspan", "SessionStart", "starts.jsonl")
    assert len(starts) == 1, starts


@pytest.mark.parametrize(("cli", "folder"), [("codex", "."), ("pi", "app")], indirect=["cli"])
def test_a_session_goes_to_a_branch_without_plugins_and_back(cli, scratch, folder):
    root = write(scratch.project, {"app/file": ""})
    commit(root)
    git(root, "branch", "bare")
    scratch.project = write(root / folder, {"inspan.toml": "version = 2\n"})
    install(scratch, "proof@proofs")
    commit(root)
    assert scratch.inspan("install", "--git-hooks")[0] == 0
    commands = ["git switch bare", "touch harmless", "git switch -", "touch denied-by-exit"]
    turn = scratch.run(cli, shell(cli, *commands))
    assert (scratch.project / "harmless").exists() and "the guard exited 3" in turn.results[3], turn.results


def test_a_fresh_clone_blocks_and_says_how_to_fix_it(cli, scratch):
    install(scratch, "guard@inspan")
    other = clone(scratch)
    turn = other.run(cli, shell(cli, "touch harmless"))
    assert not (other.project / "harmless").exists()
    assert "inspan install" in turn.results[0]


@pytest.mark.parametrize("cli", ["claude"], indirect=True)
@pytest.mark.parametrize("committed", [False, True])
def test_only_claudes_local_settings_reach_it_in_a_subdirectory_of_a_clone(cli, scratch, committed):
    install(scratch, "guard@inspan")
    write(scratch.project, {"below/file": ""})
    if committed:
        git(scratch.project, "add", "--force", ".claude/settings.local.json")
    other = clone(scratch)
    turn = other.run(cli, shell(cli, "touch harmless"), cwd="below")
    assert ("inspan install" in turn.results[0]) == committed
    assert other.inspan("install", "--trust")[0] == 0 and not git(other.project, "diff")


def test_a_vendored_clone_obeys_the_whole_plugin_without_inspan(cli, scratch):
    label = cli.recipe.label
    tool = {
        "skills/count/SKILL.md": markdown("Run scripts/count.js.\n", name="count", description="Counts."),
        "skills/count/scripts/count.js": 'console.log(require("../../../lib/word.js"))\n',
        "lib/word.js": 'module.exports = "COUNTED"\n',
        "rules/style.md": markdown("STYLEBODY\n", paths=["*.py"]),
    }
    telling = '    if request["method"] == "tools/list":\n        open(seen["PLUGIN_DATA"] + "/up", "w")\n'
    plugins = {"flow": FLOW | {"server.py": FLOW["server.py"] + telling}, "tool": vendor("tool", tool)}
    market = marketplace(scratch.project.parent / "market", plugins)
    write(scratch.project, {".gitignore": "node_modules\n", ".env": "TOKEN=hunter2"})
    assert scratch.inspan("market", "add", str(market))[0] == 0
    install(scratch, "*@market", "guard@inspan", "proof@proofs")
    code, output = scratch.inspan("vendor")
    assert code == 0, output
    other = clone(scratch)
    for gone in (scratch.project, scratch.home, market):
        shutil.rmtree(gone)
    folders = other.env["PATH"].split(os.pathsep)
    other.env["PATH"] = os.pathsep.join(each for each in folders if not Path(each, "inspan").exists())

    has_servers, state = label != "cline", other.project / ".inspan"
    script = shell(cli, "cat .env", "touch denied-by-exit", "node .agents/skills/count/scripts/count.js")
    script += [ping(cli, "tools")] if has_servers else []
    turn = run(other, cli, *script, ready=(state / "data/flow/up").exists if has_servers else lambda: True)

    check_offer(cli, turn, agents=label != "pi", servers=has_servers, instructions=True)
    assert "holds secrets" in turn.results[1] and "hunter2" not in turn.text
    assert "the guard exited 3" in turn.results[2] and "COUNTED" in turn.results[3]
    assert [each["input"].get("command") for each in proof.events(state, "PreToolUse")].count("cat .env") == 1
    if has_servers:
        seen = json.loads(re.search(r'(?s)\{\s*"PLUGIN_ROOT".*\]\s*\}', turn.results[4])[0])
        assert seen["cwd"] == seen["PLUGIN_ROOT"] == f"{state}/plugins/flow"
    assert not git(other.project, "status", "--porcelain", "--", ".inspan")


@pytest.mark.parametrize("cli", ["claude"], indirect=True)
def test_a_personal_guard_follows_claude_into_a_worktree(cli, scratch):
    commit(scratch.project)
    install(scratch, "proof@proofs", "--local")
    worktree = scratch.project.parent / "second"
    git(scratch.project, "worktree", "add", "-q", worktree)
    scratch.project = worktree
    turn = scratch.run(cli, shell(cli, "touch harmless", "touch denied-by-exit"))
    assert (worktree / "harmless").exists() and "the guard exited 3" in turn.results[1], turn.text
