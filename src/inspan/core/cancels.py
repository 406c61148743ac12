"""Work that a cancel must not cut short."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

GRACE_SECONDS = 0.5


def cancels() -> int:
    """How often the current task has been cancelled. A rise shows a cancel that something caught."""
    task = asyncio.current_task()
    return task.cancelling() if task else 0


async def with_grace(work: asyncio.Future[T], before: int) -> T:
    """The work's result, even if it comes just after a cancel, which the caller must then raise.

    `before` is the count of `cancels` that is no reason to hurry.
    """
    if cancels() <= before:
        with suppress(asyncio.CancelledError):
            await asyncio.wait([work])
    if not work.done():
        try:
            await asyncio.wait([work], timeout=GRACE_SECONDS)
        finally:
            if work.cancel():
                await asyncio.wait([work])
    return work.result()


async def despite_cancels(futures: Iterable[asyncio.Future[Any]]) -> None:
    """Wait for all of them, and only then raise a cancel that came meanwhile."""
    pending, cancelled = set(futures), None
    while pending:
        try:
            _, pending = await asyncio.wait(pending)
        except asyncio.CancelledError as cancel:
            cancelled = cancel
    if cancelled:
        raise cancelled
