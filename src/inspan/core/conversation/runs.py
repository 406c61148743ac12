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

    A run's list may depend on the item before the run too. It is kept in the `__dict__` of the item after the
    run, so that a start which sessions share keeps none of them alive.
    """
    if len(items) <= _RUN:
        return derive(items, 0)
    joined, start = [], 0
    for end in range(_RUN, len(items), _RUN):
        notes, source = items[end].__dict__, (start, items[max(start - 1, 0) : end])
        kept, derived = notes.get(key, (None, []))
        if kept != source:  # Quick, since equal items are nearly always the same objects.
            for item in items[start + 1 : end + 1]:  # Or a sliding window would leave a copy on every item.
                item.__dict__.pop(key, None)
            derived = derive(items[start:end], start)
            if worth_keeping is None or worth_keeping(derived):
                notes[key] = source, derived
        joined += derived
        start = end
    return joined + derive(items[start:], start)
