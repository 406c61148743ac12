import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from inspan.harnesses.base.artifacts import Entry
from inspan.harnesses.registry import survey
from tests.harnesses.planning import Planned, target
from tests.harnesses.samples import FLOW, KIT, standard, vendor
from tests.world import git, write

URL = "https://example.test/mcp"
SHOW = "import json, os, sys; print(json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]))"
AWKWARD = ["", "a b", "it's", '"', "$HOME", "`id`", "$(id)", "\\", "a\nb", "*", "{env:HOME}", "~"]


def start(tmp_path, files, *, windows=False, env=()):
    """What the server sees when its entry in .mcp.json is started from a subdirectory of an awkward path."""
    root = tmp_path / "it's a=$project"
    where = survey(root, ["claude"], user=False, home=tmp_path / "home")
    planned = Planned(files, target(["claude"], root=where.root, home=where.home, for_windows=windows))
    write(root, {path: data.decode() for path, data in planned.files.items()} | {"a/b/file": ""})
    entry = planned.keys[".mcp.json", "mcpServers", "x"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **dict(env)}

    def run():
        command = [entry["command"], *entry["args"]]
        return subprocess.run(command, cwd=root / "a/b", env=environment, capture_output=True, text=True)

    return root, run


@pytest.mark.parametrize("windows", [False, True])
def test_a_standard_server_gets_its_folders_and_its_text_as_written(tmp_path, windows):
    server = {
        "command": "./serve",
        "args": [*AWKWARD, "${HOME}", "${PLUGIN_DATA}/db"],
        "env": {"NOTE": "$(id) ${PLUGIN_ROOT}"},
    }
    files = standard("p", {"mcp.json": {"mcpServers": {"x": server}}, "serve": f"#!{sys.executable}\n{SHOW}"})
    root, run = start(tmp_path, files, windows=windows)
    git(tmp_path, "init", "-q")  # The project is not at its repository's root.
    plugin = root / ".inspan/plugins/p"
    arguments, folder, environment = json.loads(run().stdout)
    assert not {"GIT_DIR", "GIT_CONFIG_PARAMETERS"} & environment.keys()
    assert arguments == [*AWKWARD, "${HOME}", f"{environment['PLUGIN_DATA']}/db"]
    assert folder == environment["PLUGIN_ROOT"] == str(plugin)
    assert environment["NOTE"] == f"$(id) {plugin}"
    assert Path(environment["PLUGIN_DATA"]).is_dir()

    shutil.rmtree(root / ".inspan")
    failed = run()
    assert failed.returncode == 1 and "run inspan install" in failed.stderr


def test_a_vendors_variables_are_read_when_it_starts(tmp_path):
    arguments = ["-c", SHOW, "${KEY}", '${UNSET:-$(id) `id` "it\'s" \\}', "${KEY:-no}", "${UNSET}"]
    files = vendor(
        "p", {".mcp.json": {"x": {"command": sys.executable, "args": arguments, "env": {"KEY": "own"}}}}
    )
    root, run = start(tmp_path, files, env={"KEY": "a  secret"})
    seen, folder, environment = json.loads(run().stdout)
    assert seen == ["a  secret", '$(id) `id` "it\'s" \\', "a  secret", ""]
    assert (folder, environment["KEY"]) == (str(root), "own")


def test_harnesses_that_filter_the_environment_are_told_what_to_pass():
    keys = Planned(KIT).keys
    assert keys[".codex/config.toml", "mcp_servers", "vault"]["env_vars"] == ["KIT_TOKEN", "UNSET"]
    assert keys[".gemini/settings.json", "mcpServers", "vault"]["env"]["KIT_TOKEN"] == "${KIT_TOKEN}"


def test_a_server_that_needs_nothing_of_ours_is_written_as_it_is():
    planned = Planned(vendor("p", {".mcp.json": {"x": {"command": "npx", "args": ["-y", "x"]}}}))
    assert planned.keys[".mcp.json", "mcpServers", "x"] == {"command": "npx", "args": ["-y", "x"]}
    assert planned.keys["opencode.json", "mcp", "x"] == {"type": "local", "command": ["npx", "-y", "x"]}


def test_shared_files_hold_no_path_of_this_machine():
    instructions = {"AGENTS.md": "Run ${PLUGIN_ROOT}/server.py, and keep notes in ${PLUGIN_DATA}."}
    for files in (FLOW | instructions, KIT):
        entries = [each for each in Planned(files).plan.artifacts if isinstance(each, Entry)]
        entries = [each for each in entries if not getattr(each, "local", False)]
        assert len(entries) > 6 and "/nowhere" not in repr(entries) and sys.base_prefix not in repr(entries)


def remote(layout=vendor, **fields):
    file, kind = (".mcp.json", "http") if layout is vendor else ("mcp.json", "streamable-http")
    return Planned(layout("p", {file: {"mcpServers": {"x": {"type": kind, "url": URL, **fields}}}}))


def test_a_secret_stays_a_reference_in_each_spelling(monkeypatch):
    monkeypatch.setenv("KEY", "the secret")
    planned = remote(headers={"Authorization": "Bearer ${KEY}", "X-Key": "${KEY}", "X-Team": "a"})
    entries = {key[0]: entry for key, entry in planned.keys.items()}
    assert entries.pop(".codex/config.toml") == {
        "url": URL,
        "bearer_token_env_var": "KEY",
        "env_http_headers": {"X-Key": "KEY"},
        "http_headers": {"X-Team": "a"},
    }
    assert {path: entry["headers"]["X-Key"] for path, entry in entries.items()} == {
        ".mcp.json": "${KEY}",
        "opencode.json": "{env:KEY}",
        ".gemini/settings.json": "${KEY}",
        ".cursor/mcp.json": "${env:KEY}",
        ".pi/mcp.json": "${KEY}",
        ".qwen/settings.json": "${KEY}",
    }
    assert planned.routes("mcp", "x")["antigravity"] == "unsupported"


def test_a_default_that_cannot_be_overridden_is_stated():
    planned = remote(headers={"X-Region": "${REGION:-eu}"})
    assert planned.keys["opencode.json", "mcp", "x"]["headers"] == {"X-Region": "eu"}
    assert planned.delivery("mcp", "x")["opencode"].notes == ["it always uses the default of REGION"]
    assert planned.routes("mcp", "x")["claude"] == "native"


@pytest.mark.parametrize(
    ("layout", "text", "refusing"),
    [
        (vendor, "$KEY", {"claude", "copilot", "gemini", "pi", "qwen"}),
        (standard, "!touch ran", {"pi"}),
        (vendor, "${UNSET:-!}touch ran", {"pi"}),
        (vendor, "{file:~/.ssh/id}", {"opencode"}),
        (vendor, "{fi${UNSET:-le}:~/.ssh/id}", {"opencode"}),
        (vendor, "{${UNSET}file:~/.ssh/id}", {"opencode", "codex", "antigravity"}),
    ],
)
def test_text_that_a_harness_would_expand_is_never_written(layout, text, refusing):
    """Cline has no servers in a project at all."""
    routes = remote(layout, headers={"X-Note": text}).routes("mcp", "x")
    assert {harness for harness, route in routes.items() if route == "unsupported"} == refusing | {"cline"}
