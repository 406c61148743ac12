"""What a call to a provider is sent with: its key, and the transport that carries it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgspec import Struct

from inspan.core import AuthError, Redacted
from inspan.errors import nearest
from inspan.models.credentials import ApiKey, AuthStore, Local, OAuth
from inspan.models.endpoint import Endpoint
from inspan.models.oauth import VENDOR_URLS, SubscriptionUrls
from inspan.models.providers import PROVIDERS
from inspan.models.transport import ModelsTransport

if TYPE_CHECKING:
    from inspan.models.subscription import SubscriptionSockets

KEY_VARIABLES = {
    "anthropic": "ANTHROPIC_API_KEY",
    "openai": "OPENAI_API_KEY",
    "google": "GEMINI_API_KEY",
    "opencode": "OPENCODE_API_KEY",
    "opencode-go": "OPENCODE_API_KEY",
}


class Grant(Struct, frozen=True):
    transport: ModelsTransport
    key: Redacted | None = None  # None sends no authorization header.
    oauth: bool = False
    url: str | None = None  # A `Local` credential's, in place of the provider's own.


class Access:
    def __init__(
        self,
        auth: AuthStore,
        transport: ModelsTransport,
        endpoints: Mapping[str, Endpoint],
        env: Mapping[str, str],
        *,
        local: bool = False,
        urls: SubscriptionUrls = VENDOR_URLS,
    ) -> None:
        """Under `local` storage, built-in providers fall back on their vendors' usual variables."""
        self.auth, self.endpoints = auth, endpoints
        self._transport, self._env, self._local, self._urls = transport, env, local, urls
        self._sockets: SubscriptionSockets | None = None

    async def grant(self, provider: str) -> Grant:
        if (endpoint := self.endpoints.get(provider)) is not None:
            return await self._endpoint_grant(provider, endpoint)
        credential = await self.auth.resolve(provider)
        if isinstance(credential, Local):
            return Grant(self._transport, url=credential.base_url)
        if provider not in PROVIDERS:
            known = nearest(provider, [*PROVIDERS, *self.endpoints])
            message = f"{provider!r} is neither a built-in provider nor a name under endpoints"
            raise AuthError(message, provider=provider, hint=known)
        if credential is None:
            if not (key := self.vendor_key(provider)):
                raise AuthError(
                    f"no credential for {provider}", provider=provider, hint=self._remedy(provider)
                )
            credential = ApiKey(key)
        return _grant(self._subscription() if provider == "openai-codex" else self._transport, credential)

    def vendor_key(self, provider: str) -> Redacted | None:
        key = self._env.get(KEY_VARIABLES[provider]) if self._local and provider in KEY_VARIABLES else None
        return Redacted(key) if key else None

    async def aclose(self) -> None:
        if self._sockets:
            await self._sockets.aclose()

    async def _endpoint_grant(self, name: str, endpoint: Endpoint) -> Grant:
        own = endpoint.api_key
        if own is None and endpoint.api_key_env:
            own = self._env.get(endpoint.api_key_env)
        key = Redacted(own) if isinstance(own, str) else own
        credential = await self.auth.resolve(name) if key is None else ApiKey(key)
        if credential is None or isinstance(credential, Local):
            return Grant(self._transport)
        grant = _grant(self._transport, credential)
        return grant if grant.key and grant.key.reveal() else Grant(self._transport)

    def _subscription(self) -> ModelsTransport:
        if self._sockets is None:
            from inspan.models.subscription import SubscriptionSockets

            self._sockets = SubscriptionSockets(self._transport, self._urls.openai_websocket)
        return self._sockets

    def _remedy(self, provider: str) -> str:
        if not self._local:
            return "give it one in credentials, credential_env or HostCredentials"
        variable = KEY_VARIABLES.get(provider)
        return f"run `inspan login {provider}`" + (f", or set {variable}" if variable else "")


def _grant(transport: ModelsTransport, credential: ApiKey | OAuth) -> Grant:
    if isinstance(credential, OAuth):
        return Grant(transport, credential.access, oauth=True)
    # A key read from a file or a secrets manager often ends in a newline, which no header can hold.
    return Grant(transport, Redacted(credential.key.reveal().strip()))
