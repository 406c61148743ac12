"""A mistake in calling the SDK is named, and stores nothing."""

import pytest

from inspan import (
    Agent,
    Approver,
    ConfigError,
    Hooks,
    InspanError,
    LanguageModel,
    SessionError,
    Turn,
    Use,
    tool,
)
from inspan.testing import ScriptedModel, call
from tests.core.support import scripted


def test_each_option_of_the_wrong_kind_is_a_problem():
    with pytest.raises(ConfigError) as refused:
        Agent.define(bindings=["loop"], env="A=1", workspace=3, system=["Hi"], sistem="Hi", services=[1])
    assert refused.value.problems == (
        "bindings: expected Mapping, got list",
        "env: expected Mapping, got str",
        "workspace: expected str or PathLike, got int",
        "system: expected str or Callable, got list",
        "sistem: no such option (did you mean system?)",
        "services: expected Use[Service](value), got int",
    )


def test_a_model_in_the_wrong_place_is_shown_the_right_one():
    with pytest.raises(ConfigError, match=r"Agent.define\(\[Models"):
        Agent.define(model="openai:gpt-5.5")
    with pytest.raises(ConfigError, match=r"give its `\.plugin`"):
        Agent.define([ScriptedModel()])


def test_a_part_of_the_wrong_kind_is_named():
    class GivesText(Hooks):
        async def on_prompt(self, message, turn):
            return "Other words"

    agent, _ = scripted(call("pay"), tools=[tool(lambda: "Paid", name="pay", needs_approval=True)])
    with pytest.raises(SessionError, match="it is text"):
        agent.turn_sync("Hi", history=["Hello"])
    with pytest.raises(TypeError, match="on_prompt must return a UserMessage"):
        agent.turn_sync("Hi", services=[Use[list[Hooks]]([GivesText()])])
    with pytest.raises(TypeError, match="Approver must be `async def`"):
        agent.turn_sync("Hi", services=[Use[Approver](lambda call, reason: True)])


def test_an_option_that_is_none_has_its_default(monkeypatch):
    monkeypatch.setenv("FROM_THE_PROCESS", "1")
    agent = Agent.define(env=None, system=None, workspace=None, bindings=None)
    assert agent.environment.env["FROM_THE_PROCESS"] == "1"
    assert agent.fingerprint == Agent.define().fingerprint


@pytest.mark.parametrize(
    ("prompt", "options", "error", "words"),
    [
        (["Hi"], {}, TypeError, "must be a string"),
        (" ", {}, SessionError, "the prompt is empty"),
        ("Hi", {"tool": []}, TypeError, "no option 'tool': did you mean tools"),
        ("Hi", {"temperature": 0}, TypeError, r"give options=RequestOptions\(temperature="),
        ("Hi", {"resumable": True}, SessionError, "needs a `key`"),
        ("Hi", {"output": [int]}, ConfigError, "expected a type"),
        ("Hi", {"tools": ["weather"]}, ConfigError, "expected a function"),
        ("Hi", {"services": [Use[LanguageModel](ScriptedModel())] * 2}, ConfigError, "given twice"),
    ],
)
async def test_a_bad_turn_is_refused_before_it_starts(prompt, options, error, words):
    agent, model = scripted()
    async with agent:
        with pytest.raises(error, match=words):
            await agent.turn(prompt, session="s", **options)
        assert not await agent.sessions.list()
    assert not model.requests


async def test_each_way_in_says_how_it_is_used():
    agent, _ = scripted()
    with pytest.raises(InspanError, match="not active"):
        await agent.turn("Hi")
    with pytest.raises(InspanError, match="cannot run inside an event loop"):
        agent.turn_sync("Hi")
    with pytest.raises(RuntimeError, match="async with agent"):
        aiter(agent.stream("Hi"))
    with pytest.raises(RuntimeError, match="no turn is running"):
        Turn.current()
    async with agent:
        with pytest.raises(InspanError, match="already active"):
            await agent.__aenter__()
