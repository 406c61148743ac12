"""Read a conversation that was held elsewhere into messages that every provider accepts."""

from base64 import b64decode
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from inspan.core.conversation.images import images_of
from inspan.core.conversation.messages import (
    AssistantMessage,
    Media,
    Message,
    ToolCall,
    ToolResult,
    UserMessage,
)
from inspan.core.conversation.state import NOT_RUN
from inspan.core.errors import SessionError


def conversation(items: Iterable[Message | Mapping[str, Any]]) -> tuple[Message, ...]:
    """Our messages or chat-completions ones, with each call's result straight after it, in order."""
    messages: list[Message] = []
    calls: list[ToolCall] = []
    results: dict[str, ToolResult] = {}

    def answer_calls() -> None:
        for call in calls:
            result = results.get(call.id) or ToolResult(call.id, call.name, NOT_RUN, is_error=True)
            messages.append(result if result.name else msgspec.structs.replace(result, name=call.name))
        calls.clear()
        results.clear()

    for index, item in enumerate(items):
        try:
            message = item if isinstance(item, Message) else _from_chat(item, calls)
            if isinstance(message, ToolResult):
                if message.call_id in results or all(call.id != message.call_id for call in calls):
                    raise ValueError(f"it answers {message.call_id!r}, which is not a call awaiting a result")
                results[message.call_id] = message
                continue
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise SessionError(f"message {index} cannot be imported: {cause}") from None
        answer_calls()
        if isinstance(message, AssistantMessage):
            calls += message.tool_calls
        if message.text.strip() or calls or images_of(message):  # Providers refuse an empty message.
            messages.append(message)
    answer_calls()
    return tuple(messages)


def _from_chat(item: Mapping[str, Any], awaited: list[ToolCall]) -> Message:
    if isinstance(item, str):
        raise TypeError('it is text, and not a message such as {"role": "user", "content": ...}')
    role, content = item["role"], item.get("content", item.get("text")) or ""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    text = "\n".join(part["text"] for part in parts if part["type"] == "text")
    images = tuple(_image(part) for part in parts if part["type"] != "text")
    if role == "user":
        return UserMessage(text, images)
    if role == "tool":
        id = item["tool_call_id"]
        return ToolResult(id, next((call.name for call in awaited if call.id == id), "unknown"), text, images)
    if role == "assistant":
        return AssistantMessage(text, tuple(map(_call, item.get("tool_calls") or ())))
    raise ValueError(f"a session holds no {role!r} message; give instructions to Agent.define(system=...)")


def _image(part: Mapping[str, Any]) -> Media:
    url = part["image_url"]["url"] if part["type"] == "image_url" else ""
    if url.startswith(("https://", "http://")):
        return Media.at(url)
    header, separator, data = url.partition(";base64,")
    if not separator:
        raise ValueError(f"its {part['type']!r} part is neither text nor an image in a data: or http URL")
    return Media(b64decode(data), header.removeprefix("data:"))


def _call(call: Mapping[str, Any]) -> ToolCall:
    name, arguments = call["function"]["name"], call["function"].get("arguments") or "{}"
    try:
        return ToolCall(call["id"], name, msgspec.json.decode(arguments, type=dict[str, Any]))
    except msgspec.DecodeError:
        return ToolCall(call["id"], name, malformed=arguments)
