"""Servers that the project file declares, and one person's inspan.local.toml."""

import json
import random
import re
import tomllib

import pytest

from inspan.install.installed import installed
from inspan.install.project.scope import Scope
from inspan.install.project.trust import Trust
from tests.harnesses.samples import vendor
from tests.lacking import WINDOWS
from tests.world import EVERY_HARNESS, THREE, commit, full_plugin, git, plain_plugin, snapshot, write

URL = "https://mcp.example.test/v1"


def servers(world):
    return json.loads(world.read(".mcp.json"))["mcpServers"]


def packages(world):
    scope = Scope(world.project, world.home / ".inspan")
    return {each.package.name: each for each in installed(scope, Trust(scope))[0]}


def clone(world):
    commit(world.project)
    git(world.root, "clone", "-q", world.project, "clone")
    world.project = world.root / "clone"
    world.become("teammate")


def test_a_declared_server_reaches_every_harness_and_leaves_no_trace(world, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    header = "Authorization: Bearer ${TOKEN}"
    world.run("mcp", "add", "docs", URL, "--header", header, "--harness", EVERY_HARNESS)
    report = world.run("mcp", "add", "db", "--env", "TOKEN", "--json", "--", "./serve", "--port", "1").json
    delivery = report["plugins"][0]["capabilities"][0]["delivery"]
    assert {harness for harness, given in delivery.items() if given["route"] != "native"} == {"cline"}
    assert tomllib.loads(world.read("inspan.toml"))["mcp"] == {
        "docs": {"url": URL, "headers": {"Authorization": "Bearer ${TOKEN}"}},
        "db": {"command": "./serve", "args": ["--port", "1"], "env": {"TOKEN": "${TOKEN}"}},
    }
    assert servers(world).keys() == {"docs", "db"} and not world.has("inspan.lock")
    assert "hunter2" not in str(snapshot(world.project))
    assert [each.unapproved for each in packages(world).values()] == [frozenset()] * 2
    world.run("status")
    world.run("outdated")
    world.run("mcp", "remove", "docs", "db")
    assert not snapshot(world.project)


def test_a_server_that_came_with_a_clone_or_was_edited_needs_approval(world):
    world.run("mcp", "add", "db", "--harness", THREE, "--", "serve")
    clone(world)
    assert packages(world)["mcp.db"].unapproved == {("mcp", "db")}
    assert "mcp db runs: serve" in world.run("install", "--frozen", code=1).err
    assert "not approved: mcp.db" in world.run("mcp", "add", "other", URL, code=1).err
    world.run("install", "--frozen", "--trust")
    assert not git(world.project, "status", "--porcelain")
    write(world.project, {"inspan.toml": world.read("inspan.toml").replace("serve", "changed")})
    world.run("install", code=1)
    world.run("install", "--trust")
    assert servers(world)["db"]["command"] == "changed"


@pytest.mark.parametrize(
    "arguments",
    [
        [URL, "--header", "Authorization: Bearer hunter2"],
        [URL, "--header", "X-Api-Key=hunter2"],
        [URL, "--header", "X-Team: hunter2hunter2hunter2hunter2"],
        [f"{URL}?a=1&api_key=hunter2"],
        ["https://me:hunter2@mcp.example.test"],
        ["--env", "DB_PASSWORD=hunter2", "serve"],
        ["--", "serve", "--token", "hunter2"],
        ["--", "serve", "postgres://me:hunter2@db/app"],
    ],
)
def test_a_secrets_value_is_neither_saved_nor_shown(world, arguments):
    ran = world.run("mcp", "add", "db", *arguments, code=1)
    assert "looks like a secret" in ran.err and "hunter2" not in ran.text and not snapshot(world.project)


def test_the_users_own_server_of_that_name_stays(world):
    write(world.project, {".mcp.json": {"mcpServers": {"db": {"command": "mine"}}}})
    assert "`inspan mcp remove db`" in world.run("mcp", "add", "db", "--harness", THREE, "serve").err
    assert servers(world) == {"db": {"command": "mine"}} and "mcp_servers.db" in world.read(
        ".codex/config.toml"
    )


def test_plain_settings_pass_and_mistakes_are_named(world):
    world.offer(flow=full_plugin("flow"))
    world.add("flow@m")
    settings = ["-e", "LEVEL=debug", "-e", "MAX_TOKENS=9", "-e", "KEY=$MINE"]
    world.run("mcp", "add", "db", *settings, "--", "serve", "postgres://me:${PASSWORD}@db/app")
    assert "the plugin flow has" in world.run("mcp", "add", "search", URL, code=1).err
    assert "--exclude mcp:search" in world.run("mcp", "remove", "search", code=1).err
    assert "http or https" in world.run("mcp", "add", "x", "ftp://example.test", code=1).err
    write(world.project, {"inspan.toml": '[mcp.db]\ncommand = "serve"\narg = ["x"]\n'})
    assert "server db: `arg` is not a field" in world.run("install", code=1).err


@pytest.fixture
def team(world):
    """A committed project with one plugin."""
    world.offer(flow=full_plugin("flow"), mine=full_plugin("mine"), plain=plain_plugin("plain"))
    commit(world.project)
    world.add("flow@m")
    commit(world.project)
    return world


def test_a_local_file_adds_plugins_and_harnesses_and_changes_nothing_in_git(team):
    before = snapshot(team.project)
    write(team.project, {"inspan.local.toml": 'harnesses = ["gemini"]\n[plugins]\nmine = "m"\n'})
    team.run("install", "--frozen", code=1)
    report = team.run("install", "--frozen", "--trust", "--json").json
    assert git(team.project, "status", "--porcelain") == "?? .gemini/"
    assert team.has(".agents/skills/mine-x/SKILL.md") and "Follow mine" in team.read(
        ".claude/rules/inspan-mine.md"
    )
    assert "mine" in packages(team)
    routes = {
        each["kind"]: {
            harness: given["route"] != "unsupported" for harness, given in each["delivery"].items()
        }
        for each in report["plugins"][1]["capabilities"]
    }
    assert routes["mcp"] == {
        "claude": False,
        "codex": False,
        "opencode": False,
        "gemini": True,
        "inspan": True,
    }
    assert routes["instructions"]["claude"] and not routes["instructions"]["codex"]
    assert "mine-search" in team.read(".gemini/settings.json")
    team.run("status")
    team.run("prune")
    assert "Nothing to do" in team.run("install").out

    (team.project / "inspan.local.toml").unlink()
    team.run("install", "--frozen")
    assert snapshot(team.project).keys() == before.keys() and not git(team.project, "status", "--porcelain")


def test_a_personal_guard_is_in_place_or_is_said_to_be_missing(team):
    team.run("remove", "flow")
    write(team.project, {".codex/hooks.json": {}})
    commit(team.project)
    said = team.add("mine@m", "--local").out
    assert "PreToolUse" in team.read(".claude/settings.local.json")
    assert re.search(r"codex: hook .* of mine is skipped: .codex/hooks.json is shared", said)
    assert not git(team.project, "status", "--porcelain", "-uno")


def test_a_personal_harness_gets_the_teams_guard(team):
    said = team.run("install", "--harness", "gemini", "--local").err
    assert (
        "BeforeTool" in team.read(".gemini/settings.json") and "do not commit .gemini/settings.json" in said
    )
    assert git(team.project, "status", "--porcelain", "-uall") == "?? .gemini/settings.json"
    team.run("status")


@pytest.mark.parametrize(
    ("event", "matcher", "route"),
    [
        ("PreToolUse", "shell", "native"),
        ("PreToolUse", "file.read", "adapted"),
        ("PostToolUse", "shell", "unsupported"),
    ],
)
def test_a_personal_hook_is_reported_as_far_as_the_teams_entry_runs_it(team, event, matcher, route):
    group = {"matcher": matcher, "hooks": [{"type": "command", "command": "true"}]}
    team.publish(mine=full_plugin("mine") | {"hooks.json": {"hooks": {event: [group]}}})
    team.run("install", "--harness", "gemini")
    commit(team.project)
    report = team.run("add", "mine@m", "--local", "--trust", "--json").json
    [hook] = [each for each in report["plugins"][1]["capabilities"] if each["kind"] == "hook"]
    assert hook["delivery"]["gemini"]["route"] == route


def test_no_shared_settings_file_is_hidden_or_holds_a_path(world):
    server = {"command": "${CLAUDE_PLUGIN_DATA}/bin/zz", "extensionToLanguage": {".zz": "zz"}}
    server["initializationOptions"] = {"rules": "${CLAUDE_PLUGIN_ROOT}/rules"}
    world.offer(flow=full_plugin("flow"), kit=vendor("kit", {".lsp.json": {"zz": server}}))
    commit(world.project)
    world.add("flow@m", "kit@m", harness=EVERY_HARNESS)
    commit(world.project)
    for name in json.loads(world.read(".inspan/receipts.json"))["shared"]:
        if name not in (".git/info/exclude", ".claude/settings.local.json"):
            assert str(world.root) not in git(world.project, "show", f"HEAD:{name}")


@pytest.mark.xfail(WINDOWS, reason="nothing takes the place of the link on Windows", strict=True)
def test_the_teams_instructions_still_lead_to_a_script_that_a_personal_harness_moves(world):
    world.offer(js=plain_plugin("js") | {"AGENTS.md": "Run ${PLUGIN_ROOT}/go.js\n", "go.js": "go()\n"})
    world.add("js@m")
    before = snapshot(world.project)
    world.run("install", "--harness", "gemini", "--local")
    assert world.read(re.search(r"Run (\S+)", world.read("AGENTS.md"))[1]) == "go()\n"
    world.run("status")
    (world.project / "inspan.local.toml").unlink()
    world.run("install")
    assert snapshot(world.project).keys() == before.keys()


def test_a_file_that_the_user_writes_in_is_not_kept_from_git(team):
    team.run("install", "--harness", "gemini", "--local")
    settings = json.loads(team.read(".gemini/settings.json"))
    write(team.project, {".gemini/settings.json": settings | {"theme": "dark"}})
    assert "left out of these shared files: .gemini/settings.json" in team.run("install").err
    assert json.loads(team.read(".gemini/settings.json")) == {"theme": "dark"}
    assert git(team.project, "status", "--porcelain") == "?? .gemini/"


def test_a_local_file_needs_no_project_file(world):
    world.offer(plain=plain_plugin("plain"))
    commit(world.project)
    world.add("plain@m", "--local")
    world.run("mcp", "add", "docs", URL, "--local")
    assert "docs" in servers(world) and not world.has("inspan.toml")
    assert git(world.project, "status", "--porcelain") == "?? .codex/\n?? .mcp.json\n?? opencode.json"
    world.run("remove", "--all")
    assert tomllib.loads(world.read("inspan.local.toml")) == {"harnesses": THREE.split(",")}
    assert not git(world.project, "status", "--porcelain")


def test_a_local_file_overrides_nothing_and_a_tracked_one_earns_no_trust(team):
    local = '[plugins]\nflow = { market = "m", exclude = ["hook"] }\n[mcp]\ndb = { command = "serve" }\n'
    write(team.project, {"inspan.local.toml": local})
    clone(team)
    assert packages(team)["mcp.db"].unapproved
    team.run("market", "add", team.market)
    assert "mcp db runs: serve" in team.run("install", code=1).err
    said = team.run("install", "--trust").err
    assert "is tracked by Git" in said and "the project has flow" in said
    assert packages(team)["flow"].package.hooks and team.read("inspan.local.toml") == local
    assert "cannot change" in team.add("flow@m", "--local", code=1).err


@pytest.mark.parametrize("seed", range(3))
def test_no_personal_command_changes_a_tracked_file_and_a_teammate_is_in_step(team, seed):
    chance = random.Random(seed)
    personal = [
        ["add", "mine@m", "--local", "--trust"],
        ["add", "mine@m", "--local", "--trust", "--harness", EVERY_HARNESS],
        ["mcp", "add", "db", URL, "--local"],
        ["remove", "mine"],
        ["mcp", "remove", "db"],
    ]
    shared = [["add", "plain@m"], ["remove", "plain"], ["remove", "flow"], ["add", "flow@m", "--trust"]]
    for _ in range(10):
        if chance.random() < 0.3:
            team.run(*chance.choice(shared), code=None)
            commit(team.project)
            team.run("install", code=None)  # Takes out the personal entries that were committed too.
            commit(team.project)
        else:
            team.run(*(command := chance.choice(personal)), code=None)
            assert not git(team.project, "status", "--porcelain", "-uno"), command
    team.add("flow@m")
    team.run("status")
    commit(team.project)
    team.run("install")
    clone(team)
    team.run("install", "--frozen", "--trust")
    assert not git(team.project, "status", "--porcelain")
