"""The default transport. aiohttp is imported by the first request, since many agents never make one."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from contextvars import Context
from functools import cached_property
from io import BytesIO
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, Self

from inspan.core import Redacted
from inspan.models.net.certificates import certificates_deferred
from inspan.models.net.descriptors import connection_limit
from inspan.models.net.proxy import Proxy, proxy_rules
from inspan.models.net.redaction import basic, login_secrets, redact, request_secrets
from inspan.models.net.transport import (
    CONNECT_SECONDS,
    SILENCE_SECONDS,
    USER_AGENT,
    HttpResponse,
    SocketClosed,
    TransportError,
    UpgradeRefused,
    WebSocket,
    read_start,
    request_failure,
)

if TYPE_CHECKING:
    import ssl

    import aiohttp

_MAX_MESSAGE_BYTES = 64 << 20
_STREAMED_BODY_BYTES = 1 << 20  # aiohttp warns about more than this as one write.
_READ_BYTES = 64 << 10  # asyncio's 256 KiB is past malloc's threshold, so each read would map fresh memory.


class AiohttpTransport:
    """HTTP and WebSockets on one connection pool, by the proxy rules. Use it with `async with`.

    Options:
        proxy: The URL of a proxy, in place of the environment's.
        no_proxy: The hosts that are reached directly, written as in `NO_PROXY`.
        ca_bundle: A file of certificates to trust, in place of `SSL_CERT_FILE`.
        env: The variables to read, by default the process's own.
    """

    def __init__(
        self,
        *,
        proxy: Redacted | str | None = None,
        no_proxy: str | None = None,
        ca_bundle: Path | str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        env = os.environ if env is None else env  # As a default, `help()` would print it, keys and all.
        self._rules = proxy_rules(proxy, no_proxy, env)
        self._ca_bundle = ca_bundle or env.get("SSL_CERT_FILE")
        self._pool: aiohttp.ClientSession | None = None
        # Not aiohttp's own limit, under which the wait for a connection counts as a failure to connect.
        self._slots = asyncio.Semaphore(connection_limit())
        self._open: set[_AiohttpCall] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        if pool := self._pool:
            self._pool, self._slots = None, asyncio.Semaphore(connection_limit())
            self._watchdog.cancel()
            for call in self._open:  # aiohttp would leave whoever reads a body waiting for ever.
                call.fail_body(ValueError("the transport was closed"))
            await pool.close()

    def request(
        self, method: str, url: str, *, headers: Mapping[str, str], body: bytes | None = None
    ) -> AbstractAsyncContextManager[HttpResponse]:
        return _AiohttpCall(self, method, url, headers, body)

    async def websocket(self, url: str, *, headers: Mapping[str, str]) -> WebSocket:
        return await _AiohttpCall(self, "GET", url, headers, None).upgrade()

    def _session(self) -> aiohttp.ClientSession:
        if self._pool is None:
            self._pool = _new_session(connector=_new_connector())
            self._watch()
        return self._pool

    def _watch(self) -> None:
        """One timer for all calls. aiohttp's `sock_read` makes a new one for every chunk."""
        now, wait = monotonic(), float(SILENCE_SECONDS)
        for call in self._open:
            if (left := call.heard + SILENCE_SECONDS - now) > 0:
                wait = min(wait, left)
            else:
                call.give_up()
        # In no turn's context, which the timer would keep alive.
        self._watchdog = asyncio.get_running_loop().call_later(wait, self._watch, context=Context())

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        import ssl

        context = ssl.create_default_context()
        # Python 3.13 alone sets this, and it refuses the authorities of many inspecting proxies.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.set_alpn_protocols(["http/1.1"])
        try:
            context.load_verify_locations(self._ca_bundle)
        except OSError as error:
            raise ValueError(f"{self._ca_bundle} is not a readable PEM file of certificates") from error
        return context


def proxy_secrets(transport: object) -> list[Redacted]:
    """A proxy that forwards plain HTTP writes responses of its own, which can repeat its login."""
    proxy = transport._rules.http if isinstance(transport, AiohttpTransport) else None
    return login_secrets(proxy.login if proxy else None)


def _new_connector() -> aiohttp.TCPConnector:
    with certificates_deferred():
        import aiohttp

    class Connector(aiohttp.TCPConnector):
        async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
            connection = await super().connect(*arguments, **options)
            reader: Any = getattr(connection.transport, "_ssl_protocol", connection.transport)
            if hasattr(reader, "max_size"):  # Only asyncio's own loop has it.
                reader.max_size = _READ_BYTES
            return connection

    return Connector(limit=0)


def _new_session(**options: Any) -> aiohttp.ClientSession:
    import aiohttp

    return aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=False,
        **options,
    )


