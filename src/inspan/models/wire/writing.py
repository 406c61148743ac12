"""What the adapters share in writing a request.

A history is sent again at every step, so each message is encoded once and keeps its bytes.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any, TypeVar

import msgspec

from inspan.core import AssistantMessage, ConfigError, Media, Message, ModelRequest, ToolCall, ToolSpec
from inspan.core.conversation.images import images_of, keeping
from inspan.core.conversation.runs import in_runs
from inspan.core.request_options import merged
from inspan.models.providers import ModelRoute

Json = dict[str, Any]
Piece = bytes | memoryview
"""Encoded JSON. A request is joined from pieces once, since each copy of its images costs milliseconds."""
_Encoded = TypeVar("_Encoded", Message, ToolSpec)
_Write = Callable[[_Encoded, ModelRoute], list[Json]]

EPHEMERAL = {"type": "ephemeral"}
_KEPT_BYTES = 256 * 1024  # Keeping a larger encoding, an image's above all, would double its memory.
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # A lone surrogate, as in a file name that is not UTF-8.
        return json.dumps(value, ensure_ascii=False, default=_plain).encode(errors="replace")


def _plain(value: bytes | msgspec.Raw) -> object:
    return msgspec.json.decode(msgspec.json.encode(value))


def encode_each(values: Sequence[_Encoded], route: ModelRoute, write: _Write[_Encoded]) -> list[Piece]:
    """For each value, the JSON objects that `write` makes of it, joined by commas."""
    key = _encoding_key(route)

    def first_time(value: _Encoded) -> Piece:
        encoded = encode(write(value, route))
        if len(encoded) > _KEPT_BYTES:
            return memoryview(encoded)[1:-1]
        kept = value.__dict__[key] = encoded[1:-1]
        return kept

    return [value.__dict__.get(key) or first_time(value) for value in values]


def encode_all(values: Sequence[_Encoded], route: ModelRoute, write: _Write[_Encoded]) -> list[Piece]:
    """`encode_each`, in few pieces: those of a run are joined, unless one is too large to copy."""

    def joined(run: Sequence[_Encoded], _: int) -> list[Piece]:
        pieces = list(filter(None, encode_each(run, route, write)))
        return [b",".join(pieces)] if pieces and _are_small(pieces) else pieces

    return in_runs(values, f"run {_encoding_key(route)}", joined, _are_small)


def _are_small(pieces: list[Piece]) -> bool:
    return sum(map(len, pieces)) <= _KEPT_BYTES


@lru_cache(maxsize=256)
def _encoding_key(route: ModelRoute) -> str:
    """The same string each time, which a dictionary finds without comparing its characters."""
    return f"{route.origin} {route.images} {route.documents} {sorted(route.quirks)}"


def with_commas(items: Sequence[Piece]) -> list[Piece]:
    pieces: list[Piece] = [b","] * (2 * len(items) - 1)
    pieces[::2] = items
    return pieces


def body(fields: Json, **arrays: Sequence[Piece]) -> bytes:
    """A JSON object of `fields`, less those that are None, and of arrays whose insides are encoded."""
    pieces: list[Piece] = [encode({name: value for name, value in fields.items() if value is not None})[:-1]]
    for name, inside in arrays.items():
        if inside:
            pieces += (b',"%b":[' % name.encode(), *inside, b"]")
    pieces.append(b"}")
    return b"".join(pieces)


def request_body(request: ModelRequest, fields: Json, **arrays: Sequence[Piece]) -> bytes:
    """`body`, with the request's extra fields. Extra `tools`, the provider's own, follow the agent's."""
    if extra := dict(request.options.extra_body or {}):
        try:
            if tools := [encode(tool) for tool in extra.pop("tools", None) or ()]:
                arrays["tools"] = [*arrays["tools"], b",", *with_commas(tools)][0 if arrays["tools"] else 1 :]
            encode(extra)
        except TypeError as error:
            raise ConfigError(f"extra_body is not JSON: {error}") from None
        if taken := extra.keys() & arrays.keys():
            raise ConfigError(f"extra_body cannot hold {taken.pop()!r}, which is the conversation")
        if fields.get("include") and isinstance(extra.get("include"), list):
            extra["include"] = list(dict.fromkeys(fields["include"] + extra["include"]))
        fields = merged(fields, extra)
    return body(fields, **arrays)


