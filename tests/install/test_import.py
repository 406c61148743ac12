"""`import`, and plugins that live in the repository: the sources stay, and each part arrives once."""

import json
import random
import shutil
import string
import subprocess
import tomllib

import pytest

from inspan.host.mounts import find_packages
from inspan.packages.secrets import SecretRemover
from tests.world import (
    EVERY_HARNESS,
    THREE,
    commit,
    document,
    full_plugin,
    git,
    plain_plugin,
    snapshot,
    write,
)

GUARD = {"type": "command", "command": '"$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh'}
OWN = {
    "CLAUDE.md": "CLAUDETEXT\n",
    ".claude/skills/review/SKILL.md": document("review"),
    ".claude/skills/review/more.md": "More.\n",
    ".agents/skills/shared/SKILL.md": document("shared"),
    ".claude/commands/ship.md": "Ship $ARGUMENTS.\n",
    ".claude/agents/helper.md": document("helper"),
    ".codex/agents/scout.toml": 'name = "scout"\ndescription = "Looks."\ndeveloper_instructions = "Look."\n',
    ".cursor/rules/web.mdc": "---\nglobs: src/**/*.ts\n---\nWEBRULE\n",
    ".mcp.json": {"mcpServers": {"my_db": {"command": "db", "args": ["one"]}}},
    ".claude/settings.json": {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [GUARD]}]}},
    ".claude/hooks/guard.sh": "#!/bin/sh\nexit 0\n",
}


def adopt(world, files=OWN, harness=THREE, *args):
    write(world.project, files)
    commit(world.project)
    before = snapshot(world.project)
    world.run("import", "--harness", harness, "--trust", *args)
    return before


def clone(world):
    commit(world.project)
    git(world.root, "clone", "-q", world.project, "clone")
    world.project = world.root / "clone"
    world.become("second")


def holders(world, text):
    files = snapshot(world.project).items()
    return {name for name, value in files if type(value) is tuple and text.encode() in value[0]}


def parts(world, plugin="project"):
    [found] = [each for each in world.run("status", "--json").json["plugins"] if each["name"] == plugin]
    return sorted(f"{each['kind']}:{each['name']}" for each in found["capabilities"])


@pytest.mark.parametrize("harness", [THREE, EVERY_HARNESS])
def test_the_sources_stay_and_undoing_leaves_no_trace(world, harness):
    write(world.project, OWN)
    commit(world.project)
    before = snapshot(world.project)
    assert "would write" in world.run("import", "--harness", harness, "--dry-run").out
    assert "not approved" in world.run("import", "--harness", harness, code=1).err
    assert snapshot(world.project) == before
    world.run("import", "--harness", harness, "--trust")
    after = snapshot(world.project)
    assert all(after[name] == before[name] for name in OWN)
    assert "Nothing to do" in world.run("import").out and "Nothing to do" in world.run("install").out
    assert "digest" not in world.read("inspan.lock")
    world.run("import", "--undo")
    assert snapshot(world.project) == before


def test_only_a_harness_that_lacks_a_part_gets_it(world):
    adopt(world, harness=f"{THREE},copilot")
    assert holders(world, "About review.") == {
        f".{each}/skills/review/SKILL.md" for each in ("claude", "agents")
    }
    assert (world.project / ".claude/skills/shared").readlink().as_posix() == "../../.agents/skills/shared"
    assert not world.has(".claude/skills/ship") and world.has(".agents/skills/ship/SKILL.md")
    assert not world.has(".github/agents/helper.agent.md") and world.has(".opencode/agents/helper.md")
    assert "Look." in world.read(".claude/agents/scout.md")
    assert holders(world, "CLAUDETEXT") == {"CLAUDE.md", ".codex/config.toml", ".inspan/receipts.json"}
    assert list(tomllib.loads(world.read(".codex/config.toml"))["mcp_servers"]) == ["my_db"]
    assert world.has(".codex/hooks.json") and not world.has(".github/hooks")
    assert not world.has(".claude/settings.local.json") and not world.has("AGENTS.md")


