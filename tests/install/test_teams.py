"""One project shared through Git, by people who do not always run `install` first."""

import os
import random
import shutil

import pytest

from tests.world import commit, document, full_plugin, git, plain_plugin, snapshot, write

NEWER = {
    "AGENTS.md": "Newer.\n",
    "skills/x/SKILL.md": document("x", "Newer."),
    "mcp.json": {"mcpServers": {"search": {"type": "streamable-http", "url": "https://new.example.test"}}},
}


@pytest.fixture
def clone(world):
    """A second person's clone of a project that has `flow` and `other`. Nothing is installed in it."""
    world.publish(flow=full_plugin("flow"), other=plain_plugin("other"))
    commit(world.market)
    world.run("market", "add", world.market.as_uri())
    write(world.project, {"AGENTS.md": "Ours\n"})
    commit(world.project)
    world.add("flow@m", "other@m")
    commit(world.project)
    world.origin, world.project = world.project, world.root / "clone"
    git(world.root, "clone", "-q", world.origin, world.project)
    world.become("second")
    world.run("market", "add", world.market.as_uri())
    shutil.rmtree(world.home / ".inspan/cache")  # As with a remote one, nothing has been fetched.
    return world


def release(world, **plugins):
    world.publish(**plugins)
    commit(world.market)


def in_origin(world, *args):
    world.become("first")
    world.run(*args, "--trust", cwd=world.origin)
    commit(world.origin)
    world.become("second")
    git(world.project, "pull", "-q")


def test_status_names_what_a_clone_lacks(clone):
    ran = clone.run("status", code=1)
    assert "not installed here as locked: flow, other" in ran.out and "`inspan install`" in ran.out


def test_update_before_install_changes_the_committed_entries(clone):
    release(clone, flow=NEWER)
    assert clone.run("update", "--trust", "--json").json["conflicts"] == []
    assert "Newer." in clone.read("AGENTS.md") and "Follow flow" not in clone.read("AGENTS.md")
    assert "new.example.test" in clone.read(".mcp.json")
    clone.run("status")


@pytest.mark.parametrize("by_hand", [False, True])
def test_remove_before_install_takes_out_the_committed_entries(clone, by_hand):
    if by_hand:
        write(clone.project, {"inspan.toml": clone.read("inspan.toml").replace('flow = "m"\n', "")})
    clone.run(*(["install"] if by_hand else ["remove", "flow"]))
    assert clone.read("AGENTS.md") == "Ours\n"
    assert not any(map(clone.has, (".mcp.json", "opencode.json")))
    assert "flow" not in clone.read(".codex/config.toml")


def test_add_before_install_does_not_take_a_shared_setting_for_the_users(clone):
    release(clone, third=plain_plugin("third"))
    clone.run("third@m", "--trust")
    clone.run("remove", "--all")
    assert not clone.has(".codex")


def test_an_edited_entry_is_not_adopted_on_the_way_out(clone):
    write(clone.project, {"AGENTS.md": clone.read("AGENTS.md").replace("Follow flow", "My words")})
    clone.run("remove", "flow")
    assert "My words" in clone.read("AGENTS.md") and not clone.has(".mcp.json")


def test_locked_files_that_are_gone_do_not_stop_a_removal(clone):
    shutil.rmtree(clone.market)
    assert "the locked files of flow cannot be had" in clone.run("remove", "--all").err
    assert not clone.has("inspan.lock")


def test_update_after_a_pull_needs_no_install_between(clone):
    clone.run("install", "--trust")
    release(clone, flow=NEWER)
    in_origin(clone, "update")
    release(clone, flow={"AGENTS.md": "Newest.\n"})
    assert clone.run("update", "--trust", "--json").json["conflicts"] == []
    assert "Newest." in clone.read("AGENTS.md") and "Newer." in clone.read(".agents/skills/x/SKILL.md")


def test_install_after_a_pull_says_what_the_teammate_changed(clone):
    clone.run("install", "--trust")
    release(clone, flow=NEWER)
    in_origin(clone, "update")
    in_origin(clone, "remove", "other")
    assert "~ skills/x/SKILL.md" in clone.run("install", code=1).err
    out = clone.run("install", "--trust").out
    assert "~ flow@m" in out and "- other" in out


def test_a_branch_without_plugins_is_left_with_no_empty_folder(clone):
    git(clone.project, "checkout", "-q", "HEAD~1")
    before = snapshot(clone.project)
    git(clone.project, "checkout", "-q", "main")
    clone.run("install", "--trust")
    git(clone.project, "checkout", "-q", "HEAD~1")
    clone.run("install")
    assert snapshot(clone.project) == before


def test_a_plugin_that_left_its_marketplace_holds_up_no_update(clone):
    shutil.rmtree(clone.market / "plugins/other")
    release(clone, flow=NEWER)
    assert "m no longer offers other" in clone.run("update", "--trust").err
    assert clone.has(".agents/skills/x") and "Newer." in clone.read("AGENTS.md")


@pytest.mark.parametrize("changes, code", [({}, 0), (NEWER, 1)])
def test_rewritten_history_still_serves_the_locked_bytes_and_no_others(clone, changes, code):
    shutil.rmtree(clone.market / ".git")
    write(clone.market, {"README.md": "A new history."})
    release(clone, flow=changes)
    ran = clone.run("install", "--frozen", "--trust", code=code)
    assert "has no commit" in ran.err if code else "Of flow" in clone.read(".agents/skills/x/SKILL.md")


def test_a_merge_conflict_in_the_lock_is_called_one(clone):
    write(clone.project, {"inspan.lock": clone.read("inspan.lock") + "<<<<<<< HEAD\n=======\n>>>>>>> a\n"})
    assert "inspan.lock has an unfinished merge" in clone.run("install", code=1).err


def test_a_plugin_missing_from_an_old_listing_points_to_market_update(clone):
    assert "`inspan market update m`" in clone.run("add", "late@m", code=1).err


@pytest.mark.parametrize("seed", [12, 48])
def test_random_turns_of_two_people_never_conflict_and_leave_nothing(clone, seed):
    chance = random.Random(seed)
    people = {"first": clone.origin, "second": clone.project}
    clone.run("market", "add", clone.market.as_uri())
    last = clone.origin

    def take_turn(person, *args):
        nonlocal last
        clone.become(person)
        git(people[person], "pull", "-q", "--ff-only", last, "main")
        ran = clone.run(*args, "--trust", "--json", cwd=people[person], code=None)
        assert ran.json["conflicts"] == [] if ran.code == 0 else "is not installed" in ran.err
        commit(last := people[person])

    for turn in range(10):
        name = chance.choice(["flow", "other"])
        args = chance.choice([("add", f"{name}@m"), ("update",), ("update",), ("remove", name), ("install",)])
        if args[0] == "update":
            server = {"type": "streamable-http", "url": f"https://example.test/{turn}"}
            release(clone, **{name: {"AGENTS.md": f"{turn}\n", "mcp.json": {"mcpServers": {"s": server}}}})
        take_turn(
            chance.choice(list(people)), *(args if (last / "inspan.toml").exists() else ("add", "flow@m"))
        )
    for person, folder in people.items():
        take_turn(person, "remove", "--all")
        assert set(os.listdir(folder)) == {".git", "AGENTS.md"}
        assert (folder / "AGENTS.md").read_text() == "Ours\n"
