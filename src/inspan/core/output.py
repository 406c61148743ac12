"""Typed output: the model gives its answer as the arguments of a tool, or else as JSON text."""

import re
from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from inspan.core.errors import ConfigError
from inspan.core.hints import name_of
from inspan.core.history import Step
from inspan.core.shapes import Shape, object_schema
from inspan.core.tools import Tool

TOOL_NAME = "final_result"

_FENCED = re.compile(r"```(?:json)?\s*\n(.*?)```", re.DOTALL)


class Output:
    """Forcing the call is left to a correction in words: some models refuse a forced tool choice."""

    def __init__(self, annotation: Any) -> None:
        try:
            self._shape = shape = Shape(annotation)
        except (NameError, TypeError) as error:
            raise ConfigError(f"output={name_of(annotation)}: {error}") from None
        self._is_text = annotation is str
        self._wrapped = "properties" not in shape.schema  # A tool's arguments are always an object.
        if self._wrapped:
            parameters = object_schema({"value": shape.schema}, ["value"], shape.definitions)
        else:
            parameters = shape.schema | ({"$defs": shape.definitions} if shape.definitions else {})
        self.tool = Tool(
            name=TOOL_NAME,
            description="Give your final answer. You must end by calling this, once all other work is done.",
            parameters=parameters,
            parse=self._from_arguments,
            run=_accept,
            repeatable=True,
        )

    def of(self, step: Step) -> Any:
        """The answer that a step gives. Raises ValueError when it gives none."""
        for call, result in zip(step.tool_calls, step.results, strict=False):
            if call.name == TOOL_NAME and not result.is_error:
                return self._from_arguments(call.arguments)
        if step.tool_calls:
            raise ValueError(f"`{TOOL_NAME}` was not called")
        if self._is_text:
            return step.text
        fenced = _FENCED.search(step.text)
        try:
            return self._shape.parse(fenced[1] if fenced else step.text)
        except ValueError:
            if bare := step.text.strip():  # A choice, a date or a union's `str`, without its quotes.
                with suppress(ValueError):
                    return self._shape.parse(msgspec.json.encode(bare))
            raise

    def _from_arguments(self, arguments: dict[str, Any]) -> Any:
        if self._wrapped and "value" not in arguments:
            raise ValueError("`value` is required")
        return self._shape.parse(msgspec.json.encode(arguments["value"] if self._wrapped else arguments))


_cached = lru_cache(maxsize=128)(Output)


def output_for(annotation: Any) -> Output:
    if not isinstance(annotation, Hashable):
        raise ConfigError(
            f"output: expected a type such as City or `City | None`, got a {name_of(type(annotation))}"
        )
    return _cached(annotation)


async def _accept(answer: object) -> str:
    return "Accepted."