def test_twins_in_several_folders_are_one_part(world):
    twin = {"type": "command", "command": "./.claude/hooks/guard.sh"}
    twins = {
        "AGENTS.md": "CLAUDETEXT\n",
        ".codex/hooks.json": {"hooks": {"PreToolUse": [{"hooks": [twin]}]}},
        ".gemini/settings.json": {"hooks": {"BeforeTool": [{"hooks": [twin]}]}},
        ".opencode/agents/helper.md": document("helper", "Its own."),
    }
    adopt(world, OWN | twins, f"{THREE},gemini")
    assert [each for each in parts(world) if each.startswith(("hook", "rule"))] == [
        "hook:pre-tool-use-1",
        "rule:claude-md",
        "rule:web",
    ]
    assert all("hooks/run" not in world.read(name) for name in twins)
    assert holders(world, "CLAUDETEXT") == {"CLAUDE.md", "AGENTS.md"}


def test_an_edit_shows_and_arrives_and_only_what_runs_is_asked_about(world):
    adopt(world)
    for edit in (".claude/skills/review/SKILL.md", ".agents/skills/shared/SKILL.md", "CLAUDE.md"):
        write(world.project, {edit: world.read(edit) + "Newer.\n"})
        assert f"~ {edit}" in world.run("status", code=1).out
        world.run("install", "--frozen")
        world.run("status")
    assert "Newer." in world.read(".agents/skills/review/SKILL.md")
    for edit in (
        {".claude/hooks/guard.sh": "#!/bin/sh\nexit 2\n"},
        {".mcp.json": '{"mcpServers": {"my_db": {"command": "x"}}}'},
    ):
        write(world.project, edit)
        assert "not approved" in world.run("install", code=1).err
        world.run("install", "--trust")
    shutil.rmtree(world.project / ".claude/skills/review")
    write(world.project, {".mcp.json": {}})
    world.run("install")
    assert not holders(world, "my_db") and not holders(world, "About review.")


@pytest.mark.parametrize("loss", ["none", "receipts", "clone"])
def test_what_was_delivered_is_no_source(world, loss):
    world.offer(flow=full_plugin("flow"))
    write(world.project, OWN)
    world.add("flow@m")
    adopt(world, {}, EVERY_HARNESS)
    expected = parts(world)
    assert not {"skill:x", "agent:planner", "mcp:search", "hook:pre-tool-use-2"} & {*expected}
    lock = world.read("inspan.lock")
    if loss == "clone":
        clone(world)
    elif loss == "receipts":
        shutil.rmtree(world.project / ".inspan")
    world.run("install", "--trust")
    assert (parts(world), world.read("inspan.lock")) == (expected, lock)


def test_a_teammate_gets_an_edit_that_was_committed_without_an_install(world):
    adopt(world)
    edits = {
        "CLAUDE.md": "NEWER\n",
        ".mcp.json": {"mcpServers": {"my_db": {"command": "db", "args": ["two"]}}},
        ".claude/skills/new/SKILL.md": document("new"),
    }
    write(world.project, edits)
    clone(world)
    lock = world.read("inspan.lock")
    world.run("install", "--frozen", "--trust")
    world.run("status")
    assert world.read("inspan.lock") == lock and world.has(".agents/skills/new")
    assert '"two"' in world.read("opencode.json") and not holders(world, "CLAUDETEXT")


def test_a_clone_can_undo_the_import(world):
    before = adopt(world)
    clone(world)
    world.run("import", "--undo")
    assert snapshot(world.project).keys() == before.keys()


def test_a_plugin_in_the_repository_follows_its_commits_and_approval_its_content(world):
    world.market = world.project / "tools"
    commit(world.project)
    world.offer(flow=full_plugin("flow"), text=plain_plugin("text"))
    world.add("flow@m", "text@m")
    world.publish(text={"skills/y/SKILL.md": document("y")})
    world.run("status", code=1)
    world.run("install", "--frozen")
    world.publish(flow={"scripts/check": "#!/bin/sh\nexit 3\n", "AGENTS.md": "Newer.\n"})
    assert "not approved: flow" in world.run("install", code=1).err
    assert "exit 0" in world.read(".inspan/plugins/flow/scripts/check")
    clone(world)
    world.run("install", "--frozen", "--trust")
    world.run("status")
    assert "Newer." in world.read("AGENTS.md") and world.has(".agents/skills/y")


