"""The bundled guard, reached without `sh`, as on a Windows machine that has no Git."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from inspan import Packages
from inspan.dispatcher.process import run
from inspan.dispatcher.windows import python_words
from inspan.planning.hooks.launch import PYTHON_ARGUMENTS
from inspan.testing import call
from tests.hooks.test_entries import shell_call
from tests.host.support import play
from tests.lacking import needs_node, needs_powershell
from tests.world import plain_plugin


def ask(world, command, payload, folder="."):
    env = os.environ | {"PATH": str(world.root / "no-programs")}
    given = json.dumps(payload, ensure_ascii=False).encode()
    done = subprocess.run(command, cwd=world.project / folder, env=env, input=given, capture_output=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout or "{}")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('"${INSPAN_PYTHON:-python3}" -I "${ROOT}/a b"', ["C:\\py.exe", "-I", 'C:\\$it "is"/a b']),
        ('"$INSPAN_PYTHON" x.py "$UNSET" "${UNSET:-other}"', ["C:\\py.exe", "x.py", "", "other"]),
        ('"$INSPAN_PYTHON" x.py | more', None),
        ('"$INSPAN_PYTHON" $ROOT', None),
        ('"$INSPAN_PYTHON" "$(pwd)"', None),
        ('"$INSPAN_PYTHON" "a"b', None),
        ("python x.py", None),
    ],
)
def test_only_a_plain_start_of_python_is_read_without_a_shell(line, words):
    assert python_words(line, {"INSPAN_PYTHON": "C:\\py.exe", "ROOT": 'C:\\$it "is"'}) == words


@pytest.mark.parametrize(
    ("command", "reason"),
    [("ls", None), ("cat 秘密/.env", "秘密"), ("rm -rf ~", "destroy"), ("git push --force", "force")],
)
def test_the_guard_judges(world, command, reason):
    world.add("guard@inspan", harness="copilot")
    start = [sys.executable, *PYTHON_ARGUMENTS, "./.inspan", "copilot", "preToolUse"]
    answer = ask(world, start, shell_call("copilot", command))
    assert reason in answer["permissionDecisionReason"] if reason else answer == {}


@needs_powershell
def test_the_powershell_entry_reaches_the_guard_or_blocks(world):
    pwsh = shutil.which("pwsh")
    world.add("guard@inspan", harness="copilot")
    [entry] = json.loads(world.read(".github/hooks/inspan.json"))["hooks"]["preToolUse"]
    (world.project / "below").mkdir()

    def answer(command):
        start = [pwsh, "-NoProfile", "-Command", entry["powershell"]]
        return ask(world, start, shell_call("copilot", command), "below")

    assert answer("ls") == {}
    assert "秘密" in answer("cat 秘密/.env")["permissionDecisionReason"]
    shutil.rmtree(world.project / ".inspan")
    assert "inspan install" in answer("ls")["permissionDecisionReason"]


@needs_node
def test_a_bridge_reaches_the_guard_or_blocks(world):
    node = shutil.which("node")
    world.add("guard@inspan", harness="pi")
    bridge = world.project / ".pi/extensions/inspan.js"
    call = 'JSON.parse(readFileSync(0, "utf8"))'
    script = bridge.with_suffix(".mjs")
    script.write_bytes(
        bridge.read_bytes() + f';console.log(JSON.stringify(await dispatch("PreToolUse", {call})))'.encode()
    )

    def answer(command):
        return ask(world, [node, script], {"tool_name": "bash", "tool_input": {"command": command}})

    assert not answer("ls").get("decision")
    assert "holds secrets" in answer("cat .env")["reason"]
    shutil.rmtree(world.project / ".inspan")
    assert "inspan install" in answer("ls")["reason"]


async def test_the_guard_judges_an_agent_in_python(world, monkeypatch):
    world.add("guard@inspan")
    monkeypatch.setenv("PATH", str(world.root / "no-programs"))
    for path in (".env", "notes"):
        await play(world.project, call("write", path=path, content=""), packages=Packages())
    assert world.has("notes") and not world.has(".env")


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("", None),
        ("import sys; sys.stderr.write('not here'); sys.exit(3)", "not here"),
        ("raise KeyError", "KeyError"),
        ("print('fine')", "not a decision"),
        ("while True: print('y' * 999)", "printed more than"),
        ("import time; time.sleep(60)", "timed out"),
    ],
)
async def test_a_guard_in_python_that_objects_or_fails_denies(world, monkeypatch, script, said):
    command = '"$INSPAN_PYTHON" -I -S "${PLUGIN_ROOT}/judge.py"'
    handler = {"type": "command", "command": command, "timeout": 1 if "sleep" in script else 20}
    hooks = {"hooks": {"PreToolUse": [{"effect": "deny", "hooks": [handler]}]}}
    world.offer(kit=plain_plugin("kit") | {"hooks.json": hooks, "judge.py": script})
    world.add("kit@m")
    monkeypatch.setenv("PATH", str(world.root / "no-programs"))
    _, [result] = await play(world.project, call("write", path="notes", content=""), packages=Packages())
    assert world.has("notes") == (said is None)
    assert said is None or said in result.text


def test_what_a_handler_leaves_running_is_ended(tmp_path):
    child = (
        "import socket, sys, time; s = socket.create_connection(('127.0.0.1', int(sys.argv[1])));"
        "print(flush=True); time.sleep(60)"
    )
    (tmp_path / "child.py").write_text(child)
    parent = (
        "import subprocess as s, sys;"
        "s.Popen([sys.executable, 'child.py', sys.argv[1]], stdout=s.PIPE).stdout.readline()"
    )
    (tmp_path / "parent.py").write_text(parent)
    with socket.create_server(("127.0.0.1", 0)) as server:
        line = f'"$INSPAN_PYTHON" parent.py {server.getsockname()[1]}'
        env = os.environ | {"INSPAN_PYTHON": sys.executable}
        assert run(line, b"", env, str(tmp_path), 60, lambda: False) == (0, b"", b"")
        with server.accept()[0] as connection, suppress(ConnectionResetError):
            connection.settimeout(20)
            assert connection.recv(1) == b""
