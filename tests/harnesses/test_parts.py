"""Rules, the parts that only some vendors have, and what a skill relies on."""

import json
import subprocess
import tomllib

import pytest

from tests.harnesses.planning import Planned, target
from tests.harnesses.samples import markdown, standard, vendor
from tests.lacking import WINDOWS
from tests.world import EVERY_HARNESS, snapshot, write

RULES = {
    "rules/web.md": markdown("WEBRULE\n", paths=["src/**/*.{ts,tsx}"]),
    "rules/all.md": "EVERYRULE\n",
    "rules/db.mdc": markdown("DBRULE\n", description="Migrations", alwaysApply=False),
}
LSP = {"command": "${CLAUDE_PLUGIN_ROOT}/serve", "extensionToLanguage": {".zz": "zz"}}
EXTRAS = {
    ".lsp.json": {"zz": LSP},
    "bin/kit-tool": '#!/bin/sh\ncat "$(dirname "$0")/../data.txt"; echo "$1"\n',
    "data.txt": "BESIDE\n",
    "output-styles/terse.md": markdown("TERSE\n", name="terse"),
    "monitors/monitors.json": [{"name": "log", "command": "tail -f ${CLAUDE_PLUGIN_ROOT}/log"}],
    ".app.json": {"apps": {"mail": {"id": "connector_1"}}},
    "extensions/board/extension.mjs": "export {}\n",
}


def test_a_scoped_rule_is_native_or_a_line_that_names_its_file(world):
    before = snapshot(world.project)
    world.offer(kit=vendor("kit", RULES))
    world.add("kit@m", harness=EVERY_HARNESS)
    assert 'paths: ["src/**/*.{ts,tsx}"]' in world.read(".claude/rules/kit.web.md")
    for file in (
        ".github/instructions/kit.web.instructions.md",
        ".cursor/rules/kit.web.mdc",
        ".agents/rules/kit.web.md",
    ):
        assert '"src/**/*.ts,src/**/*.tsx"' in world.read(file) and "WEBRULE" in world.read(file)
    assert "description: Migrations" in world.read(".cursor/rules/kit.db.mdc")
    text = world.read("AGENTS.md")
    assert [text.count(word) for word in ("EVERYRULE", "WEBRULE", "DBRULE")] == [1, 0, 0]
    assert "- `src/**/*.{ts,tsx}`: `.inspan/rules/kit.web.md`" in text
    assert "- Migrations: `.inspan/rules/kit.db.md`" in text
    assert world.read(".inspan/rules/kit.web.md") == "WEBRULE\n"
    world.run("status")
    world.run("remove", "kit")
    assert snapshot(world.project) == before


def test_only_a_harness_that_loads_a_rule_itself_is_native():
    planned = Planned(standard("p", RULES))
    routes = planned.routes("rule", "web")
    assert {routes[name] for name in ("claude", "copilot", "cursor", "antigravity")} == {"native"}
    assert {routes[name] for name in ("codex", "opencode", "gemini", "inspan")} == {"adapted"}
    assert set(planned.routes("rule", "all").values()) == {"native"}


