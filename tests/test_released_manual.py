"""The examples of the released manual run unchanged. tests/live/cluster runs those that need servers."""

import re
import sys

import httpx
import pytest

from tests.lacking import bare_env
from tests.releases import text_at
from tests.serve.support import events_in, free_port, listening
from tests.test_docs import NEEDS_SERVERS, python_examples, run_example


def files(folder, ending):
    return [f"{folder}/{name}" for name in re.findall(rf"^\S+\{ending}$", text_at("0.1.0", folder), re.M)]


PAGES = [page for page in ["README.md", *files("docs", ".md")] if not page.endswith(NEEDS_SERVERS)]
EXAMPLES = {
    f"{page}-{number}": code
    for page in PAGES
    for number, code in enumerate(python_examples(text_at("0.1.0", page)), 1)
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_of_the_first_release_runs(name, tmp_path):
    assert run_example(EXAMPLES[name], tmp_path).stderr == ""


@pytest.fixture
def programs(tmp_path):
    for path in files("examples", ".py"):
        (tmp_path / path.removeprefix("examples/")).write_text(text_at("0.1.0", path), "utf-8")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "printed"),
    [("first_agent", "['Sunday']"), ("own_plugin", "Lives in Oslo"), ("demo", "denied: guard")],
)
def test_a_program_of_the_first_release_runs(name, printed, programs):
    assert printed in run_example((programs / f"{name}.py").read_text("utf-8"), programs).stdout


def test_the_web_service_of_the_first_release_streams_and_remembers(programs):
    def chat(session):
        reply = httpx.post(f"http://127.0.0.1:{port}/chat/{session}", content="Hello", trust_env=False)
        *deltas, ended = events_in(reply.text)
        assert ended["outcome"] == "completed"
        return "".join(delta["text"] for delta in deltas)

    port = free_port()
    command = [sys.executable, "web_service.py", str(port)]
    with listening(command, port, cwd=programs, env=bare_env(programs / "home")):
        replies = [chat(session) for session in ("ada", "ada", "bob")]
    assert replies == [f"This conversation has {count} messages." for count in (1, 3, 1)]