def refuse_options(request: ModelRequest, route: ModelRoute, *names: str) -> None:
    """Raise if the request sets one of these options, which the route has no field for."""
    if given := [name for name in names if getattr(request.options, name) not in (None, (), [])]:
        raise ConfigError(
            f"{route.selection} cannot be sent {' or '.join(given)}",
            hint="leave it out, or use extra_body if this server has a field of its own for it",
        )


def bearer_headers(route: ModelRoute, key: str, is_token: bool, oauth: bool) -> dict[str, str]:
    if "azure_key" in route.quirks and not is_token:
        return {"api-key": key}
    return {"authorization": f"Bearer {key}"} if key else {}


def digest(text: str, length: int = 32) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:length]


def safe_name(call: ToolCall) -> str:
    """A model can call a tool by any name, and a provider then refuses that name in the history."""
    return _UNSAFE.sub("_", call.name)[:64] or "unnamed"


def fitted_id(call_id: str, legal: str) -> str:
    """The id itself if it has the `legal` form, else one that every provider takes."""
    return call_id if re.fullmatch(legal, call_id) else digest(call_id, 9)


def arguments_text(call: ToolCall) -> str:
    return encode(call.arguments).decode()


def media_url(media: Media) -> str | msgspec.Raw:
    """Its address, or else its bytes as a data: URL."""
    if media.url:
        return media.url
    opening = encode(f"data:{media.media_type};base64,")[:-1]
    return msgspec.Raw(b"".join((opening, memoryview(encode(media.data))[1:])))


def visible(message: Message, route: ModelRoute) -> tuple[str, Sequence[Media]]:
    """The text and media to send: what the route does not read becomes its label line."""
    if not (media := images_of(message)):
        return message.text, ()
    read = (at for at, each in enumerate(media) if (route.documents if each.is_document else route.images))
    shown = keeping(message, tuple(read))
    return shown.text, images_of(shown)


def file_name(document: Media) -> str:
    """OpenAI needs one, and reads the type from its end."""
    name = document.name or "document"
    return name if name.lower().endswith(".pdf") else f"{name}.pdf"


def tool_choice(request: ModelRequest) -> str | None:
    """The choice to send: "none", "required" or a tool's name. None where the default holds."""
    choice = request.options.tool_choice or request.tool_choice
    return choice if choice != "auto" and (request.tools or provider_tools(request)) else None


def provider_tools(request: ModelRequest) -> Sequence[Any]:
    return (request.options.extra_body or {}).get("tools") or ()


def own_state(message: AssistantMessage, route: ModelRoute) -> Any:
    return message.state.data if message.state and message.state.origin == route.origin else None


def in_reply_order(
    message: AssistantMessage, route: ModelRoute
) -> Iterator[tuple[str | ToolCall | None, Json]]:
    """A reply's text, calls and opaque items as its model made them, each with the fields that go back.

    The state is the `Reader.layout` of that reply. It holds no text or arguments, so edits to those count.
    """
    text, calls = message.text, iter(message.tool_calls)
    layout = own_state(message, route) or ()
    last_text = max((at for at, entry in enumerate(layout) if "text" in entry), default=None)
    for at, entry in enumerate(layout):
        fields = entry.get("fields", {})
        if "text" in entry:
            length = len(text) if at == last_text else entry["text"]
            piece, text = text[:length], text[length:]
            if piece:
                yield piece, fields
        elif "call" not in entry:
            yield None, fields
        elif call := next(calls, None):
            yield call, fields
    if text:
        yield text, {}
    yield from ((call, {}) for call in calls)
