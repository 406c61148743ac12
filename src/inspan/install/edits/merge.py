"""Compare and merge parsed values, in which others may have added keys to what we wrote."""

from typing import Any

ABSENT: Any = object()


class Clash(Exception):
    """An update cannot be made without losing something that the user added."""


def same(a: Any, b: Any) -> bool:
    return holds(a, b) and holds(b, a)


def holds(found: Any, ours: Any) -> bool:
    """Whether `found` is `ours`, but for keys added at any depth."""
    if isinstance(ours, dict):
        return isinstance(found, dict) and all(holds(found.get(k, ABSENT), v) for k, v in ours.items())
    if isinstance(ours, list):
        return isinstance(found, list) and len(found) == len(ours) and all(map(holds, found, ours))
    if found == ours:
        return isinstance(found, bool) == isinstance(ours, bool)
    return bool(found != found and ours != ours)  # NaN


def merge(found: Any, old: Any, new: Any, *, force: bool = False) -> Any:
    """`found`, with what was `old` made `new` and others' keys kept. Any of them may be ABSENT."""
    if found is ABSENT or same(found, old) or same(found, new):
        return new
    if isinstance(found, dict) and (isinstance(new, dict) or new is ABSENT):
        before, after = (side if isinstance(side, dict) else {} for side in (old, new))
        merged = dict(found)
        for key in before | after:
            sides = (side.get(key, ABSENT) for side in (found, before, after))
            merged[key] = merge(*sides, force=force)
        return {key: value for key, value in merged.items() if value is not ABSENT}
    if all(isinstance(side, list) and len(side) == len(found) for side in (found, old, new)):
        return [merge(*sides, force=force) for sides in zip(found, old, new, strict=True)]
    if force:
        return new
    raise Clash


def resembles(found: Any, ours: Any) -> bool:
    """Whether a list's member looks like an edited copy of ours: it has much the same longest text."""
    from difflib import get_close_matches

    if not (isinstance(found, dict) and isinstance(ours, dict)):
        return False
    telling, theirs = max(_texts(ours), key=len, default=""), _texts(found)
    if not telling:
        return False
    return any(telling in text for text in theirs) or bool(get_close_matches(telling, theirs, cutoff=0.9))


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return [text for member in members for text in _texts(member)]
    return [value] if isinstance(value, str) else []
