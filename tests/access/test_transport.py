"""The default transport and a host's own. tests/live/proxy repeats the proxy's part on squid, with TLS."""

import asyncio
import ssl
import subprocess
import sys
from base64 import b64encode
from contextlib import asynccontextmanager

import httpx
import pytest
from aiohttp import web

from inspan import (
    AiohttpTransport,
    AuthError,
    ConfigError,
    HttpxTransport,
    ModelError,
    Redacted,
    SocketClosed,
    StreamedResponse,
    TransientError,
    TransportError,
    refresh_anthropic_token,
)
from inspan.models.net.host_transport import guarded
from inspan.models.net.transport import read_start
from tests.access.fakes import Vendor, define, events, gateway, http, raw_proxy, token


@pytest.fixture(params=["aiohttp", "httpx"])
async def any_transport(request):
    async with (
        AiohttpTransport(env={}) as ours,
        httpx.AsyncClient(trust_env=False, follow_redirects=True, verify=False) as client,
    ):
        yield ours if request.param == "aiohttp" else HttpxTransport(client)


async def test_a_key_never_follows_a_redirect(vendor, any_transport):
    async with Vendor() as elsewhere, gateway(vendor.url, any_transport) as agent:

        async def redirect(request):
            return web.Response(status=307, headers={"location": elsewhere.origin + request.path})

        vendor.intercept = redirect
        with pytest.raises(ModelError, match="307"):
            await agent.turn("Hi")
    assert elsewhere.posts == []


async def test_a_body_that_is_cut_short_is_a_transport_error(any_transport):
    async with raw_proxy(http("200 OK", "x" * 99)[:-9]) as (address, _):
        with pytest.raises(TransportError, match=f"the request to http://{address} failed") as caught:
            async with guarded(any_transport).request(
                "GET", f"http://{address}/?key=k", headers={}
            ) as response:
                await read_start(response)
    assert caught.value.retryable and caught.value.__context__ is None


async def test_two_hundred_turns_run_at_once_and_their_connections_are_reused(vendor):
    together, peers = asyncio.Barrier(200), set()

    async def wait_for_all(request):
        peers.add(request.transport.get_extra_info("peername"))
        await together.wait()

    vendor.intercept = wait_for_all
    async with gateway(vendor.url) as agent:
        for _ in range(2):
            await asyncio.gather(*(agent.turn("Hi") for _ in range(200)))
    assert len(peers) == 200


async def test_a_plain_http_target_is_forwarded_with_the_proxys_login():
    stream = "".join(events("/chat/completions", {}))
    async with (
        raw_proxy(http("200 OK", stream, "text/event-stream")) as (address, heads),
        gateway("http://gate.test/v1", env={"HTTP_PROXY": f"ada:p%40ss@{address}"}) as agent,
    ):
        assert (await agent.turn("Hi")).text == "all is well"
    assert heads[0].startswith("POST http://gate.test/v1/chat/completions ")
    assert f"Basic {b64encode(b'ada:p@ss').decode()}" in heads[0]


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(
    ("answer", "cause", "transient"),
    [
        (http("407 Proxy Authentication Required"), "HTTP 407", False),
        (http("403 Forbidden", "<h1>Blocked</h1>"), "HTTP 403 Forbidden", False),
        (http("503 Service Unavailable"), "HTTP 503", True),
        (b"", "disconnected", True),
    ],
)
async def test_a_failure_at_the_proxy_says_so_at_once(scheme, answer, cause, transient):
    async with (
        raw_proxy(answer) as (address, heads),
        asyncio.timeout(20),
        gateway(f"{scheme}://gate.test/v1", proxy=Redacted(f"http://ada:pw@{address}")) as agent,
    ):
        with pytest.raises(ModelError) as caught:
            await agent.turn("Hi")
    through = f"the request to {scheme}://gate.test through the proxy http://<redacted>@{address} failed: "
    assert through in str(caught.value) and cause in str(caught.value)
    assert isinstance(caught.value, TransientError) == transient
    assert len(heads) == 1 and ("the-key" in heads[0]) == (scheme == "http")


async def test_a_tunnel_closed_during_the_handshake_fails_at_once():
    async with (
        raw_proxy(b"HTTP/1.1 200 OK\r\n\r\n") as (address, _),
        asyncio.timeout(20),
        gateway("https://gate.test/v1", proxy=address) as agent,
    ):
        with pytest.raises(TransientError, match=f"through the proxy http://{address} failed"):
            await agent.turn("Hi")


async def test_a_providers_own_refusal_through_a_proxy_reads_as_the_providers():
    async with (
        raw_proxy(http("400 Bad Request", '{"error": "no such model"}', "application/json")) as (
            address,
            _,
        ),
        gateway("http://gate.test/v1", proxy=address) as agent,
    ):
        with pytest.raises(ModelError, match="failed: HTTP 400: no such model"):
            await agent.turn("Hi")


