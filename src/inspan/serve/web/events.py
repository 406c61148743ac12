"""A turn's events as AG-UI's. No I/O."""

import os
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import msgspec
from ag_ui import core as wire

from inspan.core import Event, PendingCall, ToolCall, ToolResult, UserMessage
from inspan.core.conversation.records import Record, StepReplied, ToolEnded, TurnEnded, TurnStarted
from inspan.core.model import ArgumentsDelta, ReasoningDelta, TextDelta, Withdrawn
from inspan.serve.call_ids import CallIds
from inspan.serve.replay import spelled_out, typed
from inspan.serve.web.request import PageRequest

_APPROVAL = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}
# Deltas are nearly all of a stream, and a model for each would take most of a turn's CPU.
_TEXT = b'data: {"type":"TEXT_MESSAGE_CONTENT","messageId":"%b","delta":%b}\n\n'
_THOUGHT = b'data: {"type":"REASONING_MESSAGE_CONTENT","messageId":"%b","delta":%b}\n\n'
_ARGUMENTS = b'data: {"type":"TOOL_CALL_ARGS","toolCallId":%b,"delta":%b}\n\n'
_json = msgspec.json.Encoder().encode


class PageEvents:
    """A turn's listener. It gives `write` the bytes of server-sent events."""

    def __init__(self, request: PageRequest, write: Callable[[bytes], None]) -> None:
        self._request, self._write, self._ids = request, write, request.ids
        self._settled: list[wire.Message] = list(request.given.messages)  # What the page should hold.
        self.has_heard = False
        self._begin_step()

    def _begin_step(self) -> None:
        self._message = _new_id()
        self._in_text = False
        self._thought: bytes | None = None  # The id of the open reasoning message.
        self._streamed: dict[int, tuple[str, str]] = {}  # By index, a call's own id and the page's.
        self._held: dict[int, list[str]] = defaultdict(list)  # The arguments of calls that have no id yet.

    def __call__(self, event: Event) -> None:
        self.has_heard = True
        match event:
            case TextDelta():
                self._say(event.text)
            case ReasoningDelta():
                self._think(event.text)
            case ArgumentsDelta():
                self._add_arguments(event)
            case StepReplied():
                self._settle(event)
            case ToolEnded():
                self._add_result(event.result)
            case TurnEnded():  # An answer that is a tool's result has no reply to close it.
                self._end_step()
            case Withdrawn():  # Its reason may hold a provider's words, which are not for the page.
                self._end_step()
                self.send(wire.MessagesSnapshotEvent(messages=self._settled))

    def start(self) -> None:
        given = self._request.given
        self.send(wire.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id))

    def restore(self, records: Iterable[Record]) -> None:
        """Give the page the whole thread, as the log has it."""
        self._ids = CallIds()
        self.send(wire.MessagesSnapshotEvent(messages=list(_messages(records, self._ids))))

    def finish(self, pending: Sequence[PendingCall], stopped: str | None) -> None:
        outcome: wire.RunFinishedOutcome
        if interrupts := [self._interrupt(call) for call in pending if call.needs == "approval"]:
            outcome = wire.RunFinishedInterruptOutcome(interrupts=interrupts)
        else:
            own = [call for call in pending if self._request.is_pages(call.name) and not call.subagent]
            waiting = [self._ids.latest(call.call_id) for call in own]
            outcome = wire.RunFinishedSuccessOutcome(pending_tool_call_ids=waiting or None)
        given = self._request.given
        result = {"stopped": stopped} if stopped else None
        self.send(
            wire.RunFinishedEvent(
                thread_id=given.thread_id, run_id=given.run_id, outcome=outcome, result=result
            )
        )

    def fail(self, message: str, code: str) -> None:
        self.send(wire.RunErrorEvent(message=message, code=code))

    def send(self, event: wire.BaseEvent) -> None:
        self._write(b"data: %b\n\n" % event.model_dump_json(by_alias=True).encode())

    def _say(self, text: str) -> None:
        if not text:
            return
        if not self._in_text:
            self._end_thought()
            self.send(wire.TextMessageStartEvent(message_id=self._message.decode(), role="assistant"))
            self._in_text = True
        self._write(_TEXT % (self._message, _json(text)))

    def _think(self, text: str) -> None:
        if not text:
            return
        if self._thought is None:
            self._thought = _new_id()
            self.send(wire.ReasoningStartEvent(message_id=self._thought.decode()))
            self.send(wire.ReasoningMessageStartEvent(message_id=self._thought.decode()))
        self._write(_THOUGHT % (self._thought, _json(text)))

    def _end_thought(self) -> None:
        if self._thought:
            self.send(wire.ReasoningMessageEndEvent(message_id=self._thought.decode()))
            self.send(wire.ReasoningEndEvent(message_id=self._thought.decode()))
            self._thought = None

    def _add_arguments(self, delta: ArgumentsDelta) -> None:
        if not delta.text:
            return
        if delta.index not in self._streamed:
            is_repeat = any(own == delta.call_id for own, _ in self._streamed.values())
            if is_repeat or not (delta.call_id and delta.name) or delta.index in self._held:
                self._held[delta.index].append(delta.text)
                return
            self._streamed[delta.index] = delta.call_id, self._start_call(delta.call_id, delta.name)
        self._write(_ARGUMENTS % (_json(self._streamed[delta.index][1]), _json(delta.text)))

    def _start_call(self, call_id: str, name: str) -> str:
        self._end_thought()
        shown, parent = self._ids.new(call_id), self._message.decode()
        self.send(wire.ToolCallStartEvent(tool_call_id=shown, tool_call_name=name, parent_message_id=parent))
        return shown

    def _settle(self, replied: StepReplied) -> None:
        if not self._in_text:  # A model need not stream.
            self._say(_words(replied))
        streamed = {own for own, _ in self._streamed.values()}
        for index, call in enumerate(replied.message.tool_calls):
            if call.id not in streamed:
                shown = self._start_call(call.id, call.name)
                for text in self._held.get(index) or [_arguments(call)]:
                    self._write(_ARGUMENTS % (_json(shown), _json(text)))
                self.send(wire.ToolCallEndEvent(tool_call_id=shown))
        self._settled.append(_reply(self._message.decode(), replied, self._ids.latest))
        self._end_step()

    def _end_step(self) -> None:
        self._end_thought()
        if self._in_text:
            self.send(wire.TextMessageEndEvent(message_id=self._message.decode()))
        for _, shown in self._streamed.values():
            self.send(wire.ToolCallEndEvent(tool_call_id=shown))
        self._begin_step()

    def _add_result(self, result: ToolResult) -> None:
        message = _tool_message(_new_id().decode(), result, self._ids)
        if result.name in self._request.tools and self._request.has_result(message.tool_call_id):
            return
        self._settled.append(message)
        self.send(
            wire.ToolCallResultEvent(
                message_id=message.id, tool_call_id=message.tool_call_id, content=message.content, role="tool"
            )
        )

    def _interrupt(self, call: PendingCall) -> wire.Interrupt:
        return wire.Interrupt(
            id=call.id,
            reason="tool_call",
            message=call.reason or f"Allow {call.name}?",
            tool_call_id=None if call.subagent else self._ids.latest(call.call_id),
            response_schema=_APPROVAL,
            # What would really run: a hook may have rewritten it, and a subagent's call was never streamed.
            metadata={"name": call.name, "arguments": call.arguments},
        )


