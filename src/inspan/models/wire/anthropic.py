"""Anthropic's Messages protocol."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from inspan.core import (
    AssistantMessage,
    Media,
    Message,
    ModelRequest,
    TokenUsage,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from inspan.core.conversation.images import illustrated
from inspan.models.efforts import claude_version
from inspan.models.providers import ModelRoute
from inspan.models.wire.reading import Reader, ReportedError, StreamedArguments, decode
from inspan.models.wire.schemas import anthropic_format, described
from inspan.models.wire.writing import (
    EPHEMERAL,
    Json,
    Piece,
    encode,
    encode_each,
    fitted_id,
    in_reply_order,
    refuse_options,
    request_body,
    safe_name,
    tool_choice,
    visible,
    with_commas,
)

_LEGAL_ID = "[A-Za-z0-9_-]+"
_CACHE_MARK = b',"cache_control":%b}' % encode(EPHEMERAL)
# Each closes the turn before it and opens one of its role.
_USER, _ASSISTANT = (b']},{"role":"%b","content":[' % role for role in (b"user", b"assistant"))
# Not the API version 2026-10-21, which has no temperature, and which Bedrock refuses before Claude 4.7.
_CLOUD_VERSIONS = {"bedrock": "bedrock-2023-05-31", "vertex": "vertex-2023-10-16"}
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 28672}


def headers(route: ModelRoute, key: str, is_token: bool, oauth: bool) -> dict[str, str]:
    is_token = is_token or not route.quirks.isdisjoint(_CLOUD_VERSIONS)
    betas = ["oauth-2025-04-20"] if oauth else []
    if _binds_thinking(route):
        betas.append("thinking-binding-controls-2026-08-01")
    given = {
        "anthropic-version": "2023-06-01",
        "anthropic-beta": ",".join(betas),
        "x-api-key": "" if oauth or is_token else key,
        "api-key": key if "azure_key" in route.quirks and not is_token else "",
        "authorization": f"Bearer {key}" if key and (oauth or is_token or "bearer" in route.quirks) else "",
    }
    return {name: value for name, value in given.items() if value}


def write_request(request: ModelRequest, route: ModelRoute) -> bytes:
    refuse_options(request, route, "seed")
    options, choice = request.options, tool_choice(request)
    limit = options.max_output_tokens or _default_limit(route.model)
    system = [{"type": "text", "text": request.system, "cache_control": EPHEMERAL}]
    fields: Json = {
        "model": route.model,
        "max_tokens": limit,
        "stream": True,
        "temperature": options.temperature,
        "top_p": options.top_p,
        "stop_sequences": options.stop or None,
        "tool_choice": choice and _tool_choice(choice),
        **_thinking(route, options.effort, limit),
        "system": system if request.system.strip() else None,
    }
    if choice not in (None, "none") and options.effort != "none":  # A forced call rules out thinking.
        fields["thinking"] = None
    if request.output_schema:
        config = fields.get("output_config") or {}
        fields["output_config"] = config | {"format": anthropic_format(request.output_schema)}
    for cloud in route.quirks & _CLOUD_VERSIONS.keys():  # The model is in the URL.
        fields |= {"model": None, "anthropic_version": _CLOUD_VERSIONS[cloud]}
    if "bedrock" in route.quirks:
        betas = [value for name, value in (options.headers or {}).items() if name.lower() == "anthropic-beta"]
        fields |= {
            "stream": None,
            "anthropic_beta": re.findall(r"[^,\s]+", ",".join(map(str, betas))) or None,
        }
    tools = encode_each(request.tools, route, _tool)
    if tools and not fields["system"]:
        tools[-1] = b"".join((tools[-1][:-1], _CACHE_MARK))
    messages = _turns(_with_unique_ids(request.messages), route)
    return request_body(request, fields, tools=with_commas(tools), messages=messages)


def _tool_choice(choice: str) -> Json:
    if choice in ("none", "required"):
        return {"type": "any" if choice == "required" else choice}
    return {"type": "tool", "name": choice}


def _default_limit(model: str) -> int:
    """This protocol needs a limit on the output, and refuses one above the model's own."""
    if (version := claude_version(model)) is None:
        return 8192
    return 32000 if version >= (3, 7) else 4096


def _binds_thinking(route: ModelRoute) -> bool:
    """Whether the model ties thinking to all that came before it, which compaction changes."""
    since = (5, 1) if "fable" in route.model or "mythos" in route.model else (5, 5)
    return "thinking_binding" in route.quirks and (claude_version(route.model) or (0, 0)) >= since


