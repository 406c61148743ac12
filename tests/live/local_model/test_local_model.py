"""Turns against a real model on a server that speaks all three protocols, such as llama.cpp's.

INSPAN_TEST_MODEL_URL is its base URL, and INSPAN_TEST_MODEL its id. The model may be tiny, so these judge the
protocol and not the answers.
"""

import os

import pytest
from msgspec.structs import replace

from inspan import (
    Agent,
    ContextOverflowError,
    Endpoint,
    LanguageModel,
    ModelRequest,
    Models,
    Use,
    UserMessage,
)

pytestmark = pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])


def define(protocol, tools=(), **options):
    url = os.environ.get("INSPAN_TEST_MODEL_URL", "").rstrip("/").removesuffix("/v1")
    assert url, "set INSPAN_TEST_MODEL_URL, as in http://127.0.0.1:8902/v1"
    model = f"local:{os.environ.get('INSPAN_TEST_MODEL', 'smol')}"
    endpoints = {"local": Endpoint(f"{url}/v1", protocol=protocol)}
    return Agent.define([Models(model=model, storage="memory", endpoints=endpoints, **options)], tools=tools)


class MadeToCall:
    """A tiny model calls a tool reliably only when it must, and stops only when it may not."""

    def __init__(self, model, called):
        self.model, self.called = model, called

    async def generate(self, request, emit):
        choice = {"tools": ()} if self.called else {"tool_choice": "required"}
        return await self.model.generate(replace(request, **choice), emit)


async def test_a_turn_with_a_tool_call(protocol):
    cities = []

    async def weather(city: str) -> str:
        """Today's weather in a city."""
        cities.append(city)
        return "Rain, 4 degrees."

    async with define(protocol, [weather], max_output_tokens=96) as agent:
        model = Use[LanguageModel](MadeToCall(agent.get(LanguageModel), cities))
        result = await agent.turn("What is the weather in Oslo? Use the tool.", services=[model])
    assert cities and result.text
    assert result.steps[0].tool_calls[0].name == "weather"
    assert all(step.usage.input_tokens and step.usage.output_tokens for step in result.steps)


async def test_text_streams_and_the_output_limit_holds(protocol):
    deltas = []
    async with define(protocol, max_output_tokens=8) as agent:
        request = ModelRequest(messages=[UserMessage("Tell a long story.")], system="You tell stories.")
        reply = await agent.get(LanguageModel).generate(request, deltas.append)
    assert len(deltas) > 1 and "".join(delta.text for delta in deltas) == reply.message.text
    assert 0 < reply.usage.output_tokens <= 8


async def test_an_overflow_is_recognised(protocol):
    async with define(protocol) as agent:
        with pytest.raises(ContextOverflowError):
            await agent.get(LanguageModel).generate(ModelRequest(messages=[UserMessage("word " * 40_000)]))