async def test_a_gateways_plain_401_through_a_proxy_is_an_auth_error():
    async with (
        raw_proxy(http("401 Unauthorized", "No such key")) as (address, _),
        gateway("http://gate.test/v1", proxy=address) as agent,
    ):
        with pytest.raises(AuthError, match="No such key"):
            await agent.turn("Hi")


async def test_the_proxy_variables_are_read_when_the_agent_is_defined():
    async with raw_proxy(http("403 Forbidden")) as (first, heads), raw_proxy(b"") as (later, _):
        env = {"http_proxy": first}
        definition = gateway("http://gate.test/v1", env=env)
        env["http_proxy"] = later
        async with definition as agent:
            with pytest.raises(ModelError, match=first):
                await agent.turn("Hi")
    assert len(heads) == 1


async def test_the_default_transport_closes_its_connections_with_its_block(vendor):
    async with AiohttpTransport(env={}) as transport:
        socket = await transport.websocket(vendor.urls.openai_websocket, headers={})
    async with asyncio.timeout(20):
        await vendor.sockets[0].ended.wait()
    with pytest.raises(SocketClosed):
        await socket.receive()
    await socket.close()


async def test_loopback_goes_direct_whatever_the_real_environment_says(vendor, monkeypatch):
    async with raw_proxy(b"") as (address, heads):
        monkeypatch.setenv("http_proxy", f"http://{address}")
        async with gateway(vendor.url, proxy=address) as agent:
            await agent.turn("Hi")
    assert heads == [] and len(vendor.posts) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"proxy": "socks5://p.test"}, "the proxy option is not an http.*SOCKS"),
        ({"env": {"HTTPS_PROXY": "socks5://p.test"}}, "HTTPS_PROXY is not an http"),
        ({"ca_bundle": "missing.pem"}, "ca_bundle: there is no file"),
    ],
)
def test_what_cannot_work_is_refused_when_the_agent_is_defined(options, words):
    with pytest.raises(ConfigError, match=words):
        define(**options)


async def test_a_bundle_without_certificates_is_named(tmp_path):
    (tmp_path / "ca.pem").write_text("not a certificate")
    async with (
        raw_proxy(b"") as (address, _),
        gateway(f"https://{address}", ca_bundle="ca.pem", workspace=tmp_path) as agent,
    ):
        with pytest.raises(ModelError, match=r"ca\.pem is not a readable PEM file"):
            await agent.turn("Hi")


