"""The plugin that gives an agent the skills, agents, servers, hooks and instructions of packages."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from inspan.core import (
    ChangingTools,
    Definition,
    Hooks,
    Instructions,
    Plugin,
    SessionEnvironment,
    Tool,
    provides,
)
from inspan.core.turn.running import logger
from inspan.host.children import without_secrets
from inspan.host.server_types import Elicitor, McpConnection
from inspan.models import KeyVariable


class LoadedPackages(Struct):
    """What `Packages` has given an active agent.

    Attributes:
        names: The plugins that were loaded.
        commands: The description of each skill that a person can call as `/name`.
        problems: What is missing, unapproved, unsupported or failed to start. Each was logged as a warning.
        servers: The plugins' MCP servers.
        tools, instructions, hooks: What the plugins add to each turn.
    """

    names: list[str] = []
    commands: dict[str, str] = {}
    problems: list[str] = []
    servers: list[McpConnection] = []
    tools: list[Tool] = []
    instructions: list[Instructions] = []
    hooks: list[Hooks] = []

    def report(self, problem: str) -> None:
        self.problems.append(problem)
        logger.warning("%s", problem)


class Packages(Plugin):
    """Gives an agent the skills, subagents, MCP servers, hooks and instructions of portable plugins.

    Options:
        directories: Plugin folders, relative to the workspace. Naming one approves it.
        scopes: Whose installed plugins to load. By default both; with `directories`, none.
        ask: Whether an MCP tool that its server does not mark read-only needs the `Approver`'s yes.
        start_timeout: Seconds for an MCP server to list its tools.
        call_timeout: Seconds for one call of an MCP tool.
        pass_env: Variables that hooks and servers get although they would be withheld.
        allow_hidden_text: Whether to load `directories` that have text which a person cannot see.
    """

    directories: Sequence[str | Path] = ()
    scopes: Sequence[Literal["project", "global"]] | None = None
    ask: bool = False
    start_timeout: Annotated[float, Meta(gt=0)] = 20
    call_timeout: Annotated[float, Meta(gt=0)] = 120
    pass_env: Sequence[str] = ()
    allow_hidden_text: bool = False

    def check(self, definition: Definition) -> Iterator[str]:
        for folder in self._folders(definition.environment):
            if not folder.is_dir():
                yield f"directories: there is no folder {folder}"

    @provides
    async def loaded(
        self, environment: SessionEnvironment, keys: list[KeyVariable], elicitor: Elicitor | None
    ) -> AsyncIterator[LoadedPackages]:
        from inspan.host.mounts import find_packages
        from inspan.host.rules import Rules
        from inspan.host.skills import Skills
        from inspan.host.subagents import Subagents

        loaded = LoadedPackages()
        default = () if self.directories else ("project", "global")
        scopes = default if self.scopes is None else self.scopes
        # In a thread: with many plugins it would hold up the program's other agents.
        found = await asyncio.to_thread(
            find_packages,
            environment,
            scopes,
            self._folders(environment),
            loaded.report,
            allow_hidden_text=self.allow_hidden_text,
        )
        mounts, env = found.mounts, without_secrets(environment.env, keys, self.pass_env)
        loaded.names += dict.fromkeys(mount.package.name for mount in mounts)
        loaded.instructions += map(Instructions, found.instructions)
        served: dict[str, dict[str, str]] = {}

        async with AsyncExitStack() as stack:
            if found.missing or any(each.package.all_hooks for each in mounts):
                from inspan.host.hooks import PackageHooks

                hooks = PackageHooks(found, environment, env, loaded.report)
                stack.push_async_callback(hooks.aclose)
                loaded.hooks.append(hooks)
            if any(mount.package.servers for mount in mounts):
                from inspan.host.server_sources import client_in_package

                clients = [
                    client_in_package(mount, server, self, environment, found.root, elicitor)
                    for mount in mounts
                    for server in mount.package.servers
                ]
                stack.push_async_callback(lambda: asyncio.gather(*(each.aclose() for each in clients)))
                for problem in filter(None, await asyncio.gather(*(each.start() for each in clients))):
                    loaded.report(problem)
                for client in clients:
                    loaded.servers.append(client.connection)
                    loaded.tools += client.connection.tools.values()
                    loaded.instructions += client.connection.instructions
                    served[client.name] = client.own_names
            if (skills := Skills(mounts)).by_name:
                loaded.commands = skills.commands()
                loaded.hooks.insert(0, skills)  # What hooks add to a prompt is no part of its arguments.
                loaded.tools.append(skills.tool())
                loaded.instructions.append(Instructions(skills.listing(), tool="skill"))
            if (subagents := Subagents(mounts, served)).by_name:
                loaded.tools.append(subagents.tool())
                loaded.instructions.append(Instructions(subagents.listing(), tool="agent"))
            if (rules := Rules(mounts)).by_file:
                loaded.tools.append(rules.tool())
                loaded.instructions.append(Instructions(rules.listing(), tool="rule"))
            yield loaded

    @provides
    def tools(self, loaded: LoadedPackages) -> list[Tool]:
        return loaded.tools

    @provides
    def changing_tools(self, loaded: LoadedPackages) -> list[ChangingTools]:
        return [server.tools for server in loaded.servers]

    @provides
    def connections(self, loaded: LoadedPackages) -> list[McpConnection]:
        return loaded.servers

    @provides
    def instructions(self, loaded: LoadedPackages) -> list[Instructions]:
        return loaded.instructions

    @provides
    def hooks(self, loaded: LoadedPackages) -> list[Hooks]:
        return loaded.hooks

    def _folders(self, environment: SessionEnvironment) -> list[Path]:
        return [(environment.workspace / Path(each).expanduser()).resolve() for each in self.directories]
