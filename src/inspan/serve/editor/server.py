"""The requests that an editor makes: sessions, their agents and the editor's MCP servers."""

import asyncio
import os
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

from acp import PROTOCOL_VERSION, Client, RequestError, schema

from inspan.core import Agent
from inspan.core.conversation.log import is_subagents
from inspan.core.conversation.records import TurnStarted
from inspan.core.turn.running import logger
from inspan.errors import InspanError
from inspan.host import McpConnection, McpServer
from inspan.serve.editor.session import EditorSession
from inspan.serve.keeper import Keeper
from inspan.serve.replay import typed
from inspan.version import __version__

_PAGE = 50
_INVALID_PARAMS, _INTERNAL_ERROR = -32602, -32603
_CAPABILITIES = schema.AgentCapabilities(
    load_session=True,
    prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
    mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
    session_capabilities=schema.SessionCapabilities(
        list=schema.SessionListCapabilities(), close=schema.SessionCloseCapabilities()
    ),
)


class EditorServer:
    """The methods are the protocol's, and `acp` calls them by name."""

    def __init__(self, agent: Agent | Callable[[Path], Agent]) -> None:
        self._is_reused = isinstance(agent, Agent)
        self._define = cache(agent.working_in) if isinstance(agent, Agent) else agent
        self._users: Counter[Agent] = Counter()
        self._editor: Client
        self._agents: dict[Agent, Keeper[Agent]] = {}
        self._sessions: dict[str, Keeper[EditorSession]] = {}

    def on_connect(self, editor: Client) -> None:
        self._editor = editor

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_capabilities=_CAPABILITIES,
            agent_info=schema.Implementation(name="inspan", version=__version__),
        )

    async def new_session(self, cwd: str, mcp_servers: Sequence[Any] = (), **_: Any) -> Any:
        folder = _folder(cwd)
        session = await self._open(_mark(folder) + os.urandom(4).hex(), folder, mcp_servers)
        request = asyncio.current_task()
        assert request is not None
        # After the response, which is how the editor learns of the session.
        request.add_done_callback(lambda _: session.offer_commands())
        return schema.NewSessionResponse(session_id=session.id)

    async def load_session(self, cwd: str, session_id: str, mcp_servers: Sequence[Any] = (), **_: Any) -> Any:
        was_open = session_id in self._sessions
        session = await self._open(session_id, _folder(cwd), mcp_servers)
        with _explained():
            records = await session.agent.sessions.events(session_id)
        if is_subagents(session_id) or not (records or was_open):
            await self.close_session(session_id)
            raise RequestError.session_not_found(session_id)
        await session.replay(records)
        session.offer_commands()
        return schema.LoadSessionResponse()

    async def list_sessions(self, cwd: str | None = None, cursor: str | None = None, **_: Any) -> Any:
        if cursor and not cursor.isdecimal():
            raise RequestError(_INVALID_PARAMS, f"{cursor!r} is not a cursor that session/list gave")
        folder, start = _folder(cwd or os.getcwd()), int(cursor or 0)
        listed = []
        with _explained():
            async with self._agent_in(folder) as agent:
                every = await agent.sessions.list()
                own = [each for each in every if each.id.startswith(_mark(folder)) and "/" not in each.id]
                for each in own[start : start + _PAGE]:
                    first, *_rest = await agent.sessions.events(each.id)
                    title = typed(first).text.strip()[:100] if isinstance(first, TurnStarted) else None
                    updated = datetime.fromtimestamp(each.updated_at, UTC).isoformat()
                    listed.append(
                        schema.SessionInfo(
                            session_id=each.id, cwd=cwd or str(folder), title=title, updated_at=updated
                        )
                    )
        more = str(start + _PAGE) if len(own) > start + _PAGE else None
        return schema.ListSessionsResponse(sessions=listed, next_cursor=more)

    async def prompt(self, session_id: str, prompt: Sequence[Any], **_: Any) -> schema.PromptResponse:
        if session_id not in self._sessions:
            raise RequestError.session_not_found(session_id)
        with _explained():
            session = await self._sessions[session_id].open()
            return schema.PromptResponse(stop_reason=await session.prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session_id in self._sessions:
            (await self._sessions[session_id].open()).cancel()

    async def close_session(self, session_id: str, **_: Any) -> Any:
        if keeper := self._sessions.pop(session_id, None):
            await keeper.close()
        return schema.CloseSessionResponse()

    async def aclose(self) -> None:
        await asyncio.gather(*map(self.close_session, list(self._sessions)))
        await asyncio.gather(*(keeper.close() for keeper in self._agents.values()))

    async def _open(self, id: str, folder: Path, servers: Sequence[Any]) -> EditorSession:
        keeper = Keeper(lambda: self._session(id, folder, servers))
        with _explained():
            session = await keeper.open()
        earlier, self._sessions[id] = self._sessions.get(id), keeper
        if earlier:
            await earlier.close()
        return session

    @asynccontextmanager
    async def _agent_in(self, folder: Path) -> AsyncIterator[Agent]:
        """An agent that was defined for a session ends with it. One that is reused stays active."""
        agent = await asyncio.to_thread(self._define, folder)
        keeper = self._agents.setdefault(agent, Keeper(lambda: agent))
        self._users[agent] += 1
        try:
            yield await keeper.open()
        finally:
            self._users[agent] -= 1
            if not self._users[agent] and not self._is_reused:
                del self._users[agent]
                await self._agents.pop(agent).close()

    @asynccontextmanager
    async def _session(self, id: str, folder: Path, servers: Sequence[Any]) -> AsyncIterator[EditorSession]:
        async with AsyncExitStack() as stack:
            agent = await stack.enter_async_context(self._agent_in(folder))
            connections, problems = await _connect(servers, agent, stack)
            session = EditorSession(self._editor, agent, id, connections, problems)
            stack.push_async_callback(session.aclose)
            yield session


async def _connect(
    servers: Sequence[Any], agent: Agent, stack: AsyncExitStack
) -> tuple[list[McpConnection], list[str]]:
    """Start the editor's servers side by side. One that fails leaves the session without it."""
    taken = {each.name for each in agent.get(list[McpConnection])}
    problems = []

    async def start(server: Any) -> McpConnection | None:
        name = re.sub(r"[^A-Za-z0-9_-]+", "-", server.name).strip("-_") or "editor"
        try:
            if name in taken:  # Its tools would take the place of those that guards were written for.
                raise InspanError("the agent has a server of that name")
            taken.add(name)
            plugin = _plugin(name, server)
            keeper = Keeper(lambda: plugin.connect(agent.environment.workspace, agent.environment.env))
            stack.push_async_callback(keeper.close)
            return await keeper.open()
        except InspanError as error:
            problems.append(f"the editor's MCP server {server.name} is left out: {error.message}")
            logger.warning("%s", problems[-1])
            return None

    return [each for each in await asyncio.gather(*map(start, servers)) if each], problems


def _plugin(name: str, server: Any) -> McpServer:
    if isinstance(server, schema.McpServerStdio):
        env = {each.name: each.value for each in server.env}
        return McpServer(id=name, command=server.command, args=server.args, env=env, ask=True)
    if isinstance(server, schema.HttpMcpServer | schema.SseMcpServer):
        headers = {each.name: each.value for each in server.headers}
        transport: Literal["sse"] | None = "sse" if isinstance(server, schema.SseMcpServer) else None
        return McpServer(id=name, url=server.url, headers=headers, transport=transport, ask=True)
    raise InspanError("only stdio, HTTP and SSE servers are supported")


def _folder(cwd: str) -> Path:
    if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
        raise RequestError(_INVALID_PARAMS, f"cwd must be the absolute path of a folder, and {cwd!r} is not")
    return Path(cwd).resolve()


def _mark(folder: Path) -> str:
    """How the ids of a folder's sessions start, since a store does not know of folders."""
    return f"{sha256(os.fsencode(folder)).hexdigest()[:8]}-"


@contextmanager
def _explained() -> Iterator[None]:
    """Editors show an error's message. For the code that asks for a login, they would show only a button."""
    try:
        yield
    except InspanError as error:
        raise RequestError(_INTERNAL_ERROR, "\n".join(filter(None, [error.message, error.hint]))) from None
