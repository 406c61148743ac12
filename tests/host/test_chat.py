import os
import random
import re
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from inspan.cli.terminal.changes import diff
from inspan.cli.terminal.forms import field_value
from inspan.host.previews import ProposedFile
from inspan.testing.mock_server import MockCall, MockError, MockReply, MockServer
from tests.host.terminal import READY, Terminal
from tests.host.test_mcp_server import OFFICIAL
from tests.world import write

ESC = "\x1b"


@contextmanager
def chatting(world, script, *args):
    """The terminal, and the requests that the model gets."""
    with MockServer(script) as server:
        chat = Terminal(world, "run", "-m", "local:m", "--url", server.url, "--no-sandbox", *args)
        try:
            yield chat, server.requests
            chat.expect(READY, "\x15\x04")
            chat.expect("Continue this with")
            assert chat.child.wait(30) == 0
        finally:
            chat.child.kill()
            os.close(chat.fd)


def shell(command):
    return MockCall("shell", {"command": command})


def test_always_covers_a_prefix_and_words_reach_the_model(world):
    write(world.project, {"kept": ""})
    later = ["rm kept", "touch c; rm kept", "touch $(rm kept)", "touch d > kept"]
    with chatting(world, [*map(shell, ["touch a", "touch b", *later]), "Done."]) as (chat, requests):
        chat.expect(READY, "go\r")
        chat.expect("`touch`")
        chat.expect("Allow?", "a\r")
        for command in later:
            chat.expect(f"shell {command}")
            chat.expect("Allow?", "Yes, but keep THAT file\r")
        chat.expect("tokens in")
    assert [world.has(name) for name in ("a", "b", "c", "d", "kept")] == [True, True, False, False, True]
    assert all(text.endswith("Yes, but keep THAT file") for text in requests[-1].tool_results[2:])


def test_output_shows_while_it_runs_and_esc_stops_a_command_a_question_and_a_reply(world):
    script = [
        shell("echo $((6 * 7))th; sleep 600"),
        shell("touch no"),
        MockReply("slow " * 600, pause=0.1),
        "Hi.",
    ]
    with chatting(world, script) as (chat, requests):
        chat.expect(READY, "one\r")
        chat.expect("Allow?", "y\r")
        chat.expect("42th", ESC)
        chat.expect("stopped")
        chat.expect(READY, "two\r")
        chat.expect("Allow?", ESC)
        chat.expect("stopped")
        chat.expect(READY, "three\r")
        chat.expect("slow", f"{ESC}[Ctyped ahead\r")  # An arrow is not Esc.
        chat.expect("> typed ahead")
        chat.expect("slow slow slow slow", ESC)
        chat.expect("stopped")
        chat.expect(READY, " and edited\r")
        chat.expect("tokens in")
    assert not world.has("no")
    assert len(requests) == 4
    assert "typed ahead and edited" in requests[-1].text


def test_a_change_is_a_numbered_diff_whether_or_not_it_asks(world):
    write(world.project, {"f": "".join(f"line {n}\n" for n in range(1, 41))})
    edits = [MockCall("edit", {"path": "f", "old": f"ne {n}\n", "new": "ve\n"}) for n in (20, 30)]
    with chatting(world, [*edits, "Done."]) as (chat, _):
        chat.expect(READY, "go\r")
        for shown in ("17   line 17", "20 - line 20", "20 + live", "23   line 23"):
            chat.expect(shown)
        chat.expect("Allow?", "a\r")
        chat.expect("30 + live")
        chat.expect("tokens in")
    assert b"line 16" not in chat.raw
    assert chat.raw.count(b"20 + live") == 1


@pytest.mark.parametrize("seed", range(100))
def test_a_diffs_numbers_are_true_and_it_leaves_no_change_out(seed):
    chance = random.Random(seed)
    before = chance.choices("abcdef", k=chance.randrange(40))
    after = list(before)
    for _ in range(chance.randrange(4)):
        at = chance.randrange(len(after) + 1)
        after[at : at + chance.randrange(3)] = chance.choices("abx", k=chance.randrange(3))
    change = ProposedFile(Path(), *("".join(f"{line}\n" for line in text) for text in (before, after)))
    rows = re.findall(r"(?m)^ +(\d+) (.) (\w)$", "\n".join(line for line, _ in diff(change, 80)))
    assert all((before if sign == "-" else after)[int(n) - 1] == text for n, sign, text in rows)

    def without(lines, sign):
        return [line for n, line in enumerate(lines, 1) if (str(n), sign, line) not in rows]

    assert without(before, "-") == without(after, "+")


