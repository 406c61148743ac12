"""A vendor on loopback, and an in-process transport whose timing a test controls."""

import asyncio
import json
import time
from base64 import urlsafe_b64encode
from contextlib import asynccontextmanager
from types import SimpleNamespace
from urllib.parse import parse_qsl

from aiohttp import web

from inspan import (
    Agent,
    ApiKey,
    AuthError,
    Endpoint,
    Models,
    ModelsTransport,
    OAuth,
    Redacted,
    SubscriptionUrls,
    Use,
)
from inspan.testing.mock_wire import MockReply, MockRequest, protocol_of, render


def key(text):
    return ApiKey(key=Redacted(text))


def token(name="old", seconds=-1, client_id="client"):
    return OAuth(Redacted(f"access-{name}"), Redacted(f"refresh-{name}"), time.time() + seconds, client_id)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def stored_token(name="old", expires=0):
    secrets = {"access": f"access-{name}", "refresh": f"refresh-{name}"}
    return {"type": "oauth", **secrets, "expires": expires, "clientId": "client"}


def events(path, body, reply=None):
    request = MockRequest(protocol_of(path), "POST", path, {}, body, b"")
    return render(reply or MockReply("all is well"), request)[1]


def frames(body, reply=None):
    return [event.partition("data: ")[2].strip() for event in events("/responses", body, reply)]


def define(transport=None, *, env=None, services=(), workspace=".", tools=(), plugins=(), **options):
    services = [*services, *([Use[ModelsTransport](transport)] if transport else [])]
    plugins = [Models(**options), *plugins]
    return Agent.define(plugins, services=services, env=env or {}, workspace=workspace, tools=tools)


def gateway(url, transport=None, **options):
    endpoints = {"gate": Endpoint(url=url, api_key=Redacted("the-key"))}
    return define(transport, model="gate:m", endpoints=endpoints, storage="memory", max_retries=0, **options)


class Gate:
    """Stops whoever passes until the test opens it."""

    def __init__(self):
        self.reached, self.opened = asyncio.Event(), asyncio.Event()

    async def __call__(self):
        self.reached.set()
        await self.opened.wait()


async def settle():
    """Let every task run until it waits for something else."""
    for _ in range(20):
        await asyncio.sleep(0)


class Tokens:
    """A token server's rules: each refresh token works once."""

    def __init__(self):
        self.grants, self.spent, self.extra = [], set(), {}

    def answer(self, body):
        grant = json.loads(body) if body.startswith(b"{") else dict(parse_qsl(body.decode()))
        self.grants.append(grant)
        if (used := grant.get("refresh_token")) and used in self.spent:
            return 400, {"error": "invalid_grant", "error_description": f"{used} was already used"}
        self.spent.add(used)
        n = len(self.grants)
        fresh = {"access_token": f"access-{n}", "refresh_token": f"refresh-{n}", "expires_in": 3600}
        return 200, fresh | self.extra


class FakeTransport:
    """Answers token requests and model calls to any URL, with no socket."""

    def __init__(self):
        self.tokens, self.calls, self.gate, self.refusal = Tokens(), [], None, None

    @asynccontextmanager
    async def request(self, method, url, *, headers, body=None):
        self.calls.append(SimpleNamespace(url=url, headers=headers, body=body))
        if self.gate:
            await self.gate()
        if self.refusal or url.endswith("/token"):
            status, answer = self.refusal or self.tokens.answer(body)
            pieces = [json.dumps(answer)]
        else:
            status, pieces = 200, events(url, json.loads(body))

        async def chunks():
            for piece in pieces:
                yield piece.encode()

        yield SimpleNamespace(status=status, headers={}, chunks=chunks)

    @property
    def key(self):
        """What the last call was authorized with."""
        headers = self.calls[-1].headers
        return headers.get("x-api-key", headers.get("authorization"))


