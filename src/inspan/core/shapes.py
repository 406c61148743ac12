"""JSON schemas and parsers from type hints: the standard library's, msgspec's and pydantic's."""

import sys
from collections.abc import Callable
from pathlib import PurePath
from typing import Annotated, Any, get_args, get_origin

import msgspec

Schema = dict[str, Any]

_PLAIN = {str: "string", int: "integer", float: "number", bool: "boolean"}
_PYDANTIC_MODULES = ("pydantic", "pydantic_core", "annotated_types")


class Shape:
    """One type's schema, and `parse`, which reads JSON text into it or raises ValueError.

    References are written out, since some providers and most small models do not follow them. Only what is
    recursive stays in `definitions`, which belongs under `$defs` at the root of the enclosing schema.
    """

    def __init__(self, annotation: Any) -> None:
        self.parse: Callable[[bytes | str], Any]
        if _uses_pydantic(annotation):
            adapter = sys.modules["pydantic"].TypeAdapter(annotation)
            schema, self.parse = adapter.json_schema(), lambda text: _validated(adapter.validate_json, text)
        else:
            self.parse = msgspec.json.Decoder(annotation, strict=False, dec_hook=_decode_custom).decode
            plain = isinstance(annotation, type) and _PLAIN.get(annotation)
            schema = {"type": plain} if plain else msgspec.json.schema(annotation, schema_hook=_custom_schema)
        self.definitions: Schema = {}
        self.schema: Schema = self._inlined(schema, {}, ())
        if get_origin(annotation) is Annotated:
            notes = [extra for extra in get_args(annotation)[1:] if isinstance(extra, str)]
            self.schema |= {"description": notes[0]} if notes else {}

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
            return rest
        name = node["$ref"].rpartition("/")[2]
        if name not in within:
            return self._inlined(known[name], known, (*within, name)) | rest
        if name not in self.definitions:
            self.definitions[name] = {}
            self.definitions[name] = self._inlined(known[name], known, (name,))
        return {"$ref": node["$ref"]} | rest


def object_schema(properties: Schema, required: list[str], definitions: Schema) -> Schema:
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return schema | {"$defs": definitions} if definitions else schema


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
