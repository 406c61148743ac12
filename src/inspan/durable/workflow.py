"""All that Temporal knows: a session's id, and the keys of its turns in the order of their submission.

Running workflows are replayed on this code, so a change to what it does needs a new version in its names.
"""

import asyncio
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

from temporalio import workflow
from temporalio.common import RetryPolicy

DEFAULT_QUEUE = "inspan"
RUN_TURN = "inspan.run-turn.v1"
END_TURN = "inspan.end-turn.v1"
MAX_ATTEMPTS = 10
HEARTBEAT = timedelta(seconds=2)

_SILENCE = 5 * HEARTBEAT  # After which a worker counts as dead.
_UNLIMITED = timedelta(days=365)  # Temporal wants a limit; a turn has its own.
_LONGEST_PAUSE = timedelta(minutes=1)

Abandoned = Literal["cancelled", "failed"]


@dataclass
class Backlog:
    session: str
    keys: list[str] = field(default_factory=list)
    cancelled: list[str] = field(default_factory=list)


@workflow.defn(name="inspan.session.v1", sandboxed=False)
class SessionWorkflow:
    """Runs a session's turns one after another, and ends when none is left."""

    @workflow.init
    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog

    @workflow.signal
    def submit(self, key: str) -> None:
        if key not in self._backlog.keys:
            self._backlog.keys.append(key)

    @workflow.signal
    def cancel(self, key: str) -> None:
        self._backlog.cancelled.append(key)
        self.submit(key)

    @workflow.run
    async def run(self, backlog: Backlog) -> None:
        await workflow.wait_condition(lambda: bool(backlog.keys))
        while backlog.keys:
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(backlog)
            key = backlog.keys.pop(0)
            if outcome := await self._play(key):
                await self._start(END_TURN, key, outcome, attempts=0)
            backlog.cancelled = [each for each in backlog.cancelled if each != key]

    async def _play(self, key: str) -> Abandoned | None:
        """None once a worker has ended the turn; else the outcome that is still to be stored."""
        backlog = self._backlog
        if key in backlog.cancelled:
            return "cancelled"
        running = self._start(RUN_TURN, key, attempts=MAX_ATTEMPTS)
        try:
            await workflow.wait_condition(lambda: running.done() or key in backlog.cancelled)
        except asyncio.CancelledError:  # An operator cancelled the workflow, and so all its turns.
            backlog.cancelled += [key, *backlog.keys]
        running.cancel()
        (error,) = await asyncio.gather(running, return_exceptions=True)
        if error is None:
            return None
        return "cancelled" if key in backlog.cancelled else "failed"

    def _start(self, activity: str, *arguments: str, attempts: int) -> workflow.ActivityHandle[None]:
        return workflow.start_activity(
            activity,
            args=[self._backlog.session, *arguments],
            start_to_close_timeout=_UNLIMITED,
            heartbeat_timeout=_SILENCE,
            retry_policy=RetryPolicy(maximum_interval=_LONGEST_PAUSE, maximum_attempts=attempts),
        )
