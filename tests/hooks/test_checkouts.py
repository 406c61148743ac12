"""A guard in every checkout of a repository: clones, worktrees, other branches and other machines."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import inspan
from inspan.harnesses.registry import HARNESSES, HOOK_FILES, selected
from tests.harnesses.planning import target
from tests.harnesses.samples import vendor
from tests.hooks.test_entries import FILES, shell_call
from tests.world import EVERY_HARNESS, commit, full_plugin, git, plain_plugin, snapshot, write

BRIDGES = (".opencode/plugins/inspan.js", ".pi/extensions/inspan.js", ".cline/plugins/inspan.js")


def guard(word, dialect="portable"):
    """A plugin that denies any command with the word in it, and leaves a mark when it runs."""
    script = (
        f'#!/bin/sh\ntouch "$HOME/ran-{word}"\n! grep -q {word} || {{ echo "no {word}" >&2; exit $1; }}\n'
    )
    if dialect == "portable":
        return full_plugin("g") | {"scripts/check": script.replace("$1", "3")}
    group = {"matcher": "Bash", "hooks": [{"type": "command", "command": "${CLAUDE_PLUGIN_ROOT}/check 2"}]}
    return vendor("g", {"hooks/hooks.json": {"hooks": {"PreToolUse": [group]}}, "check": script})


def entry(root, file=FILES["claude"], index=0):
    return json.loads((root / file).read_text())["hooks"]["PreToolUse"][index]["hooks"][0]["command"]


def fate(root, command, line=None, **env):
    """What Claude's entry does with a command: it runs, a guard denies it, or it is blocked."""
    payload = json.dumps(shell_call("claude", command))
    options = {"cwd": root, "env": os.environ | env, "capture_output": True, "text": True}
    done = subprocess.run(line or entry(root), shell=True, input=payload, **options)
    if done.returncode == 2 and "inspan install" in done.stderr:
        return "blocked"
    if f"no {command}" in done.stdout + done.stderr:
        return "denied"
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    return "runs"


@pytest.fixture(params=["portable", "claude"])
def dialect(request):
    return request.param


@pytest.fixture
def team(world, dialect):
    """`main` guards against `first`. The branch `other` has a lock that guards against `second`."""
    commit(world.project)
    git(world.project, "branch", "bare")
    world.offer(g=guard("first", dialect))
    commit(world.market)
    world.add("g@m", harness="claude,codex")
    commit(world.project)
    return world


def other_branch(world, dialect, *, approved):
    """Made in a clone, by this user or by a teammate."""
    world.publish(g=guard("second", dialect))
    git(world.project, "switch", "-qc", "other")
    if approved:
        world.run("update", "--trust")
        commit(world.project)
    else:
        git(world.root, "clone", "-q", world.project, "theirs")
        world.become("teammate")
        world.run("update", "--trust", "--force", cwd=world.root / "theirs")
        commit(world.root / "theirs")
        world.become("first")
        git(world.project, "pull", "-q", world.root / "theirs", "other")
    git(world.project, "switch", "-q", "main")
    world.run("install")


def worktree(world, *arguments, at="tree"):
    git(world.project, "worktree", "add", "-q", world.root / at, *arguments)
    return world.root / at


def test_every_entry_is_for_git_and_holds_no_path(world):
    commit(world.project)
    world.offer(g=guard("first"))
    world.add("g@m", harness=EVERY_HARNESS)
    commit(world.project)
    for name in (*FILES.values(), *BRIDGES, ".qwen/settings.json"):
        text = git(world.project, "show", f"HEAD:{name}")
        assert "inspan install" in text and str(world.root) not in text and sys.prefix not in text
    assert entry(world.project, ".claude/settings.local.json") == entry(world.project)
    assert not git(world.project, "ls-files", ".claude/settings.local.json", ".inspan/hooks")


def test_a_clone_and_a_cleaned_checkout_are_blocked_until_install(team):
    git(team.root, "clone", "-q", "project", "clone")
    git(team.project, "clean", "-xfdq")
    for root in (team.project, team.root / "clone"):
        assert fate(root, "ls") == "blocked"
        team.run("install", "--trust", cwd=root)
        assert (fate(root, "ls"), fate(root, "first")) == ("runs", "denied")
        assert not git(root, "status", "--porcelain")


@pytest.mark.parametrize("at", ["tree", "project/.claude/worktrees/it's $one"])
def test_a_worktree_installs_what_is_approved_when_a_hook_first_runs(team, at):
    tree = worktree(team, "--detach", at=at)
    write(tree, {"below/file": "", "click.py": "raise SystemExit(1)"})
    assert (fate(tree / "below", "first", entry(tree)), fate(tree, "ls")) == ("denied", "runs")
    assert git(tree, "status", "--porcelain") == "?? below/\n?? click.py"


