"""The client of one MCP server, for as long as an agent has it. Importing this loads `mcp`, which is slow."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio
import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from inspan.core import Instructions, ToolError, ToolResult
from inspan.core.turn.running import logger
from inspan.host.server_tools import ServerRequest, ToolChoice, ToolOffer
from inspan.host.server_types import Elicitation, Elicitor, McpConnection
from inspan.host.transports import ServerRoute, leaf_of
from inspan.version import __version__

_NO_HANDSHAKE = (types.METHOD_NOT_FOUND, types.UNSUPPORTED_PROTOCOL_VERSION)
_LIST_CHANGES = (types.ToolListChangedNotification, types.ResourceListChangedNotification)
_PROBE_SECONDS = 5


class _ServerLink:
    """One client's life. A task of its own holds it, so that a server's failure cancels nothing else."""

    def __init__(self) -> None:
        self.ready: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.stop = asyncio.Event()
        self.calls = 0
        self.timed_out = False
        self.list_changed = asyncio.Event()
        self.listing = asyncio.Lock()

    @property
    def client(self) -> Client:
        return self.ready.result()


class ServerClient:
    def __init__(
        self,
        route: ServerRoute,
        choice: ToolChoice,
        start_timeout: float,
        call_timeout: float,
        elicitor: Elicitor | None,
    ) -> None:
        self.name, self.route, self._elicitor = route.name, route, elicitor
        self._start_timeout, self._call_timeout = start_timeout, call_timeout
        self.offer = ToolOffer(self.name, choice, self._send)
        self.connection = McpConnection(name=self.name, tools=self.offer.tools)
        self.own_names: dict[str, str] = {}
        """For each tool that was ever offered, its name at the server."""
        self._link: _ServerLink | None = None
        self._holders: dict[asyncio.Task[None], _ServerLink] = {}

    async def start(self) -> str | None:
        """Returns why it did not start."""
        with suppress(ToolError):
            link = await self._running()
            if text := link.client.instructions:
                self.connection.instructions.append(Instructions(f"# The MCP server {self.name}\n{text}"))
        return self.connection.problem

    async def _running(self) -> _ServerLink:
        """It starts the server, or starts it again once it has gone."""
        if (link := self._link) is None or link.stop.is_set():
            ending = [holder for holder, each in self._holders.items() if each.stop.is_set()]
            link = self._link = _ServerLink()
            holder = asyncio.create_task(self._hold(link, ending))
            self._holders[holder] = link
            holder.add_done_callback(self._holders.pop)
        await asyncio.shield(link.ready)
        return link

    async def _send(self, request: ServerRequest, *, resend: bool = True) -> ToolResult:
        link = await self._running()
        if link.timed_out:
            await self._end_if_stuck(link)
            link = await self._running()
        link.calls += 1
        try:
            with self.route.patience.limit(self._call_timeout) as scope:
                result = await request(link.client)
            if scope.cancelled_caught:
                link.timed_out = True
                raise ToolError(f"the MCP server {self.name} did not answer in {self._call_timeout:g} s")
            await self._relist(link)  # The model's next step sees the tools that this call brought.
            return result
        except ToolError:
            raise
        except Exception as error:
            # Only a server that has forgotten the session, as after a deploy, surely did not act.
            forgotten = isinstance(error, SessionNotFoundError)
            if forgotten and self._link is link:
                self._link = None
            elif isinstance(error, ConnectionClosedError):
                link.stop.set()
            if not (forgotten and resend):
                why = self.route.explain(error)
                raise ToolError(f"the MCP server {self.name} failed: {why}") from None
        finally:
            link.calls -= 1
            if self._link is not link and not link.calls:  # Each of its calls has had its own answer.
                link.stop.set()
        return await self._send(request, resend=False)

    async def aclose(self) -> None:
        for link in self._holders.values():
            link.stop.set()
        if self._holders:
            await asyncio.wait(list(self._holders))

    async def _end_if_stuck(self, link: _ServerLink) -> None:
        """A server that was only slow keeps its state. One that answers nothing would fail every call."""
        try:
            async with asyncio.timeout(min(_PROBE_SECONDS, self._call_timeout)):
                with suppress(MCPError):
                    await link.client.session.list_tools()
            link.timed_out = False
        except TimeoutError:
            link.stop.set()

    async def _hold(self, link: _ServerLink, ending: list[asyncio.Task[None]]) -> None:
        ready, stop, seconds = link.ready, link.stop, self._start_timeout
        failure: str | Exception = f"it did not answer in {seconds:g} s"
        try:
            if ending:  # The last process may still hold a port or a lock.
                await asyncio.wait(ending)
            with self.route.patience.limit(seconds) as scope:
                stopping = asyncio.create_task(stop.wait())
                stopping.add_done_callback(lambda _: scope.cancel() if not ready.done() else None)
                # The handshake comes first: many servers hang or die on the newer `server/discover`.
                for mode in ("legacy", "auto"):
                    try:
                        async with self._client(mode, link) as client:
                            self.own_names |= await self.offer.refresh(client)
                            self.route.patience.lift(scope)
                            self.connection.problem = None
                            ready.set_result(client)
                            await self._follow_changes(link, subscribe=mode == "auto")
                            scope.deadline = anyio.current_time() + seconds
                        break
                    except* MCPError as errors:
                        if mode == "auto" or getattr(leaf_of(errors), "code", None) not in _NO_HANDSHAKE:
                            raise
        except Exception as error:
            failure = error
        finally:
            stop.set()
            if not ready.done():
                problem = f"the MCP server {self.name} did not start: {self.route.explain(failure)}"
                self.connection.problem = problem
                ready.set_exception(ToolError(problem))
                ready.exception()  # Nobody may be waiting any more.

    async def _follow_changes(self, link: _ServerLink, *, subscribe: bool) -> None:
        """Until the link is stopped."""

        async def relist() -> None:
            while await link.list_changed.wait():
                await self._relist(link)

        async def listen() -> None:  # Without a handshake, a server tells only those who ask.
            with suppress(Exception):
                listening = link.client.listen(tools_list_changed=True, resources_list_changed=True)
                async with listening as changes:
                    async for _ in changes:
                        link.list_changed.set()

        async with anyio.create_task_group() as group:
            group.start_soon(relist)
            if subscribe:
                group.start_soon(listen)
            await link.stop.wait()
            group.cancel_scope.cancel()

    async def _relist(self, link: _ServerLink) -> None:
        """A list that cannot be read leaves the last one in force."""
        async with link.listing:
            if not link.list_changed.is_set():
                return
            link.list_changed.clear()
            try:
                with anyio.fail_after(self._start_timeout):
                    self.own_names |= await self.offer.refresh(link.client)
            except Exception as error:
                why = self.route.explain(error)
                logger.warning("the MCP server %s did not list its new tools: %s", self.name, why)

    async def _elicit(self, elicitor: Elicitor, context: object, asked: Any) -> types.ElicitResult:
        schema, url = getattr(asked, "requested_schema", {}), getattr(asked, "url", None)
        try:
            with self.route.patience.paused():
                values = await elicitor(
                    Elicitation(server=self.name, message=asked.message, schema=schema, url=url)
                )
            if values is None:
                return types.ElicitResult(action="decline")
            fields = schema.get("properties", {})
            defaults = {name: each["default"] for name, each in fields.items() if "default" in each}
            return types.ElicitResult(action="accept", content=None if url else {**defaults, **values})
        except Exception:  # The client would send the exception's words to the server.
            logger.exception("the Elicitor failed on a question of the MCP server %s", self.name)
            return types.ElicitResult(action="cancel")

    def _client(self, mode: str, link: _ServerLink) -> Client:
        async def notice(message: object) -> None:
            if isinstance(message, _LIST_CHANGES):
                link.list_changed.set()

        def on_end() -> None:
            if link.ready.done():
                link.stop.set()

        elicit: Any = partial(self._elicit, self._elicitor) if self._elicitor else None
        return Client(
            _watched(self.route.open(), on_end),
            mode=mode,
            client_info=types.Implementation(name="inspan", version=__version__),
            message_handler=notice,
            elicitation_callback=elicit,
            validate_tool_results=False,
            cache=None,
        )


@asynccontextmanager
async def _watched(transport: Any, on_end: Callable[[], None]) -> AsyncIterator[Any]:
    """The client itself tells of a server's end only by failing the next call."""
    send, receive = anyio.create_memory_object_stream[Any]()

    async def relay(messages: AsyncIterator[Any]) -> None:
        with send, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in messages:
                await send.send(message)
            on_end()

    with send, receive:
        async with transport as (incoming, outgoing), anyio.create_task_group() as group:
            group.start_soon(relay, incoming)
            yield receive, outgoing
            group.cancel_scope.cancel()
