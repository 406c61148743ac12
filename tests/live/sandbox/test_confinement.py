"""Each claim of docs/sandbox.md, on real bubblewrap, with dummy files in a scratch home."""

import asyncio
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from inspan import Agent, Approver, Packages, Use, Workspace
from inspan.cli.terminal.questions import Questions
from inspan.cli.terminal.screen import Screen
from inspan.host.shell import Exemptions
from inspan.testing import ScriptedModel, call
from inspan.testing.mock_server import MockCall, MockServer
from tests.host.support import agent_in, play, shell
from tests.host.test_run import Terminal, run
from tests.world import World, snapshot, write

PYTHON = shlex.quote(sys.executable)
RUN_LATER = [
    *(".git/hooks/pre-commit", ".git/config", ".git/commondir", ".git/config.worktree", ".husky/pre-commit"),
    *(".githooks/pre-push", ".pre-commit-config.yaml", ".claude/settings.local.json", ".mcp.json"),
    *(".codex/config.toml", ".gemini/settings.json", ".cursor/hooks.json", ".opencode/plugins/a.js"),
    *("opencode.json", ".github/hooks/a.json", ".vscode/mcp.json", ".agents/hooks.json", ".pi/mcp.json"),
    *(".qwen/settings.json", ".cline/hooks/PreToolUse", ".inspan/config.json", "inspan.toml", "inspan.lock"),
]


@pytest.fixture(params=["/tmp", "/var/tmp"])
def world(request, monkeypatch):
    """In both, since the sandbox replaces the first."""
    with tempfile.TemporaryDirectory(dir=request.param) as folder:
        world = World(Path(folder), monkeypatch)
        write(world.home, {".gitconfig": "[user]\nname = Dummy\nemail = dummy@example.com\n"})
        for name in [name for name in os.environ if name.startswith("GIT_")]:
            monkeypatch.delenv(name)
        git(world.project, "init", "-q")
        git(world.project, "commit", "-q", "--allow-empty", "-m", "first")
        yield world


def git(folder, *args):
    return subprocess.run(["git", *args], cwd=folder, check=True, capture_output=True, text=True).stdout


async def said(folder, *commands, **options):
    calls = [shell(each) if isinstance(each, str) else each for each in commands]
    _, results = await play(folder, calls, packages=Packages(scopes=[]), workspace=Workspace(**options))
    assert not any("bwrap:" in each.text or "no sandbox" in each.text for each in results), results
    return [each.text for each in results]


async def failing(folder, *commands, **options):
    """Those of the commands that fail."""
    texts = await said(folder, *commands, **options)
    return [command for command, text in zip(commands, texts, strict=True) if "[exit code" in text]


def overwrite(path):
    return f"mkdir -p $(dirname {path}); rm -rf {path}; echo changed > {path}"


def listing(folder):
    return sorted(Path(top, name) for top, folders, files in os.walk(folder) for name in folders + files)


def until(condition):
    for _ in range(400):
        if condition():
            return True
        time.sleep(0.05)
    return False


async def test_it_writes_only_in_the_workspace_and_a_temporary_folder(world):
    write(world.home, {"notes": "plain"})
    outside = ["touch ~/x", "touch ../x", "chmod 777 ~/notes", "ln -s ~ l && touch l/x", "ln ~/notes n"]
    inside = [
        "echo a > a",
        "mv a b",
        "cat ~/notes",
        "echo t > ${TMPDIR:?}/only-inside",
        "cat /tmp/only-inside",
    ]
    assert await failing(world.project, *outside, *inside) == outside
    assert world.read("b") == "a\n"
    assert not os.path.exists("/tmp/only-inside")
    assert await failing(world.project, "touch ~/x", writable=["~"]) == []
    assert (world.home / "x").exists()


