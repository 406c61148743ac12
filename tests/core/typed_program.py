"""A user's program for mypy --strict. Each `type: ignore` marks a mistake that must be caught."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import assert_type

from inspan import (
    Agent,
    Approver,
    Deny,
    Hooks,
    LanguageModel,
    Loop,
    Plugin,
    SessionEnvironment,
    SessionLog,
    SqliteSessions,
    TokenUsage,
    Tool,
    ToolCall,
    Turn,
    Use,
    provides,
    tool,
)
from inspan.testing import ScriptedModel, call


@dataclass
class City:
    name: str


class Guard(Hooks):
    async def review_call(self, call: ToolCall, turn: Turn) -> Deny | None:
        return None


class Notes(Plugin):
    limit: int = 3
    title: str

    @provides
    async def city(self, environment: SessionEnvironment) -> AsyncIterator[City]:
        yield City(self.title)

    @provides(scope="session")
    def tools(self) -> list[Tool]:
        return [weather]


@tool(sequential=True)
async def weather(turn: Turn) -> str:
    return turn.get(City).name


async def approve(asked: ToolCall, why: str) -> bool:
    return True


async def main() -> None:
    model = ScriptedModel(call("weather"), "Sunny.", then=lambda request: request.system)
    services = [Use[LanguageModel](model), Use[Approver](approve), Use[list[Hooks]]([Guard()])]
    async with Agent.define(
        [Notes(title="a"), Loop(max_steps=5), SqliteSessions(id="local", path="s.db"), "packages"],
        bindings={SessionLog: "local"},
        services=services,
        tools=[weather, len],
    ) as agent:
        assert_type(agent.get(SessionLog), SessionLog)
        assert_type((await agent.turn("Hi")).output, None)
        assert_type((await agent.turn("Hi", output=list[City])).output, list[City])
        assert_type((await agent.turn("Hi", output=City | None)).output, City | None)
        async with agent.session("ada") as session, session.stream("Hi", output=City) as events:
            async for event in events:
                if event.type == "text.delta":
                    assert_type(event.text, str)
                elif event.type == "turn.ended":
                    assert_type(event.usage, TokenUsage)
            assert_type((await events.result()).output, City)
        await agent.turn("Hi", sesion="ada")  # type: ignore[call-arg]

    Use[LanguageModel]("not a model")  # type: ignore[arg-type]
    Notes(title=1)  # type: ignore[arg-type]
    Notes()  # type: ignore[call-arg]
    Loop().max_steps = 1  # type: ignore[misc]
