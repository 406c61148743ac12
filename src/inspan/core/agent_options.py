"""The keywords that define an agent."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict, cast

from inspan.core.graph.options import with_hint
from inspan.core.graph.plugin import Use
from inspan.core.hints import name_of
from inspan.core.tools.tool import ToolLike
from inspan.core.turn.running import (
    SystemPrompt,
)
from inspan.errors import nearest

_FROM_OTHER_SDKS = {
    "model": 'a model is a plugin: Agent.define([Models(model="provider:id")])',
    "instructions": "did you mean system?",
}


class AgentOptions(TypedDict, total=False):
    """The keywords of `Agent.define`.

    Attributes:
        system: The system prompt, or a function from the `Turn` to it, sync or async. Plugins can add to it.
        tools: Functions, or `Tool`s.
        bindings: For a service that several plugins provide, or its name, the id of the one to use.
        services: Services of your own, each as `Use[Service](value)`.
        workspace: The folder that plugins work in. By default the current one.
        env: The environment that plugins read. By default a copy of the process's, taken now.
        capture_trace_content: Whether spans hold prompts, replies and tools' arguments.
    """

    bindings: Mapping[Any, str]
    services: Iterable[Use[Any]]
    workspace: str | os.PathLike[str]
    system: SystemPrompt
    tools: Iterable[ToolLike]
    env: Mapping[str, str]
    capture_trace_content: bool


def usable_options(options: AgentOptions, problems: list[str]) -> AgentOptions:
    """The options without those that are None, unknown or of the wrong kind. Lists are checked later."""
    kinds: dict[str, Any] = {
        "bindings": Mapping,
        "env": Mapping,
        "system": str | Callable,
        "workspace": str | os.PathLike,
    }
    usable = {}
    for name, value in options.items():
        if name not in AgentOptions.__annotations__:
            hint = _FROM_OTHER_SDKS.get(name) or nearest(name, AgentOptions.__annotations__)
            problems.append(with_hint(f"{name}: no such option", hint))
        elif value is None:
            continue
        elif isinstance(value, kinds.get(name, object)):
            usable[name] = value
        else:
            problems.append(f"{name}: expected {name_of(kinds[name])}, got {name_of(type(value))}")
    return cast(AgentOptions, usable)
