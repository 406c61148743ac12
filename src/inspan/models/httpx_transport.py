"""A `ModelsTransport` on the host's own httpx client, and the pattern for any other HTTP stack."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Self

from inspan.models.redaction import redact, request_secrets
from inspan.models.transport import (
    CONNECT_SECONDS,
    SILENCE_SECONDS,
    HttpResponse,
    TransportError,
    request_failure,
)

if TYPE_CHECKING:
    import httpx


class HttpxTransport:
    """Sends every call through `client`, with its certificates, proxy and hooks. The host closes it."""

    def __init__(self, client: httpx.AsyncClient) -> None:
        import httpx

        self._client = client
        # httpx's default of five seconds would cut off most replies.
        patient = httpx.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS)
        self._timeout = patient if client.timeout == httpx.Timeout(5.0) else client.timeout

    def request(
        self, method: str, url: str, *, headers: Mapping[str, str], body: bytes | None = None
    ) -> AbstractAsyncContextManager[HttpResponse]:
        request = self._client.build_request(
            method, url, headers=headers, content=body, timeout=self._timeout
        )
        return _Call(self._client, request)


class _Call:
    """httpx's exceptions hold the request, so ours are raised outside `except`, with no `__context__`."""

    def __init__(self, client: httpx.AsyncClient, request: httpx.Request) -> None:
        self._client, self._request = client, request

    async def __aenter__(self) -> Self:
        import httpx

        try:
            self._response = await self._client.send(self._request, stream=True, follow_redirects=False)
        except httpx.HTTPError as error:
            failure = self._failure(error)
        else:
            self.status, self.headers = self._response.status_code, self._response.headers
            return self
        raise failure

    async def __aexit__(self, *error: object) -> None:
        await self._response.aclose()

    async def chunks(self) -> AsyncIterator[bytes]:
        import httpx

        try:
            async for chunk in self._response.aiter_bytes():
                yield chunk
            return
        except httpx.HTTPError as error:
            failure = self._failure(error)
        raise failure

    def _failure(self, error: Exception) -> TransportError:
        url = str(self._request.url)
        cause = redact(str(error) or type(error).__name__, *request_secrets(url, self._request.headers))
        return TransportError(request_failure(url, cause))
