"""A remote MCP server: its address, its proxy and its credentials."""

import shlex
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from typing import Any

import httpx2
from mcp.client.oauth import AuthorizationRequiredError, OAuthError, PreRegistrationRequiredError, UserAuth
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from msgspec.structs import replace

from inspan.core import Redacted
from inspan.errors import InspanError
from inspan.home import inspan_home
from inspan.host.server_auth import bearer_auth, oauth_for
from inspan.host.server_types import McpOAuth
from inspan.host.transports import MAX_MESSAGE, TOO_LONG, ServerRoute
from inspan.models.net.proxy import proxy_rules
from inspan.packages.variables import variables_in

_EVENTS = "text/event-stream"


class ServerOverHttp:
    def __init__(self, route: ServerRoute) -> None:
        self._route, server = route, route.server
        self.url = route.expand(server.url)
        self._headers = {name: route.expand(value) for name, value in server.headers.items()}
        self.oauth = self._oauth_options()
        """None where the server has other credentials, or may have none."""
        self._auth: httpx2.Auth | None = None
        if route.token:
            self._auth = bearer_auth(route.token, route.hide)
        elif self.oauth:
            self._auth = self.user_auth(self.oauth)

    def user_auth(self, options: McpOAuth) -> UserAuth:
        route = self._route
        metadata_url = self._expanded(route.server.settings.metadata_url)

        def client() -> httpx2.AsyncClient:  # Without the server's headers, which are for it alone.
            return httpx2.AsyncClient(transport=_Sender(route), timeout=30)

        return oauth_for(self.url, options, inspan_home(route.env), client, route.patience, metadata_url)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Any]:
        made = await self._route.made_headers()  # For each connection, since a token expires.
        headers = httpx2.Headers(self._headers)
        headers.update(made)
        auth = None if "authorization" in map(str.lower, made) else self._auth

        async def note_status(response: httpx2.Response) -> None:  # The client's own error leaves it out.
            if response.request.method == "POST":
                self._route.refusal = f" (HTTP {response.status_code})" if response.is_error else ""

        def client(**options: Any) -> httpx2.AsyncClient:
            # An idle stream may stay silent for ever. Calls have a timeout of their own.
            options |= {"headers": headers, "auth": auth, "timeout": httpx2.Timeout(30, read=None)}
            hooks = {"response": [note_status]}
            return httpx2.AsyncClient(transport=_Sender(self._route), event_hooks=hooks, **options)

        async with AsyncExitStack() as stack:
            if self._route.server.transport == "sse":
                transport = sse_client(self.url, httpx_client_factory=client)  # type: ignore[arg-type]
            else:
                http = await stack.enter_async_context(client())
                transport = streamable_http_client(self.url, http_client=http)
            yield await stack.enter_async_context(transport)

    def advice(self, error: BaseException) -> str:
        """What to add to the client's words for a failure."""
        if not isinstance(error, OAuthError):
            return ""
        if isinstance(error.__cause__, InspanError):
            return f": {error.__cause__.message}"
        if isinstance(error.__cause__, httpx2.ConnectError):
            return f": {error.__cause__}"
        if isinstance(error, PreRegistrationRequiredError):
            return f"; register a client at {error.issuer}, and give its id (--client-id)"
        is_person = self.oauth and self.oauth.grant == "authorization_code"
        if is_person and isinstance(error, AuthorizationRequiredError):
            if (own := self._route.oauth) and own != McpOAuth(client_id=own.client_id, scopes=own.scopes):
                return "; to sign in, give its McpOAuth an `open_url`"  # The command lacks these options.
            return f"; sign in with: {self._login_command(error)}"
        return ""

    def _login_command(self, error: AuthorizationRequiredError) -> str:
        assert self.oauth
        server, words = self._route.server, ["inspan", "login"]
        has_settings = self.oauth != McpOAuth() or server.settings.metadata_url
        is_plugins_own = self._route.oauth is None and has_settings
        if is_plugins_own or any(variables_in(server, server.url)):
            words.append(f"mcp:{self._route.name}")
        else:
            words.append("SERVER_URL" if "?" in self.url else self.url)  # A query may hold a key.
            words += ["--client-id", self.oauth.client_id] if self.oauth.client_id else []
        scopes = list(self._route.oauth.scopes or ()) if self._route.oauth else []
        if error.challenge and error.challenge.insufficient_scope:
            scopes += error.challenge.scopes
        for scope in dict.fromkeys(scopes):
            words += ["--scope", scope]
        return shlex.join(words)

    def _oauth_options(self) -> McpOAuth | None:
        route, settings = self._route, self._route.server.settings
        if given := route.oauth:
            if given.client_secret_env:
                return replace(given, client_secret=Redacted(route.variable(given.client_secret_env)))
            return given
        has_header = "authorization" in map(str.lower, self._headers)
        if route.token or has_header or httpx2.URL(self.url).userinfo or settings.oauth is False:
            return None
        secret, port = self._expanded(settings.client_secret), settings.callback_port
        return McpOAuth(
            client_id=self._expanded(settings.client_id),
            client_secret=Redacted(secret) if secret else None,
            scopes=settings.scopes,
            resource=self._expanded(settings.resource),
            redirect_uri=self._expanded(settings.redirect_uri) or (callback_at(port) if port else None),
        )

    def _expanded(self, text: str | None) -> str | None:
        return self._route.expand(text) if text else None


def callback_at(port: int) -> str:
    """The address that vendors' clients with a fixed port are registered with."""
    return f"http://localhost:{port}/callback"


class _Sender(httpx2.AsyncBaseTransport):
    """It picks each request's proxy as the agent's models do, and bounds each reply."""

    def __init__(self, route: ServerRoute) -> None:
        self._route, self._rules = route, proxy_rules(None, None, route.env)
        self._by_proxy: dict[str | None, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response = await self._transport(str(request.url)).handle_async_request(request)
        # The client limits each event of a stream, and no other kind of body.
        if response.is_success and response.headers.get("content-type", "").startswith(_EVENTS):
            return response
        plain = [each for each in response.headers.multi_items() if each[0] != "content-encoding"]
        return httpx2.Response(response.status_code, headers=plain, content=self._bounded(response))

    async def aclose(self) -> None:
        for transport in self._by_proxy.values():
            await transport.aclose()

    def _transport(self, url: str) -> httpx2.AsyncHTTPTransport:
        proxy = self._rules.proxy_for(url)
        key = proxy.url if proxy else None
        if key not in self._by_proxy:
            login = proxy.login.reveal().partition(":")[::2] if proxy and proxy.login else None
            through = httpx2.Proxy(proxy.url, auth=login) if proxy else None
            self._by_proxy[key] = httpx2.AsyncHTTPTransport(proxy=through)
        return self._by_proxy[key]

    async def _bounded(self, body: httpx2.Response) -> AsyncIterator[bytes]:
        size = 0
        async with aclosing(body):
            async for chunk in body.aiter_bytes():
                if (size := size + len(chunk)) > MAX_MESSAGE:
                    self._route.refusal = f" ({TOO_LONG})"
                    raise httpx2.ReadError("the reply was cut")
                yield chunk
