"""The few forms of YAML that frontmatter mostly has. Importing PyYAML costs more than reading a plugin."""

import re
from typing import Any

FIELD = re.compile(r"([A-Za-z_][\w-]{0,99}):(?: +|$)", re.A)
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_MEMBER = r"""\s*("[^"\\]*"|\w[\w ./-]*)\s*(?:,|\Z)"""


class NotSimple(Exception):
    """The text is for a whole parser to read, or to refuse."""


def scalar(plain: str) -> Any:
    if plain.lower() in _WORDS:
        return _WORDS[plain.lower()]
    if plain[-1].isdigit() and re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]+)?", plain):
        number = float(plain) if "." in plain else int(plain)
        return number if str(number) == plain else plain
    return plain


def simple_fields(source: str) -> dict[str, Any]:
    """Fields with one line of text, a folded paragraph, a list of texts or a table of texts."""
    fields = {}
    for block in filter(None, re.split(r"\n(?!  )", source)):
        first, *below = lines = block.split("\n  ")
        if not all(line.isprintable() and line.strip() for line in lines):
            raise NotSimple
        name, value = _field(first)
        fields[name] = _value(value, below, is_ended=source.endswith("\n"))
    return fields


def _field(line: str) -> tuple[str, str]:
    if not (field := FIELD.match(line)) or field[1].lower() in _WORDS:
        raise NotSimple
    return field[1], line[field.end() :].rstrip(" ")


def _value(value: str, below: list[str], *, is_ended: bool) -> Any:
    whole = " ".join([value, *(line.strip(" ") for line in below)]).strip(" ")
    if whole.startswith("[") and whole.endswith("]"):
        return _members(whole[1:-1].rstrip(" "))
    if not below:
        return _text(value)
    if value in (">", ">-") and is_ended and not any(line.startswith(" ") for line in below):
        return " ".join(below) + ("\n" if value == ">" else "")
    if value:
        raise NotSimple
    if all(line.startswith("- ") for line in below):
        return [_text(line[2:].strip(" ")) for line in below]
    return {name: _text(text) for name, text in map(_field, below)}


def _members(inside: str) -> list[Any]:
    members, at = [], 0
    while at < len(inside):
        if not (member := re.compile(_MEMBER).match(inside, at)):
            raise NotSimple
        members.append(_text(member[1].rstrip(" ")))
        at = member.end()
    return members


def _text(value: str) -> Any:
    first, inner = value[:1], value[1:-1]
    if first in ("'", '"') and value[1:].endswith(first) and first not in inner and "\\" not in inner:
        return inner
    if (first.isalnum() or first == "<") and ": " not in f"{value} " and " #" not in value:
        return scalar(value)
    raise NotSimple
