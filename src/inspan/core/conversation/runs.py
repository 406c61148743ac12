"""A history is sent again at every step, so what is derived from it is kept, many messages at a time."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
S = TypeVar("S")

_RUN = 64


def in_runs(
    items: Sequence[S],
    key: str,
    derive: Callable[[Sequence[S], int], list[T]],
    worth_keeping: Callable[[list[T]], bool] | None = None,
) -> list[T]:
    """The lists that `derive` makes of each run of the items and of the index where it starts, joined.

    A run's list is kept in the `__dict__` of the item before the run, so it may depend on that item too.
    """
    if len(items) <= _RUN:
        return derive(items, 0)
    joined = derive(items[:1], 0)
    for start in range(1, len(items), _RUN):
        run, notes = items[start : start + _RUN], items[start - 1].__dict__
        source, derived = notes.get(key, (None, []))
        if source != (start, run):  # Quick, since equal items are nearly always the same objects.
            derived = derive(run, start)
            if worth_keeping is None or worth_keeping(derived):
                notes[key] = (start, run), derived
        joined += derived
    return joined
