"""A lock, and all else that one system commits, holds on another."""

import shutil

import pytest
from msgspec.structs import replace

from inspan.harnesses.registry import survey
from tests.world import EVERY_HARNESS, commit, full_plugin, git, plain_plugin, write

FILES = {
    **plain_plugin("kit"),
    "run": b"\x7fELF\0\r\n",
    "library.py": "#!/usr/bin/env python3\n",
    "kept.txt": "one\r\ntwo\r\n",
}


@pytest.fixture
def market(world):
    """Its modes are the opposite of what the first lines suggest."""
    world.publish(kit=FILES)
    (world.market / "plugins/kit/run").chmod(0o755)
    (world.market / "plugins/kit/library.py").chmod(0o644)
    commit(world.market)
    return world.market


@pytest.mark.parametrize("fetched", [False, True])
@pytest.mark.parametrize("has_modes", [False, True])
def test_neither_modes_nor_converted_line_ends_change_a_digest(
    world, market, monkeypatch, fetched, has_modes
):
    world.run("market", "add", source := market.as_uri() if fetched else market)
    world.add("kit@m")
    locked = world.read("inspan.lock")

    shutil.rmtree(market / "plugins")
    git(market, "-c", "core.autocrlf=true", "checkout", ".")
    assert b"\r\n" in (market / "plugins/kit/plugin.json").read_bytes()
    monkeypatch.setattr("inspan.packages.scan.HAS_MODES", has_modes)
    world.become("second")
    world.run("market", "add", source)
    world.run("install", "--frozen", "--trust")
    world.run("update", "--trust")
    assert world.read("inspan.lock") == locked


def test_the_bundled_plugins_have_one_digest_with_and_without_modes(world, monkeypatch):
    """An installed package has no Git to tell its modes, so each first line must suggest the right one."""
    world.add("*@inspan")
    monkeypatch.setattr("inspan.packages.scan.HAS_MODES", False)
    world.become("second")
    world.run("install", "--frozen", "--trust")


def test_an_edit_in_a_converted_file_still_counts(world, market):
    world.run("market", "add", market)
    world.add("kit@m")
    write(market, {"plugins/kit/library.py": "edited\r\n"})
    world.become("second")
    world.run("market", "add", market)
    assert "does not match its digest" in world.run("install", "--frozen", "--trust", code=1).err


SERVED = full_plugin("kit") | {
    "mcp.json": {"mcpServers": {"db": {"command": "python", "args": ["${PLUGIN_ROOT}/db.py"]}}},
    "skills/x/go.js": "go()\n",
}
AS_ON_WINDOWS = ("-c", "core.autocrlf=true", "-c", "core.symlinks=false", "-c", "core.filemode=false")


@pytest.fixture
def move_to(world, monkeypatch):
    def move(*, windows):
        facts = {"windows": windows, "links": False} if windows else {"windows": False}
        monkeypatch.setattr(
            "inspan.install.checkout.survey", lambda *args, **kw: replace(survey(*args, **kw), **facts)
        )

    move(windows=False)
    world.offer(kit=SERVED)
    commit(world.project)
    world.add("kit@m", harness=EVERY_HARNESS)
    return move


def clone(world, name, *options):
    commit(world.project)
    git(world.root, "clone", "-q", *options, world.project, name)
    world.project = world.root / name
    world.become(f"owner-of-{name}")
    world.run("market", "add", world.market)


def changed(world):
    return git(world.project, "status", "--porcelain")


@pytest.mark.parametrize("vendored", [False, True])
def test_a_checkout_with_crlf_and_no_links_is_in_step_and_can_be_updated(world, move_to, vendored):
    if vendored:
        world.run("vendor")
    clone(world, "converted", *AS_ON_WINDOWS)
    assert "warning" not in world.run("install", "--frozen", "--trust").err
    assert not changed(world)
    world.run("status")
    assert "Of kit." in world.read(".claude/skills/x/SKILL.md")

    write(world.market, {"plugins/kit/skills/x/notes/more.md": "Newer.\n"})
    assert "warning" not in world.run("update", "--trust").err
    assert world.read(".claude/skills/x/notes/more.md") == "Newer.\n"
    assert "warning" not in world.run("remove", "--all").err
    assert not world.has(".agents") and not world.has(".opencode")


def test_an_edit_in_a_converted_vendored_file_is_kept(world, move_to):
    world.run("vendor")
    clone(world, "converted", *AS_ON_WINDOWS)
    world.run("install", "--trust")
    write(world.project, {".agents/skills/x/notes/more.md": "Mine.\r\n"})
    assert "has your edits" in world.run("status", code=1).text
    world.run("remove", "--all")
    assert world.read(".agents/skills/x/notes/more.md") == "Mine.\n"


@pytest.mark.parametrize("vendored", [False, True])
def test_servers_take_the_form_for_windows_once_and_then_keep_it_everywhere(world, move_to, vendored):
    if vendored:
        world.run("vendor")
    first, locked = world.project, world.read("inspan.lock")
    clone(world, "on-windows", *AS_ON_WINDOWS)
    move_to(windows=True)
    for _ in range(2):  # The second time, Git has taken back what the receipts describe.
        git(world.project, "checkout", ".")
        said = world.run("install", "--frozen", "--trust").err
        assert "windows = true" in said and said.count("warning") == 1
        assert '"git"' in world.read(".mcp.json") and world.read("inspan.lock") == locked
    commit(world.project)

    move_to(windows=False)
    git(first, "pull", "-q", world.project)
    world.project = first
    world.become("first")
    assert "warning" not in world.run("install", "--frozen").err
    assert not changed(world)
    clone(world, "fresh")
    assert "warning" not in world.run("install", "--frozen", "--trust").err
    assert not changed(world)


def test_windows_leaves_the_project_file_alone_for_a_personal_server(world, move_to):
    world.run("remove", "--all")
    move_to(windows=True)
    world.add("guard@inspan")
    world.add("kit@m", "--local")
    assert "windows" not in world.read("inspan.toml")
