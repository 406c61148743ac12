"""JSON schemas and parsers from type hints: the standard library's, msgspec's and pydantic's."""

import sys
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Annotated, Any, get_args, get_origin

import msgspec

from inspan.core.hints import members
from inspan.core.results import described

Schema = dict[str, Any]

_PLAIN = {str: "string", int: "integer", float: "number", bool: "boolean"}
_PYDANTIC_MODULES = ("pydantic", "pydantic_core", "annotated_types")


class Shape:
    """One type's schema, and its parser.

    References are written out, since some providers and most small models do not follow them. Only what is
    recursive stays in `definitions`, which belongs under `$defs` at the root of the enclosing schema.
    """

    def __init__(self, annotation: Any) -> None:
        self._parse: Callable[[bytes | str], Any]
        if _uses_pydantic(annotation):
            adapter = sys.modules["pydantic"].TypeAdapter(annotation)
            schema, self._parse = adapter.json_schema(), lambda text: _validated(adapter.validate_json, text)
        else:
            schema, self._parse = _with_msgspec(annotation)
        self.definitions: Schema = {}
        self.schema: Schema = self._inlined(schema, {}, ())
        if get_origin(annotation) is Annotated:
            notes = [extra for extra in get_args(annotation)[1:] if isinstance(extra, str)]
            self.schema |= {"description": notes[0]} if notes else {}

    def parse(self, text: bytes | str) -> Any:
        """JSON text as a value of the type. Raises only ValueError."""
        try:
            return self._parse(text)
        except ValueError:
            raise
        except Exception as error:  # From the user's validator, on a value that the model chose.
            raise ValueError(described(error)) from error

    def _inlined(self, node: Any, known: Schema, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [self._inlined(item, known, within) for item in node]
        if not isinstance(node, dict):
            return node
        known = known | node.get("$defs", {})
        # A string under these keys is the keyword; anything else is a property of that name.
        dropped = ["$defs", *(key for key in ("$ref", "title") if isinstance(node.get(key), str))]
        if "propertyName" in node.get("discriminator", ()):  # Its mapping points into `$defs`.
            dropped.append("discriminator")
        rest = {
            key: value
            if key in ("default", "const", "examples") and isinstance(node.get("type"), str)
            else self._inlined(value, known, within)
            for key, value in node.items()
            if key not in dropped
        }
        if "$ref" not in dropped:
            return _explicit(rest)
        name = node["$ref"].rpartition("/")[2]
        if name not in within:
            return self._inlined(known[name], known, (*within, name)) | rest
        if name not in self.definitions:
            self.definitions[name] = {}
            self.definitions[name] = self._inlined(known[name], known, (name,))
        return {"$ref": node["$ref"]} | rest


def _explicit(schema: Schema) -> Schema:
    """Providers refuse an enum without a `type`, and an array whose `items` is not a schema."""
    if isinstance(choices := schema.get("enum"), list) and "type" not in schema:
        kinds = set(map(type, choices))
        if len(kinds) == 1 and (kind := _PLAIN.get(kinds.pop())):
            return {"type": kind} | schema
    if schema.get("type") == "array" and not isinstance(schema.get("items"), dict):
        return schema | {"items": {"anyOf": schema["prefixItems"]} if schema.get("prefixItems") else {}}
    return schema


def object_schema(properties: Schema, required: list[str], definitions: Schema) -> Schema:
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return schema | {"$defs": definitions} if definitions else schema


def _with_msgspec(annotation: Any) -> tuple[Schema, Callable[[bytes | str], Any]]:
    try:
        parse = msgspec.json.Decoder(annotation, strict=False, dec_hook=_decode_custom).decode
    except TypeError:
        if len(members(annotation)) == 1:
            raise
        # msgspec refuses a union that it cannot tell apart at a glance, such as two dataclasses.
        schemas, parsers = zip(*map(_with_msgspec, members(annotation)), strict=True)
        return {"anyOf": list(schemas)}, lambda text: _best_fit(parsers, text)
    plain = isinstance(annotation, type) and _PLAIN.get(annotation)
    return {"type": plain} if plain else msgspec.json.schema(annotation, schema_hook=_custom_schema), parse


def _best_fit(parsers: Sequence[Callable[[bytes | str], Any]], text: bytes | str) -> Any:
    """The first reading that drops the fewest of an object's keys."""
    readings, flaws = [], []
    for parse in parsers:
        try:
            readings.append(parse(text))
        except ValueError as error:
            flaws.append(str(error))
    if not readings:
        raise ValueError("; or ".join(flaws))
    given = msgspec.json.decode(text)
    keys = given if isinstance(given, dict) else ()
    return max(readings, key=lambda each: sum(key in getattr(each, "keys", each.__dir__)() for key in keys))


def _uses_pydantic(annotation: Any) -> bool:
    if "pydantic" not in sys.modules:
        return False
    module = getattr(annotation, "__module__", None) or ""
    own = hasattr(annotation, "__pydantic_validator__") or module.partition(".")[0] in _PYDANTIC_MODULES
    return own or any(map(_uses_pydantic, get_args(annotation)))


def _validated(validate: Callable[[Any], Any], value: Any) -> Any:
    try:
        return validate(value)
    except sys.modules["pydantic"].ValidationError as error:
        flaws = [": ".join([*map(str, flaw["loc"]), flaw["msg"]]) for flaw in error.errors()]
        raise ValueError("; ".join(flaws)) from None


def _decode_custom(kind: Any, value: Any) -> Any:
    if kind is object:
        return value
    return kind(value) if issubclass(kind, PurePath) else _validated(kind.model_validate, value)


def _custom_schema(kind: Any) -> Schema:
    if kind is object:
        return {"description": "Any JSON value."}
    if issubclass(kind, PurePath):
        return {"type": "string"}
    if not hasattr(kind, "model_json_schema"):
        raise TypeError(f"{kind.__name__} has no JSON form")
    schema: Schema = kind.model_json_schema()
    return schema