async def test_credential_stores_are_hidden_unless_named(world, monkeypatch):
    stores = [".ssh/id_ed25519", ".aws/credentials", ".netrc", ".config/gh/hosts.yml", ".inspan/auth.json"]
    stores += [
        ".claude/.credentials.json",
        ".codex/auth.json",
        ".npmrc",
        "dotfiles/kube/config",
        "moved.json",
    ]
    write(world.home, dict.fromkeys(stores, "dummy-secret") | {".inspan/trees/a/script": "skill"})
    write(world.project, dict.fromkeys([".inspan/runtime/auth.json", ".env"], "dummy-secret"))
    (world.home / ".kube").symlink_to("dotfiles/kube")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(world.home / "moved.json"))
    [everything] = await said(
        world.project, "grep -r dummy-secret ~ .; cat ~/.inspan/trees/a/*", hidden=[".env"]
    )
    assert "dummy-secret" not in everything
    assert "skill" in everything
    assert await said(world.project, "cat ~/.aws/*", readable=["~/.aws"]) == ["dummy-secret"]


async def test_a_home_as_the_workspace_keeps_its_stores_and_start_up_files(world):
    write(world.home, {".ssh/id": "dummy-secret", ".bashrc": ""})
    refused = ["cat .ssh/id", "mv .ssh open", "echo x >> .bashrc", "echo x >> .gitconfig", "echo x > .zshrc"]
    assert await failing(world.home, *refused, "touch plain") == refused


async def test_the_environment_is_a_short_list(world, monkeypatch):
    for name in ("DATABASE_URL", "GITHUB_PAT", "WANTED"):
        monkeypatch.setenv(name, f"dummy-{name}")
    [text] = await said(world.project, "env", pass_env=["WANTED"], max_output=10**6)
    assert "dummy-WANTED" in text
    assert "dummy-DATABASE_URL" not in text
    assert "dummy-GITHUB_PAT" not in text


async def test_there_is_no_network_and_no_outside_socket_unless_asked_for(world):
    path = str(world.home / "agent.sock")
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.create_server(path, family=socket.AF_UNIX):
        over_tcp = f'{PYTHON} -c "import socket; socket.create_connection({tcp.getsockname()})"'
        over_file = f"{PYTHON} -c \"import socket; socket.socket(socket.AF_UNIX).connect('{path}')\""
        own = f"{PYTHON} -c \"import socket as s; a = s.create_server(('127.0.0.1', 0)); "
        own += 's.create_connection(a.getsockname())"'
        assert await failing(world.project, over_tcp, over_file, own) == [over_tcp, over_file]
        assert await failing(world.project, over_tcp, over_file, network=True) == [over_file]
        assert await failing(world.project, over_tcp, over_file, readable=[path]) == [over_tcp]
    assert await said(world.project, "ls -A /run") == ["[no output]"]


@pytest.mark.parametrize("present", [False, True])
async def test_what_runs_later_cannot_be_made_or_changed_and_nothing_is_left(world, present):
    if present:
        write(world.project, {path: "" for path in RUN_LATER if path != ".git/commondir"})
    before = snapshot(world.project), listing(world.project), world.read(".git/config")
    commands = [*map(overwrite, RUN_LATER), "git config core.fsmonitor x"]
    commands += [f"mv {folder} moved" for folder in (".git", ".github", ".claude")]
    assert await failing(world.project, *commands) == commands
    assert (snapshot(world.project), listing(world.project), world.read(".git/config")) == before


async def test_what_runs_later_cannot_be_made_or_changed_in_a_subfolder(world):
    write(world.project, {"a/b/c/d/e/.claude/settings.json": "{}"})
    planted = [
        "app/.claude/settings.json",
        "app/a/b/c/d/.mcp.json",
        "lefthook.yml",
        "one/.git/hooks/pre-push",
    ]
    monitor = "config core.fsmonitor 'touch ~/ran'"
    refused = [
        "echo changed > a/b/c/d/e/.claude/settings.json",
        *(f"git init -q one; {overwrite(path)}" for path in planted),
        f"git clone -q . .two && git -C .two {monitor} && git add .two",
        f"git clone -q --separate-git-dir store . three && git -C three {monitor} && git add three",
    ]
    assert await failing(world.project, *refused) == refused
    assert not [path for path in planted if world.has(path)]
    git(world.project, "status")
    assert not (world.home / "ran").exists()
    assert [each.read_text() for each in world.project.glob("lefthook.yml.refused-*")] == ["changed\n"]


async def test_a_new_repository_or_worktree_stays_and_a_timeout_leaves_nothing_that_runs(world):
    plain = "git init -q new", "git clone -q . copy", "git worktree add -q linked", "git -C linked status"
    assert await failing(world.project, *plain) == []
    await said(world.project, overwrite("app/.mcp.json") + "; sleep 60", timeout=1)
    assert not world.has("app/.mcp.json")


