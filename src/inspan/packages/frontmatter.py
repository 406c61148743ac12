"""Markdown's YAML frontmatter, as JSON values."""

import re
from typing import Any

from msgspec import Struct

from inspan.packages import limits
from inspan.packages.simple_yaml import FIELD, NotSimple, scalar, simple_fields
from inspan.packages.text import Flaw, line_at

_OPENING = re.compile(r"\s*^---[ \t]*\n", re.M)
_CLOSING = re.compile(r"\n(?:---|\.\.\.)[ \t]*(?:\n|\Z)")
_TEXT_FIELDS = ("description", "argument-hint", "paths", "globs", "applyTo")


class Markdown(Struct, frozen=True):
    fields: dict[str, Any]
    body: str
    head: str = ""
    """All that comes before the body."""
    fixed: tuple[str, ...] = ()
    """The fields that are not valid YAML, and were read as plain text."""

    def line(self, field: str) -> int:
        return line_at(self.head, self.head.find(f"\n{field}:") + 1)


def parse(text: str) -> Markdown:
    """Split decoded text. Raises Flaw when it has frontmatter that cannot be understood."""
    opening = _OPENING.match(text)
    if not opening:
        return Markdown({}, text)
    closing = _CLOSING.search(text, opening.end() - 1)
    if not closing:
        raise Flaw("its frontmatter has no closing `---`")
    source = text[opening.end() : closing.start() + 1]
    if len(source.encode()) > limits.MANIFEST_BYTES:
        raise _Excess(f"its frontmatter is past the limit of {limits.MANIFEST_BYTES // limits.MB} MB")
    fixed: list[str] = []
    try:
        fields = load_yaml(source)
    except Flaw as flaw:
        fields = None if isinstance(flaw, _Excess) else _fix(source, fixed)
        if fields is None:
            raise Flaw(flaw.reason, line_at(text, opening.end()) - 1 + (flaw.line or 1)) from None
    if not isinstance(fields, dict | None):
        raise Flaw("its frontmatter must be `field: value` lines")
    return Markdown(fields or {}, text[closing.end() :], text[: closing.end()], tuple(fixed))


def load_yaml(source: str) -> Any:
    """One YAML document. Only true, false, null and numbers that lose nothing are not strings."""
    if "\xa0" in source:  # pasted from a web page, it would quietly make the field part of its value
        source = re.sub(r"^([ \t]*[\w-]+:)\xa0", r"\1 ", source, flags=re.M)
    try:
        return simple_fields(source)
    except NotSimple:
        return _load_events(source)


class _Excess(Flaw):
    """A limit was passed, so there is no point in reading it another way."""


class _YamlValue(Struct):
    value: Any
    size: int = 1
    height: int = 0


def _load_events(source: str, *, aliases: bool = True) -> Any:
    """Build values from the parser's events: unlike `safe_load`, this can bound depth and aliases."""
    import yaml

    anchors: dict[str, _YamlValue] = {}
    document = _YamlValue([])
    stack: list[tuple[_YamlValue, Any]] = [
        (document, None)
    ]  # each open collection, and the event that opened it
    try:
        for event in yaml.parse(source, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append((_YamlValue([]), event))
                _check_limits(stack[-1][0], len(stack))
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                node, event = stack.pop()
                if isinstance(event, yaml.MappingStartEvent):
                    node.value = _mapping(node.value)
            elif isinstance(event, yaml.ScalarEvent):
                node = _YamlValue(
                    scalar(event.value) if event.implicit[0] else event.value, len(event.value) + 1
                )
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    raise Flaw(f"its YAML is not valid: `*{event.anchor}` has no anchor")
                node = anchors[event.anchor]
            else:
                continue
            if event.anchor and aliases:
                anchors[event.anchor] = node
            parent = stack[-1][0]
            parent.value.append(node.value)
            parent.size, parent.height = parent.size + node.size, max(parent.height, node.height + 1)
            _check_limits(parent, len(stack))
    except (yaml.YAMLError, UnicodeError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or "it has a character that YAML forbids"
        raise Flaw(f"its YAML is not valid: {problem}", mark.line + 1 if mark else None) from None
    return next(iter(document.value), None)


def _check_limits(node: _YamlValue, depth: int) -> None:
    if node.size > limits.MANIFEST_BYTES:
        raise _Excess(f"its YAML expands past the limit of {limits.MANIFEST_BYTES // limits.MB} MB")
    if depth + node.height > limits.NESTING:
        raise _Excess(f"its YAML is nested past the limit of {limits.NESTING} levels")


def _mapping(members: list[Any]) -> dict[str, Any]:
    fields = dict(zip(map(str, members[::2]), members[1::2], strict=True))
    merged = fields.pop("<<", [])
    for base in merged if isinstance(merged, list) else [merged]:
        for name, value in base.items() if isinstance(base, dict) else ():
            fields.setdefault(name, value)
    return fields


def _fix(source: str, fixed: list[str]) -> dict[str, Any] | None:
    """Read field by field, taking prose that breaks YAML (`Use when: x`) as the text that was meant."""
    fields: dict[str, Any] = {}
    # Descriptions often quote a dialogue, unindented, and its speakers are not fields.
    for chunk in re.split(r"\n(?!user:|assistant:)(?=[a-z][\w-]*:(?:\s|$))", source):
        name, _, value = chunk.partition(":")
        try:
            field = _load_events(f"{chunk}\n", aliases=False)  # or each field would get a limit of its own
        except _Excess:
            return None
        except Flaw:
            is_prose = name in _TEXT_FIELDS or value.lstrip(" ")[:1].isalnum()
            if not is_prose or not FIELD.match(f"{name}:"):
                return None
            field = {name: " ".join(value.split())}
            fixed.append(name)
        if not isinstance(field, dict | None):
            return None
        fields.update(field or {})
    return fields
