import asyncio
import contextlib
from dataclasses import dataclass

import msgspec
import pydantic
import pytest

from inspan import (
    AssistantMessage,
    AuthError,
    LanguageModel,
    Loop,
    MalformedReplyError,
    ModelReply,
    OutputError,
    StepUsage,
    TextDelta,
    TokenUsage,
    ToolCall,
    TransientError,
    Turn,
    Use,
)
from inspan.testing import call
from tests.core.support import assert_well_formed, scripted


async def add(a: int, b: int) -> int:
    return a + b


async def run(*answers, output=None, **options):
    agent, model = scripted(*answers, tools=[add], **options)
    async with agent:
        result = await agent.turn("go", output=output)
    for request in model.requests:
        assert_well_formed(request.messages)
    return result, model


async def test_a_turn_runs_tools_until_the_model_answers():
    result, model = await run(["Adding.", call("add", a=1, b=2)], "It is 3.", system="Be brief.")
    assert (result.text, result.outcome, result.output, result.session) == (
        "It is 3.",
        "completed",
        None,
        None,
    )
    assert [(c.name, c.arguments) for c in result.steps[0].tool_calls] == [("add", {"a": 1, "b": 2})]
    assert result.usage == result.steps[0].usage + result.steps[1].usage
    first, second = model.requests
    assert [message.text for message in second.messages] == ["go", "Adding.", "3"]
    assert second.messages[0] is first.messages[0]
    assert second.tools[0] is first.tools[0]
    assert [spec.name for spec in second.tools] == ["add", "read_result"]


@pytest.mark.parametrize(
    ("mistake", "told"),
    [
        (call("ad", a=1, b=2), "did you mean add?"),
        (call("add", a=1), "`b` is required"),
        (ToolCall("c", "add", malformed='{"a": 1,'), "not a JSON object"),
        (ToolCall("c", "add", {"a": 1, "b": 2}, truncated=True), "was not run"),
    ],
)
async def test_a_mistaken_call_is_a_step_with_an_error_result_and_is_bounded(mistake, told):
    result, _ = await run(mistake, "Sorry.")
    assert (result.outcome, len(result.steps)) == ("completed", 2)
    assert result.steps[0].usage.total_tokens
    assert result.steps[0].results[0].is_error
    assert told in result.steps[0].results[0].text

    result, model = await run(then=mistake, plugins=[Loop(max_corrections=2)])
    assert (result.outcome, result.reason, len(model.requests)) == ("partial", "max_corrections", 3)


async def test_a_good_call_resets_the_count_of_mistakes():
    good, bad = call("add", a=1, b=1), call("add")
    result, _ = await run(bad, good, bad, good, bad, "done", plugins=[Loop(max_corrections=1)])
    assert result.outcome == "completed"


async def test_a_malformed_reply_is_corrected_a_bounded_number_of_times():
    result, model = await run(MalformedReplyError("bad JSON"), "Fine.")
    assert (result.text, len(result.steps)) == ("Fine.", 1)
    assert "bad JSON" in model.requests[1].messages[-1].text
    with pytest.raises(MalformedReplyError):
        await run(*[MalformedReplyError("bad")] * 2, plugins=[Loop(max_corrections=1)])
    result, model = await run(then=MalformedReplyError("bad"), plugins=[Loop(max_steps=2)])
    assert (result.reason, len(model.requests)) == ("max_steps", 2)


async def test_limits_end_in_a_partial_outcome():
    again = ModelReply(AssistantMessage("More.", (call("add", a=1, b=1),)), TokenUsage(input_tokens=10))
    result, model = await run(then=again, plugins=[Loop(max_steps=3)])
    assert (result.outcome, result.reason, result.text) == ("partial", "max_steps", "More.")
    assert len(model.requests) == len(result.steps) == 3
    result, _ = await run(then=again, plugins=[Loop(max_tokens=15)])
    assert (result.outcome, result.reason, result.usage.total_tokens) == ("partial", "max_tokens", 20)
    result, _ = await run(again, "Done.", plugins=[Loop(max_steps=2)])
    assert result.outcome == "completed"


async def test_a_cut_or_refused_reply_is_partial_and_runs_nothing():
    result, _ = await run(ModelReply(AssistantMessage("It was a dark"), stop="length"))
    assert (result.outcome, result.reason, result.text) == ("partial", "length", "It was a dark")
    result, _ = await run(
        ModelReply(AssistantMessage("", (call("add", a=1, b=1),)), stop="refusal", refusal="No.")
    )
    assert (result.reason, result.steps[0].refusal, result.steps[0].results[0].is_error) == (
        "refusal",
        "No.",
        True,
    )


async def test_repeated_call_ids_and_empty_replies_leave_a_usable_history():
    twins = [ToolCall("x", "add", {"a": n, "b": 0}) for n in (1, 2)]
    agent, model = scripted(twins, twins, "", "ok", tools=[add])
    async with agent:
        await agent.turn("one", session="s")
        await agent.turn("two", session="s")
    assert_well_formed(model.requests[-1].messages)
    assert [m.text for m in model.requests[-1].messages] == ["one", "", "1", "2", "", "1", "2", "two"]


@dataclass
class City:
    name: str


@dataclass
class Capital:
    name: str
    country: str


class Town(pydantic.BaseModel):
    name: str


