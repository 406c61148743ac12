"""Durable turns on a worker in this process."""

import asyncio
import os
from contextlib import asynccontextmanager

import pytest

from inspan import (
    Agent,
    AuthError,
    Endpoint,
    Hooks,
    InspanError,
    Media,
    Models,
    Packages,
    PostgresSessions,
    SessionError,
    SqliteSessions,
    TransientError,
    TurnStarted,
    Use,
    UserMessage,
)
from inspan.durable import DurableTurns, connect, serve, workflow
from inspan.durable import client as client_module
from inspan.testing import MockCall, MockError, MockServer, ScriptedModel, call
from tests.live.cluster.servers import PASSWORD, free_port


@pytest.fixture
def serving(client, dsn, queue):
    @asynccontextmanager
    async def serving(model, grace=0, **options):
        agent = Agent.define([model.plugin, PostgresSessions(dsn=dsn)], **options)
        async with agent, serve(agent, client, queue=queue, grace=grace):
            yield

    return serving


class Gate:
    def __init__(self):
        self.reached, self.opened = asyncio.Event(), asyncio.Event()

    async def wait(self) -> str:
        self.reached.set()
        await self.opened.wait()
        return "passed"


def handle_of(client, turns, session):
    return client.get_workflow_handle(turns._workflow_id(session))


async def test_the_same_key_twice_gives_one_turn(serving, turns, sessions, client):
    model = ScriptedModel("first", "second")
    before = await asyncio.gather(*(turns.submit("Hi", session="s", key="k") for _ in range(5)))
    async with serving(model):
        results = [await turn.result() for turn in before]
        await handle_of(client, turns, "s").result()
        results.append(await (await turns.submit("Something else", session="s", key="k")).result())
        await handle_of(client, turns, "s").result()
        assert {(result.turn, result.text) for result in results} == {(1, "first")}
        assert len(model.requests) == 1
        assert [info.id for info in await sessions.log.list()] == ["s"]
        assert (await (await turns.submit("Hi", session="other", key="k")).result()).text == "second"


async def test_a_sessions_turns_run_in_the_order_of_submission(serving, turns, sessions):
    session = "\U0001f40e" * 512
    submitted = [await turns.submit(f"prompt {n}", session=session, key=f"k{n}") for n in range(6)]
    async with serving(ScriptedModel(then=lambda request: f"re {request.messages[-1].text}")):
        events = [event async for event in submitted[3].events()]
        results = [await turn.result() for turn in submitted]
    assert [(each.turn, each.text) for each in results] == [(n + 1, f"re prompt {n}") for n in range(6)]
    assert events == [record for record in await sessions.events(session) if record.turn == 4]


async def test_temporal_holds_no_content(serving, turns, client):
    def look(query: str) -> str:
        return "PRIVATE result"

    image = Media(b"\x89PNG\r\n\x1a\nPRIVATE" + bytes(3_000_000), "image/png")
    model = ScriptedModel(
        call("look", query="PRIVATE argument"),
        TransientError("PRIVATE overload", retry_after=0.01),
        "PRIVATE answer \0",
        *[TransientError("PRIVATE outage", retry_after=0.01)] * 2,
        ValueError("PRIVATE bug"),
    )
    first = await turns.submit("PRIVATE prompt \0", session="s", key="the-key", attachments=[image])
    second = await turns.submit("PRIVATE again", session="s", key="another")
    async with serving(model, tools=[look], system="PRIVATE system"):
        assert (await first.result()).text == "PRIVATE answer \0"
        assert (await second.result()).reason == "ValueError: PRIVATE bug"
        await handle_of(client, turns, "s").result()
    assert model.requests[0].messages[0].attachments == (image,)
    history = await handle_of(client, turns, "s").fetch_history()
    stored = b"".join(event.SerializeToString() for event in history.events)
    assert b"the-key" in stored and b"TransientError" in stored
    assert b"PRIVATE" not in stored and PASSWORD.encode() not in stored
    assert len(stored) < 20_000


async def test_a_permanent_error_ends_the_turn_at_once(serving, turns):
    model = ScriptedModel(AuthError("the key was refused"), "fine")
    async with serving(model):
        failed = await (await turns.submit("Hi", session="s", key="1")).result()
        assert (failed.outcome, failed.reason) == ("failed", "AuthError: the key was refused")
        assert len(model.requests) == 1
        assert (await (await turns.submit("Again", session="s", key="2")).result()).text == "fine"


