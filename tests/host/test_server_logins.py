"""Tokens for remote MCP servers, against a server on loopback that is also its own issuer."""

import asyncio
import json
import re
import stat
import urllib.request
import webbrowser
from base64 import b64encode

import pytest
from aiohttp import web

from inspan import McpOAuth, McpServer, Packages, Redacted
from inspan.errors import InspanError
from inspan.testing import call
from tests.host.test_mcp_server import play
from tests.lacking import WINDOWS

WHO = call("mcp__s__who")


class Issuer:
    """Each refresh token works once, and only the newest access token is accepted."""

    def __init__(self):
        self.issued, self.valid, self.grants, self.asked, self.seen, self.revoked = 0, None, [], [], [], []

    async def __call__(self, request):
        path, url = request.path, self.url
        self.seen.append((path, dict(request.headers)))
        if path.startswith("/.well-known/oauth-protected-resource/"):
            return web.json_response(
                {"resource": f"{url}/{path.split('/')[-1]}", "authorization_servers": [url]}
            )
        if path == "/.well-known/oauth-authorization-server":
            paths = {
                "authorization": "authorize",
                "token": "token",
                "registration": "register",
                "revocation": "revoke",
            }
            endpoints = {f"{name}_endpoint": f"{url}/{each}" for name, each in paths.items()}
            return web.json_response(
                {"issuer": url, "code_challenge_methods_supported": ["S256"], **endpoints}
            )
        if path == "/register":
            return web.json_response(await request.json() | {"client_id": "dynamic"}, status=201)
        if path == "/authorize":
            self.asked.append(query := request.query)
            return web.Response(
                status=302, headers={"Location": f"{query['redirect_uri']}?code=c&state={query['state']}"}
            )
        if path == "/revoke":
            self.revoked.append((await request.post())["token"])
            return web.Response()
        return await (self.token(request) if path == "/token" else self.serve(request))

    async def token(self, request):
        form = await request.post()
        if form.get("refresh_token", f"refresh-{self.issued}") != f"refresh-{self.issued}":
            return web.json_response({"error": "invalid_grant"}, status=400)
        self.issued += 1
        self.grants.append(form["grant_type"])
        self.valid = f"access-token-{self.issued}"
        tokens = {"access_token": self.valid, "refresh_token": f"refresh-{self.issued}"}
        return web.json_response({"token_type": "Bearer", "expires_in": 3600, **tokens})

    async def serve(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.valid}":
            return web.Response(status=401, headers={"WWW-Authenticate": "Bearer"})
        if request.method != "POST" or "id" not in (message := await request.json()):
            return web.Response(status=202 if request.method == "POST" else 405)
        result = {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "s", "version": "1"},
            "tools": [{"name": "who", "inputSchema": {"type": "object"}}],
            "content": [{"type": "text", "text": "ada"}],
        }
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})


