"""A turn as an async iterator of its events."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial
from typing import Any, Generic, Self, TypeVar

from inspan.core.conversation.records import Event, StepReplied, TurnEnded
from inspan.core.errors import OutputError
from inspan.core.tools.drafts import Drafts, PartialOutput
from inspan.core.tools.output import output_for
from inspan.core.turn.keywords import ResumeOptions
from inspan.core.turn.running import TurnResult

T = TypeVar("T")


class TurnStream(Generic[T]):
    """The turn runs while the `async with` block does, and leaving early cancels it.

    Iteration ends with the turn, and raises its error after the last event.
    """

    def __init__(
        self, run: Callable[..., Coroutine[Any, Any, TurnResult[T]]], output: Any, options: ResumeOptions
    ) -> None:
        if "on_event" in options:
            raise TypeError("a stream takes no `on_event`: iterate over it")
        self._output = None if output is None else output_for(output, options.get("output_mode") == "native")
        self._start = partial(run, output=output, **options)
        self._events: deque[Event] = deque()
        self._waiter: asyncio.Future[None] | None = None
        self._task: asyncio.Task[TurnResult[T]] | None = None
        self._latest: Event | None = None
        self._seen = False  # Whether the caller has asked for the turn's result or error.

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._start(on_event=self._push))
        self._task.add_done_callback(self._wake)
        return self

    async def __aexit__(self, *exception: object) -> None:
        task = self._running()
        if not task.done():
            if type(self._latest) is not TurnEnded:
                task.cancel()
            await asyncio.wait([task])
        if not task.cancelled() and (error := task.exception()) and not (self._seen or exception[0]):
            raise error

    def __aiter__(self) -> Self:
        self._running()
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            task = self._running()
            if task.done():
                await self.result()
                raise StopAsyncIteration
            self._waiter = task.get_loop().create_future()
            await self._waiter
        return self._events.popleft()

    async def partial_output(self) -> AsyncIterator[PartialOutput[T]]:
        """The typed answer as it grows, in place of the events. A corrected answer starts over."""
        if self._output is None:
            raise OutputError("the turn has no typed output", hint="give `stream` an `output`")
        drafts = Drafts(self._output)
        async for event in self:
            if isinstance(event, StepReplied) and (draft := drafts.take(last=True)):
                yield draft
            drafts.add(event)
            if draft := drafts.take(last=False):
                yield draft

    async def result(self) -> TurnResult[T]:
        """Wait for the turn's end, whether or not its events were read."""
        self._seen = True
        return await self._running()

    def _running(self) -> asyncio.Task[TurnResult[T]]:
        if self._task is None:
            raise RuntimeError("use `async with agent.stream(...) as events`")
        return self._task

    def _push(self, event: Event) -> None:
        self._events.append(event)
        self._latest = event
        if self._waiter:
            self._wake()

    def _wake(self, _: object = None) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
        self._waiter = None
