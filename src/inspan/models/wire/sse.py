"""Splits a response body, cut anywhere, into the JSON documents that it holds."""

import json
import re
import struct
from base64 import b64decode
from io import BytesIO

MAX_EVENT_BYTES = 16 * 2**20
MAX_REPLY_BYTES = 128 * 2**20
_CR = ord("\r")
_FIELD_INITIALS = (b"d", b"e", b"i", b"r", b":")  # Of data, event, id, retry and a comment.


class TooLarge(Exception):
    pass


class BodySplitter:
    """Gives the data of each server-sent event, or the whole body when that is one JSON document.

    The first byte decides which, because servers answer a streaming request with either, and mislabel both.
    """

    def __init__(self) -> None:
        self.is_document = False
        self.start = b""
        """The first bytes, to quote when the body is neither."""
        self._received = 0
        self._unended = bytearray()  # A line so far, or the document.
        self._data: list[bytes] = []
        self._data_size = 0
        self._is_error = False
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        self._count(len(chunk))
        if len(self.start) < 256:
            if not self.start:
                chunk = chunk.lstrip(b"\xef\xbb\xbf \t\r\n")
                self.is_document = chunk.startswith((b"{", b"["))
            self.start += chunk[:4096]
        if self.is_document:
            self._unended += chunk
            return self._events(b"")
        if _CR in chunk or (self._after_cr and chunk):
            rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
            chunk, self._after_cr = rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n"), chunk[-1] == _CR
        if self._unended or chunk[-1:] != b"\n":
            chunk = self._whole_lines(chunk)
        return self._events(chunk)

    @property
    def is_foreign(self) -> bool:
        """Whether the body began with something that no event does, as a gateway's own page would."""
        return bool(self.start) and not self.start.startswith(_FIELD_INITIALS)

    def end(self) -> list[bytes]:
        """What the body's end completes. Some servers leave out the last blank line."""
        return [bytes(self._unended)] if self.is_document else self._events(self._whole_lines(b"\n\n"))

    def _count(self, size: int) -> None:
        self._received += size
        if self._received > MAX_REPLY_BYTES:
            raise TooLarge(f"the reply is over {MAX_REPLY_BYTES >> 20} MiB")

    def _whole_lines(self, chunk: bytes) -> bytes:
        """Those that the chunk ends. The rest waits for the next."""
        start, end, rest = chunk.rpartition(b"\n")
        lines = b""
        if end:
            lines = b"".join((self._unended, start, end))
            self._unended.clear()
        self._unended += rest
        return lines

    def _events(self, lines: bytes) -> list[bytes]:
        events, data, size = [], self._data, self._data_size
        for line in BytesIO(lines):  # It finds line ends four times as fast as `splitlines`.
            if line == b"\n":
                if size > MAX_EVENT_BYTES:
                    break
                if data:
                    event = b"".join(data).strip()
                    events.append(_as_error(event) if self._is_error else event)
                    data.clear()
                size, self._is_error = 0, False
            elif line[:5] == b"data:":
                data.append(line[5:])
                size += len(line)
            elif line in (b"event: error\n", b"event:error\n"):
                self._is_error = True
            elif line[:6] == b"error:":  # Older llama.cpp servers.
                events.append(_as_error(line[6:-1]))
        self._data_size = size
        if size + len(self._unended) > MAX_EVENT_BYTES:
            raise TooLarge(f"one event of the reply is over {MAX_EVENT_BYTES >> 20} MiB")
        return events


class EventStreamSplitter(BodySplitter):
    """For Bedrock, which wraps each event in a binary frame. By hand, since a key needs no botocore."""

    def __init__(self) -> None:
        super().__init__()
        self._frames = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        frames, events = self._frames, []
        frames += chunk
        while len(frames) >= 12:  # The frame's length, that of its headers, and a checksum.
            size, headers = struct.unpack_from(">II", frames)
            if not 16 <= size <= MAX_EVENT_BYTES:
                raise ValueError("not a frame of an event stream")
            if len(frames) < size:
                break
            head, payload = frames[12 : 12 + headers], bytes(frames[12 + headers : size - 4])
            del frames[:size]
            self._count(size)
            if failure := re.search(rb":(?:exception-type|error-code)\x07..([A-Za-z]+)", head, re.S):
                error = {"type": failure[1].decode(), "message": payload.decode(errors="replace")}
                events.append(json.dumps({"type": "error", "error": error}).encode())
            else:
                events.append(b64decode(json.loads(payload).get("bytes", "")))
        return events


def _as_error(data: bytes) -> bytes:
    """An event named `error` is one whatever its data says, so every reader gets it in one shape."""
    return json.dumps({"type": "error", "error": data.decode(errors="replace") or "no details"}).encode()