SECRET = "s3cr3tvalue"
ENTRIES = [
    {"command": "x", "env": {"API_KEY": SECRET, "LEVEL": "debug"}},
    {"command": "x", "env": {"DATABASE_URL": f"postgres://me:{SECRET}@db/main"}},
    {"command": "x", "env": {"T": f"${{MY_TOKEN:-{SECRET}}}"}},
    {"command": "x", "args": ["--token", SECRET, f"--api-key={SECRET}", "-e", f"PASSWORD={SECRET}"]},
    {"command": "sh", "args": ["-c", f"x --password {SECRET}", "--header", f"X-Api-Key: {SECRET}"]},
    {"type": "http", "url": "https://a.test/mcp", "headers": {"Authorization": f"Bearer {SECRET}"}},
    {"type": "http", "url": f"https://a.test/mcp?v=1&apiKey={SECRET}"},
    {"type": "http", "url": "https://a.test/mcp", "oauth": {"clientId": "me", "clientSecret": SECRET}},
]


def test_a_secret_is_copied_nowhere(world):
    servers = {f"s{number}": entry for number, entry in enumerate(ENTRIES)}
    write(world.project, {".mcp.json": {"mcpServers": servers}})
    ran = world.run("import", "--harness", EVERY_HARNESS, "--trust")
    assert SECRET not in ran.text and "need API_KEY set" in ran.err
    assert holders(world, SECRET) == {".mcp.json"} and holders(world, "debug") != {".mcp.json"}
    assert json.loads(world.read("opencode.json"))["mcp"].keys() == servers.keys()
    assert not [
        file for file in world.home.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()
    ]


def test_a_token_is_known_by_its_looks_and_ordinary_words_stay():
    chance = random.Random(1)
    for _ in range(200):
        token = "".join(chance.sample(string.ascii_letters * 2, 28) + chance.sample(string.digits, 4))
        token = "".join(chance.sample(token, len(token)))
        entry = {"args": [token], "env": {"X": token}, "url": f"https://a.test/{token}/mcp"}
        assert token not in str(SecretRemover("s").entry(entry))
    plain = {
        "command": "npx",
        "args": [
            "-y",
            "@modelcontextprotocol/server-sequential-thinking@2025.4.1",
            "--no-auth",
            "--port",
            "80",
        ],
        "env": {"TOKEN": "${TOKEN}", "AUTHOR": "me", "KEY_FILE": "a.pem"},
        "headers": {"Authorization": "Bearer ${TOKEN}"},
    }
    assert SecretRemover("s").entry(plain) == plain


@pytest.mark.parametrize("file", [".mcp.json", ".claude/settings.json", "skills-lock.json", "apm.yml"])
def test_a_file_that_cannot_be_read_is_named(world, file):
    write(world.project, OWN | {file: '{"a": [\n'})
    assert f"{file} cannot be read" in world.run("import", "--trust", code=1).err
    assert not world.has("inspan.toml")


def test_a_link_out_of_the_project_is_not_followed(world):
    write(world.root, {"outside/x/SKILL.md": document("x"), "outside/notes.md": "PRIVATE"})
    write(world.project, {"AGENTS.md": "See @../outside/notes.md\n"})
    (world.project / "CLAUDE.md").symlink_to(world.root / "outside/notes.md")
    (world.project / ".gemini").mkdir()
    (world.project / ".gemini/skills").symlink_to(world.root / "outside")
    adopt(world, {})
    assert parts(world) == ["rule:agents-md"] and not holders(world, "PRIVATE")