@pytest.mark.parametrize("approved", [True, False])
def test_a_branch_with_another_lock_never_runs_unguarded(team, dialect, approved):
    other_branch(team, dialect, approved=approved)
    tree = worktree(team, "other")
    assert fate(tree, "second") == ("denied" if approved else "blocked")
    git(tree, "switch", "-q", "--detach", "main")
    assert (fate(tree, "first"), fate(tree, "second")) == ("denied", "runs")
    git(team.project, "switch", "-q", "other")
    assert fate(team.project, "second") == "blocked"
    assert (team.home / "ran-second").exists() == approved
    git(team.project, "switch", "-q", "main")
    assert fate(team.project, "ls") == "runs"


@pytest.mark.parametrize("shared", [[], ["p@m"], ["h@m"]], ids=["no project file", "no guard", "a guard"])
def test_a_personal_guard_follows_into_a_worktree(world, dialect, shared):
    commit(world.project)
    world.offer(g=guard("first", dialect), p=plain_plugin("p"), h=full_plugin("h"))
    for plugin in shared:
        world.add(plugin, harness="claude")
    commit(world.project)
    world.add("g@m", "--only", "hook", "--local", harness="claude")
    inherited = entry(world.project, ".claude/settings.local.json", -1)
    tree = worktree(world, "--detach")
    assert (fate(tree, "first", inherited), fate(tree, "ls", inherited)) == ("denied", "runs")
    assert not git(tree, "status", "--porcelain") and not (tree / "inspan.local.toml").exists()
    world.run("status", cwd=tree)

    world.run("remove", "g", cwd=tree)
    world.run("install", cwd=tree)
    assert (fate(tree, "first", inherited), fate(world.project, "first", inherited)) == ("runs", "denied")
    world.run("install", "--git-hooks")
    assert (worktree(world, "--detach", at="later") / ".inspan/plugins/g").exists()


def test_a_personal_guard_in_an_ignored_folder_follows_too(world):
    commit(write(world.project, {".gitignore": "mine\n"}))
    world.market = world.project / "mine"
    world.offer(g=guard("first"))
    world.add("g@m", "--local", harness="claude")
    tree, inherited = worktree(world, "--detach"), entry(world.project, ".claude/settings.local.json")
    assert fate(tree, "first", inherited) == "denied"
    world.run("status", cwd=tree)


SECOND = {"type": "command", "command": "! grep -q second || { echo no second >&2; exit 2; }"}
HOOKS = {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [SECOND]}]}}
COMMITS = {
    "a guard's script": ({"tools/plugins/g/scripts/check": guard("second")["scripts/check"]}, True),
    "a plugin's first hook": ({"tools/plugins/v/hooks/hooks.json": HOOKS}, True),
    "a hook in a manifest": ({"tools/plugins/v/.claude-plugin/plugin.json": {"name": "v", **HOOKS}}, True),
    "an imported hook": ({".github/hooks/new.json": {"hooks": {"preToolUse": [SECOND]}}}, True),
    "a skill": ({"tools/plugins/g/skills/x/notes/more.md": "Newer.\n"}, False),
    "a version": ({"tools/plugins/v/.claude-plugin/plugin.json": {"name": "v", "version": "2"}}, False),
    "other settings": ({".gemini/settings.json": {"theme": "dark"}}, False),
}


@pytest.mark.parametrize("change", COMMITS)
def test_a_commit_that_changes_the_repositorys_own_hooks_blocks_until_install(world, change):
    files, blocks = COMMITS[change]
    commit(write(world.project, {"CLAUDE.md": "Ours.\n"}))
    world.market = world.project / "tools"
    world.offer(g=guard("first"), v=vendor("v", {"commands/go.md": "Go."}))
    world.add("g@m", "v@m", harness="claude")
    world.run("import", "--trust")
    commit(world.project)
    git(world.project, "switch", "-qc", "other")
    commit(write(world.project, files))
    git(world.project, "switch", "-q", "main")
    tree = worktree(world, "--detach")
    assert [fate(root, "second") for root in (world.project, tree)] == ["runs"] * 2
    for root in (world.project, tree):
        git(root, "merge", "-q", "other")
        assert fate(root, "second") == ("blocked" if blocks else "runs")
    world.run("install", "--trust")
    assert [fate(root, "ls") for root in (world.project, tree)] == ["runs"] * 2
    assert fate(tree, "second", entry(tree, index=-1)) == ("denied" if blocks else "runs")


