"""Use an async context manager from blocking code, in any number of threads."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

from inspan.errors import InspanError

T = TypeVar("T")


class Portal:
    """Keeps `inner` entered, on an event loop in a thread of its own, while anyone has the portal entered."""

    def __init__(self) -> None:
        self.users = 0
        self._changing = threading.Lock()

    def enter(self, inner: AbstractAsyncContextManager[object]) -> None:
        if asyncio._get_running_loop():
            raise InspanError(
                "blocking calls cannot run inside an event loop", hint="use `async with` and `await`"
            )
        with self._changing:
            if not self.users:
                entered: Future[asyncio.AbstractEventLoop] = Future()
                self._leave: Future[None] = Future()
                self._left: Future[None] = Future()
                keeper = _keep(inner, entered, self._leave)
                threading.Thread(target=_run, args=(keeper, entered, self._left), daemon=True).start()
                try:
                    self._loop = entered.result()
                except BaseException:
                    self._leave.set_result(None)
                    raise
            self.users += 1

    def leave(self) -> None:
        with self._changing:
            self.users -= 1
            if not self.users:
                self._leave.set_result(None)
                self._left.result()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After a Ctrl-C.


async def _keep(
    inner: AbstractAsyncContextManager[object],
    entered: Future[asyncio.AbstractEventLoop],
    leave: Future[None],
) -> None:
    async with inner:  # One task enters and leaves, as services that hold a task group need.
        entered.set_result(asyncio.get_running_loop())
        await asyncio.shield(asyncio.wrap_future(leave))


def _run(keeper: Coroutine[Any, Any, None], entered: Future[Any], left: Future[None]) -> None:
    try:
        asyncio.run(keeper)
    except BaseException as error:
        (left if entered.done() else entered).set_exception(error)
    else:
        left.set_result(None)