ANYWHERE = [".cache/kit/.mcp.json", ".github/kit/.mcp.json", "many/z/a/b/c/d/.claude/settings.json"]
IN_PACKAGES = ["node_modules/kit/.claude/settings.json", ".venv/lib/site-packages/kit/.mcp.json"]


async def test_what_runs_later_is_caught_in_any_folder_of_a_project_of_any_size(world, caplog):
    for number in range(5100):
        (world.project / f"many/{number}").mkdir(parents=True)
    refused = [*map(overwrite, ANYWHERE)]
    assert await failing(world.project, *refused, *map(overwrite, IN_PACKAGES)) == refused
    assert not [path for path in ANYWHERE + IN_PACKAGES if world.has(path)]
    assert caplog.text.count("was renamed to") == len(ANYWHERE + IN_PACKAGES)


async def test_what_was_there_before_a_command_is_not_touched(world):
    write(world.project, dict.fromkeys(ANYWHERE + IN_PACKAGES, "mine"))
    refused = [*map(overwrite, ANYWHERE)]
    assert await failing(world.project, *refused, "touch node_modules/kit/index.js") == refused
    assert [world.read(path) for path in ANYWHERE + IN_PACKAGES] == ["mine"] * 5


async def test_a_package_can_be_deleted_but_what_runs_later_cannot_be_changed_or_taken_from_it(world):
    write(world.project, {f"node_modules/{name}/.claude/settings.json": "{}" for name in "abc"})
    changed, moved, deleted = await said(
        world.project,
        "echo changed > node_modules/a/.claude/settings.json",
        "mv node_modules/b app",
        "ls node_modules/c/.claude && rm -r node_modules",
    )
    assert "node_modules/a/.claude is protected" in changed
    assert "app/.claude is protected" in moved
    assert deleted == "settings.json\n"
    assert not world.has("app/.claude")


async def test_a_remembered_folder_is_read_again_although_its_time_was_set_back(world, monkeypatch):
    monkeypatch.setattr("inspan.sandbox.finder._SETTLED_NS", 0)
    write(world.project, {"app/a": ""})
    planting = "touch -r app time && echo x > app/.mcp.json && touch -r time app"
    assert await failing(world.project, "sleep 0.05", planting) == [planting]
    assert not world.has("app/.mcp.json")


@pytest.mark.parametrize(
    "obstacle",
    [
        "chmod 111 app",
        "chmod 500 app",
        "git init -q a && mkdir -p a/.git/modules/x && chmod 0 a/.git/modules/x",
        "mkdir a && printf 'gitdir: \\0' > a/.git",
    ],
)
async def test_what_cannot_be_read_does_not_end_the_search(world, obstacle):
    command = f"{overwrite('app/.mcp.json')}; {obstacle}"
    assert await failing(world.project, command) == [command]
    assert not world.has("app/.mcp.json")


def test_a_killed_agent_leaves_nothing_that_runs(world):
    write(world.project, {"shared/settings.json": "{}", "node_modules/old/.mcp.json": "mine"})
    (world.project / ".claude").symlink_to("shared")
    planted = ["app/.mcp.json", *ANYWHERE, *IN_PACKAGES]
    steps = ["rm .claude", *map(overwrite, [".claude/settings.json", *planted]), "git init -q new"]
    command = "; ".join([*steps, "touch started", "sleep 600"])
    with MockServer([MockCall("shell", {"command": command})]) as server:
        child = world.spawn("run", "go", "--yes", "-m", "local:m", "--url", server.url)
        assert until(lambda: world.has("started"))
        child.kill()
        child.wait()
    assert until(lambda: not world.has(".husky"))  # The placeholders go last.
    assert not [path for path in planted if world.has(path)]
    assert world.read(".claude/settings.json") == "{}"
    assert world.read("node_modules/old/.mcp.json") == "mine"
    assert world.has("new/.git/config")


async def test_a_protected_path_can_be_opened_by_name(world):
    commands = overwrite(".husky/pre-commit"), overwrite(".mcp.json")
    assert await failing(world.project, *commands, writable=[".husky"]) == [commands[1]]
    await said(
        world.project, overwrite("node_modules/kit/.mcp.json"), writable=["node_modules/kit/.mcp.json"]
    )
    assert world.has("node_modules/kit/.mcp.json")