class _AiohttpCall:
    """One request, and then its response.

    aiohttp's exceptions hold the request's headers, so ours are raised outside the `except` block, where they
    get no `__context__`.
    """

    def __init__(
        self,
        transport: AiohttpTransport,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
    ) -> None:
        self._transport, self._method, self._url = transport, method, url
        self._sent, self._body = headers, body
        self._secure = url[:6].lower() in ("https:", "wss://")
        self._proxy: Proxy | None = None

    async def __aenter__(self) -> Self:
        transport, body = self._transport, self._body
        data = BytesIO(body) if body and len(body) > _STREAMED_BODY_BYTES else body
        self._slots = transport._slots
        await self._slots.acquire()
        self.heard = monotonic()
        self._awaiting_headers: asyncio.Timeout | None = asyncio.Timeout(None)
        transport._open.add(self)
        try:
            async with self._awaiting_headers:
                response = await transport._session().request(
                    self._method, self._url, data=data, allow_redirects=False, **self._route()
                )
            self._accept(response)
        except BaseException as error:
            self._end()
            if not isinstance(error, Exception):
                raise
            failure = self._failure(error)
        else:
            self.heard, self._awaiting_headers = monotonic(), None
            return self
        raise failure

    async def __aexit__(self, *error: object) -> None:
        self._end()
        self._response.release()  # Closes the connection if the body was not read to its end.

    def _end(self) -> None:
        self._transport._open.discard(self)
        self._slots.release()

    def give_up(self) -> None:
        self.fail_body(TimeoutError())
        if self._awaiting_headers and not self._awaiting_headers.expired():
            self._awaiting_headers.reschedule(0)

    def fail_body(self, error: Exception) -> None:
        if not (self._awaiting_headers or self.has_arrived):
            self._response.content.set_exception(error)

    @property
    def has_arrived(self) -> bool:
        """Whether the whole body is here, so that its connection is free without reading more."""
        return self._response.content.is_eof()

    def chunks(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        try:
            if chunk := await self._response.content.readany():
                self.heard = monotonic()
                return chunk
        except Exception as error:
            failure = self._failure(error)
        else:
            raise StopAsyncIteration
        raise failure

    async def upgrade(self) -> WebSocket:
        pool = self._transport._session().connector
        import aiohttp

        async def stop_unless_upgraded(request: Any, send: Any) -> Any:
            # Left alone, ws_connect follows redirects and drops a refusal's body.
            response = await send(request)
            if response.status == 101:
                return response
            self._accept(response)
            async with response:
                raise UpgradeRefused(response.status, response.headers, await read_start(self))

        try:
            async with (
                _new_session(
                    connector=pool, connector_owner=False, middlewares=[stop_unless_upgraded]
                ) as session,
                asyncio.timeout(SILENCE_SECONDS),
            ):
                socket = await session.ws_connect(
                    self._url,
                    timeout=aiohttp.ClientWSTimeout(ws_close=1),
                    max_msg_size=_MAX_MESSAGE_BYTES,
                    decode_text=False,
                    **self._route(),
                )
                return _Socket(socket, self)
        except Exception as error:
            failure = self._failure(error)
        raise failure

    def _route(self) -> dict[str, Any]:
        transport = self._transport
        options: dict[str, Any] = {"headers": self._sent}
        proxy = self._proxy = transport._rules.proxy_for(self._url)
        if proxy:
            login = {"proxy-authorization": f"Basic {basic(proxy.login)}"} if proxy.login else {}
            options["proxy"] = proxy.url
            if self._secure:
                options["proxy_headers"] = {"user-agent": USER_AGENT, **login}
            else:  # The proxy reads this request itself; there is no CONNECT to put the login on.
                options["headers"] = {**self._sent, **login}
        if transport._ca_bundle and (self._secure or (proxy and proxy.url.startswith("https:"))):
            options["ssl"] = transport._tls
        return options

    def _accept(self, response: aiohttp.ClientResponse) -> None:
        self._response, self.status, self.headers = response, response.status, response.headers
        # Without a tunnel the proxy's refusals arrive as responses. A provider's own are JSON, or a 401.
        forwarded = self._proxy and not self._secure and self.status != 401
        if forwarded and (self.status == 407 or (self.status >= 400 and "json" not in response.content_type)):
            response.close()
            raise self._refusal(self.status, response.reason or "")

    def _refusal(self, status: int, reason: str) -> TransportError:
        hint = "check the user and password in the proxy's URL" if status == 407 else None
        return self._error(f"HTTP {status} {reason}", hint, retryable=status in (408, 429) or status >= 500)

    def _failure(self, error: Exception) -> TransportError:
        import aiohttp

        if isinstance(error, TransportError):
            return error
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return self._refusal(error.status, error.message)
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            hint = "name your certificate authority's PEM file in ca_bundle or SSL_CERT_FILE"
            return self._error(str(error.certificate_error), hint, retryable=False)
        if type(error) is TimeoutError and not error.args:
            return self._error(f"nothing arrived for {SILENCE_SECONDS} seconds")
        cause = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
        return self._error(str(cause) or type(error).__name__, retryable=not isinstance(error, ValueError))

    def _error(self, cause: str, hint: str | None = None, *, retryable: bool = True) -> TransportError:
        proxy = self._proxy
        secrets = request_secrets(self._url, self._sent) + login_secrets(proxy.login if proxy else None)
        message = request_failure(self._url, redact(cause, *secrets), str(proxy) if proxy else None)
        return TransportError(message, hint=hint, retryable=retryable)


class _Socket:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse[Any], call: _AiohttpCall) -> None:
        from aiohttp import WSMsgType

        self._socket, self._call, self._types = socket, call, WSMsgType

    async def send(self, text: bytes) -> None:
        try:
            return await self._socket.send_frame(text, self._types.TEXT)
        except Exception as error:
            failure = self._call._failure(error)
        raise failure

    async def receive(self) -> bytes:
        kind, data, reason = await self._socket.receive()
        if isinstance(data, bytes):
            return data
        if kind is self._types.CLOSE:
            raise SocketClosed(
                self._call._error(f"the WebSocket closed with code {data} {reason}").message, data
            )
        raise SocketClosed(self._call._error(f"the WebSocket was lost: {data or 'no close frame'}").message)

    async def close(self) -> None:
        await self._socket.close()
