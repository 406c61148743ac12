"""Plugins, tools and hooks as people write them, mistakes included. Annotations here are kept as text."""

from __future__ import annotations

import contextlib
import enum
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

import pytest

from inspan import (
    Agent,
    Approver,
    BudgetMemory,
    ConfigError,
    Deny,
    Hooks,
    LanguageModel,
    Loop,
    Plugin,
    Tool,
    Turn,
    Use,
    provides,
    tool,
)
from inspan.testing import call
from tests.core.support import scripted

if TYPE_CHECKING:
    from decimal import Context


@dataclass
class Point:
    x: int


@dataclass
class Code:
    name: str

    def __post_init__(self):
        {}[self.name]


class Colour(enum.Enum):
    RED = "red"


def answer(function, services=(), /, **arguments):
    agent, _ = scripted(call(tool(function).name, **arguments), "Done.", tools=[function], services=services)
    return agent.turn_sync("Go").steps[0].results[0].text


def test_a_local_type_that_is_kept_as_text_is_refused_with_the_way_out():
    @dataclass
    class Address:
        port: int

    @dataclass
    class Server:
        address: Address

    class Store(Plugin):
        address: Address

    class Reader(Plugin):
        @provides
        def port(self, address: Address) -> int: ...

    def connect(address: Address): ...

    for attempt in (
        lambda: Agent.define([Store]),
        lambda: Agent.define([Reader]),
        lambda: tool(connect),
        lambda: scripted()[0].turn_sync("Where?", output=Server),
    ):
        with pytest.raises(ConfigError, match=r"'Address' is not defined .* at the top of its module"):
            attempt()


async def test_an_offer_may_be_a_context_manager():
    closed = []

    class Both(Plugin):
        @provides
        @contextlib.asynccontextmanager
        async def number(self) -> AsyncIterator[int]:
            yield 1
            closed.append(int)

        @provides
        @contextlib.contextmanager
        def text(self, number: int) -> Iterator[str]:
            yield str(number)
            closed.append(str)

    async with Agent.define([Both()]) as agent:
        assert agent.get(str) == "1"
    assert closed == [str, int]


def test_a_tool_needs_only_the_types_that_the_model_fills_in():
    def move(context: Context, to: Point, turn: Turn | None = None) -> Context:
        return [to.x, turn.depth]

    assert answer(partial(move, None), to={"x": 3}) == "[3,0]"
    with pytest.raises(ConfigError, match=r"'Context' is not defined \(define or import it"):
        tool(move)


def test_keywords_take_further_arguments_but_never_a_bound_one():
    def search(tenant: str, query: str, **filters: int):
        return [tenant, query, filters]

    assert answer(partial(search, tenant="a"), query="q", year="2020") == '["a","q",{"year":2020}]'
    assert "`tenant` is not a parameter" in answer(partial(search, tenant="a"), query="q", tenant=1)


def test_null_means_the_default_only_where_there_is_one():
    def page(number: int, size: int = 10):
        return size

    assert answer(page, number=1, size=None) == "10"
    assert "Invalid arguments" in answer(page, number=None)


def test_schemas_give_every_enum_a_type_and_every_array_its_items():
    def draw(anything: list, pair: tuple[int, str], size: Literal[1, 2], colour: Colour = Colour.RED): ...

    anything, pair, size, colour = tool(draw).parameters["properties"].values()
    assert (anything["items"], pair["items"]) == ({}, {"anyOf": [{"type": "integer"}, {"type": "string"}]})
    assert (size["type"], colour) == ("integer", {"type": "string", "enum": ["red"], "default": "red"})


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n  - a: Either.\n  - b: Either.",
        "Args:\n  `a` (int): Either.\n  b -- Either.",
        "Parameters\n----------\na, b : int\n    Either.",
    ],
)
def test_looser_docstrings_describe_their_parameters(section):
    def add(a: int, b: int): ...

    add.__doc__ = f"Add.\n\n{section}"
    assert [each["description"] for each in tool(add).parameters["properties"].values()] == ["Either."] * 2


def test_prose_among_a_docstrings_arguments_is_kept():
    def add(a: int):
        """Add.

        Args:
            Give whole numbers only.
        """

    assert "whole numbers only" in tool(add).description


def test_any_error_of_a_validator_is_the_models_to_correct():
    def look_up(code: Code): ...

    assert answer(look_up, code={"name": "x"}) == "Invalid arguments for look_up: `code`: KeyError"


