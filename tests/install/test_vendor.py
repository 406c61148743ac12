"""`inspan vendor`: what is committed is the whole plugin, and `status` can tell so on an empty machine."""

import re
import shutil
import subprocess
import sys

import pytest

from inspan.install.installed import installed
from inspan.install.project.scope import Scope
from inspan.install.project.trust import Trust
from tests.harnesses.samples import FLOW, KIT, markdown, vendor
from tests.hooks.test_checkouts import fate, guard
from tests.world import EVERY_HARNESS, commit, document, git, plain_plugin, snapshot, write

TOOL = {
    "skills/count/SKILL.md": markdown(
        "Run ${CLAUDE_PLUGIN_ROOT}/lib/word.js, in ${CLAUDE_SKILL_DIR}, with ${CLAUDE_PLUGIN_DATA}.\n",
        name="count",
        description="Counts.",
    ),
    "skills/count/scripts/count.js": 'require("../../../lib/word.js")\n',
    "lib/word.js": "",
    "lib/word.test.js": "",
    "dist/built.log": "kept\r\n",
    "bin/tally": "#!/bin/sh\necho tallied\n",
    "rules/style.md": markdown(paths=["*.py"]),
    ".lsp.json": {"go": {"command": "${CLAUDE_PLUGIN_ROOT}/bin/tally", "extensionToLanguage": {".go": "go"}}},
}
USERS_SETTINGS = {
    ".codex/config.toml": "project_doc_max_bytes = 5\n",
    ".gemini/settings.json": {"context": {"fileName": "MINE.md"}},
    ".config/opencode/opencode.json": {"permission": {"skill": "ask"}},
}


@pytest.fixture(params=[EVERY_HARNESS, "claude,codex"], ids=["every harness", "under node_modules"])
def vendored(world, request):
    write(world.home, USERS_SETTINGS)
    commit(write(world.project, {".gitignore": "node_modules/\ndist\n*.log\n", "CLAUDE.local.md": ""}))
    git(world.project, "rm", "-q", "--cached", "CLAUDE.local.md")
    write(world.project, {".git/info/exclude": "CLAUDE.local.md\n"})
    world.offer(flow=FLOW, kit=KIT, tool=vendor("tool", TOOL), g=guard("first"), plain=plain_plugin("plain"))
    world.add("*@m", "guard@inspan", harness=request.param)
    world.before = snapshot(world.project)
    assert "Git ignores" not in world.run("vendor").text
    commit(world.project)
    return world


def on_an_empty_machine(world):
    git(world.root, "clone", "-q", "project", "ci/checkout")
    shutil.rmtree(world.market)
    world.become("ci")
    world.project = world.root / "ci/checkout"


def test_a_clone_has_everything_and_no_path_of_any_machine(vendored):
    assert "vendor = true" in vendored.read("inspan.toml")
    vendored.run("status")
    on_an_empty_machine(vendored)
    for name, value in snapshot(vendored.project).items():
        text = value[0] if isinstance(value, tuple) else (value or "").encode()
        assert not [
            each for each in (vendored.root, sys.base_prefix + "/bin/python") if str(each).encode() in text
        ], name
        assert (vendored.project / name).exists(), f"{name} leads nowhere"
    assert (fate(vendored.project, "ls"), fate(vendored.project, "first")) == ("runs", "denied")
    program = vendored.project / ".claude/skills/tool.plugin/bin/tally"
    assert subprocess.check_output([program], cwd=vendored.root) == b"tallied\n"
    assert "In step" in vendored.run("status").out
    assert not (vendored.home / ".inspan").exists()
    vendored.run("install", "--trust", "--frozen")
    assert not git(vendored.project, "status", "--porcelain")


def test_status_fails_for_each_way_of_differing_from_the_lock(vendored):
    on_an_empty_machine(vendored)
    root = vendored.project
    faults = [
        {".agents/skills/flow-review/SKILL.md": "Edited."},
        {".inspan/plugins/g/scripts/check": "#!/bin/sh\n"},
        {".inspan/hooks/claude.json": "{}"},
        {".inspan/plugins/g/scripts/more": ""},
        {".inspan/plugins/left/plugin.json": "{}"},
        {".agents/skills/flow-review/extra.md": ""},
        {".claude/settings.json": "{}"},
        {"inspan.lock": re.sub(r"sha256:\w{4}", "sha256:0000", vendored.read("inspan.lock"), count=1)},
        {".claude/agents/planner.md": None},
    ]
    for fault in faults:
        for name, content in fault.items():
            (root / name).unlink() if content is None else write(root, {name: content})
            git(root, "add", "--force", name)
        assert "Out of step" in vendored.run("status", code=1).out, fault
        git(root, "reset", "-q", "--hard")
    vendored.run("status")


def test_a_teammate_updates_and_removes_with_no_install_first(vendored):
    git(vendored.root, "clone", "-q", "project", "theirs")
    vendored.become("teammate")
    vendored.project = vendored.root / "theirs"
    vendored.publish(plain={"skills/x/SKILL.md": document("x", "Newer.")}, g=guard("second"))
    vendored.run("update", "--trust")
    assert fate(vendored.project, "second") == "denied"
    commit(vendored.project)
    git(vendored.project, "clean", "-xfdq")
    vendored.become("third")
    vendored.run("status")
    vendored.run("remove", "--all", "--trust")
    assert {name.split("/")[0] for name in snapshot(vendored.project)} == {
        ".git",
        ".gitignore",
    }


def test_the_way_back(vendored):
    told = vendored.run("vendor", "--undo").err
    subprocess.run(re.search("git ls-files.*", told)[0], shell=True, cwd=vendored.project, check=True)
    commit(vendored.project)
    assert not git(vendored.project, "ls-files", ".inspan", ".agents/skills")
    assert git(vendored.project, "ls-files", ".claude/settings.json")
    assert snapshot(vendored.project).keys() == vendored.before.keys()
    assert vendored.read("inspan.toml").encode() == vendored.before["inspan.toml"][0]
    vendored.run("status")


def test_a_personal_plugin_stays_out_of_what_is_committed(vendored):
    vendored.publish(mine=guard("second") | {"plugin.json": {"name": "mine"}})
    assert ".inspan/hooks" in vendored.run("add", "mine@m", "--local", "--trust").err
    assert not git(vendored.project, "status", "--porcelain")
    assert fate(vendored.project, "first") == "denied"


def test_files_that_the_project_ignores_are_reported(world):
    commit(write(world.project, {".gitignore": ".agents/\n"}))
    world.offer(plain=plain_plugin("plain"))
    world.add("plain@m")
    assert "Git ignores .agents/skills/x/SKILL.md" in world.run("vendor").err
    world.run("status", code=1)
    git(world.project, "add", "--force", ".agents")
    world.run("status")


def test_a_python_agent_takes_no_vendored_plugin_before_install(world):
    """Only `install` confirms the source that a policy judges. A declared server once opened the way."""
    world.offer(plain=plain_plugin("plain"))
    world.add("plain@m", harness="claude")
    for command in (["mcp", "add", "docs", "https://example.test"], ["vendor"]):
        world.run(*command)
    world.become("second")
    world.run("market", "add", world.market)
    scope = Scope(world.project, world.home / ".inspan")
    assert installed(scope, Trust(scope))[1] == ["plain"]
