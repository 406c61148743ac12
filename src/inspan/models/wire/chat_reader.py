"""Folds the reply of a chat completions server."""

from typing import Any

from msgspec import Struct, convert
from msgspec.json import Decoder

from inspan.core import (
    TokenUsage,
)
from inspan.models.wire.reading import Reader, ReportedError, StreamedArguments, decode
from inspan.models.wire.writing import (
    Json,
    encode,
)


class _ChatDelta(Struct, gc=False):
    content: Any = None
    refusal: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_text: Any = None
    reasoning_details: Any = None
    reasoning_items: Any = None
    thinking_blocks: Any = None
    reasoning_opaque: Any = None
    encrypted_content: Any = None
    annotations: Any = None
    extra_content: Any = None
    tool_calls: Any = None


class _ChatChoice(Struct, gc=False):
    index: Any = None
    delta: _ChatDelta | None = None
    message: _ChatDelta | None = None
    finish_reason: Any = None
    usage: Any = None
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_ChatChoice] | None = None
    usage: Any = None
    x_groq: Any = None
    citations: Any = None
    error: Any = None
    object: Any = None


class _PartialToolCall(Struct):
    id: str
    name: str
    arguments: StreamedArguments
    fields: Json


# Where servers and gateways put what they need back, in a message and in a call.
_REASONING_TEXTS = ("reasoning_content", "reasoning", "reasoning_text")
_REASONING_LISTS = ("reasoning_details", "reasoning_items", "thinking_blocks")
_REASONING_SECRETS = ("reasoning_opaque", "encrypted_content")
_CALL_STATE = ("extra_content", "provider_specific_fields", "thought_signature")
_FAILED = ("error", "abort", "network_error", "insufficient_system_resource")


