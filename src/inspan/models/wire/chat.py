"""Chat completions, as OpenAI defined it and as some dozens of servers speak it."""

from collections.abc import Sequence

from inspan.core import (
    AssistantMessage,
    Media,
    Message,
    ModelRequest,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from inspan.core.conversation.images import illustrated
from inspan.core.conversation.runs import in_runs
from inspan.models.providers import ModelRoute
from inspan.models.wire.chat_reader import ChatReader
from inspan.models.wire.schemas import described, openai_format
from inspan.models.wire.writing import (
    EPHEMERAL,
    Json,
    arguments_text,
    bearer_headers,
    digest,
    encode,
    encode_all,
    encode_each,
    file_name,
    fitted_id,
    media_url,
    own_state,
    request_body,
    safe_name,
    tool_choice,
    visible,
    with_commas,
)

headers = bearer_headers
reader = ChatReader

# Google's documented value for a call that Gemini did not make.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class _ResultMedia(UserMessage, frozen=True):
    """A tool message takes no media, so they follow each run of results in one user message."""

    results: tuple[ToolResult, ...] = ()


class _CachePoint(UserMessage, frozen=True, kw_only=True):
    """Stands for a message that is sent with a cache mark."""

    message: Message


def write_request(request: ModelRequest, route: ModelRoute) -> bytes:
    options, choice, schema = request.options, tool_choice(request), request.output_schema
    history = _alternating(_with_result_media(request.messages, route), route)
    system: Json = {"role": "system", "content": request.system}
    if "cache_marks" in route.quirks and history:
        system = _marked(system)
        for at in _cache_points(history):
            history[at] = _CachePoint("", message=history[at])
    messages = encode_all(history, route, _message)
    session = request.session_id if "cache_key" in route.quirks else None
    limit = "max_completion_tokens" if "completion_tokens" in route.quirks else "max_tokens"
    fields = {
        "model": route.model,
        "stream": True,
        "stream_options": {"include_usage": True},
        "tool_choice": choice if choice in (None, "none", "required") else _named(choice),
        "reasoning_effort": options.effort,
        limit: options.max_output_tokens,
        "temperature": options.temperature,
        "top_p": options.top_p,
        "random_seed" if "random_seed" in route.quirks else "seed": options.seed,
        "stop": options.stop or None,
        "response_format": {"type": "json_schema", "json_schema": openai_format(schema)} if schema else None,
        "prompt_cache_key": digest(session) if session else None,
    }
    if request.system:
        messages.insert(0, encode(system))
    tools = encode_each(request.tools, route, _tool)
    return request_body(request, fields, tools=with_commas(tools), messages=with_commas(messages))


def _named(tool: str | None) -> Json:
    return {"type": "function", "function": {"name": tool}}


def _cache_points(history: Sequence[Message]) -> set[int]:
    """The last message, and the last one that no leaving image will change."""
    first_image = next(iter(illustrated(history)), 0)
    before = (at for at in reversed(range(first_image)) if type(history[at]) is AssistantMessage)
    settled = next(before, 0) - 1
    return {len(history) - 1, settled} - {-1}


def _alternating(messages: Sequence[Message], route: ModelRoute) -> list[Message]:
    """Many chat templates need user and assistant to take turns, with calls and results not counted.

    A failed turn, a summary and a typed answer each leave two user messages with no reply between them.
    """
    is_strict = "strict_order" in route.quirks

    def filled(run: Sequence[Message], start: int) -> list[Message]:
        ordered: list[Message] = []
        before = messages[start - 1] if start else None
        for message in run:  # By `type`, since `isinstance` takes several times as long on a Struct.
            awaits_reply = before.tool_calls if type(before) is AssistantMessage else before
            if awaits_reply:
                if type(message) is UserMessage or (is_strict and type(message) is _ResultMedia):
                    ordered.append(AssistantMessage("(no reply)"))
            elif is_strict and type(message) is AssistantMessage:
                ordered.append(UserMessage("(no message)"))
            ordered.append(before := message)
        return ordered

    return in_runs(messages, f"chat order {is_strict}", filled)


def _tool(tool: ToolSpec, _: ModelRoute) -> list[Json]:
    return [{"type": "function", "function": described(tool)}]


def _message(message: Message, route: ModelRoute) -> list[Json]:
    if type(message) is _CachePoint:
        return [_marked(_message(message.message, route)[0])]
    if type(message) is _ResultMedia:
        parts = []
        for result in message.results:
            caption = f"Images returned by {result.name} (call {_id(result.call_id, route)}):"
            parts += _parts(caption, visible(result, route)[1])
        return [{"role": "user", "content": parts}]
    if isinstance(message, UserMessage):
        text, images = visible(message, route)
        return [{"role": "user", "content": _parts(text, images) if images else text}]
    if isinstance(message, ToolResult):
        text, images = visible(message, route)
        text = text or ("The images follow." if images else "")
        return [{"role": "tool", "tool_call_id": _id(message.call_id, route), "content": text}]
    return [_assistant(message, route)]


def _assistant(message: AssistantMessage, route: ModelRoute) -> Json:
    state = own_state(message, route) or {}
    wire: Json = {"role": "assistant", "content": message.text, **state.get("fields", {})}
    if message.tool_calls:
        wire["content"] = message.text or None
    if (field := state.get("reasoning")) == "content":  # Mistral's way.
        thinking = {"type": "thinking", "thinking": _parts(message.reasoning, ())}
        wire["content"] = [thinking, *_parts(message.text, ())]
    elif field:
        wire[field] = message.reasoning
    if not message.tool_calls:
        return wire
    wire["tool_calls"] = calls = list[Json]()
    for call in message.tool_calls:
        function = {"name": safe_name(call), "arguments": arguments_text(call)}
        calls.append({"id": _id(call.id, route), "type": "function", "function": function})
    for wire_call, fields in zip(calls, state.get("calls", ()), strict=False):
        wire_call.update(fields)
    if "signed_calls" in route.quirks and not state:
        calls[0]["extra_content"] = _NO_SIGNATURE
    if "reasoning_content" in route.quirks:
        wire.setdefault("reasoning_content", " ")  # Kimi takes an empty one for a missing one.
    return wire


def _with_result_media(messages: Sequence[Message], route: ModelRoute) -> Sequence[Message]:
    after: dict[int, list[ToolResult]] = {}
    for at in illustrated(messages):
        if type(result := messages[at]) is ToolResult and visible(result, route)[1]:
            while at < len(messages) and isinstance(messages[at], ToolResult):
                at += 1
            after.setdefault(at, []).append(result)
    if not after:
        return messages
    extended = list(messages)
    for at, results in reversed(after.items()):
        extended.insert(at, _ResultMedia("", results=tuple(results)))
    return extended


def _parts(text: str, images: Sequence[Media]) -> list[Json]:
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    for media in images:
        if media.is_document:
            parts.append(
                {"type": "file", "file": {"filename": file_name(media), "file_data": media_url(media)}}
            )
        else:
            parts.append({"type": "image_url", "image_url": {"url": media_url(media)}})
    return parts


def _marked(message: Json) -> Json:
    content = message["content"]
    if parts := _parts(content, ()) if isinstance(content, str) else content:
        return {**message, "content": [*parts[:-1], {**parts[-1], "cache_control": EPHEMERAL}]}
    return message


def _id(call_id: str, route: ModelRoute) -> str:
    return fitted_id(call_id, "[A-Za-z0-9]{9}" if "short_call_ids" in route.quirks else ".{1,40}")
