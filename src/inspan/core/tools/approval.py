"""A tool's `needs_approval`, where it is a function."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from inspan.core.conversation.messages import ToolCall
from inspan.core.tools.parsers import JsonSchema


async def needs_approval(
    decide: object, schema: JsonSchema, call: ToolCall, parsed: Any, turn: object
) -> bool:
    """Only `False` from the function spares the question, so that a forgotten `return` lets nothing by."""
    if not callable(decide):
        return bool(decide)
    values = _values(parsed) if isinstance(parsed, partial) else call.arguments
    given = _given(decide, schema, values, call, turn)
    answer = decide(*given.args, **given.kwargs)
    return (await answer if inspect.isawaitable(answer) else answer) is not False


def can_decide(decide: object, schema: JsonSchema) -> bool:
    """Whether `needs_approval` would know how to call it."""
    try:
        if callable(decide):
            _given(decide, schema, dict.fromkeys(schema.get("properties", ())), None, None)
    except TypeError:
        return False
    return True


def _given(
    decide: Callable[..., Any], schema: JsonSchema, values: dict[str, Any], call: object, turn: object
) -> inspect.BoundArguments:
    """By name. By position, a mistyped name would get the call, equal no value, and so never ask."""
    given = inspect.signature(decide).bind_partial()
    properties = schema.get("properties", ())
    for name, parameter in given.signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            given.arguments[name] = (call, turn)
        elif parameter.kind is parameter.VAR_KEYWORD:
            rest = (each for each in properties if each in values and each not in given.signature.parameters)
            given.arguments[name] = {each: values[each] for each in rest}
        elif name in properties and name in values:
            given.arguments[name] = values[name]
        elif name not in properties and (word := name.rpartition("_")[2]) in ("call", "turn", ""):
            given.arguments[name] = turn if word == "turn" else call
        elif parameter.default is parameter.empty:
            raise TypeError(f"needs_approval takes {name}, which the call does not have")
    given.apply_defaults()
    return given


def _values(run: "partial[Any]") -> dict[str, Any]:
    """The arguments as the tool would get them: converted, and with its defaults."""
    bound = inspect.signature(run.func).bind(*run.args, **run.keywords)
    bound.apply_defaults()
    return dict(bound.arguments)
