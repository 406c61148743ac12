import json
import os
import re
import subprocess
import sys

import pytest

from inspan.cli.terminal import once
from inspan.core.turn.calls import NOBODY_TO_ASK
from inspan.testing.mock_server import MockCall, MockError, MockReply, MockServer
from tests.host.support import hook, stdio, with_servers
from tests.host.terminal import READY, Terminal
from tests.host.test_workspace import PNG
from tests.lacking import needs_fork, needs_sh
from tests.world import Ran, plain_plugin, write

HOSTILE = "a\x1b]0;title\x07b\x9b2J&#x202E;c\n"


def run(world, server, *args, stdin=""):
    model = ["--model", "local:m", "--url", server.url] if server else []
    child = world.spawn("run", *model, *args, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    child.stdin.reconfigure(newline="")
    out, err = child.communicate(stdin)
    return Ran(child.returncode, out, err)


def test_it_answers_once_on_stdout_and_the_session_is_listed_and_resumed(world):
    world.offer(kit=plain_plugin("kit"))
    world.add("kit@m")
    with MockServer([HOSTILE, "Again."]) as server:
        first = run(world, server, "/x", "now", stdin="\ufeffpiped\r\n")
        [listed] = world.run("sessions", "--json").json
        second = run(world, server, "--session", listed["id"], stdin="more")
    assert (first.code, first.out) == (0, "a\\x1b]0;title\\x07b\\x9b2J&#x202E;c\n")
    assert re.fullmatch(rf"\d+ tokens in, \d+ out · session {listed['id']}\n", first.err)
    assert "/x now\n\npiped\n\n" in server.requests[0].text
    assert second.out == "Again.\n"
    assert "Of kit." in server.requests[1].text
    assert re.search(r"  2 +/x now", world.run("sessions").out)
    world.run("sessions", "--delete", listed["id"])
    assert world.run("sessions", "--json").json == []
    world.run("sessions", "--delete", listed["id"], code=1)


@needs_sh
@pytest.mark.parametrize("yes", [False, True])
def test_with_no_terminal_only_yes_runs_commands_and_it_answers_no_hook(world, yes):
    asking = hook("""echo '{"decision": "ask"}'""", matcher="file.read", effect="ask")
    world.offer(kit=plain_plugin("kit") | {"hooks.json": asking})
    world.add("kit@m")
    calls = [MockCall("shell", {"command": "touch a"}), MockCall("write", {"path": "b", "content": ""})]
    with MockServer([*calls, MockCall("read", {"path": "inspan.toml"}), "done"]) as server:
        ran = run(world, server, "go", "--no-sandbox", *["--yes"] * yes)
    assert world.has("a") == world.has("b") == yes
    assert ("add --yes" in ran.err) != yes
    assert "denied" in server.requests[-1].tool_results[2]


def test_json_is_one_event_a_line_and_an_image_is_attached(world):
    write(world.project, {"shot.png": PNG})
    with MockServer([HOSTILE]) as server:
        ran = run(world, server, "--json", "--image", "shot.png", "--session", "s", "what is it?")
    events = [json.loads(line) for line in ran.out.splitlines()]
    assert ran.out.isascii()
    assert "".join(each["text"] for each in events if each["type"] == "text.delta") == HOSTILE
    assert (events[-1]["type"], events[-1]["session"]) == ("turn.ended", "s")
    assert "data:image/png;base64" in str(server.requests[0].body)


def test_continue_takes_the_latest_session_of_this_folder(world):
    (other := world.project / "other").mkdir()
    with MockServer(lambda request: "Hello.") as server:
        none = run(world, server, "--continue", "hi")
        run(world, server, "-s", "old", "about pears")
        run(world, server, "about apples")
        command = [sys.executable, "-m", "inspan", "run", "-m", "local:m", "--url", server.url, "about plums"]
        subprocess.run(command, cwd=other, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        run(world, server, "--continue", "and more")
    assert (none.code, "no session in this folder" in none.err) == (1, True)
    assert [fruit in server.requests[-1].text for fruit in ("pears", "apples", "plums")] == [
        False,
        True,
        False,
    ]


def test_typed_mentions_attach_files_and_piped_ones_do_not(world):
    files = {"a.py": "\ufeffalpha\r\n", "my notes.md": "beta", "docs/c.md": "gamma", "piped.txt": "delta"}
    write(world.project, files | {"shot.png": PNG, "spec.pdf": b"%PDF-1.4\n\0%%EOF"})
    prompt = 'See @a.py, @"my notes.md" (@docs) @shot.png @spec.pdf. Use @property; ask me@piped.txt'
    with MockServer(["ok"]) as server:
        assert run(world, server, prompt, stdin="@piped.txt").code == 0
    [request] = server.requests
    assert '<file path="a.py">\nalpha\n</file>' in request.text
    assert [word in request.text for word in ("beta", "docs/c.md", "gamma", "delta")] == [
        True,
        True,
        False,
        False,
    ]
    assert all(f"data:{kind};base64" in str(request.body) for kind in ("image/png", "application/pdf"))


@pytest.mark.parametrize(
    ("path", "cause"),
    [("../out.txt", "outside"), ("link", "outside"), ("blob", "not UTF-8"), ("guarded", "not this one")],
)
def test_a_mention_that_the_model_could_not_read_sends_nothing(world, path, cause):
    denial = """grep -q guarded && echo '{"decision": "deny", "reason": "not this one"}'; true"""
    world.offer(kit=plain_plugin("kit") | {"hooks.json": hook(denial, matcher="file.read", effect="deny")})
    world.add("kit@m")
    write(world.project, {"../out.txt": "dummy", "blob": b"\0", "guarded": "dummy"})
    (world.project / "link").symlink_to("../out.txt")
    with MockServer(["ok"]) as server:
        ran = run(world, server, f"Read @{path}")
    assert (ran.code, server.requests) == (1, [])
    assert cause in ran.err


def test_a_long_first_prompt_does_not_wait_for_the_table_of_models():
    program = """if True:
        import sys
        from inspan import Agent, ContextWindows, LanguageModel, Use
        from inspan.models.catalog import Windows
        from inspan.testing import ScriptedModel

        services = [Use[ContextWindows](Windows({}, None)), Use[LanguageModel](ScriptedModel("a", "b"))]
        with Agent.define(services=services) as agent:
            for _ in range(2):
                agent.turn_sync("word " * 30_000, session="s", model="openai:gpt-5.5")
                print("genai_prices" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "True"]


def test_a_reader_that_leaves_ends_the_turn_quietly(world):
    with MockServer([MockReply("word " * 2000, pause=0.05)]) as server:
        child = world.spawn("run", "hi", "-m", "local:m", "--url", server.url, stderr=subprocess.PIPE)
        assert child.stdout.read(4) == "word"
        child.stdout.close()
        assert (child.wait(30), child.stderr.read()) == (1, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_an_answer_that_cannot_be_written_is_a_failure(world):
    with MockServer(["Hello."]) as server, open("/dev/full", "w") as full:
        model = ["-m", "local:m", "--url", server.url]
        child = world.spawn("run", "hi", *model, stdout=full, stderr=subprocess.PIPE)
        assert "No space left" in child.communicate()[1]
    assert child.returncode == 1


def test_a_warning_of_the_models_plugin_is_shown(world):
    write(world.project, {".inspan/auth.json": {"local": {"type": "local", "baseUrl": "http://localhost:1"}}})
    with MockServer(["Hello."]) as server:
        assert "ignored until you run `inspan trust`" in run(world, server, "hi").err


def test_a_session_named_below_another_is_not_taken_for_its_subagent(world):
    with MockServer(lambda request: "Hello.") as server:
        for session in ("work", "work/monday", "work/subagent-1"):
            run(world, server, "hi", "--session", session)
    assert [each["id"] for each in world.run("sessions", "--json").json] == ["work/monday", "work"]


def test_a_configs_problems_are_named(world):
    write(world.project, {"keys.json": {"sistem": "", "plugins": 1}, "entry.json": {"plugins": [1]}})
    keys, entry = (
        run(world, None, "hi", "-m", "a:b", "--config", name) for name in ("keys.json", "entry.json")
    )
    assert (keys.code, entry.code) == (1, 1)
    assert "did you mean system?" in keys.err
    assert "plugins: expected list" in keys.err
    assert "expected a Plugin" in entry.err


@needs_fork
def test_it_runs_with_stdin_closed(world):
    with MockServer(["Hello."]) as server:
        child = world.spawn("run", "hi", "-m", "local:m", "--url", server.url, preexec_fn=lambda: os.close(0))
        assert child.communicate()[0].startswith("Hello.\n")


def test_a_pipe_that_stays_open_is_named(monkeypatch):
    ours, theirs = os.pipe()
    said = []
    monkeypatch.setattr(once, "_PATIENCE", 0)
    monkeypatch.setattr(once, "remark", lambda message, hint: (said.append(message), os.close(theirs)))
    with open(ours) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert once.read_prompt("hi") == "hi"
    assert said == ["waiting for piped input to end"]


def test_with_no_terminal_a_servers_write_is_refused(world):
    world.offer(kit=plain_plugin("kit") | with_servers(s=stdio()))
    world.add("kit@m", "--trust")
    with MockServer([MockCall("mcp__s__wipe", {}), MockCall("mcp__s__picture", {}), "done"]) as server:
        assert "add --yes" in run(world, server, "go").err
    assert server.requests[-1].tool_results[1] != NOBODY_TO_ASK


def test_only_config_defines_the_agent(world):
    with MockServer(["ok"]) as server:
        options = {"model": "own:m", "endpoints": {"own": {"url": server.url}}}
        plugins = [
            {"plugin": "models", "options": options},
            {"plugin": "workspace", "options": {"only": ["read"]}},
        ]
        write(world.project, {".inspan/config.json": {"system": "Be a pirate.", "plugins": plugins}})
        without = run(world, None, "hi")
        assert run(world, None, "hi", "--config", ".inspan/config.json").out == "ok\n"
    assert without.code == 1
    assert all(way in without.err for way in ("inspan login", "--url", "INSPAN_MODEL"))
    [request] = server.requests
    assert "Be a pirate." in request.text
    assert list(request.tools) == ["read", "read_result"]


def test_a_failure_is_one_error_and_exit_code_1(world):
    with MockServer([MockError(400, "bad \x1b[2J request")]) as server:
        ran = run(world, server, "hi")
    assert (ran.code, ran.out) == (1, "")
    assert ran.err.startswith("error: ")
    assert "\x1b" not in ran.err


@pytest.mark.parametrize(
    ("args", "code", "cause"),
    [
        (["--url", "http://127.0.0.1:1"], 2, "--url needs --model"),
        (["--model", "plain"], 1, "provider:"),
        (["--model", "a:b", "--image", "text"], 1, "not a PNG"),
        (["--config", "text"], 1, "malformed"),
    ],
)
def test_bad_options_are_named(world, args, code, cause):
    write(world.project, {"text": "{,"})
    assert cause in world.run("run", "hi", *args, code=code).err


def test_help_loads_no_asyncio():
    program = "import sys, atexit; atexit.register(lambda: print('asyncio' in sys.modules))\n"
    program += "from inspan.cli import main; main(['--help'])"
    out = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "sessions" in out
    assert out.endswith("False\n")


def test_the_cost_is_shown_only_when_every_price_is_known():
    from inspan import TokenUsage
    from inspan.cli.terminal.view import shown_cost

    known = ("anthropic:claude-sonnet-4-5", TokenUsage(input_tokens=10_000, output_tokens=1000))
    assert shown_cost([known]) == "$0.0450"
    assert shown_cost([known, ("local:claude-sonnet-4-5", known[1])]) == ""
    assert shown_cost([known, ("openai:no-such-model", known[1])]) == ""


@needs_sh
def test_plugin_test_runs_the_built_in_harness(world):
    world.run("plugin", "new", "fresh")
    [ran] = world.run("plugin", "test", "fresh", "--harness", "inspan", "--json").json["runs"]
    assert {each["kind"] for each in ran["observations"]} == {
        "skill",
        "agent",
        "mcp",
        "hook",
        "instructions",
        "case",
    }
    assert {each["outcome"] for each in ran["observations"]} == {"ok"}


def test_plugin_test_says_that_it_needs_git(world, monkeypatch):
    world.run("plugin", "new", "fresh")
    monkeypatch.setenv("PATH", str(world.root / "no-programs"))
    assert "install Git" in world.run("plugin", "test", "fresh", "--harness", "inspan", code=1).err


def test_piped_input_leaves_the_person_to_be_asked(world):
    with MockServer([MockCall("shell", {"command": "touch made ~/outside"}), "Done."]) as server:
        terminal = Terminal(world, "run", "-m", "local:m", "--url", server.url, stdin=subprocess.PIPE)
        try:
            terminal.child.stdin.write("go")
            terminal.child.stdin.close()
            terminal.expect("Allow?", "y\r")
            terminal.expect("tokens in")
            assert terminal.child.wait(30) == 0
        finally:
            terminal.child.kill()
            os.close(terminal.fd)
    assert world.has("made")
    assert (world.home / "outside").exists()  # Approved singly, so not confined.


def test_the_chat_asks_stops_and_keeps_its_session(world):
    world.offer(kit=plain_plugin("kit"))
    world.add("kit@m")
    calls = [MockCall("shell", {"command": f"touch {name}"}) for name in ("no", "yes", "later")]
    calls.append(MockCall("write", {"path": "kept", "content": "new"}))
    write(world.project, {"kept": "precious"})
    script = [*calls, f"**Bold** List<T> {HOSTILE}", MockReply("slow " * 600, pause=0.1), "Still here."]
    with MockServer(script) as server:
        chat = Terminal(
            world, "run", "--model", "local:m", "--url", server.url, "-s", "my chat", "--no-sandbox"
        )
        try:
            chat.expect(READY, "/xx\r")
            chat.expect("did you mean /x")
            chat.expect(READY, "/image nope\r")
            chat.expect("there is no file nope")
            chat.expect(READY, "first\r")
            chat.expect("Allow?", "\r")
            chat.expect("touch yes")
            chat.expect("Allow?", "a\r")
            chat.expect("1 - precious")
            chat.expect("Allow?", "n\r")
            chat.expect("tokens in")
            chat.expect(READY, "second\r")
            chat.expect("slow", "\x03")
            chat.expect("stopped")
            chat.expect(READY, "/model locl:other\r")
            chat.expect("did you mean local")
            chat.expect(READY, "/model local:other\r")
            chat.expect("The model is local:other")
            chat.expect(READY, "third\r")
            chat.expect("tokens in")
            chat.expect(READY, "\x04")
            chat.expect("inspan run --session 'my chat'")
            assert chat.child.wait(30) == 0
        finally:
            chat.child.kill()
            os.close(chat.fd)
    assert [world.has(name) for name in ("no", "yes", "later")] == [False, True, True]
    assert server.requests[-1].body["model"] == "other"
    assert "first" in server.requests[-1].text
    assert b"\x1b[1mBold\x1b[0m List<T>" in chat.raw
    assert not re.search("\x1b]0|\x9b|\u202e", chat.raw.decode())