def test_ssl_cert_file_is_the_default_bundle_and_is_judged_alike_on_every_python(monkeypatch):
    loaded = []

    class Strict(ssl.SSLContext):
        load_verify_locations = staticmethod(loaded.append)

    for bundle in (None, "mine.pem"):
        context = Strict(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        monkeypatch.setattr(ssl, "create_default_context", lambda context=context: context)
        tls = AiohttpTransport(ca_bundle=bundle, env={"SSL_CERT_FILE": "firm.pem"})._tls
        assert tls.check_hostname and not tls.verify_flags & ssl.VERIFY_X509_STRICT
    assert loaded == ["firm.pem", "mine.pem"]


class Raising:
    """A host's transport that lets its own client's exceptions through."""

    def __init__(self, kind, late):
        self.kind, self.late = kind, late

    @asynccontextmanager
    async def request(self, method, url, *, headers, body=None):
        async def chunks():
            yield b": wait\n\n"
            raise self.kind(f"lost, with {headers}")

        if not self.late:
            raise self.kind(f"lost, with {headers}")
        yield StreamedResponse(200, {}, chunks())


@pytest.mark.parametrize("late", [False, True])
async def test_a_hosts_own_exception_is_a_transient_failure_without_the_key(late):
    transport = Raising(ConnectionResetError, late)
    async with gateway("https://gate.test/v1", transport) as agent:
        for call in (agent.turn("Hi"), refresh_anthropic_token(token(), transport=transport)):
            with pytest.raises(TransientError, match="failed: ConnectionResetError: lost") as caught:
                await call
            assert "the-key" not in str(caught.value) and caught.value.__context__ is None


async def test_a_mistake_in_a_hosts_transport_keeps_its_traceback():
    async with gateway("https://gate.test/v1", Raising(AttributeError, late=False)) as agent:
        with pytest.raises(AttributeError):
            await agent.turn("Hi")


async def test_a_hosts_headers_count_in_any_case():
    class Busy:
        @asynccontextmanager
        async def request(self, *_, **__):
            async def chunks():
                yield b"busy"

            yield StreamedResponse(429, {"Retry-After": "7"}, chunks())

    async with gateway("https://gate.test/v1", Busy()) as agent:
        with pytest.raises(TransientError) as caught:
            await agent.turn("Hi")
    assert caught.value.retry_after == 7


async def test_a_hosts_socket_may_raise_its_own_exceptions_too(vendor):
    class Sockets(Raising):
        async def websocket(self, url, *, headers):
            return self

        async def send(self, text): ...

        async def close(self): ...

        async def receive(self):
            raise EOFError("gone, with access-live")

    async with vendor.subscriber(transport=Sockets(AssertionError, late=False)) as agent:
        with pytest.raises(TransientError, match="EOFError: gone, with <redacted>"):
            await agent.turn("Hi")


@pytest.mark.parametrize("option", ["proxy", "no_proxy", "ca_bundle"])
def test_a_hosts_transport_makes_the_proxy_options_an_error(transport, option):
    with pytest.raises(ConfigError, match=f"{option} would not apply"):
        define(transport, **{option: "a.test"})


async def test_a_hosts_transport_takes_every_call_and_the_environments_proxy_is_unread(vendor):
    seen = []

    async def note(request):
        seen.append(request.url.path)

    async with (
        httpx.AsyncClient(trust_env=False, verify=False, event_hooks={"request": [note]}) as client,
        vendor.subscriber(token(), HttpxTransport(client), env={"https_proxy": "socks5://x"}) as agent,
    ):
        assert (await agent.turn("Hi")).text == "all is well"
    assert seen == ["/token", "/v1/responses"] and vendor.sockets == []


async def test_a_hosts_transport_with_websockets_carries_the_subscription(vendor):
    async with AiohttpTransport(env={}) as transport, vendor.subscriber(transport=transport) as agent:
        await agent.turn("Hi")
    assert (len(vendor.sockets), vendor.posts) == (1, [])


def test_an_agent_that_has_sent_nothing_has_loaded_no_http_stack(tmp_path):
    program = """
import asyncio, sys
from inspan import Agent, Models
async def main():
    async with Agent.define([Models(model="openai:m")]):
        print({"aiohttp", "httpx", "filelock", "click"} & set(sys.modules))
asyncio.run(main())
"""
    output = subprocess.check_output([sys.executable, "-c", program], env={"INSPAN_HOME": str(tmp_path)})
    assert output.strip() == b"set()"


@pytest.mark.parametrize("answer", [b"", http("200 OK", ": wait\n\n" * 9)[:-9]])
async def test_a_silent_server_is_given_up_on(answer, monkeypatch):
    monkeypatch.setattr("inspan.models.net.aiohttp_transport.SILENCE_SECONDS", 0.2)

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(answer)
        await reader.read()
        writer.close()

    async with (
        await asyncio.start_server(serve, "127.0.0.1", 0) as server,
        gateway(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}") as agent,
    ):
        with pytest.raises(TransientError, match=r"nothing arrived for 0\.2 seconds"):
            await agent.turn("Hi")


async def test_a_reply_that_keeps_coming_has_no_time_limit(vendor, monkeypatch):
    clock = [0]
    monkeypatch.setattr("inspan.models.net.aiohttp_transport.monotonic", lambda: clock[0])
    pieces = asyncio.Queue()

    async def trickle(request):
        await (response := web.StreamResponse()).prepare(request)
        while piece := await pieces.get():
            await response.write(piece)
        return response

    vendor.intercept = trickle
    async with AiohttpTransport(env={}) as ours, ours.request("GET", vendor.url, headers={}) as call:
        for clock[0] in (500, 1000, 1500):
            ours._watchdog.cancel()
            ours._watch()
            pieces.put_nowait(b"more")
            assert await anext(call.chunks()) == b"more"
        pieces.put_nowait(b"")


@asynccontextmanager
async def stalling(before=lambda: None):
    """A server that sends the headers of its answer and no more."""

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(http("200 OK", "x")[:-1])
        before()
        await reader.read()
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server, asyncio.timeout(20):
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def test_closing_a_transport_ends_a_reply_that_is_being_read():
    ours = AiohttpTransport(env={})
    async with stalling() as url:
        for _ in range(2):
            async with ours.request("GET", url, headers={}) as call:
                async with ours:
                    reading = asyncio.create_task(read_start(call))
                    await asyncio.sleep(0)
                with pytest.raises(TransportError, match="closed"):
                    await reading


async def test_a_call_is_still_watched_when_its_headers_come_at_the_last_moment(monkeypatch):
    clock = [0]
    monkeypatch.setattr("inspan.models.net.aiohttp_transport.monotonic", lambda: clock[0])

    def watch_later():
        clock[0] += 1000
        ours._watchdog.cancel()
        ours._watchdog = asyncio.get_running_loop().call_later(0, ours._watch)

    async with (
        stalling(watch_later) as url,
        AiohttpTransport(env={}) as ours,
        ours.request("GET", url, headers={}) as call,
    ):
        watch_later()
        with pytest.raises(TransportError, match="nothing arrived"):
            await read_start(call)