class Vault:
    def __init__(self, **held):
        self.held, self.loads, self.saves, self.gate, self.failure = held, 0, [], None, None

    async def load(self):
        self.loads += 1
        return dict(self.held)

    async def save(self, provider, credential):
        if self.gate:
            await self.gate()
        if self.failure:
            raise self.failure
        self.saves.append((provider, credential))

    def refuse(self, message="the vault did not save"):
        self.failure = AuthError(message)
        return self


def id_token(**claims):
    return f"header.{urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.signature"


class Vendor:
    """Tokens, model calls and the Responses WebSocket on one loopback port.

    Each of `script` answers one frame in place of the usual reply. `intercept` may answer any request.
    """

    def __init__(self, host="127.0.0.1", tls=None):
        self.host, self.tls, self.largest_frame = host, tls, 0
        self.tokens, self.script, self.intercept = Tokens(), [], None
        self.posts, self.upgrades, self.sockets, self.frames = [], [], [], []

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self.tls, backlog=512).start()
        self.port = self._runner.addresses[0][1]
        self.origin = f"http{'s' * bool(self.tls)}://{self.host}:{self.port}"
        self.url = f"{self.origin}/v1"
        self.urls = SubscriptionUrls(
            anthropic_token=f"{self.origin}/token",
            openai_issuer=self.origin,
            openai_authorize=f"{self.origin}/authorize",
            openai_token=f"{self.origin}/token",
            openai_websocket=f"{self.url}/responses".replace("http", "ws", 1),
        )
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def subscriber(self, credential=None, transport=None, **options):
        return define(
            transport,
            services=[Use[SubscriptionUrls](self.urls)],
            credentials={"openai-codex": credential or token("live", 3600)},
            **{"model": "openai-codex:gpt-5.5", "storage": "memory", "max_retries": 0, **options},
        )

    async def _handle(self, request):
        if self.intercept and (response := await self.intercept(request)) is not None:
            return response
        if request.method == "GET":
            return await self._serve_socket(request)
        body = await request.content.read()
        if request.path == "/token":
            status, answer = self.tokens.answer(body)
            return web.json_response(answer, status=status)
        self.posts.append(SimpleNamespace(path=request.path, headers=request.headers, body=json.loads(body)))
        return web.Response(
            text="".join(events(request.path, json.loads(body))), content_type="text/event-stream"
        )

    async def _serve_socket(self, request):
        socket = web.WebSocketResponse(max_msg_size=self.largest_frame, autoping=False)
        await socket.prepare(request)
        socket.ponged, socket.ended = asyncio.Event(), asyncio.Event()
        self.upgrades.append(request.headers)
        self.sockets.append(socket)
        try:
            async for message in socket:
                if message.type is web.WSMsgType.PONG:
                    socket.ponged.set()
                elif message.type is web.WSMsgType.TEXT:
                    self.frames.append(message.json())
                    await (self.script.pop(0) if self.script else reply())(socket, message.json())
        finally:
            socket.ended.set()
        return socket


def reply(answer=None, *, first=(), keep=None, then=(), close=None):
    """A script entry: `first` frames, the answer's own up to `keep`, `then` frames, and perhaps a close."""

    async def respond(socket, request):
        for frame in [*map(json.dumps, first), *frames(request, answer)[:keep], *map(json.dumps, then)]:
            await socket.send_str(frame)
        if close:
            await socket.close(code=close)

    return respond


def refuse(*frames, close=None):
    return reply(first=frames, keep=0, close=close)


@asynccontextmanager
async def raw_proxy(answer):
    """Reads a request, writes `answer` and hangs up. Yields its address and the heads that it read."""
    heads = []

    async def serve(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        heads.append(head)
        lengths = [line[15:] for line in head.lower().splitlines() if line.startswith("content-length:")]
        await reader.readexactly(int(lengths[0]) if lengths else 0)
        writer.write(answer)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", heads


def http(status, body="", kind="text/html"):
    return f"HTTP/1.1 {status}\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
