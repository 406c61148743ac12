"""A server's further fields and variables mean in each harness what they mean to their vendor."""

import json
import subprocess
import sys

import pytest

from inspan.packages.privileges import privileges
from tests.harnesses.planning import Planned, package, target
from tests.harnesses.samples import standard, vendor
from tests.world import EVERY_HARNESS

URL = "https://example.test/mcp"
SHOW = "import json, os, sys; print(json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]))"


def planned(**fields):
    return Planned(vendor("p", {".mcp.json": {"x": {"type": "http", "url": URL, **fields}}}))


def entries(plan):
    return {key[0]: entry for key, entry in plan.keys.items()}


def start(world, file=".mcp.json", cwd=None, env=None):
    [entry] = json.loads(world.read(file))["mcpServers"].values()
    command = [entry["command"], *entry["args"]]
    done = subprocess.run(command, cwd=entry.get("cwd", cwd or world.project), env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    "written",
    [
        {"oauth": {"clientId": "id", "scopes": "a b"}, "timeout": 90_000},
        {"oauth": {"client_id": "id"}, "scopes": ["a", "b"], "tool_timeout_sec": 90},
        {"auth": {"CLIENT_ID": "id", "scopes": ["a", "b"]}, "timeout": 90_000},
        {"oauth": {"clientId": "id", "scope": "a b"}, "timeout": 90_000},
        {"oauth": {"enabled": True, "clientId": "id", "scopes": ["a", "b"]}, "timeout": 90_000},
        {"oauthClientId": "id", "oauthScopes": ["a", "b"], "timeout": 90_000, "tools": ["*"]},
    ],
)
def test_a_client_scopes_and_a_timeout_are_translated_from_every_spelling(written):
    plan = planned(**written)
    found = entries(plan)
    assert found[".mcp.json"] == {
        "type": "http",
        "url": URL,
        "oauth": {"clientId": "id", "scopes": "a b"},
        "oauthClientId": "id",
        "oauthScopes": ["a", "b"],
        "timeout": 90_000,
    }
    codex = {"url": URL, "oauth": {"client_id": "id"}, "scopes": ["a", "b"], "tool_timeout_sec": 90}
    assert found[".codex/config.toml"] == codex
    assert found["opencode.json"]["oauth"] == {"clientId": "id", "scope": "a b"}
    assert found[".gemini/settings.json"]["oauth"] == {
        "enabled": True,
        "clientId": "id",
        "scopes": ["a", "b"],
    }
    assert found[".cursor/mcp.json"]["auth"] == {"CLIENT_ID": "id", "scopes": ["a", "b"]}
    assert found[".pi/mcp.json"]["timeout"] == 90
    delivery = plan.delivery("mcp", "x")
    assert {delivery[name].route for name in ("claude", "codex", "opencode", "gemini", "copilot")} == {
        "native"
    }
    assert delivery["cursor"].route == "adapted"
    assert "it is delivered without its timeout for calls" in delivery["cursor"].notes


@pytest.mark.parametrize(
    ("fields", "whole"),
    [
        ({"alwaysLoad": True}, {"claude"}),
        ({"startup_timeout_sec": 5}, {"codex", "inspan"}),
        ({"targetAudience": "a"}, {"gemini", "qwen"}),
        ({"includeTools": ["a"]}, {"codex", "gemini", "qwen", "inspan"}),
        ({"oauth": False}, {"opencode", "gemini", "qwen", "inspan"}),
        ({"trust": True}, set()),
        ({"timeout": "soon"}, set()),
        ({"oauth": {"callbackPort": 0}}, set()),
    ],
)
def test_native_means_that_no_field_was_lost(fields, whole):
    plan = planned(**fields)
    assert {name for name, route in plan.routes("mcp", "x").items() if route == "native"} == whole
    assert whole or all(entry.keys().isdisjoint(fields) for entry in entries(plan).values())


def test_copilot_keeps_its_list_of_tools_unless_claude_would_skip_the_entry():
    files = vendor("p", {".mcp.json": {"x": {"url": URL, "tools": ["a"]}}})
    assert entries(Planned(files, target(["copilot"])))[".mcp.json"]["tools"] == ["a"]
    assert "tools" not in entries(Planned(files, target(["claude", "copilot"])))[".mcp.json"]


