"""Writes a plugin's text into YAML frontmatter and TOML so that it stays text."""

import re
from collections.abc import Mapping

from msgspec.json import encode

from inspan.packages.text import has

_PLAIN = re.compile(r"[A-Za-z][\w ,.()/;+'-]*[\w.)]", re.ASCII)
_NOT_TEXT = frozenset(("true", "false", "null", "yes", "no", "on", "off"))
# What JSON leaves raw but YAML refuses or folds; and `---`, at which some readers end the frontmatter.
_UNSAFE = "[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]|(?<=--)-"
_TOML_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
_CONTROLS = bytes((*range(9), *range(11, 32), 127))


def document(fields: Mapping[str, object], body: bytes) -> bytes:
    """Markdown with frontmatter. Keys are ours; a field whose value is None is left out."""
    head = "".join(f"{key}: {_yaml(value)}\n" for key, value in fields.items() if value is not None)
    return b"---\n%b---\n\n%b" % (head.encode(), body)


def toml(fields: Mapping[str, str | bytes | None]) -> bytes:
    """A flat table of strings. Bytes are long texts, and keep their lines where TOML allows."""
    return b"".join(b"%b = %b\n" % (key.encode(), _toml(v)) for key, v in fields.items() if v is not None)


def toml_string(text: str) -> str:
    """A TOML string on one line."""

    def escaped(found: re.Match[str]) -> str:
        return _TOML_ESCAPES.get(found[0]) or f"\\u{ord(found[0]):04X}"

    return '"' + re.sub(r'["\\\x00-\x1f\x7f-\x9f]', escaped, text) + '"'


def quoted(value: object) -> str:
    """JSON that is also YAML."""
    text = encode(value).decode()
    if text.isascii() and "---" not in text and "\x7f" not in text:
        return text
    return re.sub(_UNSAFE, lambda found: f"\\u{ord(found[0]):04x}", text)


def _yaml(value: object) -> str:
    if isinstance(value, str) and _PLAIN.fullmatch(value) and "---" not in value:
        return quoted(value) if value.lower() in _NOT_TEXT else value
    return quoted(value)


def _toml(value: str | bytes) -> bytes:
    if isinstance(value, bytes):
        has_controls = len(value.translate(None, _CONTROLS)) < len(value)
        if not (has_controls or has(value, b"''", by=b"'") or value.endswith(b"'")):
            return b"'''\n%b'''" % value
        value = value.decode()
    return toml_string(value).encode()