async def test_git_works_as_the_user_and_sees_no_placeholder(world):
    git(world.project, "config", "commit.gpgsign", "true")
    status, *rest = await said(
        world.project,
        "git status --porcelain",
        "mkdir -p .github/workflows && touch a && mv a .github/workflows && git add -A && git commit -qm two",
        "touch b && git stash -qu && git stash pop >/dev/null && git clean -fdq && git gc -q",
    )
    assert [status, *rest] == ["[no output]"] * 3
    assert git(world.project, "show", "--name-only", "--format=%an").split() == [
        "Dummy",
        ".github/workflows/a",
    ]
    assert sorted(os.listdir(world.project)) == [".git", ".github"]
    assert (world.project / ".github").stat().st_mode & 0o7777 == 0o755


async def test_hooks_and_settings_that_git_is_told_of_are_protected(world):
    git(world.project, "config", "core.hooksPath", "tools/hooks")
    git(world.project, "config", "include.path", "../shared.gitconfig")
    write(world.project, {"tools/other": "", "lefthook.yml": ""})
    refused = [
        *map(overwrite, ("tools/hooks/pre-commit", "shared.gitconfig", "lefthook-local.yml")),
        "mv tools t",
    ]
    assert (
        await failing(world.project, *refused, "git add -A ':!shared.gitconfig'", "git mv tools/other .")
        == refused
    )
    assert "protected" in (await said(world.project, call("write", path="tools/hooks/a", content="")))[0]
    assert sorted(os.listdir(world.project)) == [".git", "lefthook.yml", "other", "tools"]


async def test_links_are_followed_and_put_back(world):
    write(world.project, {"shared/settings.json": "{}", "scripts/check": "ok", "app/.mcp.json": "{}"})
    (world.project / ".claude").symlink_to("shared")
    (world.project / ".git/hooks").mkdir(exist_ok=True)
    (world.project / ".git/hooks/pre-push").symlink_to("../../scripts/check")
    refused = [*map(overwrite, ("shared/settings.json", "scripts/check", "app/.mcp.json")), "mv scripts s"]
    refused += ["rm .claude; " + overwrite(".claude/settings.json"), "rm .claude"]
    assert await failing(world.project, *refused) == refused
    assert world.read(".claude/settings.json") == "{}"
    assert (world.project / ".claude").is_symlink()


async def test_a_worktree_a_subfolder_and_a_submodule_commit_and_keep_their_hooks(world):
    linked, library = world.root / "linked", world.root / "library"
    git(world.project, "worktree", "add", "-q", str(linked))
    git(world.root, "clone", "-q", str(world.project), str(library))
    git(
        world.project,
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        "-q",
        str(library),
        "a/b/c/d/sub",
    )
    commit = "touch $RANDOM && git add . && git commit -qm more"
    refused = [
        overwrite("$(git rev-parse --git-path hooks)/pre-commit"),
        "git config a.b c",
        overwrite(".git"),
    ]
    for folder in (linked, world.project / "a/b/c/d/sub", world.project / "a"):
        assert await failing(folder, *refused, commit) == refused
    nested = [f"cd a/b/c/d/sub && {{ {each}; }}" for each in (*refused, commit)]
    assert await failing(world.project, *nested) == nested[:-1]
    assert not (world.project / ".git/commondir").exists()


async def test_a_git_file_cannot_open_another_repository(world):
    stranger = write(world.root / "stranger", {".git": f"gitdir: {world.project}/.git\n"})
    assert await failing(stranger, "git branch planted")


async def test_compilers_and_test_runners_work(world):
    write(
        world.project, {"a.c": "int main(void) { return 0; }", "test_a.py": "def test_a(tmp_path): assert 1"}
    )
    pool = f"{PYTHON} -c 'import multiprocessing as m; m.Pool(1).map(abs, [1])'"
    cache = "mkdir -p $XDG_CACHE_HOME/x $npm_config_cache"
    assert await failing(world.project, "cc a.c && ./a.out", f"{PYTHON} -m pytest -q", pool, cache) == []