def _thinking(route: ModelRoute, effort: str | None, limit: int) -> Json:
    version = claude_version(route.model)
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    if version and version < (4, 6):
        budget = min(_BUDGETS.get(effort or "", 0), limit * 7 // 8)
        return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget >= 1024 else {}
    thinking: Json = {"type": "adaptive", "display": "summarized"}
    if _binds_thinking(route):
        thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
    elif not effort:
        return {}
    config = {"effort": "low" if effort == "minimal" else effort} if effort else None
    return {"thinking": thinking, "output_config": config}


def _tool(tool: ToolSpec, _: ModelRoute) -> list[Json]:
    return [described(tool, "input_schema")]


def _turns(messages: Sequence[Message], route: ModelRoute) -> list[Piece]:
    """Roles alternate, so results and user messages that follow one another share a turn."""
    pieces: list[Piece] = []
    ends: list[int] = []  # Where each user turn's last block is.
    settled: list[int] = []  # The end of the last turn that no leaving image will change.
    first_image = next((messages[at] for at in illustrated(messages)), None) if route.images else None
    for message, blocks in zip(messages, encode_each(messages, route, _blocks), strict=True):
        if message is first_image:
            settled, first_image = [at for at in ends[-2:] if at != len(pieces) - 1][-1:], None
        if type(message) is AssistantMessage:
            if blocks:
                pieces += (_ASSISTANT, blocks)
        elif ends and ends[-1] == len(pieces) - 1:
            pieces += (b",", blocks)
            ends[-1] += 2
        else:
            pieces += (_USER, blocks)
            ends.append(len(pieces) - 1)
    # The last mark writes the cache. The one before reads it, however many blocks this step added.
    for at in sorted({*settled, *ends[-2:]}, reverse=True):
        pieces[at : at + 1] = memoryview(pieces[at])[:-1], _CACHE_MARK
    return [pieces[0][len(b"]},") :], *pieces[1:], b"]}"] if pieces else []


def _with_unique_ids(messages: Sequence[Message]) -> Sequence[Message]:
    """Some servers number each reply's calls from zero, and this protocol refuses an id that repeats."""
    ids = [m.call_id for m in messages if type(m) is ToolResult]
    if len(set(ids)) == len(ids):
        return messages
    unique: list[Message] = []
    uses: dict[str, int] = {}

    def current(id: str) -> str:
        return id if uses.get(id, 1) == 1 else f"{id}_again_{uses[id]}"

    for message in messages:  # Only those with a repeated id are copied, as a copy has to be encoded again.
        if isinstance(message, AssistantMessage) and message.tool_calls:
            uses |= {call.id: uses.get(call.id, 0) + 1 for call in message.tool_calls}
            calls = tuple(replace(call, id=current(call.id)) for call in message.tool_calls)
            if calls != message.tool_calls:
                message = replace(message, tool_calls=calls)
        elif isinstance(message, ToolResult) and current(message.call_id) != message.call_id:
            message = replace(message, call_id=current(message.call_id))
        unique.append(message)
    return unique


def _blocks(message: Message, route: ModelRoute) -> list[Json]:
    if isinstance(message, UserMessage):
        return _content(*visible(message, route)) or _content("(empty)", ())
    if isinstance(message, ToolResult):
        text, images = visible(message, route)
        result: Json = {"type": "tool_result", "tool_use_id": fitted_id(message.call_id, _LEGAL_ID)}
        result["content"] = _content(text, images) if images else text if text.strip() else "(empty)"
        if message.is_error and images:  # A result that is flagged as an error may hold only text.
            result["content"] = _content(f"The call failed.\n{text}".strip(), images)
        elif message.is_error:
            result["is_error"] = True
        return [result]
    blocks = []
    for part, fields in in_reply_order(message, route):
        if part is None:
            blocks.append(fields)
        elif isinstance(part, str):
            blocks += [block | fields for block in _content(part, ())]
        else:
            call = {"id": fitted_id(part.id, _LEGAL_ID), "name": safe_name(part), "input": part.arguments}
            blocks.append({"type": "tool_use", **call})
    while blocks and blocks[-1]["type"].endswith("thinking"):  # Refused as a message's last block.
        blocks.pop()
    return blocks


def _content(text: str, images: Sequence[Media]) -> list[Json]:
    blocks: list[Json] = [{"type": "text", "text": text}] if text.strip() else []  # Blank text is refused.
    for media in images:
        source = {"type": "base64", "media_type": media.media_type, "data": media.data}
        if media.url:
            source = {"type": "url", "url": media.url}
        blocks.append({"type": "document" if media.is_document else "image", "source": source})
    return blocks


class _AnthropicDelta(Struct, gc=False):
    text: str | None = None
    partial_json: str | None = None
    thinking: str | None = None
    signature: str | None = None
    stop_reason: Any = None
    stop_details: Any = None
    citation: Any = None
    usage: Any = None


class _AnthropicEvent(Struct, gc=False):
    type: Any = None
    index: Any = None
    delta: _AnthropicDelta | None = None
    content_block: Any = None
    message: Any = None
    usage: Any = None
    error: Any = None


class MessagesReader(Reader):
    decoder = Decoder(_AnthropicEvent)

    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[tuple[Json, list[str]]] = []  # Each as it opened, with its deltas.
        self._by_index: dict[object, tuple[Json, list[str]]] = {}
        self._arguments: dict[int, StreamedArguments] = {}  # By the identity of a call's block.

    def read_event(self, event: _AnthropicEvent, data: bytes) -> None:
        kind, delta = event.type, event.delta
        if event.usage:
            self.read_usage(event.usage)
        if kind == "content_block_delta" and delta:
            self._read_delta(event.index, delta)
        elif kind == "content_block_start":
            self._open(event.index, event.content_block)
        elif kind == "message_start":
            self._read_message(event.message or {})
        elif kind == "message_delta" and delta:
            self.read_usage(delta.usage)
            self._stopped(delta.stop_reason, delta.stop_details)
        elif kind == "message_stop":
            self.ended = True
        elif kind == "error" or event.error:
            raise ReportedError(decode(data))

    def read_document(self, document: Json) -> None:
        if "content" not in document:
            raise ReportedError(document)
        self._read_message(document)
        self.ended = True

    def _read_message(self, message: Json) -> None:
        self.read_usage(message.get("usage"))
        for index, block in enumerate(message.get("content") or ()):
            self._open(index, block)
        self._stopped(message.get("stop_reason"), message.get("stop_details"))

    def _open(self, index: object, block: Json) -> None:
        self._by_index[index] = opened = block, list[str]()
        self._blocks.append(opened)
        if block.get("type") == "tool_use":
            self._arguments[id(block)] = StreamedArguments(len(self._arguments))
        elif block.get("type") == "text":
            self._read_delta(index, _AnthropicDelta(text=block.get("text")))
        elif block.get("type") == "thinking":
            self._read_delta(index, _AnthropicDelta(thinking=block.get("thinking")))

    def _read_delta(self, index: object, delta: _AnthropicDelta) -> None:
        if index not in self._by_index and delta.text:
            self._open(index, {"type": "text"})
        block, pieces = self._by_index[index]
        if delta.text:
            pieces.append(delta.text)
            self.stream_text(delta.text)
        elif delta.thinking:
            pieces.append(delta.thinking)
            self.stream_reasoning(delta.thinking)
        elif delta.partial_json and id(block) in self._arguments:
            self.stream_arguments(
                self._arguments[id(block)], delta.partial_json, block.get("name"), block.get("id")
            )
        elif delta.citation:
            block["citations"] = [*(block.get("citations") or ()), delta.citation]
        elif delta.partial_json:
            pieces.append(delta.partial_json)
        elif delta.signature:
            block["signature"] = delta.signature

    def _stopped(self, reason: str | None, details: Json | None) -> None:
        self.read_stop(reason)
        if reason == "refusal":
            self.refusal = (details or {}).get("explanation") or ""

    def assemble(self) -> tuple[TokenUsage, object]:
        for block, pieces in self._blocks:
            kind, joined = block.get("type"), "".join(pieces)
            if kind == "text":
                citations = block.get("citations") or []
                self.add_citations(citations, len(joined))
                self.add_text(joined, {"citations": citations} if citations else None)
            elif kind == "tool_use":
                cut = self.stop != "stop" and block is self._blocks[-1][0]
                given = self._arguments[id(block)].text() or block.get("input")
                self.add_call(block.get("id"), block.get("name"), given, cut)
            elif kind == "thinking":
                self.add_opaque({"type": kind, "thinking": joined, "signature": block.get("signature") or ""})
            elif kind == "redacted_thinking":
                self.add_opaque({"type": kind, "data": block.get("data")})
            elif str(kind).endswith(("_tool_use", "_tool_result")):  # The provider's own tools.
                with suppress(ValueError):  # A call that was cut short was never made.
                    self.add_opaque(block | {"input": decode(joined.encode())} if joined else block)
        read, written = self.count("cache_read_input_tokens"), self.count("cache_creation_input_tokens")
        usage = TokenUsage(
            input_tokens=self.count("prompt_tokens") or self.count("input_tokens") + read + written,
            cache_read_tokens=read,
            cache_write_tokens=written,
            output_tokens=self.count("output_tokens", "completion_tokens"),
            reasoning_tokens=self.count("output_tokens_details.thinking_tokens"),
        )
        return usage, self.layout_to_keep()


reader = MessagesReader
