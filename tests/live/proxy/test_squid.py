"""Every kind of call through a real proxy with authentication."""

import asyncio
import ssl

import httpx
import pytest
from msgspec.structs import replace

from inspan import (
    AiohttpTransport,
    HttpxTransport,
    ModelError,
    Redacted,
    TransientError,
    refresh_anthropic_token,
)
from tests.access.fakes import Vendor, gateway, token

LOGIN = "ada:p%40ss-w0rd"


@pytest.fixture(params=["http", "https"])
def proxy(request, squid):
    return f"{request.param}://{LOGIN}@{squid.plain if request.param == 'http' else squid.secure}"


def tunnel(server):
    return "200", "ada", "CONNECT", f"vendor.test:{server.port}"


async def logged(squid, count):
    return await asyncio.to_thread(squid.logged, count)


async def test_a_streamed_turn(squid, proxy, vendor, authority):
    async with gateway(vendor.url, proxy=Redacted(proxy), ca_bundle=authority) as agent:
        for _ in range(2):
            async with agent.stream("Hi") as events:
                assert [e.text async for e in events if e.type == "text.delta"] == ["all ", "is ", "well"]
    assert await logged(squid, 1) == [tunnel(vendor)]
    assert "proxy-authorization" not in vendor.posts[0].headers


async def test_a_token_refresh_and_a_websocket_turn(squid, proxy, vendor, tls, authority):
    async with Vendor("vendor.test", tls) as issuer:  # A port of its own, to tell the two apart in the log.
        vendor.urls = replace(vendor.urls, openai_token=issuer.urls.openai_token)
        async with vendor.subscriber(
            token(), env={"HTTPS_PROXY": proxy, "SSL_CERT_FILE": str(authority)}
        ) as agent:
            assert [(await agent.turn("Hi")).text for _ in range(2)] == ["all is well"] * 2
    assert sorted(await logged(squid, 2)) == sorted([tunnel(issuer), tunnel(vendor)])
    assert (len(issuer.tokens.grants), len(vendor.frames), vendor.posts) == (1, 2, [])
    assert vendor.upgrades[0]["authorization"] == "Bearer access-1"
    assert "proxy-authorization" not in vendor.upgrades[0]


async def test_a_login_helper_with_a_transport(squid, proxy, vendor, authority):
    async with AiohttpTransport(proxy=proxy, ca_bundle=authority, env={}) as transport:
        fresh = await refresh_anthropic_token(token(), transport=transport, urls=vendor.urls)
    assert fresh.access == Redacted("access-1") and await logged(squid, 1) == [tunnel(vendor)]


async def test_a_plain_http_target(squid, proxy, authority):
    async with (
        Vendor("vendor.test") as vendor,
        gateway(vendor.url, proxy=proxy, ca_bundle=authority) as agent,
    ):
        assert (await agent.turn("Hi")).text == "all is well"
    assert await logged(squid, 1) == [("200", "ada", "POST", f"{vendor.url}/chat/completions")]
    assert "proxy-authorization" not in vendor.posts[0].headers


async def test_a_hosts_httpx_client_with_its_own_proxy(squid, vendor, authority):
    verify = ssl.create_default_context(cafile=authority)
    async with (
        httpx.AsyncClient(proxy=f"http://{LOGIN}@{squid.plain}", verify=verify) as client,
        vendor.subscriber(token(), HttpxTransport(client)) as agent,
    ):
        assert (await agent.turn("Hi")).text == "all is well"
    assert set(await logged(squid, 1)) == {tunnel(vendor)}


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(
    ("login", "host", "status"), [("ada:wr0ng-one", "vendor", 407), (LOGIN, "blocked", 403)]
)
async def test_a_refusal_names_the_proxy_and_is_not_retried(squid, vendor, scheme, login, host, status):
    origin = f"{scheme}://{host}.test:{vendor.port}"
    async with gateway(f"{origin}/v1", proxy=f"{login}@{squid.plain}") as agent:
        with pytest.raises(ModelError) as caught:
            await agent.turn("Hi")
    through = (
        f"the request to {origin} through the proxy http://<redacted>@{squid.plain} failed: HTTP {status}"
    )
    assert through in str(caught.value) and not isinstance(caught.value, TransientError)
    assert (await logged(squid, 1))[0][0] == str(status)


async def test_a_refused_websocket_does_not_connect_past_the_proxy(squid, vendor):
    async with vendor.subscriber(proxy=squid.plain) as agent:
        with pytest.raises(ModelError, match=f"through the proxy http://{squid.plain} failed: HTTP 407"):
            await agent.turn("Hi")
    assert len(await logged(squid, 1)) == 1 and vendor.upgrades == vendor.posts == []


@pytest.mark.parametrize("host", ["vendor.test", "impostor.test"], ids=["unknown authority", "wrong name"])
async def test_certificates_are_checked_inside_the_tunnel(squid, vendor, authority, host):
    bundle = authority if host == "impostor.test" else None
    async with gateway(
        f"https://{host}:{vendor.port}/v1", proxy=f"{LOGIN}@{squid.plain}", ca_bundle=bundle
    ) as agent:
        with pytest.raises(ModelError, match=r"certificate verify failed.*\n.*ca_bundle"):
            await agent.turn("Hi")
    assert len(await logged(squid, 1)) == 1 and vendor.posts == []


async def test_loopback_goes_direct(squid, proxy, vendor, authority):
    async with gateway(f"https://localhost:{vendor.port}/v1", proxy=proxy, ca_bundle=authority) as agent:
        assert (await agent.turn("Hi")).text == "all is well"
    async with gateway(vendor.url, proxy=proxy, ca_bundle=authority) as agent:
        await agent.turn("This one is logged, after any before it.")
    assert await logged(squid, 1) == [tunnel(vendor)]
