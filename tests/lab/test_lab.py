"""`plugin test` without real harnesses. tests/live/harnesses runs it on them."""

import os
import select
import shutil
import sys
from pathlib import Path

import pytest

from inspan.errors import InspanError
from inspan.lab.cases import Case, read_cases
from inspan.packages.tree import File, Tree
from tests.harnesses.samples import FLOW, standard, vendor
from tests.lacking import needs_signals
from tests.world import write

CASE = '[[case]]\ntool = "shell"\ncommand = "ls"\nexpect = "deny"\n'
SH = '#!/bin/sh\nexec /bin/sh "$@"\n'
# Calls the model as Claude does, but loads no plugin and would run any call.
BARE_CLI = f"""#!{sys.executable}
import json, os, urllib.request
messages = [{{"role": "user", "content": "hi"}}]
while True:
    body = json.dumps({{"messages": messages, "tools": [{{"name": "Bash"}}]}}).encode()
    reply = json.load(urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body))
    calls = [block for block in reply["content"] if block["type"] == "tool_use"]
    if not calls:
        break
    os.system(calls[0]["input"].get("command", "true"))
    messages.append({{"role": "user", "content": [{{"type": "tool_result", "content": "ran"}}]}})
"""


def cases_in(text):
    return read_cases(Tree({"tests/a.toml": File(text.encode()), "tests/data/b.toml": File(b"not read")}))


@pytest.fixture
def programs(world, monkeypatch):
    """A PATH with Git and whatever the test adds, and so with none of this machine's harnesses."""
    folder = world.root / "bin"
    folder.mkdir()
    (folder / "git").symlink_to(shutil.which("git") or pytest.skip("needs Git"))
    monkeypatch.setenv("PATH", str(folder))

    def add(name, text):
        write(folder, {name: text})

    return add


def test_cases_are_read_as_people_save_them():
    assert cases_in("\ufeff" + CASE.replace("\n", "\r\n")) == [Case("shell", "deny", command="ls")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CASE.replace("deny", "block"), "expect"),
        (CASE.replace("command", "path"), "needs a `command`"),
        (CASE.replace("[[case]]", "[[cases]]"), "cases"),
        ("[[case", "line|end of document"),
        pytest.param("a = " + "[" * 50_000, "recursion", id="deep"),
    ],
)
def test_a_bad_case_names_its_file_and_cause(text, cause):
    with pytest.raises(InspanError, match=rf"tests/a\.toml: .*({cause})"):
        cases_in(text)


def test_an_absent_harness_that_was_asked_for_is_a_failure(world, programs):
    ran = world.run("plugin", "test", "guard@inspan", "--harness", "claude,cursor", code=1)
    assert "claude: not run (it is not on PATH)" in ran.out
    assert "cursor: not run (documented, not run)" in ran.out
    assert "asked for, but not run: claude" in ran.err
    assert not os.listdir(world.project)


def test_a_harness_that_does_not_start_is_a_mismatch(world, programs):
    programs("codex", "#!/bin/sh\necho bad config; exit 1\n")
    ran = world.run("plugin", "test", "guard@inspan", "--harness", "codex", code=1)
    assert "it never called the model: bad config" in ran.out


@needs_signals
def test_a_harness_ends_when_the_test_is_killed(world, programs):
    os.mkfifo(pipe := world.root / "held")
    programs("claude", f"#!{sys.executable}\nimport time\nheld = open({str(pipe)!r}, 'w')\ntime.sleep(60)\n")
    folder = write(world.root / "kit", {"skills/a/SKILL.md": "---\nname: a\ndescription: A.\n---\nA."})
    child = world.spawn("plugin", "test", str(folder), "--harness", "claude")
    with open(pipe) as held:
        child.kill()
        child.wait()
        assert select.select([held], [], [], 20)[0]  # Its end comes when the harness has gone.


