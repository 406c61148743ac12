"""A team with both systems. These run under Wine, and reach Linux's inspan and Git through the relay."""

import os
import subprocess

import pytest

from tests.host.test_examples import example
from tests.install.test_other_systems import AS_ON_WINDOWS, FILES, SERVED
from tests.live.windows import relay
from tests.world import EVERY_HARNESS, commit, git, plain_plugin, write

REMOTE = "https://git.example.test/market.git"
"""Git's configuration leads this to a folder."""


@pytest.fixture(autouse=True)
def _relayed(tmp_path_factory, monkeypatch):
    relay.pack(folder := tmp_path_factory.mktemp("programs"))
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def become(world, user, project):
    world.become(user)
    world.project = project
    project.mkdir(parents=True, exist_ok=True)
    market = world.market.as_posix().removeprefix("Z:")
    write(world.home, {".gitconfig": f'[url "{market}"]\ninsteadOf = {REMOTE}\n'})


def on_linux(world, *arguments):
    ran = subprocess.run(["linux-inspan", *arguments], cwd=world.project, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stderr


def on_windows(world, *arguments):
    return world.run(*arguments).err


def publish(world, files, executables):
    """Commits a marketplace, and checks it out with exactly these files executable."""
    world.publish(kit=files)
    commit(world.market)
    git(world.market, "update-index", "--chmod=+x", *(f"plugins/kit/{name}" for name in executables))
    git(world.market, "commit", "-qm", "modes")
    git(world.market, "checkout", ".")


def committed(project):
    """Each file's name and bytes, as Git stores them."""
    git(project, "add", "-A")
    return git(project, "ls-files", "--format=%(path) %(objectname)").splitlines()


@pytest.mark.parametrize("source", ["../market", REMOTE])
def test_the_same_plugin_gives_the_same_lock(world, source):
    publish(world, FILES, ["run"])
    locks = []
    for system, run, options in (("linux", on_linux, ()), ("windows", on_windows, AS_ON_WINDOWS)):
        become(world, f"{system}-user", world.root / system / "project")
        git(world.root, "clone", "-q", *options, world.market, f"{system}/market")
        run(world, "market", "add", source)
        run(world, "add", "kit@m", "guard@inspan", "--harness", "claude", "--trust")
        locks.append((world.project / "inspan.lock").read_bytes())
    assert b"\r\n" in (world.root / "windows/market/plugins/kit/plugin.json").read_bytes()
    assert locks[0] == locks[1]

    # The executable bits are in it.
    git(world.market, "update-index", "--chmod=-x", "plugins/kit/run")
    git(world.market, "commit", "-qm", "modes")
    git(world.root / "windows/market", "pull", "-q")
    world.run("update", "--trust")
    assert (world.project / "inspan.lock").read_bytes() != locks[0]


@pytest.mark.parametrize("vendored", [False, True])
def test_both_systems_commit_the_same_files(world, vendored):
    publish(world, SERVED, ["scripts/check"])
    become(world, "first", first := world.project)
    commit(first)
    on_linux(world, "market", "add", REMOTE)
    on_linux(world, "add", "kit@m", "guard@inspan", "--harness", EVERY_HARNESS, "--trust")
    if vendored:
        on_linux(world, "vendor")
    commit(first)
    from_linux = committed(first)

    git(world.root, "clone", "-q", *AS_ON_WINDOWS, first, "second-project")
    become(world, "second", second := world.root / "second-project")
    said = on_windows(world, "install", "--frozen", "--trust")
    assert "windows = true" in said and said.count("warning") == 1, said
    for name in (row.split()[0] for row in {*committed(second)} ^ {*from_linux}):
        assert name in ("inspan.toml", ".inspan/installed") or "alias.serve" in world.read(name)
    commit(second)

    become(world, "first", first)
    git(first, "pull", "-q", second)
    assert "warning" not in on_linux(world, "install", "--frozen")
    assert not git(first, "status", "--porcelain")

    git(world.root, "clone", "-q", *AS_ON_WINDOWS, first, "third-project")
    become(world, "third", third := world.root / "third-project")
    assert "warning" not in on_windows(world, "install", "--frozen", "--trust")
    assert not git(third, "status", "--porcelain")
    world.run("status")


def test_plugin_test_runs_a_plugin_and_says_that_watching_hooks_needs_sh(world):
    """Its session store is on drive C:, which is a disk, and not in memory as the tests' own folders are."""
    plugin = write(world.root / "kit", plain_plugin("kit"))
    assert "1 of 1 run matched" in world.run("plugin", "test", plugin, "--harness", "inspan").out
    assert "testing hooks needs `sh`" in world.run("plugin", "test", "guard@inspan", code=1).err


def test_the_demo_is_guarded(world):
    out = example("demo.py")
    assert "denied: guard" in out and "hunter2" not in out
