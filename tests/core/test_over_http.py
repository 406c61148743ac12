"""The loop's recoveries, with the real routes and store beneath it."""

from dataclasses import dataclass

import pytest

from inspan import Agent, Endpoint, Models, SqliteSessions
from inspan.testing import MockCall, MockError, MockServer
from tests.core.support import png


@dataclass
class City:
    name: str


def screenshot():
    return png(name="form.png")


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
async def test_a_refused_image_an_overflow_and_typed_output(protocol, tmp_path):
    script = [
        MockCall("screenshot", {}),
        MockError(400, "Could not process image"),
        "A form. " * 100,
        MockError(400, "prompt is too long"),
        "They looked at a form.",
        MockCall("final_result", {"name": "Oslo"}),
    ]
    with MockServer(script) as server:
        endpoints = {"local": Endpoint(url=server.url, images=True, protocol=protocol)}
        plugins = [
            Models(model="local:x", storage="memory", endpoints=endpoints),
            SqliteSessions(path="s.db"),
        ]
        async with Agent.define(plugins, tools=[screenshot], workspace=tmp_path, env={}) as agent:
            assert len((await agent.turn("Look", session="s")).steps) == 2
            assert (await agent.turn("Where?", session="s", output=City)).output == City("Oslo")
    assert [screenshot().label in request.text for request in server.requests[1:4]] == [False, True, True]
    assert "They looked at a form." in server.requests[-1].text
    assert "A form." not in server.requests[-1].text
