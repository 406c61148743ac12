"""A local plugin is locked as a teammate's clone has it."""

import os
import shutil

import pytest

from tests.lacking import needs_links
from tests.world import commit, git, plain_plugin, write

KIT = plain_plugin("kit") | {".env": "KEY=1\n", "skills/x/cache/a": "a"}
IGNORE = {".gitignore": ".env\ncache/\n"}
DELIVERED = ".inspan/plugins/kit"


@pytest.mark.parametrize("committed", [True, False])
def test_ignored_files_are_left_out_and_a_teammate_can_install(world, committed):
    market = world.project / "tools"
    commit(write(world.project, IGNORE))
    world.publish(market, kit=KIT)
    (market / "plugins/kit/alias").symlink_to(".env")
    (market / "plugins/kit/deep").symlink_to("skills/x/cache/a")
    if committed:
        commit(world.project)
    world.run("market", "add", market)
    world.add("kit@m")
    assert not [
        name for name in (".env", "alias", "deep", "skills/x/cache") if world.has(f"{DELIVERED}/{name}")
    ]
    commit(world.project)
    git(world.root, "clone", "-q", world.project, "clone")
    world.become("second")
    world.run("install", "--frozen", "--trust", cwd=world.root / "clone")


def test_a_tracked_file_is_taken_though_a_pattern_matches_it(world):
    world.offer(kit=KIT)
    commit(world.market)
    commit(write(world.market, IGNORE))
    world.add("kit@m")
    assert world.has(f"{DELIVERED}/.env")


@pytest.mark.parametrize("pattern", ["*", "/market", "/market/plugins/", "kit"])
def test_a_plugin_that_lies_wholly_in_an_ignored_folder_is_taken_whole(world, pattern):
    git(write(world.root, {".gitignore": pattern}), "init", "-q")
    world.offer(kit=KIT)
    world.add("kit@m")
    assert world.has(f"{DELIVERED}/skills/x/SKILL.md")


def test_a_plugin_that_is_a_repository_of_its_own_follows_its_own_rules(world):
    world.offer(kit=KIT | IGNORE)
    git(world.market, "init", "-q")
    commit(world.market / "plugins/kit")
    world.add("kit@m")
    assert not world.has(f"{DELIVERED}/.env")


def test_the_git_program_is_not_needed(world, monkeypatch):
    world.offer(kit=KIT)
    commit(world.market)
    monkeypatch.setenv("PATH", str(world.root / "nothing"))
    world.add("kit@m")


def test_a_lock_that_holds_an_ignored_file_installs_until_it_is_updated(world):
    world.offer(kit=KIT)
    world.add("kit@m")
    commit(write(world.market, IGNORE))
    shutil.rmtree(world.home / ".inspan/store")
    shutil.rmtree(world.project / ".inspan")
    world.run("install", "--frozen")
    assert world.has(f"{DELIVERED}/.env")
    world.run("update")
    assert not world.has(f"{DELIVERED}/.env")


@pytest.mark.parametrize(
    "command, folder", [("check", "."), ("check", "plugins/kit"), ("test", "plugins/kit")]
)
def test_an_author_tries_what_others_will_get(world, command, folder):
    world.offer(kit=KIT | {"skills/draft/SKILL.md": ""})
    arguments = [
        "plugin",
        command,
        world.market / folder,
        *(["--harness", "inspan"] if command == "test" else []),
    ]
    commit(write(world.market, {".gitignore": "draft/\n"}))
    assert "Git ignores it" in world.run(*arguments, code=None).text


@needs_links
def test_a_lone_plugin_takes_no_ignored_file_through_a_link(world):
    world.offer(a=plain_plugin("a"))
    write(world.market, {".gitignore": "secret\n", "secret": "Private.", "public": "Public."})
    for name in ("secret", "public"):
        (world.market / f"plugins/a/skills/x/{name}.md").symlink_to(world.market / name)
    commit(world.market)
    world.add("a@m")
    assert sorted(os.listdir(world.project / ".agents/skills/x")) == ["SKILL.md", "public.md"]
