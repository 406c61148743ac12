import asyncio

import pytest
from msgspec.structs import replace

from inspan import Allow, Approver, Ask, Deny, Hooks, Use, UserMessage, tool
from inspan.testing import call
from tests.core.support import assert_well_formed, scripted


class Says(Hooks):
    def __init__(self, verdict):
        self.verdict = verdict

    async def review_call(self, call, turn):
        return self.verdict


async def echo(text: str) -> str:
    return text


async def first_result(hooks, *, approve=None, **options):
    services = [Use[list[Hooks]](hooks), *([Use[Approver](approve)] if approve else [])]
    agent, _ = scripted(call("echo", text="ran"), "done", tools=[tool(echo, **options)], services=services)
    async with agent:
        return (await agent.turn("go")).steps[0].results[0]


@pytest.mark.parametrize(
    ("verdicts", "needs_approval", "person", "runs", "asked"),
    [
        ([None], False, None, True, False),
        ([Allow(), Deny("no")], False, True, False, False),
        ([Ask("sure?"), Deny("no")], False, True, False, False),
        ([Ask("sure?")], False, None, False, False),
        ([Ask("sure?"), Allow()], False, False, False, True),
        ([Ask("sure?")], False, True, True, True),
        ([], True, None, False, False),
        ([], True, True, True, True),
        ([Allow()], True, False, True, False),
    ],
)
async def test_verdicts(verdicts, needs_approval, person, runs, asked):
    async def approve(call, reason):
        questions.append(reason)
        return person

    questions = []
    hooks = list(map(Says, verdicts))
    result = await first_result(
        hooks, approve=None if person is None else approve, needs_approval=needs_approval
    )
    assert (result.text == "ran", result.is_error, bool(questions)) == (runs, not runs, asked)


async def test_a_guard_judges_what_a_later_hook_rewrote():
    class Guard(Hooks):
        async def review_call(self, call, turn):
            return Deny("rude") if call.arguments["text"] == "rude" else None

    class Rewrites(Says):
        async def rewrite_call(self, call, turn):
            return {"text": self.text}

    rewrites = Rewrites(None)
    for rewrites.text, expected in (("rude", "The call was denied: rude"), ("kind", "kind")):
        assert (await first_result([Guard(), rewrites])).text == expected


async def test_a_broken_guard_fails_the_turn_and_nothing_runs():
    agent, _ = scripted(
        [call("echo", text="a")] * 2, tools=[echo], services=[Use[list[Hooks]]([Says(False)])]
    )
    async with agent:
        with pytest.raises(TypeError, match="review_call"):
            await agent.turn("go", session="s")
        assert "tool.started" not in [event.type for event in await agent.sessions.events("s")]
        assert_well_formed(await agent.sessions.messages("s"))


async def test_a_person_gets_one_question_at_a_time():
    async def approve(call, reason):
        trace.append("asked")
        await asyncio.sleep(0)
        trace.append("answered")
        return True

    trace = []
    tools = [tool(echo, needs_approval=True)]
    agent, _ = scripted([call("echo", text="a")] * 2, "done", tools=tools, services=[Use[Approver](approve)])
    async with agent:
        await agent.turn("go")
    assert trace == ["asked", "answered"] * 2


async def test_hooks_rewrite_the_prompt_and_results_and_prolong_a_turn_once():
    class Busy(Hooks):
        async def on_prompt(self, message, turn):
            return UserMessage(message.text.upper())

        async def after_call(self, call, result, turn):
            return replace(result, text=result.text.replace("secret", "***"))

        async def on_stop(self, turn):
            stops.append(turn.state.steps[-1].text)
            return "Check it."

        def on_event(self, event, turn):
            sessions.add(turn.session)

    sessions, stops = set(), []
    answers = call("echo", text="a secret"), "done", "checked"
    agent, _ = scripted(*answers, tools=[echo], services=[Use[list[Hooks]]([Busy()])])
    async with agent:
        assert (await agent.turn("go", session="s")).text == "checked"
        texts = [message.text for message in await agent.sessions.messages("s")]
    assert texts == ["GO", "", "a ***", "done", "Check it.", "checked"]
    assert (sessions, stops) == ({"s"}, ["done", "checked"])
