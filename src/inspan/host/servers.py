"""Packages' MCP servers as tools. Importing this loads the `mcp` client, which is slow."""

import asyncio
import re
from base64 import b64decode
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mcp_types as types
import msgspec
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from inspan.core import Media, SessionEnvironment, Tool, ToolError, ToolResult
from inspan.errors import InspanError
from inspan.host.mounts import Mount, Report
from inspan.host.transports import Route
from inspan.packages.names import MAX_NAME, suffix
from inspan.version import __version__

if TYPE_CHECKING:
    from inspan.host.packages import Packages

_NO_HANDSHAKE = (types.METHOD_NOT_FOUND, types.UNSUPPORTED_PROTOCOL_VERSION)


class Servers:
    def __init__(
        self, mounts: Iterable[Mount], environment: SessionEnvironment, options: "Packages", project: Path
    ) -> None:
        self._connections = [
            _Connection(
                mount.references.delivered["mcp", server.name],
                Route(mount, server, environment.env, options.pass_env, environment.workspace, project),
                options,
            )
            for mount in mounts
            for server in mount.package.servers
        ]
        self.tools: list[Tool] = []
        self.instructions: list[str] = []
        self.origins: dict[str, tuple[str, str]] = {}
        """For each tool: its server, and its name there."""

    async def start(self, report: Report) -> None:
        starts = (connection.client() for connection in self._connections)
        clients = await asyncio.gather(*starts, return_exceptions=True)
        for connection, client in zip(self._connections, clients, strict=True):
            if isinstance(client, BaseException):
                report(str(client))
                continue
            if client.instructions:
                self.instructions.append(f"# The MCP server {connection.name}\n{client.instructions}")
            for listed in connection.listed.values():
                name = legal_name(f"mcp__{connection.name}__{listed.name}")
                self.origins[name] = connection.name, listed.name
                schema = {"type": "object", "properties": {}} | listed.input_schema
                run = partial(connection.call, listed.name)
                self.tools.append(
                    Tool(name=name, description=listed.description or "", parameters=schema, run=run)
                )

    async def aclose(self) -> None:
        await asyncio.gather(*(connection.aclose() for connection in self._connections))


def legal_name(name: str) -> str:
    """What every provider accepts. A name that has to change gets a suffix, so that it stays distinct."""
    legal = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if legal == name and len(name) <= MAX_NAME:
        return name
    if len(legal) > (room := MAX_NAME - 7):  # The end, which is the tool's own name, says the most.
        legal = legal[: room // 2] + legal[room // 2 - room :]
    return f"{legal}_{suffix(name)}"


class _Connection:
    """One task holds each client, so that a server's failure cancels nothing else."""

    def __init__(self, name: str, route: Route, options: "Packages") -> None:
        self.name, self._route, self._options = name, route, options
        self.listed: dict[str, types.Tool] = {}
        self._ready: asyncio.Future[Client] | None = None
        self._holders: dict[asyncio.Task[None], asyncio.Event] = {}

    async def client(self) -> Client:
        """It starts the server, or starts it again once it has gone."""
        if self._ready is None:
            self._ready, stop = asyncio.get_running_loop().create_future(), asyncio.Event()
            holder = asyncio.create_task(self._hold(self._ready, stop))
            self._holders[holder] = stop
            holder.add_done_callback(self._holders.pop)
        return await asyncio.shield(self._ready)

    async def call(self, tool: str, arguments: dict[str, Any]) -> ToolResult:
        client, ready, seconds = await self.client(), self._ready, self._options.call_timeout
        try:
            async with asyncio.timeout(seconds):
                return _result(await client.call_tool(tool, arguments))
        except TimeoutError:
            raise ToolError(f"the MCP server {self.name} did not answer in {seconds:g} s") from None
        except Exception as error:
            if isinstance(error, ConnectionClosedError) and self._ready is ready:
                self._release()
            raise ToolError(
                f"the MCP server {self.name} failed: {self._route.explain(_cause(error))}"
            ) from None

    async def aclose(self) -> None:
        self._release()
        if self._holders:
            await asyncio.wait(list(self._holders))

    def _release(self) -> None:
        self._ready = None
        for stop in self._holders.values():
            stop.set()

    async def _hold(self, ready: asyncio.Future[Client], stop: asyncio.Event) -> None:
        import anyio

        seconds = self._options.start_timeout
        failure = f"it did not answer in {seconds:g} s"
        try:
            # Not asyncio's timeout: the client's clean-up is shielded only from anyio's.
            with anyio.move_on_after(seconds) as scope:
                stopping = asyncio.create_task(stop.wait())
                stopping.add_done_callback(lambda _: scope.cancel() if not ready.done() else None)
                # The handshake comes first: many servers hang or die on the newer `server/discover`.
                for mode in ("legacy", "auto"):
                    try:
                        async with self._client(mode) as client:
                            self.listed = await _list_tools(client)
                            scope.deadline = float("inf")
                            ready.set_result(client)
                            await stop.wait()
                            scope.deadline = anyio.current_time() + seconds
                        break
                    except* MCPError as errors:
                        if mode == "auto" or getattr(_leaf(errors), "code", None) not in _NO_HANDSHAKE:
                            raise
        except Exception as error:
            failure = _cause(error)
        finally:
            stop.set()
            if self._ready is ready:
                self._ready = None
            if not ready.done():
                ready.set_exception(
                    ToolError(f"the MCP server {self.name} did not start: {self._route.explain(failure)}")
                )
                ready.exception()  # Nobody may be waiting any more.

    def _client(self, mode: str) -> Client:
        info = types.Implementation(name="inspan", version=__version__)
        return Client(self._route.open(), mode=mode, client_info=info, validate_tool_results=False)


async def _list_tools(client: Client) -> dict[str, types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    while True:
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError:
            if client.server_capabilities.tools is None:
                return tools
            raise
        tools |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            return tools


def _leaf(error: BaseException) -> BaseException:
    return _leaf(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _cause(error: BaseException) -> str:
    leaf = _leaf(error)
    return leaf.message if isinstance(leaf, InspanError) else str(leaf) or type(leaf).__name__


def _result(result: types.CallToolResult) -> ToolResult:
    texts, images = [], []
    for block in result.content:
        part = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(part, types.TextContent | types.TextResourceContents):
            texts.append(part.text)
        elif isinstance(part, types.ResourceLink):
            texts.append(f"[{part.name}]({part.uri})")
        elif (kind := part.mime_type or "binary").startswith("image/"):
            data = part.blob if isinstance(part, types.BlobResourceContents) else part.data
            images.append(Media(b64decode(data), kind))
        else:
            texts.append(f"[{kind} content, which cannot be shown]")
    if not texts and result.structured_content is not None:
        texts.append(msgspec.json.encode(result.structured_content).decode())
    return ToolResult("", "", "\n".join(texts), tuple(images), bool(result.is_error))