def test_compact_and_resume_and_continue(world):
    script = ["Noted.", MockError(400, "not today"), "They like pears.", "Yes.", "Other.", "Back."]
    with chatting(world, script, "-s", "fruit") as (chat, requests):
        chat.expect(READY, "/compact\r")
        chat.expect("nothing new")
        chat.expect(READY, "a long story\r")
        chat.expect("tokens in")
        chat.expect(READY, "/compact\r")
        chat.expect("not today")
        chat.expect(READY, "/compact\r")
        chat.expect("a summary of 2 messages")
        chat.expect(READY, "go on\r")
        chat.expect("tokens in")
        chat.expect(READY, "/new\r")
        chat.expect(READY, "elsewhere\r")
        chat.expect("tokens in")
        chat.expect(READY, "/resume\r")
        chat.expect("a long story")
        chat.expect(READY, "/resume friut\r")
        chat.expect("did you mean fruit")
        chat.expect(READY, "/resume fruit\r")
        chat.expect("Continuing fruit, after 2 turns")
        chat.expect(READY, "again\r")
        chat.expect("tokens in")
    with chatting(world, ["Still."], "--continue") as (chat, later):
        chat.expect("Continuing fruit, after 3 turns")
        chat.expect(READY, "once more\r")
        chat.expect("tokens in")
    assert "a long story" in requests[2].text
    for request in (requests[3], requests[5], later[0]):
        sent = [words in request.text for words in ("like pears", "go on", "a long story", "elsewhere")]
        assert sent == [True, True, False, False]


def test_a_mention_completes_to_what_search_would_list(world):
    write(world.project, {"src/deep/my cart.py": "the body", ".cart_key": "dummy"})
    with chatting(world, ["Seen."]) as (chat, requests):
        chat.expect(READY, "see @cart")
        chat.expect("src/deep/my cart.py", "\t\r")
        chat.expect("tokens in")
    assert '<file path="src/deep/my cart.py">\nthe body' in requests[0].text
    assert b".cart_key" not in chat.raw


def test_servers_are_listed_and_their_questions_reach_the_person(world):
    options = {"command": sys.executable, "args": [str(OFFICIAL)], "start_timeout": 90}
    write(
        world.project, {"a.json": {"plugins": [{"plugin": "mcp-server", "id": "shop", "options": options}]}}
    )
    book = MockCall("mcp__shop__book", {})
    with chatting(world, [book, book, "Done."], "--config", "a.json", "--yes") as (chat, requests):
        chat.expect(READY, "/mcp\r")
        chat.expect("facts, drop, book, unlock")
        chat.expect(READY, "go\r")
        chat.expect("shop asks: For whom?")
        chat.expect("Name:", "Ada\r")
        chat.expect("Seats:", "two\r")
        chat.expect("whole", "\r")
        chat.expect("shop asks")
        chat.expect("Name:", "\x04")
        chat.expect("tokens in")
    assert list(requests[-1].tool_results) == ["Ada 2", "decline"]


@pytest.mark.parametrize(
    ("field", "typed", "value", "wrong"),
    [
        ({"type": "string", "maxLength": 3}, "007", "007", "long"),
        ({"type": "integer", "minimum": 1}, "3", 3, "0"),
        ({"type": "integer", "minimum": 0.5, "maximum": 10.0}, "3", 3, "11"),
        ({"type": "integer", "maximum": 2**64}, "3", 3, "2.5"),
        ({"type": "number"}, "2.5", 2.5, ""),
        ({"type": "number"}, "1e3", 1000, "nan"),
        ({"type": "boolean"}, "N", False, "maybe"),
        ({"type": "string", "oneOf": [{"const": "r", "title": "Red"}]}, "red", "r", "blue"),
        ({"type": "array", "items": {"enum": ["a", "b"]}}, "b, a", ["b", "a"], "a, c"),
    ],
)
def test_a_forms_field_takes_only_its_kind(field, typed, value, wrong):
    assert field_value(field, typed) == value
    with pytest.raises(ValueError, match=r"needs|not a choice"):
        field_value(field, wrong)
