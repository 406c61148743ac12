"""The ASGI app: who may ask, how much, and for how long."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

import msgspec
from ag_ui.core import RunAgentInput
from pydantic import ValidationError

from inspan.core import Agent, SessionError
from inspan.core.conversation.log import check_id
from inspan.core.turn.running import logger
from inspan.serve.keeper import Keeper
from inspan.serve.web.request import BadRequest, PageRequest
from inspan.serve.web.run import FAILED, run
from inspan.serve.web.visitor import AsgiScope, session_of

AsgiReceive = Callable[[], Awaitable[MutableMapping[str, Any]]]
AsgiSend = Callable[[MutableMapping[str, Any]], Awaitable[None]]

_BODY_SECONDS = 60
_QUIET_SECONDS = 15  # Proxies drop a connection that says nothing for long.
_STREAM_HEADERS = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
)


class AgUiApp:
    """What `inspan.serve.ag_ui` returns. It answers a POST to any path under its mount."""

    def __init__(
        self, agent: Agent, user: Callable[[AsgiScope], Any], page_tools: bool, max_body: int
    ) -> None:
        self._agent, self._user, self._page_tools, self._max_body = agent, user, page_tools, max_body
        self._keeper = Keeper(lambda: agent)

    async def __call__(self, scope: AsgiScope, receive: AsgiReceive, send: AsgiSend) -> None:
        if scope["type"] == "lifespan":
            return await self._live(receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        try:
            user, request = await self._admit(scope, receive)
        except BadRequest as error:
            return await _refuse(send, error.status, str(error))
        except Exception:
            logger.exception("a web request failed")
            return await _refuse(send, 500, FAILED)
        return await _stream(lambda write: run(self._agent, user, request, write), receive, send)

    async def _activate(self) -> None:
        if not self._agent.active:  # A mounted app is not told of the server's start.
            await self._keeper.open()

    async def _live(self, receive: AsgiReceive, send: AsgiSend) -> None:
        await receive()
        try:
            await self._activate()
        except Exception as error:
            return await send({"type": "lifespan.startup.failed", "message": str(error)})
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self._keeper.close()
        return await send({"type": "lifespan.shutdown.complete"})

    async def _admit(self, scope: AsgiScope, receive: AsgiReceive) -> tuple[str, PageRequest]:
        if scope["method"] != "POST":
            raise BadRequest("Send an AG-UI run as a POST.", 405)
        user = self._user(scope)
        if inspect.isawaitable(user):
            user = await user
        if not user:
            raise BadRequest("Sign in first.", 401)
        if not isinstance(user, str):
            raise TypeError(f"`user` must return text or None, not {type(user).__name__}")
        headers = dict(scope["headers"])
        # Another site's form can post any text with the user's cookies, but not under this type.
        if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
            raise BadRequest("The Content-Type must be application/json.", 415)
        try:
            given = RunAgentInput.model_validate_json(await self._body(headers, receive))
            check_id(session_of(user, given.thread_id))
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            place = ".".join(map(str, first["loc"])) or "the body"
            raise BadRequest(f"This is no AG-UI run: {place}: {first['msg']}"[:300]) from None
        except SessionError:
            raise BadRequest("The threadId is too long.") from None
        if not given.thread_id:
            raise BadRequest("The threadId is empty.")
        await self._activate()
        return user, PageRequest(given, self._agent.tools, self._page_tools)

    async def _body(self, headers: dict[bytes, bytes], receive: AsgiReceive) -> bytearray:
        too_large = BadRequest(f"The body is larger than {self._max_body:,} bytes.", 413)
        if int(headers.get(b"content-length", 0)) > self._max_body:
            raise too_large
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while True:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise BadRequest("The body was cut short.")
                    body += message.get("body", b"")
                    if len(body) > self._max_body:
                        raise too_large
                    if not message.get("more_body"):
                        return body
        except TimeoutError:
            raise BadRequest("The body took too long to arrive.", 408) from None


async def _refuse(send: AsgiSend, status: int, message: str) -> None:
    headers = [(b"content-type", b"application/json"), (b"allow", b"POST")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": msgspec.json.encode({"error": message})})


async def _stream(
    work: Callable[[Callable[[bytes], None]], Awaitable[None]], receive: AsgiReceive, send: AsgiSend
) -> None:
    """Send what `work` writes, all that has gathered at a time. If the client leaves, cancel the work."""
    gathered: list[bytes] = []
    news = asyncio.Event()

    def write(data: bytes) -> None:
        gathered.append(data)
        news.set()

    async def watch() -> None:
        if (await receive())["type"] == "http.disconnect":  # After the body, nothing else can come.
            working.cancel()

    async def keep_alive() -> None:
        while True:
            await asyncio.sleep(_QUIET_SECONDS)
            write(b":\n\n")

    await send({"type": "http.response.start", "status": 200, "headers": list(_STREAM_HEADERS)})
    working = asyncio.ensure_future(work(write))
    helpers = [asyncio.create_task(watch()), asyncio.create_task(keep_alive())]
    working.add_done_callback(lambda _: news.set())
    try:
        more = True
        while more:
            await news.wait()
            news.clear()
            body, more = b"".join(gathered), not working.done()
            gathered.clear()
            await send({"type": "http.response.body", "body": body, "more_body": more})
    except OSError:  # How a server may say that the client has left.
        pass
    finally:
        for helper in helpers:
            helper.cancel()
        if working.cancel():
            await asyncio.wait([working])