def test_an_installed_project_inside_one_that_is_not_blocks(team):
    team.publish(h=full_plugin("h"))
    write(team.project, {"app/inspan.toml": "version = 2\n"})
    team.run("-C", "app", "add", "h@m", "--harness", "claude", "--trust")
    commit(team.project)
    git(team.root, "clone", "-q", "project", "clone")
    outer, inner = team.root / "clone", team.root / "clone/app"
    team.run("install", "--trust", cwd=inner)
    assert fate(inner, "first", entry(outer)) == "blocked"
    team.run("install", "--trust", cwd=outer)
    assert (fate(inner, "ls", entry(outer)), fate(inner, "first", entry(outer))) == ("runs", "denied")


def test_a_module_that_came_with_a_clone_is_not_imported(team):
    planted = f"open({str(team.root / 'ran')!r}, 'w')\nraise ModuleNotFoundError\n"
    write(team.project, {".inspan/msvcrt.py": planted, ".inspan/_winapi.py": planted})
    assert fate(team.project, "first") == "denied" and not (team.root / "ran").exists()


def test_a_broken_dispatcher_blocks(team):
    (team.project / ".inspan/hooks/decide.py").unlink()
    assert fate(team.project, "ls") == "blocked"


def test_a_comment_or_other_line_ends_block_nothing(team):
    for name in ("inspan.toml", "inspan.lock"):
        write(team.project, {name: "\ufeff# Ours\r\n" + team.read(name).replace("\n", "\r\n")})
    assert fate(team.project, "first") == "denied"


def test_a_branch_with_no_project_file_is_not_blocked(team):
    inherited = entry(team.project)
    assert fate(worktree(team, "bare"), "ls", inherited) == "runs"
    git(team.root, "clone", "-q", "project", "clone")
    git(team.root / "clone", "rm", "-q", "inspan.toml", "inspan.lock")
    assert fate(team.root / "clone", "ls") == "runs"
    git(team.project, "switch", "-q", "--detach", "bare")
    assert fate(team.project, "ls", inherited) == "runs"


@pytest.mark.parametrize("command", [["install", "--git-hooks"], ["vendor"]], ids=" ".join)
def test_a_session_is_not_stuck_when_a_switch_takes_the_dispatcher_away(team, command):
    team.run(*command)
    commit(team.project)
    loaded = entry(team.project)
    git(team.project, "switch", "-q", "bare")
    assert not team.has(".inspan/hooks/run") and fate(team.project, "ls", loaded) == "runs"
    git(team.project, "switch", "-q", "main")
    assert fate(team.project, "first", loaded) == "denied"


def test_only_a_checkout_with_no_project_file_lets_a_loaded_entry_pass(team):
    loaded = entry(team.project)
    git(team.project, "init", "-q", "inner")
    assert fate(team.project / "inner", "first", loaded) == "denied"
    assert fate(team.market.parent, "ls", loaded) == "blocked"
    git(team.project, "rm", "-rq", "--cached", ".claude")
    git(team.project, "clean", "-xfdq")
    git(team.root, "init", "-q")
    assert fate(team.project, "ls", loaded) == "blocked"


def test_a_worktree_whose_branch_dropped_the_hooks_is_not_blocked_by_inherited_entries(team):
    team.publish(p=plain_plugin("p"))
    tree = worktree(team, "-b", "plain")
    team.run("add", "p@m", cwd=tree)
    team.run("remove", "g", cwd=tree)
    assert fate(tree, "first", entry(team.project)) == "runs"


def test_the_same_folder_with_another_python_path_and_home_is_guarded(team):
    moved = shutil.copytree(team.project, team.root / "workspace", symlinks=True)
    run = moved / ".inspan/hooks/run"
    run.write_text(re.sub(r"in \S+ python3", "in /no/such/python python3", run.read_text()))
    shutil.rmtree(team.home)
    team.become("container")
    assert (fate(moved, "ls"), fate(moved, "first")) == ("runs", "denied")
    assert not (team.root / "first").exists()


