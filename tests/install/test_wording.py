"""What a newcomer types, and what they are told."""

import errno
import os
import re
import sys

import pytest

from inspan.cli import display
from inspan.install import sharing, sync
from inspan.install.project import scope
from tests.lacking import needs_folder_locks
from tests.world import EVERY_HARNESS, commit, document, full_plugin, git, plain_plugin, snapshot, write


@pytest.fixture
def flow(world):
    world.offer(flow=full_plugin("flow"))
    return world


def test_options_may_come_before_the_command(flow):
    flow.run("-C", flow.project, "--harness", "inspan", "--trust", "flow@m", cwd=flow.root)
    assert flow.run("--json", "status").json["harnesses"] == ["inspan"]
    assert flow.run("--json", "market", "list").json[1]["name"] == "m"
    flow.run("--nonsense", "status", code=2)


@pytest.mark.parametrize("command", ["remove", "update"])
def test_a_url_given_as_a_plugin_is_not_repeated(flow, command):
    flow.add("flow@m")
    ran = flow.run(command, "https://me:SECRET@example.test/plugins.git", code=1)
    assert "choose from flow" in ran.err and "SECRET" not in ran.text


def test_removing_one_skill_names_the_command_that_does_it(flow):
    flow.add("flow@m", "--prefix")
    command = re.search("`inspan (.*)`", flow.run("remove", "flow-x", code=1).err)[1]
    assert flow.has(".agents/skills/flow-x")
    flow.run(*command.split())
    assert not flow.has(".agents/skills/flow-x")


def test_a_plugin_of_the_other_scope_is_pointed_to(flow):
    flow.add("flow@m")
    flow.add("guard@inspan", "--global")
    assert "try with --global" in flow.run("remove", "guard", code=1).err
    assert "try without --global" in flow.run("remove", "flow", "--global", code=1).err


def test_a_harness_after_a_space_is_not_looked_for_among_plugins(flow):
    assert "put commas" in flow.run("add", "flow@m", "--harness", "claude", "codex", code=1).err


def test_remove_minds_the_marketplace(flow):
    flow.add("flow@m")
    assert "did you mean flow@m?" in flow.run("remove", "flow@other", code=1).err
    assert flow.has(".agents/skills/x")


def test_a_whole_marketplace_is_added_but_for_its_bad_entries(world):
    world.offer(flow=plain_plugin("flow"), remote=[{"name": "odd", "source": {"source": "npm"}}])
    assert "odd is left out" in world.add("*@m").err
    assert world.has(".agents/skills/x")


def test_a_whole_repository_of_skills_gives_each_skill_once(world):
    write(world.market, {f"skills/{name}/SKILL.md": document(name) for name in "ab"})
    world.run("market", "add", world.market)
    world.add("*@market")
    assert sorted(os.listdir(world.project / ".agents/skills")) == ["a", "b"]


def test_finding_no_harness_is_said(flow, monkeypatch):
    monkeypatch.setattr(sharing, "detect", list)
    assert "no harness was found" in flow.run("flow@m", "--trust").err


def test_update_takes_harnesses_as_install_does(flow):
    flow.add("flow@m", harness="codex")
    flow.run("update", "--harness", "claude")
    assert flow.has(".claude/agents") and not flow.has(".codex")


def test_a_hint_under_global_keeps_to_that_scope(flow):
    flow.add("flow@m", "--global", harness="inspan")
    write(flow.home, {".agents/skills/x/SKILL.md": "Mine."})
    ran = flow.add("flow@m", "--global")
    assert "`inspan install --global --force`" in ran.err
    assert "claude, codex, opencode: skill x of flow is skipped" in ran.out


def test_inspect_fits_a_narrow_terminal(flow, monkeypatch):
    monkeypatch.setattr(display, "terminal_width", lambda: 80)
    lines = flow.run("plugin", "inspect", "flow", "--harness", EVERY_HARNESS).out.splitlines()
    rows = [line for line in lines if "native" in line]
    assert len(rows) >= 6 and max(map(len, rows)) <= 80
    assert any(re.fullmatch(r"  unsupported \d+: pi", line) for line in lines[lines.index("agent planner") :])


