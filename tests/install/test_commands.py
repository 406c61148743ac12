"""The commands, as a user runs them."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.lacking import open_terminal
from tests.world import EVERY_HARNESS, commit, document, full_plugin, git, plain_plugin, snapshot, write


def test_add_delivers_and_remove_leaves_no_trace(world):
    world.offer(flow=full_plugin("flow"), other=plain_plugin("other"))
    commit(world.project)
    before = snapshot(world.project)

    world.run("flow@m", "other@m", "--harness", EVERY_HARNESS, "--trust")
    assert "Of flow." in world.read(".claude/skills/x/SKILL.md")
    assert "Follow flow." in world.read("AGENTS.md")
    assert world.has(".codex/agents/planner.toml")
    assert "In step" in world.run("status").out
    untracked = git(world.project, "status", "--porcelain", "-uall")
    assert "inspan.lock" in untracked
    assert "skills" not in untracked
    assert ".inspan" not in untracked

    world.run("remove", "flow", "other")
    assert snapshot(world.project) == before


def test_a_second_run_changes_nothing(world):
    world.offer(flow=full_plugin("flow"))
    world.add("flow@m")
    before = snapshot(world.project)
    for command in (["install"], ["add", "flow@m"], ["update"], ["install", "--frozen"]):
        assert "Nothing to do" in world.run(*command).out
    assert snapshot(world.project) == before


@pytest.mark.parametrize(
    ("args", "code", "expected"),
    [
        (["flw@m"], 1, "flow"),
        (["add", "flow@m", "flw@m"], 1, "flow"),
        (["add", "flw"], 1, "flow"),
        (["flow@inspn"], 1, "inspan"),
        (["flow@m", "--harness", "clade"], 2, "claude"),
        (["flow@m", "--only", "skil:x"], 1, "skill:x"),
        (["remove", "flow"], 1, "not installed"),
        (["plugin", "inspect", "flw"], 1, "flow"),
        (["instal"], 2, "install"),
        (["uninstall", "flow@m"], 2, "inspan remove"),
        (["list"], 2, "inspan status"),
        (["install", "flow@m"], 2, "inspan add"),
        (["plugin", "install", "flow@m"], 2, "inspan add"),
        (["install"], 1, "inspan add"),
        (["add", "./flow"], 1, "market add"),
        (["market", "remove", "n"], 1, "choose from inspan, m"),
    ],
)
def test_an_unknown_name_gives_one_error_and_writes_nothing(world, args, code, expected):
    world.offer(flow=plain_plugin("flow"))
    ran = world.run(*args, code=code)
    assert expected in ran.err
    assert ran.err.lower().count("error:") == 1
    assert ran.out == ""
    assert snapshot(world.project) == {}


def test_inspect_is_read_only_and_the_same_before_and_after(world):
    world.offer(flow=full_plugin("flow"))
    home = snapshot(world.home)
    before = world.run("plugin", "inspect", "flow", "--json", "--harness", "claude,codex").json
    assert (snapshot(world.project), snapshot(world.home)) == ({}, home)
    assert {each["kind"] for each in before["capabilities"]} == {
        "skill",
        "agent",
        "mcp",
        "hook",
        "instructions",
    }

    world.add("flow@m", harness="claude,codex")
    after = world.run("plugin", "inspect", "flow", "--json").json
    assert after["capabilities"] == before["capabilities"]
    table = world.run("plugin", "inspect", "flow").out
    assert "scripts/check" in table
    assert "tokens" in table


def test_a_dry_run_names_what_a_real_run_writes(world):
    world.offer(flow=full_plugin("flow"))
    home = snapshot(world.home)
    planned = world.add("flow@m", "--dry-run", "--json").json
    assert (snapshot(world.project), snapshot(world.home)) == ({}, home)
    assert planned["written"] == world.add("flow@m", "--json").json["written"]


def test_only_and_exclude_select_parts(world):
    world.offer(flow={**plain_plugin("flow"), **{f"skills/{name}/SKILL.md": document(name) for name in "yz"}})
    world.add("flow@m", "--only", "y")
    assert os.listdir(world.project / ".agents/skills") == ["y"]
    world.add("flow@m", "--only", "*", "--exclude", "skill:y")
    assert sorted(os.listdir(world.project / ".agents/skills")) == ["x", "z"]
    assert 'flow = { market = "m", exclude = ["skill:y"] }' in world.read("inspan.toml")
    world.add("flow", "--exclude", "z")
    assert os.listdir(world.project / ".agents/skills") == ["x"]


def test_two_plugins_with_one_skill_name_live_apart(world):
    world.offer(a=plain_plugin("a"), b=plain_plugin("b"))
    world.add("*@m")
    world.publish(
        a={"skills/x/SKILL.md": document("x", "New a.")}, b={"skills/x/SKILL.md": document("x", "New b.")}
    )
    world.run("update", "a")
    assert "New a." in world.read(".agents/skills/x/SKILL.md")
    assert "Of b." in world.read(".agents/skills/b-x/SKILL.md")
    world.run("remove", "a")
    assert os.listdir(world.project / ".claude/skills") == ["b-x"]


def test_a_reference_follows_when_the_plugin_that_it_names_arrives(world):
    world.offer(
        a={**plain_plugin("a"), "skills/x/SKILL.md": document("x", "Use b:x now.")}, b=plain_plugin("b")
    )
    world.add("a@m")
    world.add("b@m")
    assert "Use b-x now." in world.read(".agents/skills/x/SKILL.md")


def test_a_plugin_deleted_from_the_project_file_leaves_no_entry(world):
    world.offer(flow=full_plugin("flow"), other=plain_plugin("other"))
    world.add("other@m", harness=EVERY_HARNESS)
    without = snapshot(world.project)
    world.add("flow@m", harness=EVERY_HARNESS)
    write(world.project, {"inspan.toml": without["inspan.toml"][0]})
    world.run("status", code=1)
    world.run("install")
    now = snapshot(world.project)
    del now[".inspan/receipts.json"], without[".inspan/receipts.json"]
    assert now == without


def test_a_lone_manifest_and_skill_reach_claude(world):
    world.offer(
        flow={"plugin.json": {"name": "flow"}, "skills/x/SKILL.md": "---\ndescription: Use when: x\n---\nHi"}
    )
    assert "warning" in world.add("flow@m", harness="claude").err
    assert "Use when: x" in world.read(".claude/skills/x/SKILL.md")


def test_an_agents_tool_limit_is_carried_or_its_loss_is_stated(world):
    world.offer(flow={**plain_plugin("flow"), "agents/p.md": document("p", extra="tools: [Read]\n")})
    said = world.add("flow@m").out
    assert "Read" in world.read(".claude/agents/p.md")
    assert any("codex" in line and "tool" in line for line in said.splitlines())
    assert "tools: [" not in world.read(".opencode/agents/p.md")


def test_changing_the_harnesses_takes_back_what_the_others_had(world):
    world.offer(flow=full_plugin("flow"))
    world.add("flow@m")
    world.run("install", "--harness", "codex")
    assert not world.has(".claude")
    assert 'harnesses = ["codex"]' in world.read("inspan.toml")


def test_the_project_is_found_from_below_and_with_dash_c(world):
    world.offer(flow=plain_plugin("flow"))
    write(world.project, {"src/deep/file": ""})
    commit(world.project)
    world.add("flow@m", cwd=world.project / "src/deep")
    assert world.has("inspan.toml")
    assert "flow" in world.run("-C", world.project, "status", cwd=world.root).out
    assert "flow" in world.run("status", "-C", "project/src", cwd=world.root).out


def test_global_installs_in_the_users_own_folders(world):
    world.offer(flow=full_plugin("flow"))
    write(world.home, {".claude.json": '{"numStartups": 3}', ".codex/config.toml": 'model = "x"\n'})

    def outside_inspan():
        return {name: value for name, value in snapshot(world.home).items() if not name.startswith(".inspan")}

    before = outside_inspan()
    world.add("flow@m", "--global", harness=EVERY_HARNESS)
    assert (world.home / ".claude/skills/x/SKILL.md").is_file()
    assert "search" in (world.home / ".claude.json").read_text()
    assert snapshot(world.project) == {}
    world.run("status", "--global")
    world.run("remove", "flow", "--global")
    assert outside_inspan() == before


def test_the_home_folder_is_not_taken_for_a_project(world):
    assert "--global" in world.add("guard@inspan", cwd=world.home, code=1).err


def test_markets_are_listed_searched_and_removed(world):
    world.offer(flow=plain_plugin("flow"), overflow=plain_plugin("overflow"))
    assert [each["name"] for each in world.run("market", "list", "--json").json] == ["inspan", "m"]
    assert [each["name"] for each in world.run("search", "FLOW", "--json").json] == ["flow", "overflow"]
    world.publish(world.root / "rival", flow=plain_plugin("flow"))
    assert "--name" in world.run("market", "add", world.root / "rival", code=1).err
    world.run("market", "add", world.root / "rival", "--name", "r")
    assert "flow@m or flow@r" in world.run("add", "flow", code=1).err
    world.run("market", "remove", "m")
    assert [each["market"] for each in world.run("search", "flow", "--json").json] == ["r"]


def test_doctor_names_each_fault_with_its_fix(world):
    files = {**plain_plugin("flow"), "mcp.json": {"mcpServers": {"s": {"command": "no-such-program"}}}}
    world.offer(flow=files)
    world.add("flow@m")
    shutil.rmtree(world.project / ".agents/skills/x")
    findings = {each["what"]: each["mend"] for each in world.run("doctor", "--json", code=1).json["findings"]}
    assert findings["flow runs no-such-program, which is not on PATH"] == "install no-such-program"
    assert findings[".agents/skills/x is missing or out of date"] == "run `inspan install`"
    assert any(what.startswith("codex:") and "trust" in what + fix for what, fix in findings.items())


def test_prune_keeps_what_a_project_pins(world):
    world.offer(a=plain_plugin("a"), b=plain_plugin("b"))
    world.add("a@m", "b@m")
    world.run("remove", "a")
    assert world.run("prune", "--json", "--dry-run").json["removed"] == 1
    assert world.run("prune", "--json").json["removed"] == 1
    shutil.rmtree(world.market)
    shutil.rmtree(world.project / ".agents")
    world.run("install")
    assert world.has(".agents/skills/b-x/SKILL.md")


def test_the_shell_completes_plugins_and_commands(world, monkeypatch):
    world.offer(flow=plain_plugin("flow"))
    assert "_INSPAN_COMPLETE" in world.spawn("completion", "zsh").communicate()[0]
    monkeypatch.setenv("_INSPAN_COMPLETE", "bash_complete")
    for words, expected in (("inspan add fl", "flow@m"), ("inspan upd", "update")):
        monkeypatch.setenv("COMP_WORDS", words)
        monkeypatch.setenv("COMP_CWORD", str(words.count(" ")))
        assert world.spawn().communicate()[0].split() == [f"plain,{expected}"]


@pytest.mark.parametrize(("answer", "installed"), [(b"y\n", True), (b"\n", False)])
def test_a_terminal_is_asked_for_approval(world, answer, installed):
    world.offer(flow=full_plugin("flow"))
    keyboard, terminal = open_terminal()
    process = world.spawn("flow@m", "--harness", "claude", stdin=terminal, stderr=terminal)
    os.write(keyboard, answer)
    process.communicate()
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # A terminal hands its output over in pieces, and ends it with an error.
        while piece := os.read(keyboard, 65536):
            shown += piece
    os.close(keyboard)
    assert b"scripts/check" in shown
    assert world.has("inspan.toml") == installed


@pytest.mark.parametrize(
    "args", [["guard@inspan", "--harness", EVERY_HARNESS, "--trust"], ["--help"], ["plugin", "--help"]]
)
def test_a_package_command_never_loads_the_sdk(world, args):
    command = [sys.executable, "-X", "importtime", "-m", "inspan", *args]
    done = subprocess.run(command, cwd=world.project, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"asyncio", "aiohttp", "inspan.core", "rich"}