@pytest.mark.parametrize("dialect", ["portable"])
def test_installs_in_several_worktrees_at_once_all_succeed(team):
    trees = [worktree(team, "--detach", at=f"tree{number}") for number in range(5)]
    team.become("second")
    for running in [team.spawn("-C", tree, "install", "--trust") for tree in trees]:
        output = running.communicate()[0]
        assert running.returncode == 0, output
    for tree in trees:
        team.run("status", cwd=tree)
        assert not git(tree, "status", "--porcelain")

    git(team.project, "worktree", "remove", trees[0])
    team.run("install", cwd=worktree(team, "--detach"))
    exclude = team.read(".git/info/exclude")
    assert "tree0" not in exclude and "tree1" in exclude
    team.run("status", cwd=trees[1])


def test_an_earlier_project_moves_its_entries_and_shows_its_settings(world, first_release):
    commit(world.project)
    world.offer(g=guard("first"))
    first_release.run("add", "g@m", "--trust", "--harness", "claude,codex,gemini,opencode", cwd=world.project)
    settings = json.loads(world.read(".gemini/settings.json")) | {"theme": "mine"}
    write(world.project, {".gemini/settings.json": settings})
    assert "Git ignores" not in world.run("status", code=1).text
    world.run("install")
    commit(world.project)
    assert len(json.loads(world.read(".claude/settings.local.json"))["hooks"]["PreToolUse"]) == 1
    git(world.project, "clean", "-xfdq")
    assert "mine" in world.read(".gemini/settings.json") and world.has(BRIDGES[0])
    assert len(json.loads(world.read(FILES["codex"]))["hooks"]["PreToolUse"]) == 1
    assert fate(world.project, "ls") == "blocked"


def test_a_clone_replaces_the_entries_that_an_earlier_release_committed(world, first_release):
    mine = {"hooks": [{"type": "command", "command": "mine"}]}
    commit(write(world.project, {FILES["codex"]: {"hooks": {"PreToolUse": [mine]}}}))
    world.offer(g=guard("first"))
    names = "codex,gemini,opencode,copilot,cursor,antigravity"
    first_release.run("add", "g@m", "--only", "hook", "--trust", "--harness", names, cwd=world.project)
    files = [BRIDGES[0], *(file for harness, file in FILES.items() if harness != "claude")]
    git(world.project, "add", "--force", *files)
    commit(world.project)
    git(world.root, "clone", "-q", "project", "clone")
    for root in (world.project, world.root / "clone"):
        world.run("install", "--trust", cwd=root)
        world.run("status", cwd=root)
    assert [(world.root / "clone" / name).read_text() for name in files] == list(map(world.read, files))
    assert json.loads(world.read(FILES["codex"]))["hooks"]["PreToolUse"][0] == mine


def test_a_clone_takes_over_the_servers_that_an_earlier_release_committed(world, first_release):
    commit(world.project)
    world.offer(g=guard("first"))
    first_release.run("add", "g@m", "--trust", "--harness", "antigravity", cwd=world.project)
    commit(world.project)
    git(world.root, "clone", "-q", "project", "clone")
    for command in (["install", "--trust"], ["status"]):
        world.run(*command, cwd=world.root / "clone")


def test_the_registry_knows_each_harnesss_hook_file():
    harnesses = selected(target(list(HARNESSES)))
    assert {each.hook_file(): each.name for each in harnesses if each.hooks.file} == HOOK_FILES


@pytest.mark.parametrize(("harnesses", "stays"), [("", True), ('harnesses = ["codex"]', False)])
def test_install_is_the_way_out_for_a_harness_that_is_neither_found_nor_listed(team, harnesses, stays):
    write(team.project, {"inspan.toml": re.sub("harnesses = .*", harnesses, team.read("inspan.toml"))})
    commit(team.project)
    git(team.root, "clone", "-q", "project", "clone")
    team.project = team.root / "clone"
    team.run("install", "--trust")
    team.run("status")
    assert team.has(FILES["claude"]) == stays
    assert not stays or (fate(team.project, "ls"), fate(team.project, "first")) == ("runs", "denied")


@pytest.mark.parametrize("dialect", ["portable"])
def test_removing_the_last_plugin_without_receipts_leaves_nothing(team):
    git(team.project, "clean", "-xfdq")
    team.run("remove", "g")
    assert os.listdir(team.project) == [".git"] and "inspan" not in team.read(".git/info/exclude")


@pytest.mark.parametrize("dialect", ["portable"])
def test_the_project_files_maker_takes_out_what_a_teammate_put_in_it(team):
    git(team.root, "clone", "-q", "project", "clone")
    for command in (["install", "--trust"], ["mcp", "add", "docs", "https://example.test"], ["vendor"]):
        team.run(*command, cwd=team.root / "clone")
    commit(team.root / "clone")
    git(team.project, "pull", "-q", team.root / "clone", "main")
    team.run("remove", "--all")
    assert os.listdir(team.project) == [".git"]


