import json
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from inspan.testing import MockCall, MockError, MockReply, MockServer
from tests.host.support import hook
from tests.lacking import needs_sh, needs_signals
from tests.serve.support import free_port, listening
from tests.world import plain_plugin, write

SERVER = Path(__file__).parents[1] / "host/server.py"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


class Editor:
    """Speaks raw JSON-RPC, so that any other line on stdout fails the test."""

    def __init__(self, child):
        self.child, self._ids = child, count()
        self.updates, self.questions, self.choices = [], [], []

    def send(self, **message):
        self.child.stdin.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
        self.child.stdin.flush()

    def request(self, method, **params):
        self.send(id=next(self._ids), method=method, params=params)
        while "method" in (message := self.read()):
            pass
        return message.get("result") or message.get("error") or {}

    def read(self):
        message = json.loads(self.child.stdout.readline())
        if message.get("method") == "session/update":
            self.updates.append(message["params"]["update"])
        elif message.get("method") == "session/request_permission":
            self.questions.append(question := message["params"])
            if (kind := self.choices.pop(0)) == "cancel":
                self.send(method="session/cancel", params={"sessionId": question["sessionId"]})
                outcome = {"outcome": "cancelled"}
            else:
                chosen = next(each for each in question["options"] if each["kind"] == kind)
                outcome = {"outcome": "selected", "optionId": chosen["optionId"]}
            self.send(id=message["id"], result={"outcome": outcome})
        return message

    def open(self, folder, servers=()):
        self.updates.clear()
        self.session = self.request("session/new", cwd=str(folder), mcpServers=servers)["sessionId"]
        assert not self.updates
        return [each["name"] for each in self.read()["params"]["update"]["availableCommands"]]

    def prompt(self, text, *blocks, choose=()):
        self.updates.clear()
        self.choices += choose
        prompt = [{"type": "text", "text": text}, *blocks]
        return self.request("session/prompt", sessionId=self.session, prompt=prompt)

    def of(self, kind):
        return [each for each in self.updates if each["sessionUpdate"] == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(each["content"].get("text", "") for each in self.of(kind))

    @property
    def ends(self):
        return [each for each in self.of("tool_call_update") if each["status"] != "in_progress"]


@contextmanager
def started(world, *arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        open(world.root / "stderr", "w") as errors,
        subprocess.Popen(
            [sys.executable, *arguments], cwd=world.home, text=True, stderr=errors, **pipes
        ) as child,
    ):
        try:
            editor = Editor(child)
            assert editor.request("initialize", protocolVersion=1)["agentCapabilities"]["loadSession"]
            yield editor
            child.stdin.close()
            assert all(json.loads(line) for line in child.stdout)
            assert child.wait() == 0
        finally:
            child.kill()
    assert "Traceback" not in (world.root / "stderr").read_text()


def command(world, server):
    options = ["--model", "local:m", "--url", server.url, "--no-sandbox"]
    return started(world, "-m", "inspan", "serve", "acp", *options)


def program(world, code):
    head = "import inspan\nfrom inspan import *\nfrom inspan.testing import *\n"
    write(world.root, {"agent.py": head + textwrap.dedent(code)})
    return started(world, str(world.root / "agent.py"))


def test_an_edit_is_asked_about_with_its_diff_and_the_session_loads_in_another_process(world):
    world.offer(kit=plain_plugin("kit"))
    world.add("kit@m")
    write(world.project, {"a.txt": "one\ntwo\n"})
    edit = MockCall("edit", {"path": "a.txt", "old": "two", "new": "2"}, id="c")
    script = [
        MockReply("I will edit.", [edit]),
        MockCall("write", {"path": "b", "content": ""}, id="c"),
        "Done.",
    ]
    with MockServer([*script, "Again."]) as server:
        with command(world, server) as editor:
            assert editor.open(world.project) == ["x"]
            image = {"type": "image", "data": PNG, "mimeType": "image/png"}
            stop = editor.prompt("/x now", image, choose=["allow_once", "reject_once"])
            assert (stop, editor.text()) == ({"stopReason": "end_turn"}, "I will edit.Done.")
            path = str(world.project / "a.txt")
            diff = {"type": "diff", "path": path, "oldText": "one\ntwo\n", "newText": "one\n2\n"}
            assert editor.questions[0]["toolCall"]["content"] == [diff]
            assert editor.ends[0]["content"][0] == diff
            assert [(e["toolCallId"], e["status"]) for e in editor.ends] == [
                ("c", "completed"),
                ("c~2", "failed"),
            ]
        assert (world.read("a.txt"), world.has("b")) == ("one\n2\n", False)
        assert "Of kit." in server.requests[0].text
        assert PNG in server.requests[0].text

        with command(world, server) as later:
            assert later.request("session/list", cwd=str(world.home))["sessions"] == []
            assert later.request("session/list", cursor="next")["code"] == -32602
            [listed] = later.request("session/list", cwd=str(world.project))["sessions"]
            assert (listed["sessionId"], listed["title"]) == (editor.session, "/x now")
            later.session = editor.session
            place = {"cwd": str(world.project), "mcpServers": []}
            assert later.request("session/load", sessionId="none", **place)["code"] == -32002
            later.request("session/load", sessionId=later.session, **place)
            assert (later.text("user_message_chunk"), later.text()) == ("/x now", "I will edit.Done.")
            assert later.ends[0]["content"][0]["newText"] == "2"
            later.prompt("More")
    assert "I will edit." in server.requests[-1].text


@needs_sh
def test_each_session_has_its_own_folders_guards_and_trust(world):
    world.add("guard@inspan")
    other = write(world.root / "other", {".env": "plain", ".inspan/config.json": {"model": "x:y"}})
    write(world.project, {".env": "hunter2"})
    cat = MockCall("shell", {"command": "cat .env"})
    with MockServer([cat, "Denied.", cat, "Read."]) as server, command(world, server) as editor:
        assert editor.open(world.project) == ["guard"]
        editor.prompt("Read it")
        assert "denied: guard" in editor.ends[0]["content"][0]["content"]["text"]
        assert editor.open(other) == []
        editor.prompt("Read it", choose=["allow_once"])
        assert editor.ends[0]["content"][0]["content"]["text"] == "plain"
    assert len(editor.questions) == 1
    assert "hunter2" not in server.requests[1].text
    assert str(other) in server.requests[2].text


def test_a_folder_that_is_not_trusted_cannot_choose_the_model(world):
    write(world.project, {".inspan/config.json": {"model": "local:m"}})
    with started(world, "-m", "inspan", "serve", "acp") as editor:
        refused = editor.request("session/new", cwd=str(world.project), mcpServers=[])
        assert editor.request("session/new", cwd="relative", mcpServers=[])["code"] == -32602
    assert "no model is configured" in refused["message"]


@needs_sh
def test_always_covers_a_prefix_and_never_a_hooks_question(world):
    asking = hook("""echo '{"decision": "ask", "reason": "Sure?"}'""", matcher="file.read", effect="ask")
    world.offer(kit=plain_plugin("kit") | {"hooks.json": asking})
    world.add("kit@m")
    write(world.project, {"a": "a"})
    shell = [MockCall("shell", {"command": each}) for each in ("ls", "ls -l", "ls; rm a")]
    with (
        MockServer([*shell, MockCall("read", {"path": "a"}), "Done."]) as server,
        command(world, server) as editor,
    ):
        editor.open(world.project)
        editor.prompt("Go", choose=["allow_always", "reject_once", "allow_once"])
    assert [each["toolCall"]["title"] for each in editor.questions] == [
        "shell ls",
        "shell ls; rm a",
        "read a",
    ]
    assert [each["kind"] for each in editor.questions[2]["options"]] == ["allow_once", "reject_once"]
    assert "Sure?" in editor.questions[2]["toolCall"]["content"][0]["content"]["text"]
    assert world.has("a")


def test_a_cancel_and_a_failure_end_the_turn_and_keep_the_session(world):
    script = [MockCall("shell", {"command": "touch a"}), MockError(401, "bad key"), "Here."]
    with MockServer(script) as server, command(world, server) as editor:
        editor.open(world.project)
        assert editor.prompt("Go", choose=["cancel"]) == {"stopReason": "cancelled"}
        assert [each["status"] for each in editor.ends] == ["failed"]
        assert "bad key" in editor.prompt("Again")["message"]
        resource = {"type": "resource", "resource": {"uri": "file:///my%20notes.md", "text": "Unsaved."}}
        assert editor.prompt("See", resource) == {"stopReason": "end_turn"}
    path = os.path.normpath("/my notes.md")
    assert f"See {path}\n\n<content of={path!r}>\nUnsaved." in server.requests[-1].text
    assert not world.has("a")


@needs_sh
def test_a_commands_output_shows_while_it_runs_and_a_cancel_stops_it(world):
    with (
        MockServer([MockCall("shell", {"command": "echo ready; sleep 600"})]) as server,
        command(world, server) as editor,
    ):
        editor.open(world.project)
        editor.choices.append("allow_once")
        prompt = {"sessionId": editor.session, "prompt": [{"type": "text", "text": "Go"}]}
        editor.send(id=9, method="session/prompt", params=prompt)
        while not (shown := [each for each in editor.of("tool_call_update") if each.get("content")]):
            editor.read()
        assert (shown[0]["status"], shown[0]["content"][0]["content"]["text"]) == ("in_progress", "ready\n")
        editor.send(method="session/cancel", params={"sessionId": editor.session})
        while "method" in (message := editor.read()):
            pass
    assert message["result"] == {"stopReason": "cancelled"}


@needs_signals
def test_the_editors_servers_belong_to_their_session_and_end_with_it(world):
    env = [{"name": "COLOUR", "value": "red"}]
    servers = [
        {"name": "My tools", "command": sys.executable, "args": [str(SERVER)], "env": env},
        {"name": "broken", "command": sys.executable, "args": [str(SERVER), "crash"], "env": []},
    ]
    with (
        MockServer([MockCall("mcp__My-tools__facts"), "Done.", "Hi."]) as server,
        command(world, server) as editor,
    ):
        editor.open(world.project, servers)
        editor.prompt("Go", choose=["allow_once"])
        facts = json.loads(editor.ends[0]["content"][0]["content"]["text"])
        assert (facts["env"]["COLOUR"], facts["cwd"]) == ("red", str(world.project))
        assert "broken is left out" in editor.text()
        editor.request("session/close", sessionId=editor.session)
        with pytest.raises(ProcessLookupError):
            os.kill(facts["pids"][0], 0)
        editor.open(world.project)
        editor.prompt("Hi")
    assert not [name for name in server.requests[-1].tools if name.startswith("mcp__")]


@pytest.mark.parametrize(
    ("kind", "transport", "path"), [("http", "streamable-http", "mcp"), ("sse", "sse", "sse")]
)
def test_an_editors_remote_server_asks_unless_its_tool_is_read_only(world, kind, transport, path):
    port = free_port()
    code = f"from official import build; build().run({transport!r}, host='127.0.0.1', port={port})"
    remote = {"type": kind, "name": "shop", "url": f"http://127.0.0.1:{port}/{path}", "headers": []}
    with (
        listening([sys.executable, "-c", code], port, cwd=SERVER.parent),
        MockServer([MockCall("mcp__shop__facts"), MockCall("mcp__shop__drop"), "Done."]) as server,
        command(world, server) as editor,
    ):
        editor.open(world.project, [remote])
        editor.prompt("Go", choose=["allow_once"])
    assert [each["status"] for each in editor.ends] == ["completed", "completed"]
    assert [each["toolCall"]["title"] for each in editor.questions] == ["mcp__shop__drop"]


def test_any_agent_is_served_and_nothing_else_reaches_stdout(world):
    code = """
    import os, subprocess, sys

    @tool(needs_approval=True)
    def noisy(turn: Turn) -> str:
        print("from print", flush=True)
        os.write(1, b"from the descriptor")
        # It would eat the editor's next request.
        subprocess.run([sys.executable, "-c", "import sys; print('from a child'); sys.stdin.read()"])
        return str(turn.get(SessionEnvironment).workspace)

    async def helper(turn: Turn) -> str:
        return (await turn.delegate("Be noisy", system="Help.")).text

    async def later(call, reason):
        return Pause()

    last = AssistantMessage("Done.", reasoning="So far")
    model = ScriptedModel(call("helper"), call("noisy"), "Unseen.", last)
    inspan.serve.acp(Agent.define([model.plugin], tools=[helper, noisy], services=[Use[Approver](later)]))
    """
    with program(world, code) as editor:
        editor.open(world.project)
        editor.prompt("Go", choose=["allow_once"])
    assert (editor.text("agent_thought_chunk"), editor.text()) == ("So far", "Done.")
    helper, noisy = (each["toolCallId"] for each in editor.of("tool_call"))
    assert editor.questions[0]["toolCall"]["toolCallId"] == noisy
    assert [each["toolCallId"] for each in editor.ends] == [noisy, helper]
    assert editor.ends[0]["content"][0]["content"]["text"] == str(world.project)
    assert (world.root / "stderr").read_text() == "from print\nfrom the descriptorfrom a child\n"


@pytest.mark.parametrize("how", ["closes", pytest.param("terminates", marks=needs_signals)])
def test_an_editor_that_leaves_cancels_the_turn(world, how):
    code = """
    import asyncio

    async def wait() -> None:
        await asyncio.Future()

    agent = Agent.define([ScriptedModel(call("wait")).plugin], tools=[wait])
    agent.subscribe(lambda event: event.type == "turn.ended" and print(event.outcome))
    inspan.serve.acp(agent)
    """
    with program(world, code) as editor:
        editor.open(world.project)
        prompt = {"sessionId": editor.session, "prompt": [{"type": "text", "text": "Wait"}]}
        editor.send(id=9, method="session/prompt", params=prompt)
        while not editor.of("tool_call_update"):
            editor.read()
        if how == "terminates":
            editor.child.terminate()
            editor.child.wait()
    assert (world.root / "stderr").read_text() == "cancelled\n"


def test_a_result_that_ends_the_turn_is_shown_as_the_answer(world):
    code = """
    ends = inspan.tool(lambda: "Sunny.", name="weather", ends_turn=True)
    inspan.serve.acp(Agent.define([ScriptedModel(call("weather")).plugin], tools=[ends]))
    """
    with program(world, code) as editor:
        editor.open(world.project)
        editor.prompt("Go")
    assert editor.text() == "Sunny."
