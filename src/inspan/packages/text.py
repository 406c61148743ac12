"""Text, JSON and relative paths as people write them, with the line of each flaw."""

import posixpath
import re
from functools import cached_property
from typing import Any, AnyStr

import msgspec

from inspan.packages import limits

JSON_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
JSON_COMMENT = r"(?>//[^\r\n]*|/\*[\s\S]*?(?:\*/|\Z))"


class Flaw(Exception):
    """A fault in a file. Whoever catches it decides how much is lost: a component, a file or the plugin."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.line = line


def decode(data: bytes) -> str:
    try:
        text = data.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise Flaw("it is not UTF-8 text; save it as UTF-8", data.count(b"\n", 0, error.start) + 1) from None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def has(text: AnyStr, *words: AnyStr, by: AnyStr) -> bool:
    """Whether any of the words is in a text, found `by` a rare character that each has at the same place.

    Python finds one character some 20 times faster than several.
    """
    offset = words[0].index(by)
    at = text.find(by, offset)
    while at >= 0 and not text.startswith(words, at - offset):
        at = text.find(by, at + 1)
    return at >= 0


def run_start(text: bytes, end: int, letters: bytes, longest: int) -> int:
    """Where the run of `letters` starts that ends at `end`. A pattern would be tried at every byte."""
    earliest = max(0, end - longest)
    return earliest + len(text[earliest:end].rstrip(letters))


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def inner_path(path: str) -> str | None:
    """The normal form of a relative path, empty for the root. None when it leaves the root."""
    normal = posixpath.normpath(path.replace("\\", "/"))
    if normal.startswith("/") or normal[1:2] == ":" or normal.split("/")[0] == ".." or "\0" in normal:
        return None
    return "" if normal == "." else normal


def strict_json(text: str) -> str:
    """JSONC with its comments and trailing commas made spaces, so that every offset and line stays."""

    def blank(found: re.Match[str]) -> str:
        unclosed = found[0].startswith("/*") and not found[0][2:].endswith("*/")
        return re.sub(r"[^\n]", " ", found[0]) if found[1] and not unclosed else found[0]

    text = re.sub(rf"{JSON_STRING}|({JSON_COMMENT})", blank, text)
    # A comma with no value before it is left for the parser to refuse.
    return re.sub(rf"{JSON_STRING}|[\[{{,]\s*+,|(,)(?=\s*+[\]}}])", blank, text)


class JsonFile:
    """A file that holds a JSON object."""

    def __init__(self, path: str, data: bytes, limit: int = limits.MANIFEST_BYTES) -> None:
        if len(data) > limit:
            raise Flaw(f"it is past the limit of {limit // limits.MB} MB")
        self.path = path
        self._text = decode(data)
        try:
            value = msgspec.json.decode(self._text)
        except RecursionError:
            raise Flaw("it is nested too deeply") from None
        except msgspec.DecodeError as error:
            reason, _, byte = str(error).removeprefix("JSON is malformed: ").partition(" (byte ")
            encoded = self._text.encode()
            offset = int(byte[:-1]) if byte else len(encoded.rstrip())
            if not encoded.strip():
                reason = "the file is empty"
            elif encoded[offset : offset + 2] in (b"//", b"/*"):
                reason = "it has a comment"
            line = encoded.count(b"\n", 0, offset) + 1
            raise Flaw(f"it is not valid JSON: {reason.lower()}", line) from None
        if not isinstance(value, dict):
            raise Flaw("it must hold a JSON object")
        self.value: dict[str, Any] = value

    def line(self, *keys: str | int) -> int:
        """The line of the value under these keys, or of the nearest value above it."""
        while keys and keys not in self._lines:
            keys = keys[:-1]
        return self._lines.get(keys, 1)

    @cached_property
    def _lines(self) -> dict[tuple[str | int, ...], int]:
        lines: dict[tuple[str | int, ...], int] = {}
        keys: list[str | int] = []
        line = 1
        for token, colon in re.findall(r'("(?:[^"\\]+|\\.)*+"|[][{},\n])([ \t]*:)?', self._text):
            if token == "\n":
                line += 1
            elif token in "]}":
                keys.pop()
            elif token == ",":
                keys[-1] = keys[-1] + 1 if isinstance(keys[-1], int) else ""
            else:
                if colon:
                    keys[-1] = msgspec.json.decode(token)
                if len(keys) < 8:  # No flaw is reported deeper, and each key costs its depth.
                    lines.setdefault(tuple(keys), line)
                if token in "[{":
                    keys.append(0 if token == "[" else "")
        return lines


def typed(value: object, shape: Any, label: str = "") -> Any:
    """`value` as the given type, or a Flaw that names the field that is wrong."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        reason, _, place = str(error).partition(" - at `$")
        field = (label + place.rstrip("`")).lstrip(".")
        reason = reason[0].lower() + reason[1:].replace("`str", "`string").replace("`float", "`number")
        raise Flaw(f"`{field}`: {reason}" if field else reason) from None