def test_entries_that_the_project_ignores_are_reported(world):
    commit(write(world.project, {".gitignore": ".claude/\n"}))
    world.offer(g=guard("first"))
    assert "Git ignores .claude/settings.json" in world.add("g@m").err
    assert "without the guards" in world.run("doctor").text


USERS_HOOK = '#!/bin/sh\necho "$3" >> "$HOME/user-hook"\nexit 0\n'
RUNS_LEGACY = '#!/bin/sh\n# File generated by pre-commit\nexec "$0.legacy" "$@"\n'
HUSKY = '#!/bin/sh\nhook="${0%/_/*}/${0##*/}"\n[ ! -f "$hook" ] || sh -e "$hook" "$@"\n'
SETUPS = {
    "a shell hook": (None, {".git/hooks/post-checkout": USERS_HOOK}),
    "a Python hook": (
        None,
        {
            ".git/hooks/post-checkout": f"#!{sys.executable}\nimport os, sys\n"
            'print(sys.argv[3], file=open(os.path.expanduser("~/user-hook"), "a"))\n'
        },
    ),
    "core.hooksPath": ("../hooks", {"../hooks/post-checkout": USERS_HOOK}),
    "pre-commit": (
        None,
        {".git/hooks/post-checkout": RUNS_LEGACY, ".git/hooks/post-checkout.legacy": USERS_HOOK},
    ),
    "Husky": (
        ".husky/_",
        {
            ".husky/_/h": "",
            ".husky/_/post-checkout": HUSKY,
            ".husky/post-checkout": USERS_HOOK.partition("\n")[2],
        },
    ),
}


@pytest.mark.parametrize("dialect", ["portable"])
@pytest.mark.parametrize("setup", SETUPS)
def test_git_hooks_live_beside_the_users_and_are_undone_cleanly(team, setup):
    path, files = SETUPS[setup]
    write(team.project, files)
    if path:
        git(team.project, "config", "core.hooksPath", path)

    def hooks():
        return [snapshot(team.project / each) for each in (".git/hooks", ".git/inspan", ".husky", "../hooks")]

    before = hooks()
    assert "--git-hooks" in team.run("doctor").text
    team.run("install", "--git-hooks")
    once = hooks()
    team.run("install", "--git-hooks")
    assert hooks() == once and "--git-hooks" not in team.run("doctor").text
    assert (worktree(team, "--detach") / ".claude/skills/x/SKILL.md").exists()
    assert (team.home / "user-hook").read_text() == "1\n"
    team.run("install", "--no-git-hooks")
    assert hooks() == before
    assert not (worktree(team, "--detach", at="later") / ".claude/skills").exists()


@pytest.mark.parametrize("dialect", ["portable"])
@pytest.mark.parametrize("approved", [True, False])
def test_git_hooks_follow_a_switch_and_a_pull_with_only_what_is_approved(team, dialect, approved):
    other_branch(team, dialect, approved=approved)
    team.run("install", "--git-hooks")
    git(team.project, "switch", "-q", "bare")
    assert not team.has(".agents/skills/x")
    git(team.project, "switch", "-q", "main")
    assert team.has(".agents/skills/x") and fate(team.project, "first") == "denied"
    git(team.project, "pull", "-q", ".", "other")
    assert fate(team.project, "second") == ("denied" if approved else "blocked")
    assert not git(team.project, "status", "--porcelain")


@pytest.mark.parametrize("dialect", ["portable"])
def test_doctor_finds_git_hooks_that_a_manager_has_replaced(team):
    team.run("install", "--git-hooks")
    write(team.project, {".git/hooks/post-merge": USERS_HOOK})
    assert "were replaced" in team.run("doctor", code=1).text
    team.run("install")
    assert "were replaced" not in team.run("doctor", code=None).text


def test_the_dispatcher_and_the_guard_use_no_syntax_that_python_3_9_lacks():
    """They run on a machine's own `python3`, which on macOS is that old."""
    package = Path(inspan.__file__).parent
    for file in (*package.glob("dispatcher/*.py"), *package.glob("bundled/**/*.py")):
        nodes = list(ast.walk(ast.parse(text := file.read_text(), feature_version=(3, 9))))
        types = [
            node.args[1]
            for node in nodes
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
        ]
        if "from __future__ import annotations" not in text:
            types += [getattr(node, field, None) for node in nodes for field in ("annotation", "returns")]
        unions = [f"{file.name}:{each.lineno}" for each in types if each and " | " in ast.unparse(each)]
        assert not unions