async def test_a_transient_error_is_not_retried_for_ever(serving, turns, monkeypatch):
    for module in ("workflow", "worker"):
        monkeypatch.setattr(f"inspan.durable.{module}.MAX_ATTEMPTS", 3)
    model = ScriptedModel(then=TransientError("overloaded", retry_after=0.01))
    async with serving(model):
        result = await (await turns.submit("Hi", session="s", key="k")).result()
    assert (result.outcome, result.reason) == ("failed", "TransientError: overloaded")
    assert len(model.requests) == 3


async def test_a_turn_that_outlasts_every_attempt_is_ended(serving, turns, monkeypatch):
    monkeypatch.setattr(workflow, "MAX_ATTEMPTS", 1)
    gate = Gate()
    turn = await turns.submit("Hi", session="s", key="k")
    async with serving(ScriptedModel(call("wait")), tools=[gate.wait]):
        await gate.reached.wait()
    async with serving(ScriptedModel()):
        result = await turn.result()
    assert result.outcome == "failed" and "no worker finished it" in result.reason


async def test_closing_the_agent_hands_its_turn_on(serving, turns, client, dsn, queue):
    gate = Gate()
    turn = await turns.submit("Hi", session="s", key="k")
    agent = Agent.define([ScriptedModel(call("wait")).plugin, PostgresSessions(dsn=dsn)], tools=[gate.wait])
    async with agent, serve(agent, client, queue=queue):
        await gate.reached.wait()
        await agent.__aexit__()
    async with serving(ScriptedModel("done")):
        assert (await turn.result()).text == "done"


async def test_a_prompt_that_a_hook_refuses_never_reaches_the_conversation(serving, turns, sessions):
    class Refuse(Hooks):
        async def on_prompt(self, message, turn):
            raise ValueError("not allowed")

    async with serving(ScriptedModel(), services=[Use[list[Hooks]]([Refuse()])]):
        result = await (await turns.submit("my card number", session="s", key="k")).result()
    assert (result.outcome, result.reason) == ("failed", "ValueError: not allowed")
    assert await sessions.messages("s") == []


async def test_cancelling_a_running_a_waiting_and_an_ended_turn(serving, turns, sessions, client):
    gate = Gate()
    async with serving(ScriptedModel(call("wait"), "done"), tools=[gate.wait]):
        running, waiting, last = [await turns.submit(key, session="s", key=key) for key in "abc"]
        await gate.reached.wait()
        await waiting.cancel()
        await turns.get("s", "a").cancel()
        assert (await last.result()).text == "done"
        await last.cancel()
        await handle_of(client, turns, "s").result()
    results = [await turn.result() for turn in (running, waiting, last)]
    assert [result.outcome for result in results] == ["cancelled", "cancelled", "completed"]
    assert "interrupted" in results[0].steps[0].results[0].text
    assert [each.text for each in await sessions.messages("s") if isinstance(each, UserMessage)] == ["a", "c"]
    assert [info.id for info in await sessions.log.list()] == ["s"]


async def test_cancelling_the_workflow_ends_its_turns(serving, turns, client):
    gate = Gate()
    async with serving(ScriptedModel(call("wait")), tools=[gate.wait]):
        submitted = [await turns.submit(key, session="s", key=key) for key in "ab"]
        await gate.reached.wait()
        await handle_of(client, turns, "s").cancel()
        assert [(await turn.result()).outcome for turn in submitted] == ["cancelled"] * 2


async def test_a_terminated_workflow_does_not_block_its_session(serving, turns, sessions, client):
    gate = Gate()
    async with serving(ScriptedModel(call("wait"), "done"), tools=[gate.wait]):
        stuck = await turns.submit("Hi", session="s", key="a")
        await gate.reached.wait()
        await handle_of(client, turns, "s").terminate()
        assert (await (await turns.submit("Again", session="s", key="b")).result()).text == "done"
        await handle_of(client, turns, "s").result()
    ended = await stuck.result()
    assert (ended.outcome, ended.reason) == ("cancelled", "its workflow was terminated")
    assert [info.id for info in await sessions.log.list()] == ["s"]


