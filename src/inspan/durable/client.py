"""Submit durable turns, and follow them in the session log."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from hashlib import sha256
from typing import Literal

import msgspec
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from inspan.core import (
    ConfigError,
    History,
    Media,
    NotPendingError,
    Record,
    RequestOptions,
    ResumeOptions,
    SessionError,
    Sessions,
    TurnEnded,
    TurnResult,
    TurnResumed,
    TurnStarted,
    UserMessage,
)
from inspan.core.conversation.images import check_attachments
from inspan.core.conversation.log import check_id, recent_history
from inspan.core.conversation.pending import KeptSettings
from inspan.core.request_options import NO_OPTIONS
from inspan.core.tools.results import encodable
from inspan.core.turn.decisions import decisions_of
from inspan.core.turn.keywords import check_keywords
from inspan.core.turn.lifecycle import refuse_empty
from inspan.durable.inbox import Inbox, Submission
from inspan.durable.workflow import DEFAULT_QUEUE, Backlog, SessionWorkflow
from inspan.errors import InspanError

_CHECK_SECONDS = 5  # Of silence in the log, before Temporal is asked whether the turn is still to come.


async def connect(address: str | None = None, *, namespace: str | None = None) -> Client:
    """A client of the Temporal server at `address`, in `namespace`.

    What is not given comes from Temporal's own variables and profile, as TLS does.
    """
    try:
        config = ClientConfig.load_client_connect_config()
        config["target_host"] = address = address or config.get("target_host") or "localhost:7233"
        config["namespace"] = namespace or config.get("namespace") or "default"
        client = await Client.connect(**config)
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
        return client
    except RPCError as error:
        raise InspanError(
            f"Temporal at {address} refused: {error}", hint="check TEMPORAL_NAMESPACE and TEMPORAL_API_KEY"
        ) from None
    except (RuntimeError, ValueError) as error:
        raise InspanError(
            f"cannot connect to Temporal at {address}: {error}",
            hint="set TEMPORAL_ADDRESS, or start a server with `temporal server start-dev`",
        ) from None


class DurableTurns:
    """The turns of the workers on `queue`, whose session store `sessions` must be."""

    def __init__(self, client: Client, sessions: Sessions, *, queue: str = DEFAULT_QUEUE) -> None:
        self._client = client
        self._log = sessions.log
        self._inbox = Inbox(sessions.log, queue)
        self._queue = queue

    async def submit(
        self,
        prompt: str,
        *,
        session: str,
        key: str,
        attachments: Sequence[Media] = (),
        model: str | None = None,
        options: RequestOptions | None = None,
    ) -> "DurableTurn":
        """Once this returns, the turn will run, after the session's earlier ones. A key gives one turn.

        `attachments`, `model` and `options` are as for `Agent.turn`, but the options can have no headers.
        """
        turn = self.get(session, key)
        message = UserMessage(encodable(prompt), tuple(attachments))
        check_attachments(message.attachments)
        refuse_empty(message)
        check_keywords({"model": model, "options": options}, ResumeOptions, "a durable turn")
        if options and options.headers:
            raise ConfigError(
                "a durable turn's options are stored, so they can have no headers, which may hold keys",
                hint="give the headers to the workers' `Models`",
            )
        settings = KeptSettings(model, options or NO_OPTIONS)
        await self._inbox.put(session, key, Submission(message, settings=settings))
        await self._signal("submit", session, key)
        return turn

    async def resume(self, session: str, answers: Mapping[str, object]) -> "DurableTurn":
        """Have any worker go on with a paused turn. `answers` are as for `Agent.resume`.

        The same answers again give the same `DurableTurn`, and run nothing twice.
        """
        check_id(session)
        history = await recent_history(self._log, session)
        fresh = decisions_of(answers, history.turn, session)
        assert history.turn is not None
        if unstored := history.turn.settings.unstored:
            raise ConfigError(
                f"the turn was started with {unstored[0]}, which no worker has", hint="use `Agent.resume`"
            )
        decided = history.turn.decisions | {each.id: each for each in fresh}
        gist = [
            history.turn.started.at,
            [(id, decided[id].kind, decided[id].arguments) for id in sorted(answers)],
        ]
        key = f"resume-{sha256(msgspec.json.encode(gist, order='sorted')).hexdigest()[:32]}"
        if key not in history.keyed:
            if not fresh:
                raise NotPendingError(f"none of these answers is to a call that waits in session {session!r}")
            await self._inbox.put(session, key, Submission(None, tuple(fresh)))
        await self._signal("submit", session, key)
        return self.get(session, key)

    def get(self, session: str, key: str) -> "DurableTurn":
        """A turn that any process has submitted."""
        check_id(session)
        check_id(key, "a durable turn's key")
        return DurableTurn(self, session, key)

    async def _signal(self, name: Literal["submit", "cancel"], session: str, key: str) -> None:
        try:
            await self._client.start_workflow(
                SessionWorkflow.run,
                Backlog(session),
                id=self._workflow_id(session),
                task_queue=self._queue,
                start_signal=name,
                start_signal_args=[key],
            )
        except RPCError as error:
            raise InspanError(
                f"Temporal did not confirm the {name}: {error}", hint="repeat it, with the same key"
            ) from error

    async def _is_idle(self, session: str) -> bool:
        """Whether the session is known to have no turn to come. An outage is no answer."""
        try:
            described = await self._client.get_workflow_handle(self._workflow_id(session)).describe()
        except RPCError as error:
            return error.status == RPCStatusCode.NOT_FOUND
        return described.status not in (
            WorkflowExecutionStatus.RUNNING,
            WorkflowExecutionStatus.CONTINUED_AS_NEW,
        )

    def _workflow_id(self, session: str) -> str:
        # An id has at most 1,000 bytes, so a digest tells long sessions apart.
        return f"{self._queue}/{session[:100]}/{sha256(session.encode()).hexdigest()[:32]}"


class DurableTurn:
    """Holds nothing but ids. Cancelling a wait for it leaves it running."""

    def __init__(self, turns: DurableTurns, session: str, key: str) -> None:
        self._turns = turns
        self.session = session
        self.key = key

    async def events(self) -> AsyncIterator[Record]:
        """The turn's stored records, from `turn.started` or a resume's `turn.resumed` to `turn.ended`."""
        async for record in self._follow(await self._unread()):
            yield record

    async def _unread(self) -> History:
        """An empty history that starts no later than this turn."""
        return History(start=(await recent_history(self._turns._log, self.session, self.key)).start)

    async def _follow(self, history: History) -> AsyncIterator[Record]:
        """`events`, while `history` takes in all that the log has up to them."""
        started, idle = False, False
        heard = checked = time.monotonic()
        while True:
            records = await self._turns._log.read(self.session, history.length)
            for record in records:
                history.apply(record)
                if isinstance(record, TurnStarted | TurnResumed) and record.key == self.key:
                    started = True
                if started:
                    yield record
                    if isinstance(record, TurnEnded):
                        return
            if idle:  # Learnt before that last read, so the log had its last word.
                raise SessionError(
                    f"no worker is going to finish turn {self.key!r} of session {self.session!r}",
                    hint="submit it again, and check that the workers use this queue and this session store; "
                    "an answer is also dropped when another answer or a new prompt came first",
                )
            now = time.monotonic()
            if records:
                heard = checked = now
            elif now - checked > _CHECK_SECONDS:
                idle, checked = await self._turns._is_idle(self.session), now
            await asyncio.sleep(min(0.01 + (now - heard) / 5, 0.5))

    async def result(self) -> TurnResult[None]:
        """Wait for the end. A pause, a failure or a cancel is an `outcome`."""
        history = await self._unread()
        async for _ in self._follow(history):
            pass
        return TurnResult(self.session, history.keyed[self.key])

    async def cancel(self) -> None:
        """Ask for the turn to end as `cancelled`, unless it has ended. `result` tells which."""
        await self._turns._signal("cancel", self.session, self.key)