def test_a_full_disk_is_called_one(flow, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(sync, "apply", full)
    assert "free some space" in flow.add("flow@m", code=1).err


@pytest.mark.parametrize("name", ["inspan.toml", "inspan.lock", ".inspan/receipts.json"])
def test_a_link_to_a_device_is_not_read(flow, name):
    (flow.project / ".inspan").mkdir()
    (flow.project / name).symlink_to(os.devnull)
    assert "is not a plain file" in flow.run("install", code=1).err


def test_a_mistyped_name_leaves_the_home_as_it_was(flow):
    before = snapshot(flow.home)
    flow.add("flo@m", code=1)
    assert snapshot(flow.home) == before


def test_a_repository_around_the_home_is_not_taken_for_the_project(flow):
    commit(flow.root)
    flow.add("flow@m")
    assert flow.has("inspan.toml")


@needs_folder_locks
def test_a_command_waits_for_another_users_and_says_so(flow):
    with scope.exclusive_lock(flow.root / "their home", "theirs", flow.project):
        waiting = flow.spawn("guard@inspan", "--harness", "claude", "--trust")
        assert "waiting for another inspan command" in waiting.stdout.readline()
        assert not flow.has("inspan.toml")
    waiting.communicate()
    assert waiting.returncode == 0 and flow.has("inspan.toml")


def test_a_lock_file_serves_where_a_folder_cannot_be_locked(flow, monkeypatch):
    monkeypatch.setattr(scope, "_try_lock_folder", lambda *_: False)
    flow.add("flow@m")
    assert (flow.home / ".inspan/locks").is_dir()


@pytest.mark.parametrize("server", [{"command": "x", "args": ["\0"]}, {"command": "x", "env": {"A=B": ""}}])
def test_a_server_that_no_system_could_start_is_named(world, server):
    world.offer(flow={**plain_plugin("flow"), "mcp.json": {"mcpServers": {"odd": server}}})
    assert "not delivered: mcp odd" in world.add("flow@m").out


def test_many_files_left_behind_are_one_warning(flow):
    flow.add("flow@m")
    write(flow.project / ".agents/skills/x", {f"out/{number}.txt": "mine" for number in range(50)})
    err = flow.run("remove", "flow").err
    assert err.count("warning: ") == 1 and "and 30 more" in err


def test_a_narrow_encoding_escapes_what_it_cannot_show(world):
    world.offer(remote=[{"name": "tea", "source": "./tea", "description": "\u8336"}])
    search = world.spawn("search", "tea", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "\\u8336" in search.communicate()[0] and search.returncode == 0


@pytest.mark.parametrize("source", ["../market#v1", "../bare.git"])
def test_a_path_is_fetched_from_when_it_has_a_ref_or_is_bare(world, source):
    world.publish(flow=plain_plugin("flow"))
    first = commit(world.market)
    git(world.market, "tag", "v1")
    git(world.root, "clone", "-q", "--bare", "market", "bare.git")
    world.publish(flow={"skills/x/SKILL.md": document("x", "Later.")})
    commit(world.market)
    world.run("market", "add", source)
    world.add("flow@m")
    assert first in world.read("inspan.lock") and "Of flow" in world.read(".agents/skills/x/SKILL.md")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a name that only Linux allows")
def test_a_path_that_is_not_utf8_is_refused_by_name(flow):
    (folder := flow.root / os.fsdecode(b"caf\xe9")).mkdir()
    assert "is not UTF-8" in flow.add("flow@m", cwd=folder, code=1).err


def test_install_hides_the_state_folder_from_git_again(flow):
    flow.add("flow@m")
    (flow.project / ".inspan/.gitignore").unlink()
    flow.run("install")
    assert flow.has(".inspan/.gitignore")


def test_the_shell_completes_marketplaces(flow, monkeypatch):
    monkeypatch.setenv("_INSPAN_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", "inspan market remove m")
    monkeypatch.setenv("COMP_CWORD", "3")
    assert flow.spawn().communicate()[0].split() == ["plain,m"]


@pytest.mark.parametrize("name", ["inspan.toml", "inspan.lock", ".inspan/receipts.json"])
def test_a_file_nested_past_all_reason_is_named(world, name):
    world.offer(a=plain_plugin("a"))
    world.add("a@m")
    deep = "[" * 50_000 + "]" * 50_000
    write(world.project, {name: f'{{"a": {deep}}}' if name.endswith(".json") else f"a = {deep}\n"})
    assert os.path.normpath(name) in world.run("install", code=1).err


def test_doctor_names_the_missing_program_of_a_copilot_hook(world):
    hooks = {"version": 1, "hooks": {"preToolUse": [{"type": "command", "bash": "no-such-linter --all"}]}}
    world.offer(a={".github/plugin/plugin.json": {"name": "a"}, "hooks.json": hooks})
    world.add("a@m", harness="copilot")
    assert "a runs no-such-linter, which is not on PATH" in world.run("doctor", code=1).out