class ChatReader(Reader):
    decoder = Decoder(_Chunk)

    def __init__(self) -> None:
        super().__init__()
        self._finished = False
        self._open: list[_PartialToolCall] = []
        self._by_index: dict[object, _PartialToolCall] = {}
        self._reasoning_field: str | None = None
        self._fields: Json = {}
        self._sources: list[Json] = []
        self._extra: Json | None = None

    @property
    def complete(self) -> bool:
        return self.ended or self._finished  # Servers leave out one or the other.

    def read_other(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.ended = True
        elif data[:2] == b"[{":  # Google wraps an error in an array.
            raise ReportedError(decode(data))

    def read_document(self, document: Json) -> None:
        if not document.get("choices"):
            raise ReportedError(document)
        self.read_event(convert(document, _Chunk), encode(document), whole=True)
        self.ended = True

    def read_event(self, chunk: _Chunk, data: bytes, whole: bool = False) -> None:
        if chunk.error or chunk.object == "error":
            raise ReportedError(decode(data))
        if chunk.x_groq:
            self.read_usage(chunk.x_groq.get("usage"))
        if chunk.usage:
            self.read_usage(chunk.usage)
        if chunk.citations:  # Perplexity and xAI repeat the whole list.
            self._sources = [{"url": url} for url in chunk.citations if isinstance(url, str)]
        for choice in chunk.choices or ():
            if choice.usage:
                self.read_usage(choice.usage)
            if choice.error:
                raise ReportedError(choice.error)
            if choice.index:
                continue
            # Perplexity sends both: beside a delta the text so far, and beside a message an empty delta.
            if choice.message and (whole or not (choice.delta or self._streamed or self._open)):
                self._read_delta(choice.message, whole=True)
            elif choice.delta:
                self._read_delta(choice.delta)
            if reason := choice.finish_reason:
                if reason in _FAILED or "MALFORMED_FUNCTION_CALL" in reason:
                    raise ReportedError(
                        {"code": reason, "message": "the model stopped before it had finished"}
                    )
                self._finished = True
                self.read_stop(reason)

    def _read_delta(self, delta: _ChatDelta, whole: bool = False) -> None:
        if delta.reasoning_content is not None:
            self._reasoning_field = self._reasoning_field or "reasoning_content"
        if delta.reasoning_content or delta.reasoning or delta.reasoning_text:
            self._reasoning_field = next(name for name in _REASONING_TEXTS if getattr(delta, name))
            self.stream_reasoning(getattr(delta, self._reasoning_field))
        if type(delta.content) is str:
            self.stream_text(delta.content)
        elif delta.content:
            for part in delta.content:
                self._read_part(part)
        if delta.refusal:
            self.refusal += delta.refusal
        if delta.extra_content and "thought_signature" in delta.extra_content.get("google", ()):
            self._extra = delta.extra_content
        if delta.reasoning_details or delta.reasoning_items or delta.thinking_blocks:
            for name in _REASONING_LISTS:
                for detail in getattr(delta, name) or ():
                    _join_detail(self._fields.setdefault(name, []), detail)
        if delta.reasoning_opaque or delta.encrypted_content:
            self._fields |= {name: value for name in _REASONING_SECRETS if (value := getattr(delta, name))}
        if delta.annotations:
            self._sources += delta.annotations
        if delta.tool_calls:
            for at, fragment in enumerate(delta.tool_calls):
                self._read_call({**fragment, "index": at} if whole else fragment)

    def _read_part(self, part: Json) -> None:
        if part.get("type") == "text":
            self.stream_text(part.get("text"))
        elif thinking := part.get("thinking") or part.get("summary"):
            pieces = [thinking] if isinstance(thinking, str) else [p.get("text", "") for p in thinking]
            self.stream_reasoning("".join(pieces))
            if isinstance(part.get("thinking"), list):
                self._reasoning_field = "content"

    def _read_call(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        id, name, arguments = fragment.get("id"), function.get("name"), function.get("arguments")
        index = fragment.get("index")
        call = self._by_index.get(index) or (self._open[-1] if index is None and self._open else None)
        if call and id and call.id and id != call.id:
            # A new id starts a call, but for servers that give each nameless fragment an id of its own.
            call = next((c for c in self._open if c.id == id), None if name else call)
        elif call and name and call.name and not id:
            if name != call.name and index is not None and not call.arguments.pieces:
                call.name += name
            elif name != call.name or (arguments and _is_another(call.arguments, arguments, index)):
                call = None
        if call is None:
            call = _PartialToolCall("", "", StreamedArguments(len(self._open)), {})
            self._open.append(call)
        self._by_index[index] = call
        call.id, call.name = call.id or id or "", call.name or name or ""
        if arguments:
            piece = arguments if isinstance(arguments, str) else encode(arguments).decode()
            self.stream_arguments(call.arguments, piece, call.name, call.id)
        for field in _CALL_STATE:
            if fragment.get(field):
                call.fields[field] = fragment[field]

    def assemble(self) -> tuple[TokenUsage, object]:
        text = "".join(self._streamed)
        self.add_citations(self._sources, len(text))
        self.add_text(text)
        for call in self._open:
            cut = self.stop != "stop" and call is self._open[-1]
            self.add_call(call.id, call.name, call.arguments.text(), cut)
        if self.refusal:
            self.stop = "refusal"
        return self._token_usage(), self._state()

    def _state(self) -> Json:
        calls = [call.fields for call in self._open]
        state: Json = {}
        if self._extra:
            self._fields["extra_content"] = self._extra
            if calls and not any(calls):  # A signature in a delta of its own is the first call's.
                calls[0]["extra_content"] = self._extra
        if self._fields:
            state["fields"] = self._fields
        is_repeated = self._reasoning_field == "reasoning" and "reasoning_details" in self._fields
        if self._reasoning_field and (calls or self._reasoning) and not is_repeated:
            state["reasoning"] = self._reasoning_field
        if any(calls):
            state["calls"] = calls
        return state

    def _token_usage(self) -> TokenUsage:
        read, written = self.count("cache_read_input_tokens"), self.count("cache_creation_input_tokens")
        prompt = self.count("prompt_tokens") or self.count("input_tokens") + read + written
        completion = self.count("completion_tokens", "output_tokens")
        unlisted = max(self.count("total_tokens") - prompt - completion, 0)  # Gemini's and Grok's thoughts.
        return TokenUsage(
            input_tokens=prompt,
            cache_read_tokens=read
            or self.count("prompt_cache_hit_tokens", "cached_tokens", "prompt_tokens_details.cached_tokens"),
            cache_write_tokens=written or self.count("prompt_tokens_details.cache_write_tokens"),
            output_tokens=completion + unlisted,
            reasoning_tokens=unlisted
            or self.count("completion_tokens_details.reasoning_tokens", "reasoning_tokens"),
        )


def _is_another(so_far: StreamedArguments, more: object, index: object) -> bool:
    """Whether arguments that come with the same name and no id are those of a second call."""
    is_repeat = index is not None and (so_far.is_empty() or more in ("{}", so_far.text()))
    return so_far.is_whole() and not is_repeat


def _join_detail(details: list[Json], detail: Json) -> None:
    """Join the fragments of signed reasoning. An encrypted one always comes whole."""
    last = details[-1] if details else {}
    same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
    is_closed = "thinking" in last and last.get("signature")  # LiteLLM's blocks have no index.
    if not (last and same) or is_closed or "data" in detail or "encrypted_content" in detail:
        details.append(detail)
        return
    for key, value in detail.items():
        is_whole = detail.get("signature") and value == last.get(key)
        if value and not is_whole:
            last[key] = (last.get(key) or "") + value if key in ("text", "summary", "thinking") else value
