"""One request to one model: send it, stream what comes back, and return the reply or raise."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress

from inspan.core import Delta, ModelError, ModelReply, Redacted, TransientError
from inspan.models.failures import Attempt
from inspan.models.net.redaction import header_secrets
from inspan.models.net.transport import USER_AGENT, HttpResponse, TransportError, read_start
from inspan.models.wire import ADAPTERS
from inspan.models.wire.reading import Reader, ReportedError, decode
from inspan.models.wire.sse import BodySplitter, EventStreamSplitter, TooLarge
from inspan.models.wire.writing import digest

MAX_CHARACTERS = 16_000_000  # The limit on bytes is far wider, since framing is most of an honest stream.
_LINGER_SECONDS = 0.25
_SHAPE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)

Send = Callable[[Sequence[Delta]], None]


class _Unreadable(Exception):
    pass


def exchange(attempt: Attempt, send: Send) -> Awaitable[tuple[ModelReply, bool]]:
    """The reply, and whether the provider paused it."""
    seconds = attempt.request.options.timeout
    return _exchange(attempt, send) if seconds is None else _exchange_within(seconds, attempt, send)


async def _exchange_within(seconds: float, attempt: Attempt, send: Send) -> tuple[ModelReply, bool]:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await _exchange(attempt, send)
    raise attempt.failure(TransientError, f"no whole reply within the timeout of {seconds} seconds", None)


def _headers(attempt: Attempt, body: bytes) -> dict[str, str]:
    route, grant = attempt.route, attempt.grant
    key = grant.key.reveal() if grant.key else ""
    headers = {
        "content-type": "application/json",
        "accept": "application/json" if "bedrock" in route.quirks else "text/event-stream, application/json",
        "user-agent": USER_AGENT,
        **ADAPTERS[route.protocol].headers(route, key, grant.is_token, grant.oauth),
    }
    if "session_header" in route.quirks:
        headers["x-opencode-session"] = digest(attempt.request.session_id or "")
    for name, value in (attempt.request.options.headers or {}).items():
        name, text = name.lower(), value.reveal() if isinstance(value, Redacted) else value
        headers[name] = f"{headers[name]},{text}" if name == "anthropic-beta" and name in headers else text
        if isinstance(value, Redacted):
            attempt.secrets.append(value)
    if "bedrock" in route.quirks:
        headers.pop("anthropic-beta", None)  # It is in the body.
    if grant.sign:
        headers = grant.sign(route.url, headers, body)
    return headers


async def _exchange(attempt: Attempt, send: Send) -> tuple[ModelReply, bool]:
    route, grant, adapter = attempt.route, attempt.grant, ADAPTERS[attempt.route.protocol]
    body = adapter.write_request(attempt.request, route)
    headers = _headers(attempt, body)
    attempt.secrets.extend(header_secrets(headers))
    status = None
    # Each error is raised below, outside its handler: what it replaces may quote the key.
    try:
        async with grant.transport.request("POST", route.url, headers=headers, body=body) as response:
            del body
            status = response.status
            if status < 300:
                reader = adapter.reader()
                return await _read_reply(response, reader, attempt, send), reader.paused
            report = b""
            with suppress(TransportError):  # The status alone still says what happened.
                report = await read_start(response)
            said = report.decode(errors="replace").strip().removeprefix("data:")
            error = attempt.refusal(status, response.headers, said)
    except ReportedError as reported:
        error = attempt.refusal(status or 200, {}, reported.report, reported.status)
    except TransportError as failure:
        kind = TransientError if failure.retryable else ModelError
        error = attempt.failure(kind, failure.message, status, failure.hint)
    except _Unreadable as failure:
        error = attempt.failure(TransientError, f"HTTP {status}, but {failure}", status)
    except TooLarge as failure:
        error = attempt.failure(ModelError, f"HTTP {status}, but {failure}", status)
    raise error


async def _read_reply(response: HttpResponse, reader: Reader, attempt: Attempt, send: Send) -> ModelReply:
    is_framed = "amazon.eventstream" in response.headers.get("content-type", "")
    splitter = EventStreamSplitter() if is_framed else BodySplitter()
    chunks, deltas = response.chunks(), reader.deltas
    async for chunk in chunks:
        try:
            reader.read_events(splitter.feed(chunk))
        except _SHAPE_ERRORS as failure:
            raise _Unreadable(f"an event was cut short or cannot be read ({failure})") from None
        finally:  # What came before an error is delivered however the network cut it.
            send(deltas)
            deltas.clear()
        if reader.characters > MAX_CHARACTERS:
            raise TooLarge(f"the reply is over {MAX_CHARACTERS:,} characters")
        if reader.ended:
            if not getattr(chunks, "has_arrived", False):  # Only the default transport can tell.
                await _drain(chunks)
            break
    try:
        if splitter.is_document:
            _read_document(reader, splitter.end()[0])
        elif not reader.ended:
            reader.read_events(splitter.end())
        reply = reader.reply(attempt.route) if reader.complete else None
    except _SHAPE_ERRORS as failure:
        raise _Unreadable(f"the reply was cut short or cannot be read ({failure})") from None
    if reply is None:
        if splitter.is_foreign:
            cause = (
                f"HTTP {response.status}, but not a model's reply: {splitter.start.decode(errors='replace')}"
            )
            raise attempt.failure(ModelError, cause, response.status, f"check {attempt.route.address}")
        raise _Unreadable("the stream ended before the reply did")
    send(deltas)
    return reply


def _read_document(reader: Reader, data: bytes) -> None:
    document: object = decode(data)
    if not isinstance(document, dict) or document.get("error"):
        raise ReportedError(document)
    reader.read_document(document)


async def _drain(chunks: AsyncIterator[bytes]) -> None:
    """Read to the end, so that the connection is reused; but the reply is whole, so wait little."""
    with suppress(TimeoutError, TransportError):
        async with asyncio.timeout(_LINGER_SECONDS):
            async for _ in chunks:
                pass