@pytest.fixture
async def issuer(world, monkeypatch):
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    monkeypatch.setattr(webbrowser, "open", lambda address: browser.open(address).close())
    issuer = Issuer()
    runner = web.ServerRunner(web.Server(issuer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    issuer.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    issuer.mcp = f"{issuer.url}/mcp"
    yield issuer
    await runner.cleanup()


async def who(url, env=None, **options):
    return (await play([McpServer(id="s", url=url, **options)], WHO, env=env))[1]


async def test_a_login_is_kept_refreshed_and_revoked(world, issuer, caplog):
    caplog.set_level("DEBUG")
    with pytest.raises(InspanError, match=f"sign in with: inspan login {issuer.mcp}"):
        await who(issuer.mcp)
    printed = (await asyncio.to_thread(world.run, "login", issuer.mcp, "--scope", "read")).text
    file = world.home / ".inspan/runtime/mcp-auth.json"
    assert WINDOWS or stat.S_IMODE(file.stat().st_mode) == 0o600
    assert json.loads(file.read_text())["$version"] == 1
    assert issuer.asked[0]["scope"] == "read"
    assert await who(issuer.mcp) == ["ada"]

    for _ in range(2):
        issuer.valid = None
        assert await asyncio.gather(who(issuer.mcp), who(issuer.mcp)) == [["ada"], ["ada"]]
    assert issuer.grants == ["authorization_code", "refresh_token", "refresh_token"]

    with pytest.raises(InspanError, match="sign in with"):
        await who(f"{issuer.url}/other")
    assert not [headers for path, headers in issuer.seen if path == "/other" and "Authorization" in headers]

    assert "Logged out" in (await asyncio.to_thread(world.run, "logout", issuer.mcp)).text
    assert "There was no" in (await asyncio.to_thread(world.run, "logout", issuer.mcp)).text
    assert "refresh-3" in issuer.revoked
    assert not re.search(r"access-token-|refresh-\d", printed + caplog.text + file.read_text())


async def test_a_plugins_server_signs_in_with_its_own_client(world, issuer, caplog):
    entry = {"type": "http", "url": issuer.mcp, "headers": {"X-Team": "docs"}, "oauth": {"clientId": "kit"}}
    world.offer(
        kit={".claude-plugin/plugin.json": {"name": "kit"}, ".mcp.json": {"mcpServers": {"s": entry}}}
    )
    await asyncio.to_thread(world.add, "kit@m", harness="inspan")
    await play([Packages()], workspace=world.project)
    assert "sign in with: inspan login mcp:s" in caplog.text
    assert "mcp:s" in (await asyncio.to_thread(world.run, "login", "mcp:t", code=1)).text
    await asyncio.to_thread(world.run, "login", "mcp:s")
    assert issuer.asked[0]["client_id"] == "kit"
    assert (await play([Packages()], WHO, workspace=world.project))[1] == ["ada"]
    assert {path for path, headers in issuer.seen if "X-Team" in headers} == {"/mcp"}


async def test_a_service_gets_tokens_itself_and_stores_none(world, issuer):
    oauth = {"grant": "client_credentials", "issuer": issuer.url, "clientId": "job", "clientSecretEnv": "S"}
    env = {"INSPAN_HOME": str(world.root / "unused")}
    with pytest.raises(InspanError, match="needs the environment variable S"):
        await who(issuer.mcp, env, oauth=oauth)
    assert await who(issuer.mcp, env | {"S": "hush"}, oauth=oauth) == ["ada"]
    [headers] = [headers for path, headers in issuer.seen if path == "/token"]
    assert headers["Authorization"] == f"Basic {b64encode(b'job:hush').decode()}"
    assert not (world.root / "unused").exists()


async def test_a_program_can_show_the_address_itself(world, issuer):
    assert await who(issuer.mcp, oauth=McpOAuth(open_url=webbrowser.open)) == ["ada"]
    assert await who(issuer.mcp) == ["ada"]


async def test_a_token_comes_from_a_function_a_secret_or_a_variable(world, issuer):
    issuer.valid, tokens = "short-lived", iter(["expired"])
    assert await who(issuer.mcp, token=lambda: next(tokens, "short-lived")) == ["ada"]
    assert await who(issuer.mcp, token=Redacted("short-lived")) == ["ada"]
    assert await who(issuer.mcp, {"T": "short-lived"}, token_env="T") == ["ada"]
    assert await who(issuer.mcp, {"T": "Bearer short-lived"}, header_env={"Authorization": "T"}) == ["ada"]
    with pytest.raises(InspanError, match="needs the environment variable T"):
        await who(issuer.mcp, {"U": "x"}, token_env="T")
    with pytest.raises(InspanError, match=r"rejected the access token \(HTTP 401\)\n"):
        await who(issuer.mcp, token=Redacted("wrong-token"))


async def test_a_corrupt_file_is_named_and_kept(world, issuer):
    file = world.home / ".inspan/runtime/mcp-auth.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("{")
    assert (
        "mcp-auth.json cannot be read"
        in (await asyncio.to_thread(world.run, "login", issuer.mcp, code=1)).text
    )
    with pytest.raises(InspanError, match=r"mcp-auth\.json cannot be read"):
        await who(issuer.mcp)
    assert file.read_text() == "{"