def test_collections_are_json_and_a_group_of_errors_shows_its_members():
    async def gather():
        return [deque([1]), range(2), {"a": 1}.keys()]

    async def fail():
        raise ExceptionGroup("unhandled errors in a TaskGroup", [OSError("disk full")])

    assert (answer(gather), answer(fail)) == ('[[1],[0,1],["a"]]', "OSError")


@pytest.mark.parametrize(
    ("output", "text", "expected"),
    [
        (Literal["yes", "no"], "yes\n", "yes"),
        (Colour, "red", Colour.RED),
        (list[int] | str, "I cannot say.", "I cannot say."),
        (str, 'Run:\n```\n"it"\n```', 'Run:\n```\n"it"\n```'),
    ],
)
def test_bare_text_is_an_answer_where_the_type_allows(output, text, expected):
    assert scripted(text)[0].turn_sync("Well?", output=output).output == expected


def test_a_hook_that_only_watches_changes_nothing():
    class Watch(Hooks):
        async def on_prompt(self, message, turn): ...
        async def after_call(self, call, result, turn): ...

    def pay():
        return "Paid."

    assert answer(pay, [Use[list[Hooks]]([Watch()])]) == "Paid."


@pytest.mark.parametrize("reply", ["no", Deny("No.")])
def test_only_true_approves(reply):
    async def approve(call, reason):
        return reply

    pay = tool(lambda: "Paid.", name="pay", needs_approval=True)
    assert "denied" in answer(pay, [Use[Approver](approve)])


def test_a_subagent_with_few_tools_can_still_read_its_long_results():
    def dump():
        return "x" * 1000

    async def delegate(turn: Turn):
        await turn.delegate("Dump", system="", tools=[dump])

    script = call("delegate"), call("dump"), "Dumped.", "Done."
    agent, model = scripted(*script, tools=[delegate], plugins=[BudgetMemory(max_result_chars=400)])
    agent.turn_sync("Go")
    assert [each.name for each in model.requests[2].tools] == ["dump", "read_result"]


class Guard(Hooks):
    def method(self, amount: int): ...


class OneTool(Plugin):
    @provides
    def tools(self) -> Sequence[Tool]:
        return []


@pytest.mark.parametrize(
    ("plugins", "options", "problem"),
    [
        ([], {"services": [Use[Hooks](Guard())]}, r"Hooks would be ignored: give it as list\[Hooks\]"),
        ([], {"services": [Use(Guard())]}, "Guard would be ignored"),
        ([OneTool()], {}, r"one-tool: Sequence\[Tool\] would be ignored"),
        ([], {"services": [Use[list[Hooks]](Guard())]}, "expected a list"),
        ([], {"services": [Use[LanguageModel]("openai:gpt-5")]}, "str is not a LanguageModel"),
        ("openai:gpt-5", {}, r"^plugins: expected a list such as \[Models"),
        (Loop(), {}, "expected a list"),
        ([], {"tools": print}, "tools: expected a list"),
        ([], {"tools": [Guard.method]}, "take it from an instance"),
    ],
)
def test_a_slip_in_a_definition_is_named(plugins, options, problem):
    with pytest.raises(ConfigError, match=problem):
        Agent.define(plugins, **options)


def test_code_that_would_never_be_run_or_read_as_meant_is_refused():
    async def listener(event): ...

    agent, _ = scripted()
    with pytest.raises(TypeError, match="cannot be async"):
        agent.subscribe(listener)
    with pytest.raises(TypeError, match="cannot be async"):
        agent.turn_sync("Hi", on_event=listener)
    with pytest.raises(TypeError, match="on_event must be `def`"):
        type("Late", (Hooks,), {"on_event": listener})
    with pytest.raises(TypeError, match="review_call must be `async def`"):
        type("Hasty", (Hooks,), {"review_call": lambda self, call, turn: Deny()})
    with pytest.raises(TypeError, match="did you mean review_call"):
        type("Misspelt", (Hooks,), {"reveiw_call": listener})
    type("Helped", (Hooks,), {"review_call": listener, "review_calls": listener, "review": listener})
    with pytest.raises(TypeError, match="scope cannot be an option"):

        class Scoped(Plugin):
            scope: str = "session"


def test_hooks_outside_their_list_pass_only_when_a_plugin_needs_them():
    class Enlist(Plugin):
        @provides
        def hooks(self, guard: Guard) -> list[Hooks]:
            return [guard]

    agent, _ = scripted(then="Done.", plugins=[Enlist()], services=[Use(Guard())])
    assert agent.turn_sync("Hi").text == "Done."
    with pytest.raises(ConfigError, match="would be ignored"):
        agent.turn_sync("Hi", services=[Use[Hooks](Guard())])
