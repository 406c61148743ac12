import contextlib
import json
import random
import subprocess
import sys
import textwrap

import pytest
from msgspec.structs import astuple

from inspan import (
    AssistantMessage,
    Loop,
    MalformedReplyError,
    ModelError,
    ModelReply,
    Price,
    SessionError,
    SqliteSessions,
    TokenUsage,
    TransientError,
    Turn,
    cost_of,
    decode_record,
    turn_usage_of,
    uncached_input_tokens,
    usage_breakdown,
)
from inspan.testing import call
from tests.core.support import scripted


def any_usage(rng):
    return TokenUsage(**{name: rng.randint(-5, 60) for name in TokenUsage.__struct_fields__})


def assert_invariants(usage):
    assert min(astuple(usage)) >= 0
    assert usage.cache_read_tokens + usage.cache_write_tokens <= usage.input_tokens
    assert usage.reasoning_tokens <= usage.output_tokens
    assert (
        usage.total_tokens == usage.input_tokens + usage.output_tokens == sum(astuple(usage_breakdown(usage)))
    )


def test_any_counts_and_their_sums_hold_the_invariants():
    rng = random.Random(1)
    for _ in range(2000):
        one, other = any_usage(rng), any_usage(rng)
        assert_invariants(one)
        assert astuple(one + other) == tuple(map(sum, zip(astuple(one), astuple(other), strict=True)))


def test_cost():
    usage = TokenUsage(
        input_tokens=1210,
        cache_read_tokens=1000,
        cache_write_tokens=200,
        output_tokens=50,
        reasoning_tokens=20,
    )
    assert (uncached_input_tokens(usage), astuple(usage_breakdown(usage))) == (10, (10, 1000, 200, 30, 20))
    assert cost_of(usage, Price(input=3, output=15)) == pytest.approx(4380e-6)
    assert cost_of(usage, Price(input=3, output=15, cache_read=0, cache_write=4)) == pytest.approx(1580e-6)


def test_a_record_without_the_newer_counts_reads_zero_and_a_newer_version_is_refused():
    record = {"type": "step.usage", "turn": 1, "usage": {"input_tokens": 5, "output_tokens": 2}, "later": 1}
    assert astuple(turn_usage_of([decode_record(json.dumps([1, record]))], 1)) == (5, 0, 0, 2, 0, 7)
    with pytest.raises(SessionError, match="upgrade"):
        decode_record(json.dumps([2, record]))


@pytest.mark.parametrize("stored", [False, True])
async def test_returned_published_and_stored_usage_agree(stored, tmp_path):
    rng = random.Random(2)

    async def helper(turn: Turn):
        await turn.delegate("dig", system="", max_depth=1)

    def answer(request):
        if rng.random() < 0.15:
            return rng.choice([MalformedReplyError("bad"), TransientError("down")])
        calls = rng.choices([call("helper"), call("unknown")], k=rng.choice([0, 1, 2]))
        billed.append(any_usage(rng))
        return ModelReply(AssistantMessage("text", tuple(calls)), billed[-1])

    plugins = [Loop(max_steps=3), *([SqliteSessions(path=tmp_path / "s.db")] if stored else [])]
    agent, _ = scripted(then=answer, tools=[helper], plugins=plugins)
    outcomes = set()
    async with agent:
        for number in range(1, 61):
            billed, events, result = [], [], None
            with contextlib.suppress(ModelError):
                result = await agent.turn("go", session="s", on_event=events.append)
            ended = events[-1]
            outcomes.add(ended.outcome)
            assert_invariants(ended.usage)
            assert ended.usage == sum(billed, TokenUsage()) == (result or ended).usage
            assert ended.usage == turn_usage_of(await agent.sessions.events("s"), number)
    assert outcomes == {"completed", "partial", "failed"}


def test_spans_carry_usage_and_content_only_when_captured():
    # In a process of its own, since a tracer provider is set once for all.
    program = textwrap.dedent("""
        import json
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from inspan import Agent, AssistantMessage, ModelError, ModelReply, TokenUsage
        from inspan.testing import ScriptedModel, call

        exporter = InMemorySpanExporter()
        trace.set_tracer_provider(TracerProvider())
        trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(exporter))
        usage = TokenUsage(
            input_tokens=9, cache_read_tokens=4, cache_write_tokens=3, output_tokens=2, reasoning_tokens=1
        )
        def echo(text: str):
            return text
        reply = ModelReply(AssistantMessage("", (call("echo", text="private"),)), usage)
        for options in ({"env": {}}, {"env": {"INSPAN_TRACE_CONTENT": "1"}}, {"capture_trace_content": True}):
            model = ScriptedModel(reply, reply, ModelError("private"))
            try:
                Agent.define([model.plugin], tools=[echo], **options).turn_sync("private")
            except ModelError:
                print(json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()]))
            exporter.clear()
    """)
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    lines = printed.stdout.splitlines()
    assert ["private" in line for line in lines] == [False, True, True]
    step, _, _, _, failed, run, turn = spans = json.loads(lines[0])
    names = ["engine.turn", "engine.tool"] * 2 + ["engine.turn", "engine.run", "agent.turn"]
    assert [span["name"] for span in spans] == names
    assert (step["parent_id"], run["parent_id"]) == (run["context"]["span_id"], turn["context"]["span_id"])
    assert failed["status"]["status_code"] == "ERROR"
    gen_ai = ("input", "cache_read.input", "cache_creation.input", "output", "reasoning.output")
    assert [step["attributes"][f"gen_ai.usage.{kind}_tokens"] for kind in gen_ai] == [9, 4, 3, 2, 1]
    kinds = ("input", "cache_read", "cache_write", "output", "reasoning", "total")
    for span, prefix in ((run, "engine"), (turn, "inspan")):
        assert [span["attributes"][f"{prefix}.usage.{kind}_tokens"] for kind in kinds] == [18, 8, 6, 4, 2, 22]