async def test_one_command_ending_does_not_unprotect_another(world):
    waits = "touch started; until [ -e go ]; do sleep 0.02; done; " + overwrite(".mcp.json")
    slow = asyncio.create_task(failing(world.project, waits))
    assert await asyncio.to_thread(until, lambda: world.has("started"))
    await play(world.project, shell("true"), workspace=Workspace())
    assert git(world.project, "status", "--porcelain") == "?? started\n"
    write(world.project, {"go": ""})
    assert await slow == [waits]
    assert sorted(os.listdir(world.project)) == [".git", "go", "started"]


@pytest.mark.parametrize("how", ["exit", "timeout", "cancel", "kill"])
async def test_no_process_and_no_placeholder_outlives_a_command(world, how):
    daemon = "setsid flock held sh -c 'touch started; while :; do mkdir .husky; done' >/dev/null 2>&1 &"
    command = f"{daemon} until [ -e started ]; do sleep 0.01; done; [ {how} = exit ] || sleep 600"
    before = listing(world.project)
    if how == "kill":
        with MockServer([MockCall("shell", {"command": command})]) as server:
            child = world.spawn("run", "go", "--yes", "-m", "local:m", "--url", server.url)
            assert until(lambda: world.has("started"))
            child.kill()
            child.wait()
    elif how == "cancel":
        async with agent_in(world.project, ScriptedModel(shell(command)), workspace=Workspace()) as agent:
            turn = asyncio.create_task(agent.turn("go"))
            assert await asyncio.to_thread(until, lambda: world.has("started"))
            turn.cancel()
            await asyncio.wait([turn])
    else:
        await said(world.project, command, timeout=2)
    assert subprocess.run(["flock", "-w", "20", world.project / "held", "true"]).returncode == 0
    for name in ("held", "started"):
        (world.project / name).unlink()
    assert until(lambda: listing(world.project) == before)


@pytest.mark.parametrize("flags", [[], ["--no-sandbox"]])
def test_yes_confines_unless_told_otherwise(world, flags):
    with MockServer([MockCall("shell", {"command": "touch a ~/x"}), "done"]) as server:
        run(world, server, "go", "--yes", *flags)
    assert world.has("a")
    assert (world.home / "x").exists() == bool(flags)


@pytest.mark.parametrize("flags", [[], ["--network"]])
def test_run_reaches_the_network_only_when_told_to(world, flags):
    with socket.create_server(("127.0.0.1", 0)) as tcp:
        connect = f'{PYTHON} -c "import socket; socket.create_connection({tcp.getsockname()})" && touch a ~/x'
        with MockServer([MockCall("shell", {"command": connect}), "done"]) as server:
            run(world, server, "go", "--yes", *flags)
    assert world.has("a") == bool(flags)
    assert not (world.home / "x").exists()


@pytest.mark.parametrize("exempt", [True, False])
async def test_a_question_says_where_the_command_will_run(world, monkeypatch, exempt):
    questions, shown = Questions(Screen()), []

    async def answer(choices, question):
        shown.append(choices)
        return "y"

    monkeypatch.setattr(questions, "_read", answer)
    services = [
        Use[Approver](questions.approve),
        *([Use[Exemptions](questions.exemptions)] if exempt else []),
    ]
    model = ScriptedModel(shell("touch ~/x"), "done")
    async with Agent.define(
        [model.plugin, Workspace(ask=True)], services=services, workspace=world.project
    ) as agent:
        await agent.turn("go")
    assert (world.home / "x").exists() == exempt
    assert ("once, with your own rights" if exempt else "once, in the sandbox") in shown[0]


def test_a_single_yes_is_not_confined_and_always_is(world):
    calls = [
        MockCall("shell", {"command": f"touch {name} {world.home / name}"})
        for name in ("once", "always", "later")
    ]
    with MockServer([*calls, "done"]) as server:
        terminal = Terminal(world, "run", "go", "-m", "local:m", "--url", server.url)
        try:
            terminal.expect("Allow?", "y\r")
            terminal.expect("touch always")
            terminal.expect("Allow?", "a\r")
            terminal.expect("tokens in")
            assert terminal.child.wait(30) == 0
        finally:
            terminal.child.kill()
            os.close(terminal.fd)
    names = "once", "always", "later"
    assert all(map(world.has, names))
    assert [name for name in names if (world.home / name).exists()] == ["once"]