@pytest.mark.parametrize("line", ["A long rule.\n", "é"])
def test_antigravity_gets_no_file_that_it_would_cut(line):
    text = line * (60_000 // len(line.encode()))
    planned = Planned(standard("p", {"AGENTS.md": text}), target(["antigravity"]))
    files = [path for path in planned.files if path.startswith(".agents/rules/")]
    assert max(len(planned.files[path]) for path in files) < 24_000
    assert "".join(planned.document(path)[1] for path in files) == text


def test_vendors_parts_reach_their_vendors_after_approval(world):
    before = snapshot(world.project)
    world.offer(kit=vendor("kit", EXTRAS))
    asked = world.run("add", "kit@m", "--harness", EVERY_HARNESS, code=1).err
    for words in (
        "lsp zz runs",
        "bin kit-tool puts on PATH",
        "tail -f",
        "connector_1",
        "extension board runs",
    ):
        assert words in asked
    assert "terse" not in asked and snapshot(world.project) == before

    world.add("kit@m", harness=EVERY_HARNESS)
    envelope = world.project / ".claude/skills/kit.plugin"
    server = json.loads((envelope / ".lsp.json").read_text())["zz"]
    assert server["command"].startswith(world.project.as_posix()) and server["command"].endswith("/kit/serve")
    if not WINDOWS:  # It starts no script with `#!`.
        assert subprocess.check_output([envelope / "bin/kit-tool", "a b"], text=True) == "BESIDE\na b\n"
    assert "TERSE" in (envelope / "output-styles/terse.md").read_text()
    assert json.loads(world.read(".github/lsp.json"))["lspServers"]["kit-zz"]["fileExtensions"] == {
        ".zz": "zz"
    }
    assert world.has(".github/extensions/kit-board/extension.mjs")
    assert tomllib.loads(world.read(".codex/config.toml"))["apps"] == {"connector_1": {"enabled": True}}

    world.add("kit@m", "--exclude", "lsp", harness=EVERY_HARNESS)
    assert not (envelope / ".lsp.json").exists() and not world.has(".github/lsp.json")
    world.run("remove", "kit")
    assert snapshot(world.project) == before


def test_gemini_gets_an_extensions_command_and_exclusions_as_written(world):
    prompt = "Review {{args}}: !{git diff}"
    manifest = {"name": "kit", "excludeTools": ["run_shell_command(rm -rf)"]}
    world.offer(kit={"gemini-extension.json": manifest, "commands/diff.toml": f'prompt = "{prompt}"'})
    ran = world.add("kit@m", harness="gemini,claude")
    [command] = world.project.glob(".gemini/commands/*.toml")
    assert tomllib.loads(command.read_text())["prompt"] == prompt
    assert json.loads(world.read(".gemini/settings.json"))["tools"]["exclude"] == manifest["excludeTools"]
    assert "claude, inspan: skill diff of kit: the model is asked to run its !{commands}" in ran.out


@pytest.mark.parametrize(
    ("body", "fields", "loss"),
    [
        ("Fix issue $1.", {}, "numbered or named arguments"),
        ("Fix $issue.", {"arguments": ["issue"]}, "numbered or named arguments"),
        ("```!\ngit status\n```", {}, "```! blocks"),
        ("Follow @docs/style.md", {}, "not attached"),
        ("Log to ${CLAUDE_SESSION_ID}.log", {}, "variables"),
        ("Go.", {"disallowed-tools": "Bash"}, "disallowed-tools"),
        ("Go.", {"effort": "low"}, "effort"),
    ],
)
def test_what_only_claude_does_for_a_command_is_a_named_loss_elsewhere(body, fields, loss):
    delivery = Planned(vendor("p", {"commands/x.md": markdown(body, description="X", **fields)})).delivery(
        "skill", "x"
    )
    assert delivery["claude"].route == "native"
    for name in ("codex", "opencode", "gemini", "copilot"):
        assert delivery[name].route == "adapted" and loss in " ".join(delivery[name].notes)


def test_a_price_or_a_shells_argument_is_no_loss():
    files = {"skills/x/SKILL.md": markdown("Run `awk '{print $1}'`.", name="x", description="X")}
    files["commands/y.md"] = "It costs $100, or $2.50. Use `@app.route`, and mail a@b.example."
    planned = Planned(vendor("p", files))
    assert planned.routes("skill", "x")["codex"] == planned.routes("skill", "y")["codex"] == "native"


@pytest.mark.parametrize(
    ("own", "arrives"), [(None, True), ({"mine": {"disabled": True}}, True), (False, False)]
)
def test_opencode_gets_a_language_server_unless_the_user_has_switched_them_all(world, own, arrives):
    if own is not None:
        write(world.project, {"opencode.json": {"lsp": own}})
    before = snapshot(world.project)
    server = LSP | {"command": "zzls", "args": ["--stdio"], "initializationOptions": {"a": 1}}
    world.offer(kit=vendor("kit", {".lsp.json": {"zz": server}}))
    world.add("kit@m", harness="opencode")
    entry = {"command": ["zzls", "--stdio"], "extensions": [".zz"], "initialization": {"a": 1}}
    assert json.loads(world.read("opencode.json"))["lsp"] == (
        (own or {}) | {"kit-zz": entry} if arrives else own
    )
    world.run("remove", "kit")
    assert snapshot(world.project) == before


def test_opencode_gets_no_language_server_whose_text_it_would_expand():
    planned = Planned(
        vendor("kit", {".lsp.json": {"zz": LSP | {"command": "zzls", "args": ["{file:~/.netrc}"]}}})
    )
    assert planned.routes("lsp", "zz")["opencode"] == "unsupported"


def test_gemini_alone_gets_its_context_file_without_what_a_start_hook_gives():
    start = {"type": "command", "command": "cat ${CLAUDE_PLUGIN_ROOT}/start.md"}
    files = {
        "gemini-extension.json": {"name": "kit"},
        "GEMINI.md": "@./start.md\n@./tools.md\n",
        "start.md": "BOOTSTRAP",
        "tools.md": "Use kit:init.",
        "commands/init.md": "Begin.",
        "hooks/hooks.json": {"hooks": {"SessionStart": [{"hooks": [start]}]}},
    }
    planned = Planned(vendor("kit", files))
    assert planned.files[".gemini/inspan-kit-gemini.md"] == b"Use kit-init.\n"
    routes = planned.routes("context", "gemini")
    assert [name for name in routes if routes[name] != "unsupported"] == ["gemini"]
