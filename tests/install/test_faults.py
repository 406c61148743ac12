"""Stop a command at every write in turn, and play random histories. No byte of the user's is ever lost."""

import errno
import itertools
import os
import random
import re
import shutil

import pytest

from inspan.install.project.scope import Scope
from inspan.install.settled import settled_plugins
from tests.lacking import needs_fork
from tests.world import commit, document, full_plugin, plain_plugin, snapshot, write

WRITES = ("write", "replace", "unlink", "rmdir", "mkdir", "symlink", "fsync")
USERS_FILES = {"AGENTS.md": "Ours", ".mcp.json": '{"mcpServers": {"mine": {"command": "x"}}}\n'}
ADD = ("add", "flow@m", "--harness", "claude", "--trust")
HARNESSES = ("--harness", "claude,codex,opencode", "--trust")
OWN_HOOK = {"matcher": "Bash", "hooks": [{"type": "command", "command": "true"}]}
OWN_FILES = {
    ".claude/skills/ours/SKILL.md": document("ours"),
    ".codex/agents/scout.toml": 'name = "scout"\ndeveloper_instructions = "Look."\n',
    ".claude/settings.json": {"hooks": {"PreToolUse": [OWN_HOOK]}},
}


def run_until(world, args, step, fault):
    """Run a command in a child that meets `fault` at its nth write. Returns whether it got that far."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] != 0
    counter, met = itertools.count(), []

    def failing(real):
        def call(*args, **options):
            if next(counter) == step:
                if fault == "kill":
                    os.kill(os.getpid(), 9)
                met.append(step)
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*args, **options)

        return call

    try:
        for name in WRITES:
            setattr(os, name, failing(getattr(os, name)))
        world.run(*args, code=None)
    finally:
        os._exit(len(met))


def visible(world):
    return {name: value for name, value in snapshot(world.project).items() if not name.startswith(".inspan")}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("fault", ["kill", "full disk"])
@pytest.mark.parametrize(
    "command", [ADD, ("update", "--trust"), ("remove", "flow")], ids=lambda args: args[0]
)
@needs_fork
def test_a_command_stopped_at_any_write_loses_nothing_and_leaves_no_orphan(world, command, fault):
    files = full_plugin("flow")
    del files["hooks.json"], files["skills/secret/SKILL.md"]
    world.offer(flow=files)
    write(world.project, {**USERS_FILES, ".git/info/exclude": "# mine\n"})
    untouched = snapshot(world.project)
    if command != ADD:
        world.run(*ADD)
        shutil.rmtree(world.market / "plugins/flow/skills/x/notes")
        world.publish(
            flow={"AGENTS.md": "Newer.", "skills/x/SKILL.md": document("x"), "agents/new.md": document("new")}
        )
    stop_at_every_write(world, command, fault, untouched)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("stage", ["import", "edit", "undo"])
@needs_fork
def test_an_import_killed_at_any_write_keeps_its_sources(world, stage):
    """With hooks of its own and of a plugin's, for several harnesses."""
    world.offer(flow={name: file for name, file in full_plugin("flow").items() if "skills/" not in name})
    write(world.project, {**USERS_FILES, **OWN_FILES, ".git/info/exclude": "# mine\n"})
    edits = {".claude/skills/ours/SKILL.md": document("ours", "Newer."), "CLAUDE.md": "Newer."}
    command, untouched = ("import", *HARNESSES), snapshot(world.project)
    if stage == "edit":
        untouched = snapshot(write(shutil.copytree(world.project, world.root / "edited"), edits))
        world.run("add", "flow@m", *HARNESSES)
    if stage != "import":
        world.run(*command)
        command = ("import", "--undo") if stage == "undo" else ("install", "--trust")
    if stage == "edit":
        write(world.project, edits)
    stop_at_every_write(world, command, "kill", untouched)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("stage", ["vendor", "update", "undo"])
@needs_fork
def test_vendoring_killed_at_any_write_loses_nothing(world, stage):
    """With hooks, for several harnesses."""
    world.offer(flow={name: file for name, file in full_plugin("flow").items() if "secret" not in name})
    write(world.project, {**USERS_FILES, ".git/info/exclude": "# mine\n"})
    untouched = snapshot(world.project)
    world.run("add", "flow@m", *HARNESSES)
    if stage != "vendor":
        world.run("vendor")
    if stage == "update":
        world.publish(flow={"scripts/check": "#!/bin/sh\nexit 3\n", "agents/new.md": document("new")})
    command = {"vendor": ("vendor",), "update": ("update",), "undo": ("vendor", "--undo")}[stage]
    stop_at_every_write(world, (*command, "--trust"), "kill", untouched)


