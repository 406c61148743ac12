import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest

from inspan.testing.mock_server import MockServer

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_the_project(world, monkeypatch):
    monkeypatch.chdir(world.project)


def example(name, **env):
    return subprocess.check_output(
        [sys.executable, ROOT / "examples" / name], env=os.environ | env, text=True
    )


def test_the_demo_installs_and_shows_and_is_guarded(world):
    out = example("demo.py")
    for part in (".claude/skills/guard", ".codex/hooks.json", "Model: scripted", "denied: guard", "<skill"):
        assert part in out
    assert "hunter2" not in out
    assert not os.listdir(world.home)


def test_the_demo_uses_the_model_that_is_named():
    with MockServer(["From the server."]) as server:
        out = example("demo.py", INSPAN_MODEL="local:m", INSPAN_URL=server.url)
    assert "Model: local:m" in out
    assert "From the server." in out
    assert "- guard: What to do" in server.requests[0].text


def test_the_first_agent():
    assert "tools said ['Sunday']" in example("first_agent.py")


def test_a_plugin_of_ones_own():
    assert "Notes: [('Lives in Oslo',)]" in example("own_plugin.py")


def test_the_web_service_streams_and_keeps_sessions_apart():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]

    def chat(session):
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("POST", f"/chat/{session}", "Hello")
        return [json.loads(line[6:]) for line in connection.getresponse() if line.strip()]

    with subprocess.Popen([sys.executable, ROOT / "examples/web_service.py", str(port)]) as service:
        try:
            while service.poll() is None:
                with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            turns = [chat(session) for session in ("ada", "ada", "bob")]
        finally:
            service.terminate()
    assert [events[3]["text"] for events in turns] == [" 1", " 3", " 1"]
    assert turns[0][-1]["outcome"] == "completed"