def test_a_python_agent_gets_them_once_they_are_approved(world):
    from inspan.core import SessionEnvironment

    def found():
        environment = SessionEnvironment(
            workspace=world.project, env={"INSPAN_HOME": str(world.home / ".inspan")}
        )
        return find_packages(environment, ["project"], [], lambda problem: None)

    adopt(world, OWN | {"AGENTS.md": "AGENTSTEXT\n"})
    [mount] = found().mounts
    assert sorted(found().instructions) == ["AGENTSTEXT", "CLAUDETEXT"]
    assert len(mount.package.skills) == 3 and mount.package.servers and not mount.unapproved
    clone(world)
    [mount] = found().mounts
    assert not mount.package.servers and ("hook", "pre-tool-use-1") in mount.unapproved


def test_enabled_plugins_become_entries_and_doctor_sees_them_load_twice(world):
    world.publish(flow=plain_plugin("flow"), off=plain_plugin("off"))
    first = commit(world.market)
    git(world.market, "tag", "v1")
    world.publish(flow={"skills/x/SKILL.md": document("x", "Newer.")})
    commit(world.market)
    settings = {
        "extraKnownMarketplaces": {
            "m": {"source": {"source": "git", "url": world.market.as_uri(), "ref": "v1"}}
        },
        "enabledPlugins": {"flow@m": True, "off@m": False, "far@unknown": True},
    }
    before = adopt(world, {".claude/settings.json": settings})
    pins = tomllib.loads(world.read("inspan.lock"))["plugins"]
    assert {name: pin["commit"] for name, pin in pins.items()} == {"flow": first}
    assert "far@unknown of .claude/settings.json is left out" in world.run("import").err
    assert "claude also loads flow@m by itself" in world.run("doctor", code=1).out
    write(world.project, {".claude/settings.local.json": {"enabledPlugins": {"flow@m": False}}})
    assert "by itself" not in world.run("doctor", code=None).out
    (world.project / ".claude/settings.local.json").unlink()
    world.run("import", "--undo")
    assert snapshot(world.project) == before


def test_a_locked_skill_takes_over_once_the_old_copy_is_deleted(world):
    skills = write(
        world.root / "skills", {f"skills/{name}/SKILL.md": document(name, "Upstream.") for name in "ab"}
    )
    commit(skills)
    entry = {
        "source": skills.as_uri(),
        "sourceType": "git",
        "skillPath": "skills/a/SKILL.md",
        "computedHash": "0",
    }
    lock = {"version": 1, "skills": {"a": entry}}
    adopt(world, {"skills-lock.json": lock, ".agents/skills/a/SKILL.md": document("a")})
    assert (parts(world), parts(world, "a")) == (["skill:a"], [])
    assert "copy stays the source until you delete it" in world.run("plugin", "inspect", "a").out
    shutil.rmtree(world.project / ".agents/skills/a")
    world.run("install", "--frozen")
    assert (parts(world), parts(world, "a")) == ([], ["skill:a"])
    assert "Upstream." in world.read(".claude/skills/a/SKILL.md") and not world.has(".agents/skills/b")


def test_apms_dependencies_stay_at_their_locked_commits(world):
    files = {
        "apm.yml": "name: kit\n",
        ".apm/agents/critic.agent.md": document("critic"),
        ".apm/prompts/audit.prompt.md": "Audit.\n",
        ".apm/instructions/py.instructions.md": '---\napplyTo: "**/*.py"\n---\nType it.\n',
    }
    kit = write(world.root / "acme/kit", files)
    first = commit(kit)
    commit(write(kit, {".apm/prompts/audit.prompt.md": "Newer.\n"}))
    manifest = f"name: mine\ndependencies:\n  apm:\n    - git: {kit.as_uri()}\n      ref: main\n"
    lock = f"lockfile_version: '1'\ndependencies:\n- repo_url: acme/kit\n  resolved_commit: '{first}'\n"
    adopt(world, {"apm.yml": manifest, "apm.lock.yaml": lock})
    assert parts(world, "kit") == ["agent:critic", "rule:py", "skill:audit"]
    assert "Audit." in world.read(".agents/skills/audit/SKILL.md")
    world.run("update")
    assert "Newer." in world.read(".agents/skills/audit/SKILL.md")