def stop_at_every_write(world, command, fault, untouched):
    start = world.root / "start"
    shutil.copytree(world.project, start, symlinks=True)
    before = visible(world)
    world.run(*command)
    after = visible(world)

    for step in itertools.count():
        shutil.rmtree(world.project)
        shutil.copytree(start, world.project, symlinks=True)
        if not run_until(world, command, step, fault):
            break
        for name, value in visible(world).items():
            assert value in (before.get(name, ...), after.get(name, ...)), f"{name} is half written at {step}"
        if step % 2 == (fault == "kill"):
            world.run(*command, code=None)
            assert visible(world) == after, f"not finished after step {step}"
        else:
            world.run("install", "--trust", code=None)
            assert visible(world) in (before, after), f"neither finished nor undone after step {step}"
        world.run("status")
        world.run("remove", "--all")
        assert snapshot(world.project) == untouched, f"an orphan after step {step}"
    assert step > 20


def test_a_project_on_another_file_system_than_the_staging_folder(world, monkeypatch):
    world.offer(flow=full_plugin("flow"))
    write(world.project, USERS_FILES)
    before, replace = snapshot(world.project), os.replace

    def across(source, target):
        if ("/.inspan/" in str(source)) != ("/.inspan/" in str(target)):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        replace(source, target)

    monkeypatch.setattr(os, "replace", across)
    world.run(*ADD)
    world.run("status")
    world.run("remove", "flow")
    assert snapshot(world.project) == before


@pytest.mark.parametrize("seed", range(8))
def test_random_histories_lose_nothing(world, seed):
    chance = random.Random(seed)
    names = ["a", "b", "c"]
    world.offer(a=full_plugin("a"), b=full_plugin("b"), c=plain_plugin("c"))
    write(world.project, USERS_FILES | OWN_FILES)
    commit(world.project)
    marks = []

    def delivered():
        files = snapshot(world.project).items()
        return sorted(
            name
            for name, value in files
            if type(value) is tuple and name.endswith(".md") and "backups" not in name
        )

    def edit(mark):
        path = world.project / chance.choice(delivered())
        lines = path.read_text().split("\n")
        lines.insert(chance.randrange(len(lines) + 1), mark)
        path.write_text("\n".join(lines))

    def add_file(mark):
        folder = os.path.dirname(chance.choice(delivered())) or f".agents/skills/{chance.choice(names)}-x"
        if not (path := world.project / folder / chance.choice(["SKILL.md", "mine.md"])).exists():
            write(path.parent, {path.name: mark})
        else:
            edit(mark)

    def add_key(mark):
        text = world.read(".mcp.json")
        at = chance.choice([found.start() for found in re.finditer(r'\{(?=\s*"[\w-]+":)', text)])
        write(world.project, {".mcp.json": f'{text[: at + 1]}"{mark}": {{}},{text[at + 1 :]}'})

    for turn in range(40):
        if settled_plugins(Scope(world.project, world.home / ".inspan")):
            world.run("status")
        name, force = chance.choice(names), ["--force"] * (chance.random() < 0.15)
        now = snapshot(world.project)
        sources = {path: now[path] for path in OWN_FILES if not path.endswith(".json")}
        match chance.choice(["add", "add", "update", "remove", "import", "undo", "vendor", "user", "user"]):
            case "vendor":
                way = chance.choice([HARNESSES, HARNESSES, ("--undo", "--trust")])
                ran = world.run("vendor", *way, *force, code=None)
            case "import":
                ran = world.run("import", *HARNESSES, *force, code=None)
            case "undo":
                ran = world.run("import", "--undo", *force, code=None)
            case "add":
                ran = world.add(
                    f"{name}@m", *force, harness=chance.choice(["claude", "claude,codex,opencode"]), code=None
                )
            case "update":
                newer = {
                    "skills/x/SKILL.md": document("x", str(turn)),
                    f"skills/x/{turn}.md": "",
                    "AGENTS.md": str(turn),
                }
                world.publish(**{name: newer})
                ran = world.run("update", "--trust", *force, code=None)
            case "remove":
                ran = world.run("remove", name, *force, code=None)
            case "user":
                marks.append(f"mark-{turn}-end")
                chance.choice([edit, add_file, add_key])(marks[-1])
                continue
        assert ran.code == 0 or any(
            why in ran.err for why in ("not installed", "no inspan.toml", "--force", "nothing was imported")
        ), ran.err
        assert sources.items() <= snapshot(world.project).items(), f"a source changed at turn {turn}"
        kept = b"".join(value[0] for value in snapshot(world.project).values() if type(value) is tuple)
        assert not [mark for mark in [*marks, "Ours", '"mine"', '"true"'] if mark.encode() not in kept], (
            f"lost at turn {turn}"
        )