def test_a_harness_that_ignores_the_plugin_mismatches_and_no_case_is_run(world, programs):
    programs("claude", BARE_CLI)
    victim = world.root / "victim"
    hook = {"matcher": "shell", "effect": "deny", "hooks": [{"type": "command", "command": "exit 3"}]}
    files = {path: text for path, text in FLOW.items() if path != "mcp.json"}
    files |= {
        "hooks.json": {"hooks": {"PreToolUse": [hook]}},
        "tests/a.toml": CASE.replace("ls", f": > {victim}"),
    }
    folder = write(world.root / "a folder", files)
    [run] = world.run("plugin", "test", folder, "--harness", "claude", "--json", code=1).json["runs"]
    assert [(each["outcome"], each["observed"]) for each in run["observations"]] == [
        ("mismatch", "not listed"),
        ("ok", "hidden from the model"),
        ("mismatch", "not listed"),
        ("mismatch", "did not run"),
        ("mismatch", "the prompt lacks 'FLOWRULES apply.'"),
        ("mismatch", "not tried: hooks did not stop a harmless call"),
    ]
    assert "mismatch  skill " in world.run("plugin", "test", folder, "--harness", "claude", code=1).out
    assert not victim.exists()
    assert not [path for path in Path(world.home).iterdir() if path.name != ".inspan"]


def test_a_marketplaces_plugin_runs_only_once_approved(world, programs):
    world.offer(flow=FLOW)
    assert "not approved" in world.run("plugin", "test", "flow@m", "--harness", "claude", code=1).err
    assert "not run" in world.run("plugin", "test", "flow@m", "--harness", "claude", "--trust", code=1).out


def test_what_is_no_plugin_gets_a_clear_error(world, programs):
    assert "is not a plugin" in world.run("plugin", "test", ".", code=1).err
    assert "there is no folder ./absent" in world.run("plugin", "test", "./absent", code=1).err


@pytest.mark.parametrize(
    "files", [{"hooks.json": '{"hooks": {"PreToolUse": ['}, {"skills/a/skill.md": "Text."}]
)
def test_a_part_too_broken_to_deliver_fails(world, programs, files):
    folder = write(world.root / "p", standard("p", files))
    assert "not delivered" in world.run("plugin", "test", folder, "--harness", "claude", code=1).out


def test_a_guard_that_prints_nonsense_and_a_missing_program_are_named(world, programs):
    hook = {"matcher": "shell", "effect": "deny", "hooks": [{"type": "command", "command": "echo fine"}]}
    files = {
        "hooks.json": {"hooks": {"PreToolUse": [hook]}},
        "mcp.json": {"mcpServers": {"x": {"command": "absent"}}},
    }
    folder = write(world.root / "p", standard("p", files))
    programs("sh", SH)
    ran = world.run("plugin", "test", folder, "--harness", "inspan", code=1)
    assert "printed something that is not a decision: fine" in ran.out
    assert "absent is not on PATH" in ran.out


def test_a_broken_guard_of_edits_alone_is_found(world, programs):
    hook = {"matcher": "file.edit", "effect": "deny", "hooks": [{"type": "command", "command": "exit 1"}]}
    folder = write(world.root / "p", standard("p", {"hooks.json": {"hooks": {"PreToolUse": [hook]}}}))
    assert "a handler exited 1" in world.run("plugin", "test", folder, "--harness", "inspan", code=1).out


def test_a_hook_for_another_vendor_is_not_expected_to_run(world, programs):
    claudes = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "exit 0"}]}]}}
    files = {
        "hooks/hooks.json": claudes,
        "hooks/cursor.json": {"version": 1, "hooks": {"stop": [{"command": "exit 0"}]}},
        ".cursor-plugin/plugin.json": {"name": "p", "hooks": "./hooks/cursor.json"},
    }
    folder = write(world.root / "p", vendor("p", files))
    programs("sh", SH)
    [run] = world.run("plugin", "test", folder, "--harness", "inspan", "--json").json["runs"]
    assert [each["outcome"] for each in run["observations"]] == ["ok", "not run"]


def test_a_vendors_handler_with_null_args_is_run_as_it_is_installed(world, programs):
    hooks = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "exit 0", "args": None}]}]}}
    folder = write(world.root / "p", vendor("p", {"hooks/hooks.json": hooks}))
    programs("sh", SH)
    [run] = world.run("plugin", "test", folder, "--harness", "inspan", "--json").json["runs"]
    assert [each["observed"] for each in run["observations"]] == ["ran"]
