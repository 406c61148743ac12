"""Who learns of a tool's exception, and a function as `needs_approval`."""

import json
import subprocess
import sys

import pytest

from inspan import Approver, ConfigError, Use, tool
from inspan.testing import call
from tests.core.support import scripted

FAILING = """
import json
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from inspan import Agent
from inspan.testing import ScriptedModel, call

spans, tracers = InMemorySpanExporter(), TracerProvider()
tracers.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(tracers)

def query():
    raise ConnectionError("postgresql://app:pw@db")

model = ScriptedModel(call("query"), "done", call("query"), "done")
for capture in (False, True):
    Agent.define([model.plugin], tools=[query]).turn_sync("go", capture_trace_content=capture)
tools = [span for span in spans.get_finished_spans() if span.name == "engine.tool"]
errors = [[span.attributes.get("error.type"), span.status.description] for span in tools]
print(json.dumps([model.requests[-1].messages[-1].text, errors]))
"""


def test_the_model_gets_an_exceptions_type_and_the_operator_gets_the_error():
    done = subprocess.run([sys.executable, "-c", FAILING], capture_output=True, text=True, check=True)
    read, errors = json.loads(done.stdout)
    assert read == "ConnectionError"
    assert errors == [["ConnectionError", "postgresql://app:pw@db"]] * 2
    assert "tool query failed: ConnectionError: postgresql://app:pw@db" in done.stderr


def paying(decide, *calls):
    paid, asked = [], []

    def pay(amount: int = 500):
        paid.append(amount)

    async def refuse(call, reason):
        asked.append(call.arguments)
        return False

    tools = [tool(pay, needs_approval=decide)]
    scripted(*calls, "done", tools=tools, services=[Use[Approver](refuse)])[0].turn_sync("go")
    return paid, asked


async def is_large(call, turn):
    return call.arguments["amount"] > 100 and turn.depth == 0


@pytest.mark.parametrize(
    "decide",
    [
        is_large,
        lambda call: call.arguments["amount"] > 100,
        lambda amount: amount > 100,
        lambda amount, turn: amount == 900 and turn.depth == 0,
        lambda call, amount, limit=100: amount > limit,
        lambda tool_call, /: tool_call.arguments["amount"] > 100,
        lambda *given: given[0].arguments["amount"] > 100,
        lambda **values: values["amount"] > 100,
    ],
)
def test_a_function_decides_which_calls_need_approval(decide):
    assert paying(decide, call("pay", amount=5), call("pay", amount=900)) == ([5], [{"amount": 900}])


def test_the_function_sees_the_values_that_the_tool_would_get():
    calls = call("pay", amount="5"), call("pay", amount="900"), call("pay")
    assert paying(lambda amount: amount > 100, *calls) == ([5], [{"amount": "900"}, {}])


def test_a_broken_function_lets_nothing_run():
    assert paying(lambda call: None, call("pay")) == ([], [{}])
    with pytest.raises(ZeroDivisionError):
        paying(lambda call: 1 / 0, call("pay"))
    for mistyped in (lambda amuont: amuont == 900, lambda call, cost: cost == 900, lambda c: c == 900):
        with pytest.raises(ConfigError, match="needs_approval must take"):
            paying(mistyped)