async def test_an_open_turn_of_another_queue_is_waited_for(serving, turns, sessions, client, caplog):
    await DurableTurns(client, sessions, queue="another").submit("Hi", session="s", key="a")
    await sessions.log.append("s", 0, [TurnStarted(1, UserMessage("Hi"), key="a", resumable=True)])
    async with serving(ScriptedModel("done")):
        turn = await turns.submit("Again", session="s", key="b")
        while "will be tried again" not in caplog.text:
            await asyncio.sleep(0.02)
        assert len(await sessions.events("s")) == 1
        await sessions.end_turn("s", "a", "failed")
        assert (await turn.result()).text == "done"


async def test_waiting_prompts_are_not_listed_and_go_with_their_session(serving, turns, sessions, client):
    model = ScriptedModel(then="Hello")
    kept = [await turns.submit("kept", session=session, key="k") for session in ("s ", "s/1", "r")]
    await turns.submit("forgotten", session="s", key="k")
    assert await sessions.list() == []
    await sessions.delete("s")
    async with serving(model):
        assert [(await turn.result()).text for turn in kept] == ["Hello"] * 3
        await handle_of(client, turns, "s").result()
    assert [request.messages[0].text for request in model.requests] == ["kept"] * 3
    assert await sessions.events("s") == []


async def test_an_agent_with_models_and_packages(turns, client, dsn, queue, tmp_path):
    def weather(city: str) -> str:
        return "Rain"

    with MockServer([MockCall("weather", {"city": "Oslo"}), MockError(401), "Take a coat."]) as server:
        models = Models(model="mock:m", storage="memory", endpoints={"mock": Endpoint(url=server.url)})
        plugins = [models, Packages(), PostgresSessions(dsn=dsn)]
        agent = Agent.define(plugins, tools=[weather], workspace=tmp_path, env={"INSPAN_HOME": str(tmp_path)})
        async with agent, serve(agent, client, queue=queue):
            refused, answered = [await (await turns.submit(k, session="s", key=k)).result() for k in "ab"]
    assert refused.outcome == "failed" and refused.reason.startswith("AuthError")
    assert refused.usage == refused.steps[0].usage and refused.steps[0].results[0].text == "Rain"
    assert answered.text == "Take a coat." and len(server.requests) == 3


async def test_waiting_for_a_turn_that_will_not_come_is_an_error(serving, turns, client, monkeypatch):
    monkeypatch.setattr(client_module, "_CHECK_SECONDS", 0.1)
    with pytest.raises(SessionError, match="no worker is going to finish"):
        await turns.get("s", "never submitted").result()
    turn = await turns.submit("Hi", session="s", key="k")
    await handle_of(client, turns, "s").terminate()
    with pytest.raises(SessionError, match="submit it again"):
        await turn.result()
    async with serving(ScriptedModel("Hello")):
        assert (await (await turns.submit("Hi", session="s", key="k")).result()).text == "Hello"


async def test_a_worker_on_another_store_is_noticed(client, turns, queue, tmp_path, monkeypatch):
    monkeypatch.setattr(client_module, "_CHECK_SECONDS", 0.1)
    agent = Agent.define([ScriptedModel("Hello").plugin, SqliteSessions(path=tmp_path / "sessions.db")])
    async with agent, serve(agent, client, queue=queue):
        with pytest.raises(SessionError, match="this session store"):
            await (await turns.submit("Hi", session="s", key="k")).result()
        beside = DurableTurns(client, agent.sessions, queue=queue)
        assert (await (await beside.submit("Hi", session="s", key="k")).result()).text == "Hello"


async def test_a_long_history_continues_as_new_with_its_backlog(serving, turns, client, monkeypatch):
    def is_long(info):
        return info.get_current_history_length() > 12

    monkeypatch.setattr("temporalio.workflow.Info.is_continue_as_new_suggested", is_long)
    submitted = [await turns.submit(key, session="s", key=key) for key in "abcde"]
    await submitted[3].cancel()
    async with serving(ScriptedModel(then=lambda request: request.messages[-1].text)):
        results = [await turn.result() for turn in submitted]
    assert [(result.turn, result.text) for result in results] == list(enumerate(["a", "b", "c", "", "e"], 1))
    first = (await handle_of(client, turns, "s").fetch_history()).events[0]
    assert first.workflow_execution_started_event_attributes.continued_execution_run_id


async def test_an_absent_server_or_namespace_is_named(address, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "none.toml"))
    with pytest.raises(InspanError, match="nope is not found"):
        await connect(address, namespace="nope")
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(InspanError, match=f"cannot connect to Temporal at {address}"):
        await connect(address)