@pytest.mark.parametrize(
    ("kind", "answer", "expected"),
    [
        (City, call("final_result", name="Oslo"), City("Oslo")),
        (Town, call("final_result", name="Oslo"), Town(name="Oslo")),
        (City, '{"name": "Oslo"}', City("Oslo")),
        (City, 'Here:\n```json\n{"name": "Oslo"}\n```', City("Oslo")),
        (list[int], call("final_result", value=[1]), [1]),
        (
            City | Capital,
            call("final_result_Capital", name="Oslo", country="NO"),
            Capital("Oslo", "NO"),
        ),
        (City | Capital | None, '{"name": "Oslo"}', City("Oslo")),
        (str, "plain words", "plain words"),
    ],
)
async def test_typed_output(kind, answer, expected):
    result, model = await run(call("add", a=1, b=1), answer, output=kind)
    assert result.output == expected
    assert model.requests[0].tools[-1].parameters["type"] == "object"


async def test_wrong_output_is_corrected_and_never_returned():
    result, model = await run(
        "Oslo", call("final_result", name=1), call("final_result", name="Oslo"), output=City
    )
    assert result.output == City("Oslo")
    assert "final_result" in model.requests[1].messages[-1].text
    for stubborn in ("Oslo", call("final_result")):
        with pytest.raises(OutputError):
            await run(then=stubborn, output=City)
    result, _ = await run(call("add", a=1, b=1), output=City, plugins=[Loop(max_steps=1)])
    with pytest.raises(OutputError, match="max_steps"):
        _ = result.output


async def test_the_stream_the_bus_and_the_log_tell_one_story():
    agent, _ = scripted(call("add", a=1, b=2), AssistantMessage("It is 3.", reasoning="Easy."), tools=[add])
    heard = []
    agent.subscribe(lambda event: 1 / 0)
    stop = agent.subscribe(heard.append)
    async with agent, agent.stream("go", session="s") as events:
        streamed = [event async for event in events]
        stored = await agent.sessions.events("s")
    stop()
    assert " ".join(event.type for event in streamed) == (
        "turn.started step.replied step.usage tool.started tool.ended reasoning.delta "
        "text.delta text.delta text.delta step.replied step.usage turn.ended"
    )
    assert heard == streamed
    assert stored == [event for event in streamed if not event.type.endswith(".delta")]
    assert msgspec.json.encode(streamed[6]) == b'{"type":"text.delta","text":"It"}'
    assert (await events.result()).text == "It is 3."


async def test_a_failure_withdraws_its_text_and_stores_none_of_it():
    class Breaks:
        async def generate(self, request, emit):
            emit(TextDelta("Half"))
            raise TransientError("overloaded")

    agent, model = scripted("ok")
    seen = []
    async with agent:
        with pytest.raises(TransientError):
            async with agent.stream("one", session="s", services=[Use[LanguageModel](Breaks())]) as events:
                async for event in events:
                    seen.append(event)
        await agent.turn("two", session="s")
    assert [event.type for event in seen] == ["turn.started", "text.delta", "text.withdrawn", "turn.ended"]
    assert (seen[-1].outcome, seen[-1].reason) == ("failed", "TransientError: overloaded")
    assert [message.text for message in model.requests[0].messages] == ["one", "two"]


async def test_text_is_withdrawn_though_something_was_recorded_while_it_streamed():
    class Breaks:
        async def generate(self, request, emit):
            emit(TextDelta("Half"))
            await Turn.current().record(StepUsage(1, TokenUsage(input_tokens=5), discarded=True))
            raise TransientError("overloaded")

    seen = []
    async with scripted()[0] as agent:
        with pytest.raises(TransientError):
            await agent.turn("one", services=[Use[LanguageModel](Breaks())], on_event=seen.append)
    assert [event.type for event in seen[1:-1]] == ["text.delta", "step.usage", "text.withdrawn"]


async def test_a_failure_is_not_lost_by_a_reader_that_stops_at_the_end():
    agent, _ = scripted(AuthError("no key"))
    with pytest.raises(AuthError):
        async with agent, agent.stream("go") as events:
            async for event in events:
                if event.type == "turn.ended":
                    break


@pytest.mark.parametrize("caught", [(), asyncio.CancelledError])
async def test_leaving_a_stream_cancels_its_turn(caught):
    async def forever():
        with contextlib.suppress(caught):
            await asyncio.Future()

    agent, _ = scripted(call("forever"), tools=[forever])
    async with agent:
        async with agent.stream("go", session="s") as events:
            async for event in events:
                if event.type == "tool.started":
                    break
        assert (await agent.sessions.events("s"))[-1].outcome == "cancelled"
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_subagent_has_its_own_session_a_bounded_depth_and_counted_usage():
    async def helper(turn: Turn) -> str:
        return (await turn.delegate("dig", system=f"Depth {turn.depth + 1}.", max_depth=2)).text

    def answer(request):
        last = request.messages[-1]
        message = (
            AssistantMessage(last.text) if request.messages[1:] else AssistantMessage("", (call("helper"),))
        )
        return ModelReply(message, TokenUsage(output_tokens=1))

    agent, model = scripted(then=answer, tools=[helper], system="Top.")
    async with agent:
        result = await agent.turn("go", session="s")
        assert len(await agent.sessions.list()) == 3
        await agent.sessions.delete("s")
        assert not await agent.sessions.list()
    assert "at most 2 deep" in result.text
    assert [request.system for request in model.requests[:3]] == ["Top.", "Depth 1.", "Depth 2."]
    assert result.usage.total_tokens == len(model.requests) == 6
