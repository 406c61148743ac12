"""What the adapters share in folding a response's events into a reply."""

import json
import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar

import msgspec

from inspan.core import (
    ArgumentsDelta,
    AssistantMessage,
    Citation,
    Delta,
    ModelReply,
    ProviderState,
    ReasoningDelta,
    StopReason,
    TextDelta,
    TokenUsage,
    ToolCall,
    Withdrawn,
)
from inspan.models.providers import ModelRoute
from inspan.models.wire.writing import Json, encode

_NORMAL_ENDS = {
    *("stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed"),
    *("tool_calls", "tool_call", "tool_use", "function_call"),
}
_EMPTY_ARGUMENTS = re.compile(r"\s*(\{\s*\}|null)\s*")
_EARLY_ENDS: dict[str, StopReason] = {
    "length": "length",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "refusal",
    "refusal": "refusal",
}


class ReportedError(Exception):
    """The provider's own account of a failure, inside a response that began well."""

    def __init__(self, report: object, status: int | None = None) -> None:
        self.report, self.status = report, status


class StreamedArguments:
    """One call's arguments as they stream. Some servers send `{}` first, or the whole object again."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.pieces: list[str] = []
        self._earlier: list[str] = []  # Whole objects that came before the pieces.

    def add(self, piece: str) -> str:
        """Take in a piece, and return what of it is news."""
        if piece.lstrip().startswith("{") and (self.is_empty() or self.is_whole()):
            if not self.is_empty():
                self._earlier.append("".join(self.pieces))
            self.pieces = []
        self.pieces.append(piece)
        return "" if self._earlier or self.is_empty() else piece

    def is_empty(self) -> bool:
        return len(self.pieces) < 3 and _EMPTY_ARGUMENTS.fullmatch("".join(self.pieces)) is not None

    def is_whole(self) -> bool:
        ends = bool(self.pieces) and self.pieces[-1].rstrip().endswith("}")
        return ends and _object("".join(self.pieces)) is not None

    def text(self) -> str:
        if self._earlier and self.is_empty():
            return "".join(self._earlier)
        text = "".join((*self._earlier, *self.pieces))
        is_growing = len(self.pieces) > 1 and all(map(str.startswith, self.pieces[1:], self.pieces))
        # A server may send all that it has so far each time.
        return self.pieces[-1] if is_growing and _object(text) is None and _object(self.pieces[-1]) else text


def _object(text: str) -> Json | None:
    with suppress(ValueError, RecursionError):
        value: object = decode(text.strip().encode() or b"{}")
        return value if isinstance(value, dict) else None
    return None


def _repeated_object(text: str) -> Json | None:
    """The one object of a text that repeats it, or has empty ones beside it. None if two differ."""
    found: list[Any] = []
    with suppress(ValueError, RecursionError):
        while text := text.lstrip():
            value, end = json.JSONDecoder(strict=False).raw_decode(text)
            text = text[end:]
            if value != {} and value not in found:
                found.append(value)
        if len(found) < 2 and all(isinstance(value, dict) for value in found):
            return found[0] if found else {}
    return None


class Reader(ABC):
    """Folds one response. Events of a shape that no server sends raise whatever Python raises for them."""

    decoder: ClassVar["msgspec.json.Decoder[Any]"]
    """Makes what `read_event` takes."""

    def __init__(self) -> None:
        self.deltas: list[Delta] = []
        """For the caller to take and clear."""
        self.ended = False
        """The protocol's last event has come."""
        self.characters = 0
        """Of text and reasoning so far."""
        self._counts: Json = {}  # The usage, by `name` or `name.detail`.
        self.stop: StopReason = "stop"
        self.refusal = ""
        self.layout: list[Json] = []
        """The reply's parts in order, as `in_reply_order` reads them."""
        self._streamed: list[str] = []
        self._reasoning: list[str] = []
        self._texts: list[str] = []
        self._calls: list[ToolCall] = []
        self._streamed_calls: set[int] = set()
        self._citations: list[Citation] = []
        self.paused = False
        """The provider stopped in the midst of its own tools, and goes on when it is sent the reply."""

    def read_events(self, events: Sequence[bytes]) -> None:
        for data in events:
            try:
                event = self.decoder.decode(data)
            except ValueError:
                event = self.decoder.decode(_repaired(data)) if data[:1] == b"{" else None
            if event is None:
                self.read_other(data)
            else:
                self.read_event(event, data)
            if self.ended:
                return

    @abstractmethod
    def read_event(self, event: Any, data: bytes) -> None: ...

    def read_other(self, data: bytes) -> None:  # noqa: B027
        """An event that is no JSON object."""

    @abstractmethod
    def read_document(self, document: Json) -> None: ...

    @abstractmethod
    def assemble(self) -> tuple[TokenUsage, object]:
        """Add the reply's parts. Returns its usage, and the state that its model needs back, if any."""

    @property
    def complete(self) -> bool:
        """Whether the reply is whole if the body ends here."""
        return self.ended

    def reply(self, route: ModelRoute) -> ModelReply:
        usage, state = self.assemble()
        text, streamed = "".join(self._texts), "".join(self._streamed)
        if not text.startswith(streamed):
            self.withdraw("the provider's final text differs from what it streamed")
            streamed = ""
        if len(text) > len(streamed):
            self.stream_text(text[len(streamed) :])
        for index, call in enumerate(self._calls):
            if index not in self._streamed_calls and call.arguments:
                self.deltas.append(ArgumentsDelta(encode(call.arguments).decode(), index, call.name, call.id))
        message = AssistantMessage(
            text,
            tuple(self._calls),
            "".join(self._reasoning),
            ProviderState(route.origin, state) if state else None,
            tuple(self._citations),
        )
        stop = "tool_calls" if self._calls and self.stop == "stop" else self.stop
        return ModelReply(message, usage, stop, route.selection, self.refusal)

    def read_stop(self, reason: object) -> None:
        """Take in why the reply ended. Gateways pass on each vendor's own words, so one table serves all."""
        word = str(reason or "stop").lower()
        if word in _NORMAL_ENDS:
            return
        self.stop = _EARLY_ENDS.get(word.partition(":")[0], "unfinished")
        self.paused = word == "pause_turn"
        if self.stop == "unfinished" and not self.paused:
            logging.getLogger("inspan.models").warning("a reply ended with the reason %.100r", reason)

    def stream_text(self, text: object) -> None:
        if text and isinstance(text, str):
            self._streamed.append(text)
            self.deltas.append(TextDelta(text))
            self.characters += len(text)

    def stream_reasoning(self, text: object) -> None:
        if text and isinstance(text, str):
            self._reasoning.append(text)
            self.deltas.append(ReasoningDelta(text))
            self.characters += len(text)

    def stream_arguments(self, arguments: StreamedArguments, piece: str, name: object, id: object) -> None:
        self.characters += len(piece)
        if news := arguments.add(piece):
            self._streamed_calls.add(arguments.index)
            self.deltas.append(ArgumentsDelta(news, arguments.index, str(name or ""), str(id or "")))

    def withdraw(self, reason: str) -> None:
        self.deltas.append(Withdrawn(reason))
        self._streamed.clear()
        self._streamed_calls.clear()

    def read_usage(self, report: object, prefix: str = "") -> None:
        """Counts are cumulative, so a later one wins. But gateways send 0 for one that they do not have."""
        if isinstance(report, dict):
            for name, value in report.items():
                if isinstance(value, dict):
                    self.read_usage(value, f"{prefix}{name}.")
                elif value:
                    self._counts[prefix + name] = value

    def add_citations(self, sources: Sequence[Json], length: int, before: int = 0) -> None:
        """For `length` characters of the text that is added next, from `before` on."""
        offset = sum(map(len, self._texts)) + before if sources else 0
        for source in sources:
            source = source.get("url_citation") or source
            is_in_text = "cited_text" not in source  # Anthropic's indexes are into the source.
            start, end = (source.get(name) if is_in_text else None for name in ("start_index", "end_index"))
            self._citations.append(
                Citation(
                    str(source.get("url") or source.get("source") or ""),
                    str(source.get("title") or source.get("document_title") or source.get("filename") or ""),
                    str(source.get("cited_text") or source.get("content") or ""),
                    offset + int(start or 0),
                    offset + int(end or length),
                )
            )

    def add_text(self, text: str, fields: Json | None = None) -> None:
        self._texts.append(text)
        self.layout.append({"text": len(text), "fields": fields or {}})

    def add_opaque(self, fields: Json) -> None:
        self.layout.append({"fields": fields})

    def add_call(
        self, id: object, name: object, given: object, cut: bool, fields: Json | None = None
    ) -> None:
        if not id or any(call.id == id for call in self._calls):
            id = f"call_{os.urandom(12).hex()}"
        arguments = given
        if isinstance(given, str):
            try:
                arguments = decode(given.strip().encode() or b"{}")
            except (ValueError, RecursionError):
                repeated = _repeated_object(given)
                arguments = given if repeated is None else repeated
        if isinstance(arguments, dict | None):
            call = ToolCall(str(id), str(name or ""), {} if cut else arguments or {}, truncated=cut)
        else:
            malformed = given if isinstance(given, str) else encode(given).decode()
            cut = cut or self.stop == "length"
            call = ToolCall(str(id), str(name or ""), malformed=None if cut else malformed, truncated=cut)
        self._calls.append(call)
        self.layout.append({"call": True, "fields": fields or {}})

    def layout_to_keep(self) -> list[Json] | None:
        """None when no part has fields that must go back, since the message then says it all."""
        return self.layout if any(entry["fields"] for entry in self.layout) else None

    def count(self, *paths: str) -> int:
        """The first count in the usage that one of these finds, else 0. Each is `name` or `name.detail`."""
        for path in paths:
            if path in self._counts:
                value = self._counts[path]
                if isinstance(value, int | float) or (isinstance(value, str) and value.isdecimal()):
                    return int(value)
        return 0


def decode(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:
        return msgspec.json.decode(_repaired(data))


def _repaired(data: bytes) -> bytes:
    """Half a character, a raw line break in a string or a NaN should not cost a whole reply."""
    return encode(json.loads(data.decode(errors="replace"), strict=False))
