"""The port that every call of the models plugin leaves through."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable

from inspan import __version__
from inspan.errors import InspanError

USER_AGENT = f"inspan/{__version__}"


class TransportError(InspanError):
    """No complete answer arrived. `retryable` is false where asking again cannot help."""

    def __init__(self, message: str, *, hint: str | None = None, retryable: bool = True) -> None:
        super().__init__(message, hint=hint)
        self.retryable = retryable


class SocketClosed(TransportError):
    """A WebSocket closed, with the peer's close code if it sent one."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class HttpResponse(Protocol):
    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]:
        """Looked up by lower-case name."""

    def chunks(self) -> AsyncIterator[bytes]:
        """The decompressed body, in the pieces that it arrives in."""


class ModelsTransport(Protocol):
    """Sends HTTP requests. It must not follow redirects, because the headers carry a key."""

    def request(
        self, method: str, url: str, *, headers: Mapping[str, str], body: bytes | None = None
    ) -> AbstractAsyncContextManager[HttpResponse]:
        """Enter to send. Any status is a response; a failure to get one raises `TransportError`."""


class WebSocket(Protocol):
    """An open socket. It answers pings by itself while `receive` waits."""

    async def send(self, text: bytes) -> None:
        """Send UTF-8 text as one text frame."""

    async def receive(self) -> bytes:
        """The next message; raises `SocketClosed` once there are no more."""

    async def close(self) -> None: ...


@runtime_checkable
class WebSocketTransport(ModelsTransport, Protocol):
    """A transport that opens WebSockets too. With any other, `openai-codex` streams over HTTP."""

    async def websocket(self, url: str, *, headers: Mapping[str, str]) -> WebSocket | None:
        """Connect, or return None if the server answers the upgrade with an ordinary HTTP status."""