def test_a_hook_that_apm_copied_into_the_settings_is_not_added_again(world):
    hook = {"type": "command", "command": "${CLAUDE_PLUGIN_ROOT}/scripts/guard.sh"}
    files = {
        ".claude-plugin/plugin.json": {"name": "kit"},
        "hooks/hooks.json": {"hooks": {"PreToolUse": [{"hooks": [hook]}], "Stop": [{"hooks": [hook]}]}},
        "scripts/guard.sh": "#!/bin/sh\n",
    }
    write(world.project / "kit", files)
    adopt(world, OWN | {"apm.yml": "dependencies:\n  apm:\n    - ./kit\n"})
    assert parts(world, "kit") == ["hook:stop-1"]


def test_the_other_commands_take_the_projects_files_for_a_plugin(world):
    adopt(world)
    for command in ("outdated", "update", "prune", "status"):
        world.run(command)
    world.run("add", "project", "--exclude", "hook")
    assert not world.has(".codex/hooks.json")
    world.run("remove", "project")
    assert not world.has("inspan.lock") and world.has(".claude/skills/review")


FOREIGN = {
    "gemini": (
        ".gemini/settings.json",
        {"BeforeTool": [{"matcher": "run_shell_.*", "hooks": [{"command": "$GEMINI_PROJECT_DIR/guard.sh"}]}]},
        ('"tool_name":"run_shell_command"', "decision", "reason"),
    ),
    "copilot": (
        ".github/hooks/ours.json",
        {"preToolUse": [{"type": "command", "bash": "./guard.sh", "timeoutSec": 9}]},
        ('"toolName":"bash","toolArgs":{"command"', "permissionDecision", "permissionDecisionReason"),
    ),
}


def foreign_guard(owner):
    file, hooks, (sign, decision, reason) = FOREIGN[owner]
    answer = json.dumps({decision: "deny", reason: "NOTTHAT"})
    script = f"#!/bin/sh\ncase $(tr -d ' ') in *'{sign}'*forbidden*) echo '{answer}';; esac\n"
    return {file: {"version": 1, "hooks": hooks}, "guard.sh": script}


@pytest.mark.parametrize("harness", ["claude", "codex"])
@pytest.mark.parametrize("owner", FOREIGN)
def test_a_hook_of_another_dialect_is_asked_in_its_own_words(world, owner, harness):
    adopt(world, foreign_guard(owner), f"{harness},{owner}")
    assert "hooks/run" not in world.read(FOREIGN[owner][0])
    file = min(each for each in holders(world, f" inspan {harness} ") if not each.startswith(".inspan"))
    [entry] = json.loads(world.read(file))["hooks"]["PreToolUse"]

    def answer(command):
        call = {
            "session_id": "s",
            "cwd": str(world.project),
            "tool_name": "Bash",
            "tool_input": {"command": command},
        }
        line = entry["hooks"][0]["command"]
        return subprocess.check_output(line, shell=True, cwd=world.project, input=json.dumps(call), text=True)

    assert "NOTTHAT" in answer("touch forbidden") and answer("ls") == ""


def test_a_hook_that_copilot_takes_from_claudes_settings_is_not_called_native_there(world):
    adopt(world, OWN | foreign_guard("copilot"), "claude,copilot")
    [project] = world.run("status", "--json").json["plugins"]
    hooks = [each["delivery"] for each in project["capabilities"] if each["kind"] == "hook"]
    assert sorted(each["copilot"]["route"] for each in hooks) == ["adapted", "native"]
    [claudes] = [each for each in hooks if each["copilot"]["route"] == "adapted"]
    assert claudes["claude"]["route"] == "native" and "decision: block" in claudes["copilot"]["notes"][0]


def test_vendored_copies_are_no_sources_in_a_clone(world):
    adopt(world)
    world.run("vendor", "--trust")
    expected, lock = parts(world), world.read("inspan.lock")
    clone(world)
    world.run("install", "--trust")
    assert (parts(world), world.read("inspan.lock")) == (expected, lock)
    write(world.project, {".claude/skills/review/SKILL.md": document("review", "Newer.")})
    world.run("install")
    assert "Newer." in world.read(".agents/skills/review/SKILL.md")