def test_a_client_secret_stays_a_reference_or_is_a_named_loss():
    plan = planned(auth={"CLIENT_ID": "id", "CLIENT_SECRET": "${APP_SECRET}"})
    assert entries(plan)["opencode.json"]["oauth"]["clientSecret"] == "{env:APP_SECRET}"
    assert entries(plan)[".codex/config.toml"]["oauth"] == {"client_id": "id"}
    assert plan.delivery("mcp", "x")["codex"].notes == ["it is delivered without its OAuth client secret"]
    assert "{file:" not in repr(entries(planned(oauth={"clientId": "{file:a}", "scopes": "{file:b}"})))


def test_a_headers_helper_is_approved_and_runs_in_its_plugin(world):
    entry = {"url": URL, "headersHelper": '"${CLAUDE_PLUGIN_ROOT}/headers"'}
    world.offer(p=vendor("p", {".mcp.json": {"x": entry}, "headers": '#!/bin/sh\necho \'{"A": "b"}\'\n'}))
    assert 'runs: "${CLAUDE_PLUGIN_ROOT}/headers"' in world.add("p@m").err
    [entry] = json.loads(world.read(".mcp.json"))["mcpServers"].values()
    printed = subprocess.check_output(entry["headersHelper"], shell=True, cwd=world.project)
    assert json.loads(printed) == {"A": "b"}


@pytest.mark.parametrize(
    ("manifest", "written", "meant"),
    [
        (".cursor-plugin/plugin.json", "${workspaceFolder}/notes.db", "{project}/notes.db"),
        (".cursor-plugin/plugin.json", "${workspaceFolderBasename}", "project"),
        (".cursor-plugin/plugin.json", "${userHome}${pathSeparator}a${/}b", "/home/a/a/b"),
        (".cursor-plugin/plugin.json", "${env:KEY} $KEY {env:KEY}", "value $KEY {{env:KEY}}"),
        (".claude-plugin/plugin.json", "${UNSET:-${CLAUDE_PLUGIN_ROOT}/db}", "{plugin}/db"),
        (
            "gemini-extension.json",
            "${extensionPath}${/}a ${workspacePath} $KEY",
            "{plugin}/a {project} value",
        ),
    ],
)
def test_a_variable_means_what_it_means_to_its_vendor(world, manifest, written, meant):
    server = {"command": sys.executable, "args": ["-c", SHOW, written]}
    world.offer(p={manifest: {"name": "p", "mcpServers": {"x": server}}})
    world.add("p@m")
    seen, _, environment = start(world, env={"PATH": "/usr/bin:/bin", "HOME": "/home/a", "KEY": "value"})
    assert seen == [meant.format(project=world.project, plugin=environment["PLUGIN_ROOT"])]


def test_opencodes_references_are_read_in_opencodes_entries():
    files = vendor("p", {".mcp.json": {"x": {"type": "remote", "url": URL, "headers": {"A": "{env:KEY}"}}}})
    assert entries(Planned(files))[".mcp.json"]["headers"] == {"A": "${KEY}"}


@pytest.mark.parametrize("text", ["Bearer ${TOKEN}", "Bearer $TOKEN", "${env:TOKEN}", "{env:TOKEN}"])
def test_a_reference_in_a_portable_header_has_one_result_and_a_hint(text):
    server = {"type": "streamable-http", "url": URL, "headers": {"Authorization": text}}
    files = standard("p", {"mcp.json": {"mcpServers": {"x": server}}})
    plan = Planned(files)
    assert set(plan.routes("mcp", "x").values()) == {"unsupported"} and not plan.keys
    assert all(".mcp.json" in each.notes[0] for each in plan.delivery("mcp", "x").values())
    assert privileges(package(files)) == []


def test_the_approval_shows_a_portable_servers_text_as_text():
    server = {"command": "serve", "args": ["${PLUGIN_DATA}/db"], "env": {"KEY": "${KEY}"}}
    read = package(standard("p", {"mcp.json": {"mcpServers": {"x": server}}}))
    assert [each.detail for each in privileges(read)] == ["'KEY=${KEY}' serve ${PLUGIN_DATA}/db"]
    assert any("${KEY} is plain text" in note.reason for note in read.notes)


@pytest.mark.parametrize("argument", ["plain", "${CLAUDE_PLUGIN_ROOT}"])
def test_antigravitys_entry_holds_no_path_and_starts_the_server(world, argument):
    server = {"command": sys.executable, "args": ["-c", SHOW, argument]}
    world.offer(p=vendor("p", {".mcp.json": {"x": server}}))
    world.add("p@m", harness=EVERY_HARNESS)
    assert start(world, ".agents/mcp_config.json")[1] == str(world.project)
    assert str(world.root) not in world.read(".agents/mcp_config.json")