def _new_id() -> bytes:
    return os.urandom(12).hex().encode()


def _words(replied: StepReplied) -> str:
    """A hook's reason for withholding a reply may quote it."""
    return "" if replied.withheld else replied.message.text or replied.refusal


def _arguments(call: ToolCall) -> str:
    return call.malformed or _json(call.arguments).decode()


def _reply(id: str, replied: StepReplied, shown_id: Callable[[str], str]) -> wire.AssistantMessage:
    calls = [
        wire.ToolCall(
            id=shown_id(call.id), function=wire.FunctionCall(name=call.name, arguments=_arguments(call))
        )
        for call in replied.message.tool_calls
    ]
    return wire.AssistantMessage(id=id, content=_words(replied) or None, tool_calls=calls or None)


def _tool_message(id: str, result: ToolResult, ids: CallIds) -> wire.ToolMessage:
    return wire.ToolMessage(id=id, tool_call_id=ids.latest(result.call_id), content=result.text)


def _user_message(id: str, message: UserMessage) -> wire.UserMessage:
    parts: list[wire.ContentPart] = [wire.TextPart(text=message.text)]
    for each in message.attachments:
        source: wire.UrlSource | wire.DataSource
        if each.url:
            source = wire.UrlSource(value=each.url)
        else:
            source = wire.DataSource(value=b64encode(each.data).decode(), mime_type=each.media_type)
        parts.append(wire.DocumentPart(source=source) if each.is_document else wire.ImagePart(source=source))
    return wire.UserMessage(id=id, content=parts if message.attachments else message.text)


def _messages(records: Iterable[Record], ids: CallIds) -> Iterable[wire.Message]:
    for number, record in enumerate(spelled_out(records)):
        match record:
            case TurnStarted():
                yield _user_message(f"stored-{number}", typed(record))
            case StepReplied():
                yield _reply(f"stored-{number}", record, ids.new)
            case ToolEnded():
                yield _tool_message(f"stored-{number}", record.result, ids)
