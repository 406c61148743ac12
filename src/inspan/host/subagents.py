"""Packages' agents, which the model hands tasks to with the `agent` tool."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from inspan.core import (
    ConfigError,
    Loop,
    ModelCatalog,
    RequestOptions,
    Tool,
    ToolError,
    Turn,
    TurnLoop,
    Use,
    tool,
)
from inspan.core.request_options import NO_OPTIONS
from inspan.errors import nearest
from inspan.harnesses.base.abilities import limits_of
from inspan.harnesses.base.agent_fields import carry_fields
from inspan.harnesses.builtin import TOOL_ABILITIES
from inspan.host.mounts import Mount
from inspan.packages.model import Subagent


class Subagents:
    def __init__(self, mounts: Iterable[Mount], served: Mapping[str, Mapping[str, str]]) -> None:
        """`served` gives, for each MCP server, its own name for each of its tools."""
        self.by_name = {
            mount.references.delivered["agent", agent.name]: (mount, agent)
            for mount in mounts
            for agent in mount.package.agents
        }
        self._served = served

    def listing(self) -> str:
        lines = [
            f"- {name}: {mount.summary(agent.description, agent.file)}"
            for name, (mount, agent) in self.by_name.items()
        ]
        return "\n".join(["# Agents", "The `agent` tool hands a task to one of these.", *lines])

    def tool(self) -> Tool:
        async def agent(name: str, prompt: str, turn: Turn) -> str:
            """Hand a task to an agent, and get its answer.

            Args:
                name: The agent's name, as listed.
                prompt: The whole task. The agent sees nothing of this conversation.
            """
            if name not in self.by_name:
                raise ToolError(f"There is no agent named {name!r}: {nearest(name, self.by_name)}")
            mount, source = self.by_name[name]
            system, tools = mount.follow(source.body, source.file), self._tools(mount, source, turn)
            model = await _model(source, turn)
            options = _options(source, on_its_model=model is not None or source.model in (None, "inherit"))
            result = await turn.delegate(
                prompt,
                system=system,
                tools=tools,
                model=model,
                options=options,
                services=_step_limit(source, turn),
            )
            if result.outcome != "completed":
                raise ToolError(f"{name} stopped early ({result.reason}). It last said: {result.text}")
            return result.text

        return tool(agent)

    def _tools(self, mount: Mount, agent: Subagent, turn: Turn) -> list[Tool] | None:
        """Those of the caller's tools that the agent's limits leave it. None is all."""
        tools = agent.tools and tuple(mount.follow(each, agent.file) for each in agent.tools)
        barred = tuple(mount.follow(each, agent.file) for each in agent.disallowed_tools)
        if (limits := limits_of(replace(agent, tools=tools, disallowed_tools=barred))) is None:
            return None

        def is_allowed(each: Tool) -> bool:
            if each.name in TOOL_ABILITIES:
                return TOOL_ABILITIES[each.name] in limits.allowed
            for server, names in self._served.items():
                if name := names.get(each.name):
                    return bool({("*", "*"), (server, "*"), (server, name)}.intersection(limits.server_tools))
            return (tools is None or "*" in tools) and each.name not in barred and not turn.is_answer(each)

        return list(filter(is_allowed, turn.tools.values()))


async def _model(agent: Subagent, turn: Turn) -> str | None:
    """The model that the agent names, if the caller's provider has it. A plugin picks no other provider."""
    if agent.model is None or agent.model == "inherit":
        return None
    provider = turn.state.steps[-1].model.partition(":")[0]
    if named := re.fullmatch(rf"{re.escape(provider)}[:/](.+)", agent.model):
        return f"{provider}:{named[1]}"
    catalog = turn.services.find(ModelCatalog)
    known = [each for each in await catalog.models() if each.provider == provider] if catalog else []
    exact = [each for each in known if each.id == agent.model]
    family = [each for each in known if agent.model in each.id.split("-")]  # Such as `haiku`.
    return next((each.selection for each in (*exact, *family)), None)


def _step_limit(agent: Subagent, turn: Turn) -> list[Use[TurnLoop]]:
    """Its `maxTurns`, which can only lower the caller's own limit."""
    loop, most = turn.get(TurnLoop), carry_fields(agent, ["maxTurns"])[0].get("maxTurns")
    if most is None or type(loop) is not Loop:
        return []
    limited = Loop(
        max_steps=min(most, loop.max_steps), max_tokens=loop.max_tokens, max_corrections=loop.max_corrections
    )
    return [Use[TurnLoop](limited)]


def _options(agent: Subagent, *, on_its_model: bool) -> RequestOptions:
    """Its `effort`; and its sampling, but not for a model that it was not written for."""
    options = NO_OPTIONS
    for name in ("effort", "temperature", "top_p") if on_its_model else ("effort",):
        if (value := agent.frontmatter.get(name)) is not None:
            with suppress(ConfigError):  # A value in another vendor's form.
                options = RequestOptions(**{name: value}).over(options)
    return options
