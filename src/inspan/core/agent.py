"""The front door: define an agent, activate it, and run turns."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property, partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from inspan.core import telemetry
from inspan.core.agent_options import AgentOptions, usable_options
from inspan.core.blocking import Portal
from inspan.core.cancels import despite_cancels
from inspan.core.conversation.log import SessionLog, check_id
from inspan.core.conversation.sessions import Sessions
from inspan.core.errors import ConfigError
from inspan.core.graph.entries import PluginEntry
from inspan.core.graph.options import listed
from inspan.core.graph.plugin import SessionEnvironment
from inspan.core.graph.resolve import Graph
from inspan.core.graph.scopes import SessionScopes
from inspan.core.graph.services import Services, supplied
from inspan.core.open_session import Session
from inspan.core.telemetry import TRACE_CONTENT_VARIABLE
from inspan.core.tools.tool import Tool, tools_by_name
from inspan.core.turn.engine import Engine, new_id
from inspan.core.turn.keywords import ResumeOptions, TurnOptions
from inspan.core.turn.running import (
    NO_OUTPUT,
    Listener,
    Memory,
    T,
    TurnLoop,
    TurnResult,
    check_listener,
)
from inspan.core.turn.stream import TurnStream
from inspan.errors import InspanError

S = TypeVar("S")
if TYPE_CHECKING:
    from typing_extensions import TypeForm

_DEFAULT_PLUGINS = {TurnLoop: "loop", Memory: "budget-memory", SessionLog: "memory-sessions"}


class Agent:
    """A model, tools and other plugins, checked once and shared by any number of turns.

        async with Agent.define([Models(model="openai:gpt-5.5")], system="Be brief.") as agent:
            result = await agent.turn("Hello", session="ada")

    `define` takes the `plugins`, and `system`, `tools`, `bindings`, `services`, `workspace`, `env` and
    `capture_trace_content`, which `AgentOptions` describes. A turn's keywords are in `TurnOptions`.
    The constructor is for `define` and `from_config`, which gives it its `problems_so_far`.
    """

    def __init__(
        self,
        plugins: Iterable[PluginEntry] = (),
        problems_so_far: Iterable[str] = (),
        /,
        **options: Unpack[AgentOptions],
    ) -> None:
        """Use `define` or `from_config`."""
        problems = list(problems_so_far)
        options = usable_options(options, problems)
        env = MappingProxyType(dict(options.get("env", os.environ)))
        workspace = Path(options.get("workspace") or ".").expanduser().resolve()
        self._system = options.get("system", "")
        self._tools = list(tools_by_name(options.get("tools") or (), problems).values())
        self._host: dict[Any, Any] = {SessionEnvironment: SessionEnvironment(workspace, env)}
        services = list(listed(options.get("services") or (), "services", "[Use[Service](value)]", problems))
        self._host |= supplied(services, problems)
        self.environment = self._host[SessionEnvironment]
        bindings = options.get("bindings") or {}
        plugins = list(listed(plugins, "plugins", "[Models(model=...)]", problems))
        self._graph = Graph(plugins, _DEFAULT_PLUGINS, bindings, self.environment, self._host, problems)
        for node in self._graph.chosen.get(SessionLog, ()):
            if node.offer.scope == "session":
                problems.append(f"{node.instance.id}: the SessionLog must be runtime-scoped")
        if problems:
            raise ConfigError(dict.fromkeys(problems))

        self._plugins = plugins
        self._options: AgentOptions = {**options, "services": services, "tools": self._tools, "env": env}
        self._scopes = SessionScopes(self._graph)
        self._capture = bool(options.get("capture_trace_content")) or env.get(TRACE_CONTENT_VARIABLE) == "1"
        self._listeners: list[Listener] = []
        self._active: tuple[Services, Engine] | None = None
        self._stack: AsyncExitStack | None = None
        # Each running turn's end, under a timeout that is never due until the agent is left.
        self._turns: dict[asyncio.Timeout, asyncio.Future[None]] = {}
        self._portal = Portal()

    @classmethod
    def define(cls, plugins: Iterable[PluginEntry] = (), **options: Unpack[AgentOptions]) -> Self:
        """Check a definition, and raise `ConfigError` with all its problems. Nothing is activated."""
        return cls(plugins, **options)

    @classmethod
    def from_config(
        cls,
        path: str | os.PathLike[str],
        plugins: Iterable[PluginEntry] = (),
        **options: Unpack[AgentOptions],
    ) -> Self:
        """`define` from a JSON file. `plugins` follow the file's, and `options` win over it."""
        from inspan.core.graph.config import read_config

        problems: list[str] = []
        config = read_config(path, problems)
        options.setdefault("system", config.system or "")
        options.setdefault("capture_trace_content", config.capture_trace_content)
        options["bindings"] = {**config.bindings, **(options.get("bindings") or {})}
        return cls([*config.plugins, *plugins], problems, **options)

    def working_in(self, folder: str | os.PathLike[str]) -> Self:
        """The same definition with this folder as its workspace, or this agent if it names its own."""
        if "workspace" in self._options or Path(folder).resolve() == self.environment.workspace:
            return self
        options: AgentOptions = {**self._options, "workspace": folder}
        other = type(self)(self._plugins, **options)
        other._listeners = self._listeners
        return other

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the definition, the same in every process and whatever its `Redacted` values hold."""
        from inspan.core.graph.fingerprint import fingerprint

        return fingerprint(self._graph, self._host, self._system, [tool.spec for tool in self._tools])

    async def __aenter__(self) -> Self:
        if self._stack:
            raise InspanError("the agent is already active", hint="share it: turns can run at once")
        self._stack = stack = AsyncExitStack()
        try:
            services = await Services(self._host).activate(self._graph, "runtime", stack)
            engine = Engine(services, self._system, self._tools, self._listeners)
        except BaseException:
            await self.__aexit__()
            raise
        self._active = services, engine
        return self

    async def __aexit__(self, *exception: object) -> None:
        """Cancel the turns that still run, let them close their sessions, and then tear down."""
        stack, self._active = self._stack, None
        if stack is None:
            return
        try:
            async with stack:
                try:
                    for deadline in self._turns:
                        if not deadline.expired():
                            deadline.reschedule(0)
                    await despite_cancels(self._turns.values())
                finally:
                    self._scopes.close_first(stack)
        finally:
            self._stack = None

    def has(self, service: Callable[..., object]) -> bool:
        """Whether a plugin or the host provides this service, in any scope."""
        return service in self._graph.chosen or service in self._host

    def get(self, service: Callable[..., S]) -> S:
        """One of the active agent's runtime services, by type."""
        return self._activated()[0].get(service)

    @property
    def active(self) -> bool:
        """Whether the agent is inside `async with`, and so can run turns."""
        return self._active is not None

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The active agent's tools by name, without those of one session or turn."""
        services, engine = self._activated()
        return engine.tools(services)

    @property
    def sessions(self) -> Sessions:
        """The stored sessions of the active agent."""
        return Sessions(self.get(SessionLog))

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Hear every event of the turns that start from now on. Returns the way to stop."""
        check_listener(listener)
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    @asynccontextmanager
    async def session(self, id: str) -> AsyncIterator[Session]:
        """Keep a session's services active over several turns."""
        check_id(id)
        async with self._scopes.open(id, self._activated()[0]) as services:
            yield Session(self, id, services)

    async def turn(
        self,
        prompt: str,
        *,
        session: str | None = None,
        output: "TypeForm[T]" = NO_OUTPUT,
        **options: Unpack[TurnOptions],
    ) -> TurnResult[T]:
        """Run one turn. With no `session`, nothing is kept. `output` is the type of the answer.

        `TurnOptions` describes the other keywords: `attachments`, `history`, `model`, `options`, `validate`,
        `output_mode`, `services`, `tools`, `on_event`, `subagent_events`, `key`, `resumable` and
        `capture_trace_content`.
        """
        engine = self._activated()[1]
        id, keep = (new_id(), False) if session is None else (session, True)
        return await self._run(
            id, options, lambda services: engine.start(services, id, keep, prompt, output, options)
        )

    async def resume(
        self,
        session: str,
        answers: Mapping[str, object],
        *,
        output: "TypeForm[T]" = NO_OUTPUT,
        **options: Unpack[ResumeOptions],
    ) -> TurnResult[T]:
        """Go on with a paused turn, in this process or any other. The same answers again run nothing twice.

        Args:
            answers: By the id of a pending call. An approval takes `True`, `False`, `Deny(reason)` or
                `Approve(arguments)`. A result is whatever a tool may return, a `ToolError` or a denial.
                A call that is left out stays pending.
            output: The turn's, if it had one. `ResumeOptions` describes the other keywords.
        """
        engine = self._activated()[1]
        return await self._run(
            session, options, lambda services: engine.resume(services, session, answers, output, options)
        )

    async def _run(
        self, id: str, options: ResumeOptions, work: Callable[[Services], Awaitable[TurnResult[T]]]
    ) -> TurnResult[T]:
        """Give the work its session's services, and stop it when the agent is left."""
        services = self._activated()[0]
        check_id(id)
        captured = telemetry.trace_content.set(options.get("capture_trace_content", self._capture))
        deadline = asyncio.timeout(None)
        self._turns[deadline] = asyncio.Future()
        try:
            async with deadline:
                if not self._scopes.needed:
                    return await work(services)
                async with self._scopes.open(id, services) as services:
                    return await work(services)
        except TimeoutError:
            if not deadline.expired():
                raise
            raise InspanError(
                "the agent was closed while this turn ran",
                hint="await every turn before leaving `async with agent:`",
            ) from None
        finally:
            telemetry.trace_content.reset(captured)
            self._turns.pop(deadline).set_result(None)

    def stream(
        self,
        prompt: str,
        *,
        session: str | None = None,
        output: "TypeForm[T]" = NO_OUTPUT,
        **options: Unpack[TurnOptions],
    ) -> TurnStream[T]:
        """`turn`, as `async with agent.stream(...) as events`."""
        return TurnStream(partial(self.turn, prompt, session=session), output, options)

    def resume_stream(
        self,
        session: str,
        answers: Mapping[str, object],
        *,
        output: "TypeForm[T]" = NO_OUTPUT,
        **options: Unpack[ResumeOptions],
    ) -> TurnStream[T]:
        """`resume`, as `async with agent.resume_stream(...) as events`."""
        return TurnStream(partial(self.resume, session, answers), output, options)

    def __enter__(self) -> Self:
        """Activate on an event loop of the agent's own, for `turn_sync` from any thread."""
        self._portal.enter(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._portal.leave()

    def turn_sync(
        self,
        prompt: str,
        *,
        session: str | None = None,
        output: "TypeForm[T]" = NO_OUTPUT,
        **options: Unpack[TurnOptions],
    ) -> TurnResult[T]:
        """`turn` for scripts. Outside `with agent:`, the agent is active for this one turn."""
        self._check_kept(session)
        with self:
            return self._portal.run(self.turn(prompt, session=session, output=output, **options))

    def resume_sync(
        self,
        session: str,
        answers: Mapping[str, object],
        *,
        output: "TypeForm[T]" = NO_OUTPUT,
        **options: Unpack[ResumeOptions],
    ) -> TurnResult[T]:
        """`resume` for scripts."""
        self._check_kept(session)
        with self:
            return self._portal.run(self.resume(session, answers, output=output, **options))

    def _check_kept(self, session: str | None) -> None:
        forgetful = any(each.id == _DEFAULT_PLUGINS[SessionLog] for each in self._graph.instances)
        if session is not None and forgetful and not self._portal.users:
            raise InspanError(
                "a session in memory needs the agent to stay active",
                hint="call this inside `with agent:`, or add SqliteSessions()",
            )

    def _activated(self) -> tuple[Services, Engine]:
        if self._active is None:
            raise InspanError("the agent is not active", hint="use it inside `async with agent:`")
        return self._active
