"""Real providers' responses, replayed through an agent in pieces cut at random bytes.

INSPAN_RECORDINGS names a folder of JSON files with `route`, `status`, `content_type`, `body` and `expect`.
"""

import json
import os
import random
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from inspan import Agent, Endpoint, Loop, ModelError, Models, ModelsTransport, Use
from inspan.testing.mock_server import MockRaw, MockServer

FOLDER = os.environ.get("INSPAN_RECORDINGS")
FILES = sorted(Path(FOLDER).glob("*.json")) if FOLDER else []


def test_there_are_recordings():
    assert FILES, "set INSPAN_RECORDINGS to a folder of recordings"


class Replay:
    """Delivers exactly the pieces given, where a socket would join some."""

    def __init__(self, raw):
        self.raw = raw

    @asynccontextmanager
    async def request(self, method, url, *, headers, body):
        async def chunks():
            for piece in self.raw.body:
                yield piece

        yield SimpleNamespace(status=self.raw.status, headers={}, chunks=chunks)


async def outcome(recording, url, services=()):
    endpoints = {"replay": Endpoint(url, protocol=recording["route"])}
    models = Models(model="replay:m", storage="memory", endpoints=endpoints, max_retries=0)
    async with Agent.define([models, Loop(max_steps=1)], services=services, env={}) as agent:
        try:
            [step] = (await agent.turn("Hi")).steps
        except ModelError:
            return {"error": True}
    calls = [{"name": call.name, "arguments": call.arguments} for call in step.tool_calls]
    return {"text": step.text, "tool_calls": calls, "usage": msgspec.structs.asdict(step.usage)}


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
async def test_a_recording_gives_its_expected_result(file):
    recording, rng = json.loads(file.read_bytes()), random.Random(file.name)
    body = recording["body"].encode()
    for count in (0, len(body), len(body) // 10, 100, 10, 3):
        cuts = sorted(rng.sample(range(len(body)), min(count, len(body))))
        pieces = [body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        raw = MockRaw(pieces, recording["status"], recording["content_type"])
        replay = [Use[ModelsTransport](Replay(raw))]
        assert await outcome(recording, "http://replay.test", replay) == recording["expect"]
    with MockServer(lambda _: raw) as server:
        assert await outcome(recording, server.url) == recording["expect"]
