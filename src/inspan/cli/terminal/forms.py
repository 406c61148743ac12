"""One field of an MCP server's form: what to say of it, and the value of what was typed."""

import math
from typing import Any

_TRUTH = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def field_hint(field: dict[str, Any], is_needed: bool) -> str:
    parts = [str(field.get("description", "")).rstrip(".")]
    if choices := _choices(field.get("items", field)):
        how_many = "Any of these, with commas" if "items" in field else "One of these"
        parts.append(f"{how_many}: {', '.join(choices)}")
    elif field.get("type") == "boolean":
        parts.append("Type y or n")
    if not is_needed:
        parts.append(f"Enter gives {field['default']}" if "default" in field else "Enter skips it")
    parts.append("Ctrl-D declines")
    return " ".join(f"{part}." for part in parts if part)


def field_value(field: dict[str, Any], typed: str) -> Any:
    """Raises `ValueError` with what to tell the person."""
    if not typed:
        raise ValueError("This needs an answer")
    if field.get("type") == "array":
        return [field_value(field.get("items", {}), each.strip()) for each in typed.split(",")]
    if choices := _TRUTH if field.get("type") == "boolean" else _choices(field):
        for name, value in choices.items():
            if typed.lower() in (name.lower(), str(value).lower()):
                return value
        raise ValueError(f"{typed!r} is not a choice")
    if field.get("type") not in ("integer", "number"):
        _check_range(len(typed), field.get("minLength"), field.get("maxLength"), " characters")
        return typed
    is_whole = field["type"] == "integer"
    try:
        number = int(typed) if is_whole else float(typed)
    except ValueError:
        raise ValueError(f"This needs a {'whole number' if is_whole else 'number'}") from None
    if not (is_whole or math.isfinite(number)):  # JSON has no such number.
        raise ValueError("This needs a number")
    _check_range(number, field.get("minimum"), field.get("maximum"))
    return number


def _check_range(value: float, least: float | None, most: float | None, unit: str = "") -> None:
    if least is not None and value < least:
        raise ValueError(f"This needs at least {least}{unit}")
    if most is not None and value > most:
        raise ValueError(f"This needs at most {most}{unit}")


def _choices(field: dict[str, Any]) -> dict[str, Any]:
    """Each value by its title."""
    options = field.get("oneOf") or field.get("anyOf") or [{"const": each} for each in field.get("enum", ())]
    return {str(each.get("title", each["const"])): each["const"] for each in options if "const" in each}
