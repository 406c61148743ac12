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
    given = {}
    for name in _names_taken(decide, schema):
        if name not in schema.get("properties", ()):
            given[name] = turn if name.lstrip("_") == "turn" else call
        elif name in values:
            given[name] = values[name]
    answer = decide(**given)
    return (await answer if inspect.isawaitable(answer) else answer) is not False


def can_decide(decide: object, schema: JsonSchema) -> bool:
    """Whether `needs_approval` would know how to call it."""
    if not callable(decide):
        return True
    signature, names = inspect.signature(decide), _names_taken(decide, schema)
    try:
        signature.bind(**dict.fromkeys(names))
    except TypeError:
        return False
    return bool(names or not signature.parameters)


def _names_taken(decide: Callable[..., Any], schema: JsonSchema) -> list[str]:
    # Never by position: a mistyped name would get the call, compare unequal to every value, and never ask.
    return [
        name
        for name in inspect.signature(decide).parameters
        if name in schema.get("properties", ()) or name.lstrip("_") in ("call", "turn", "")
    ]


def _values(run: "partial[Any]") -> dict[str, Any]:
    """The arguments as the tool would get them: converted, and with its defaults."""
    bound = inspect.signature(run.func).bind(*run.args, **run.keywords)
    bound.apply_defaults()
    return dict(bound.arguments)
