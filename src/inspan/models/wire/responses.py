"""OpenAI's Responses protocol, used without server-side state: each request carries the whole history."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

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
from inspan.models.efforts import reasons
from inspan.models.providers import ModelRoute
from inspan.models.wire.reading import Reader, ReportedError, StreamedArguments, decode
from inspan.models.wire.schemas import described, openai_format
from inspan.models.wire.writing import (
    Json,
    arguments_text,
    bearer_headers,
    body,
    digest,
    encode_all,
    encode_each,
    file_name,
    fitted_id,
    in_reply_order,
    media_url,
    refuse_options,
    request_body,
    safe_name,
    tool_choice,
    visible,
    with_commas,
)

headers = bearer_headers

_LEGAL_ID = ".{1,64}"
_NAMESPACE = {"type": "namespace", "name": "inspan", "description": "The agent's tools."}


def write_request(request: ModelRequest, route: ModelRoute) -> bytes:
    refused = ("temperature", "top_p", "max_output_tokens") if "no_sampling" in route.quirks else ()
    refuse_options(request, route, "seed", "stop", *refused)
    options, choice, schema = request.options, tool_choice(request), request.output_schema
    thinks = reasons(route.model)
    if not thinks and options.effort != "none":
        refuse_options(request, route, "effort")
    is_named = choice not in (None, "none", "required")
    fields = {
        "model": route.model,
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"] if thinks else None,
        "reasoning": {"effort": options.effort, "summary": "auto"} if thinks and options.effort else None,
        "max_output_tokens": options.max_output_tokens,
        "temperature": options.temperature,
        "top_p": options.top_p,
        "tool_choice": {"type": "function", "name": choice} if is_named else choice,
        "text": {"format": {"type": "json_schema", **openai_format(schema)}} if schema else None,
        "prompt_cache_key": digest(request.session_id) if request.session_id else None,
        "instructions": request.system or None,
    }
    items = encode_all(request.messages, route, _items)
    tools = with_commas(encode_each(request.tools, route, _tool))
    if tools and "namespace" in route.quirks:
        tools = [body(_NAMESPACE, tools=tools)]
    return request_body(request, fields, tools=tools, input=with_commas(items))


def _tool(tool: ToolSpec, _: ModelRoute) -> list[Json]:
    return [{"type": "function", **described(tool), "strict": False}]


def _items(message: Message, route: ModelRoute) -> list[Json]:
    if isinstance(message, UserMessage):
        parts = _parts(*visible(message, route))
        return [{"type": "message", "role": "user", "content": parts}]
    if isinstance(message, ToolResult):
        text, images = visible(message, route)
        call_id, output = fitted_id(message.call_id, _LEGAL_ID), _parts(text, images) if images else text
        return [{"type": "function_call_output", "call_id": call_id, "output": output}]
    return _assistant(message, route)


def _assistant(message: AssistantMessage, route: ModelRoute) -> list[Json]:
    items = []
    for part, fields in in_reply_order(message, route):
        if part is None:
            items.append(fields)
        elif isinstance(part, str):
            items.append(_said(part, fields))
        else:
            call = {"call_id": fitted_id(part.id, _LEGAL_ID), "name": safe_name(part)}
            if "namespace" in route.quirks:  # Of another model's calls too: without it they are refused.
                call["namespace"] = _NAMESPACE["name"]
            items.append({"type": "function_call", **call, "arguments": arguments_text(part), **fields})
    while items and items[-1]["type"] == "reasoning":  # Refused without an item after it.
        items.pop()
    return items


def _said(text: str, fields: Json) -> Json:
    item: Json = {"type": "message", "role": "assistant", "content": text, **fields}
    if "id" in fields:  # With an id it is an output item, and must have that whole shape.
        item |= {"content": [{"type": "output_text", "text": text, "annotations": []}], "status": "completed"}
    return item


def _parts(text: str, images: Sequence[Media]) -> list[Json]:
    parts: list[Json] = [{"type": "input_text", "text": text}] if text or not images else []
    for media in images:
        if media.is_document and media.url:
            parts.append({"type": "input_file", "file_url": media.url})
        elif media.is_document:
            parts.append({"type": "input_file", "filename": file_name(media), "file_data": media_url(media)})
        else:
            parts.append({"type": "input_image", "image_url": media_url(media), "detail": "auto"})
    return parts


class _ResponsesEvent(Struct, gc=False):
    type: Any = None
    delta: Any = None
    output_index: Any = None
    summary_index: Any = None
    item: Any = None
    usage: Any = None
    error: Any = None


_PROVIDER_ITEMS = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "mcp_list_tools"),
)
_ENDS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class ResponsesReader(Reader):
    decoder = Decoder(_ResponsesEvent)

    def __init__(self) -> None:
        super().__init__()
        self._began = False  # An error before any other event refuses the request itself.
        self._done: list[tuple[int, Json]] = []
        self._opened: dict[object, tuple[Json, StreamedArguments]] = {}  # Calls, by position.
        self._output: list[Json] = []

    def read_event(self, event: _ResponsesEvent, data: bytes) -> None:
        kind = event.type
        if kind == "response.output_text.delta":
            self.stream_text(event.delta)
        elif kind == "response.function_call_arguments.delta":
            if opened := self._opened.get(event.output_index):
                call, arguments = opened
                self.stream_arguments(arguments, event.delta or "", call.get("name"), call.get("call_id"))
        elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            self.stream_reasoning(event.delta)
        elif kind == "response.reasoning_summary_part.added" and event.summary_index:
            self.stream_reasoning("\n\n")
        elif kind == "response.output_item.added" and (event.item or {}).get("type") == "function_call":
            self._opened[event.output_index] = event.item, StreamedArguments(len(self._opened))
        elif kind == "response.output_item.added" and _is_answer(event.item or {}) and self._streamed:
            self.withdraw("that was commentary, and the answer follows")
        elif kind == "response.output_item.done" and event.item:
            self._done.append((event.output_index or 0, event.item))
        elif kind in _ENDS:
            self.read_usage(event.usage)
            self._end(decode(data).get("response") or {}, kind.removeprefix("response."))
        elif kind in ("error", "response.error") or event.error:
            raise ReportedError(decode(data), None if self._began else 400)
        self._began = True

    def read_document(self, document: Json) -> None:
        if "output" not in document:
            raise ReportedError(document)
        self._end(document, None)

    def _end(self, response: Json, event: str | None) -> None:
        statuses = (response.get("status"), event)
        if response.get("error") or "failed" in statuses:
            raise ReportedError(response.get("error") or "the response failed")
        if "incomplete" in statuses:
            self.stop = "length"
            self.read_stop((response.get("incomplete_details") or {}).get("reason"))
        else:
            self.read_stop(response.get("status"))
        self.read_usage(response.get("usage"))
        self._output, self.ended = response.get("output") or [], True

    def _items(self) -> list[Json]:
        """The finished items. The end event may repeat them, or hold none; some servers finish none."""
        items = [item for _, item in sorted(self._done, key=lambda done: done[0])]
        if len(self._output) > len(items):
            items = self._output
        if self._streamed and not any(item.get("type") == "message" for item in items):
            items.append({"type": "message", "content": [{"text": "".join(self._streamed)}]})
        if sum(item.get("type") == "function_call" for item in items) < len(self._opened):
            finished = {item.get("call_id") for item in items}
            for call, arguments in self._opened.values():
                if call.get("call_id") not in finished:
                    items.append({**call, "arguments": arguments.text() or call.get("arguments")})
        return items

    def assemble(self) -> tuple[TokenUsage, object]:
        items, streamed_reasoning = self._items(), bool(self._reasoning)
        replayed = ["phase"]
        answer = next(filter(_is_answer, reversed(items)), None)
        for item in items:
            kind, content = item.get("type"), item.get("content") or ()
            fields = {name: item[name] for name in replayed if item.get(name)}
            if kind == "message":
                if item is items[-1] and item.get("status") == "incomplete" and self.stop == "stop":
                    self.read_stop("incomplete")
                self._add_message(content, fields, is_aside=answer is not None and item is not answer)
                self.refusal += "".join(part.get("refusal") or "" for part in content)
            elif kind == "function_call":
                ended_early = self.stop != "stop" and item is items[-1] and item.get("status") != "completed"
                cut = ended_early or item.get("status") == "incomplete"
                fields.pop("phase", None)
                self.add_call(item.get("call_id"), item.get("name"), item.get("arguments"), cut, fields)
            elif kind == "reasoning":
                if not streamed_reasoning:
                    self.stream_reasoning(
                        "\n\n".join(p.get("text") or "" for p in content or item.get("summary") or ())
                    )
                # With neither, only a server that stored the item could read it back.
                if item.get("encrypted_content") or content:
                    kept = {
                        name: item[name] for name in ("id", "content", "encrypted_content") if item.get(name)
                    }
                    self.add_opaque({"type": "reasoning", "summary": item.get("summary") or [], **kept})
                    replayed = ["phase", "id"]  # Ids tie reasoning to what follows: both go back, or neither.
            elif kind in _PROVIDER_ITEMS:
                self.add_opaque(item)
        if self.refusal:
            self.stop = "refusal"
        usage = TokenUsage(
            input_tokens=self.count("input_tokens", "prompt_tokens"),
            cache_read_tokens=self.count(
                "input_tokens_details.cached_tokens", "prompt_tokens_details.cached_tokens"
            ),
            cache_write_tokens=self.count("input_tokens_details.cache_write_tokens"),
            output_tokens=self.count("output_tokens", "completion_tokens"),
            reasoning_tokens=self.count("output_tokens_details.reasoning_tokens"),
        )
        return usage, self.layout_to_keep()

    def _add_message(self, content: Sequence[Json], fields: Json, is_aside: bool) -> None:
        text = "".join(part.get("text") or "" for part in content)
        if is_aside:  # No part of the reply's text, but its model gets it back.
            self.add_opaque(_said(text, fields))
            return
        before = 0
        for part in content:
            length = len(part.get("text") or "")
            self.add_citations(part.get("annotations") or (), length, before)
            before += length
        self.add_text(text, fields)


def _is_answer(item: Json) -> bool:
    return item.get("type") == "message" and item.get("phase") == "final_answer"


reader = ResponsesReader
