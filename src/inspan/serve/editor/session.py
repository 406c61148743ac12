"""One conversation in an editor: its turns, its questions, and the order of what it sends."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal

from acp import Client, RequestError, schema

from inspan.core import Agent, Approver, Deny, ResumeOptions, ToolCall, Turn, TurnResult, Use, UserMessage
from inspan.core.conversation.records import Record
from inspan.host import LoadedPackages, McpConnection
from inspan.host.shell import CommandWatcher
from inspan.host.standing import StandingApprovals
from inspan.serve.editor.prompts import read_prompt
from inspan.serve.editor.updates import EditorUpdates

Stop = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]

_STOPS: dict[str | None, Stop] = {
    "length": "max_tokens",
    "max_tokens": "max_tokens",
    "max_steps": "max_turn_requests",
    "max_corrections": "max_turn_requests",
    "refusal": "refusal",
    "withheld": "refusal",
}


class EditorSession:
    def __init__(
        self, editor: Client, agent: Agent, id: str, servers: Sequence[McpConnection], problems: list[str]
    ) -> None:
        self.agent, self.id, self._editor, self._servers = agent, id, editor, servers
        self._loaded = agent.get(LoadedPackages) if agent.has(LoadedPackages) else LoadedPackages()
        self._unsaid = [*self._loaded.problems, *problems]
        self._standing = StandingApprovals()
        self._turns: set[asyncio.Task[TurnResult[None]]] = set()
        self._outbox: asyncio.Queue[Any] = asyncio.Queue()
        self._updates = EditorUpdates(id, agent.environment.workspace, self._outbox.put_nowait)
        self._sending = asyncio.create_task(self._send())

    def offer_commands(self) -> None:
        takes = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint="arguments"))
        commands = [
            schema.AvailableCommand(name=name, description=description, input=takes)
            for name, description in self._loaded.commands.items()
        ]
        self._outbox.put_nowait(schema.AvailableCommandsUpdate(available_commands=commands))

    async def replay(self, records: Iterable[Record]) -> None:
        self._updates.replay(records)
        await self._outbox.join()

    async def prompt(self, blocks: Sequence[Any]) -> Stop:
        turn = asyncio.create_task(self._turn(read_prompt(blocks)))
        self._turns.add(turn)
        try:
            await asyncio.wait([turn])
        finally:
            turn.cancel()  # The request itself may be cancelled.
            turn.add_done_callback(self._turns.discard)
        await self._outbox.join()
        return "cancelled" if turn.cancelled() else _STOPS.get(turn.result().reason, "end_turn")

    def cancel(self) -> None:
        for turn in self._turns:
            turn.cancel()

    async def aclose(self) -> None:
        self.cancel()
        await asyncio.gather(*self._turns, return_exceptions=True)
        await self._outbox.join()
        self._sending.cancel()

    async def _send(self) -> None:
        while True:
            update = await self._outbox.get()
            try:
                with suppress(ConnectionError):  # The editor has left, which also ends the turn.
                    await self._editor.session_update(session_id=self.id, update=update)
            finally:
                self._outbox.task_done()

    async def _turn(self, message: UserMessage) -> TurnResult[None]:
        while self._unsaid:  # Nobody reads an agent's stderr in an editor.
            self._updates.remark(f"Warning: {self._unsaid.pop(0)}")
        services = [each for server in self._servers for each in server.services]
        services.append(Use[CommandWatcher](self._updates.show_output))
        if not self.agent.has(Approver):  # The agent's own has the first word, and may pause for the editor.
            services.append(Use[Approver](self._approve))
        options: ResumeOptions = {"services": services, "on_event": self._updates, "subagent_events": True}
        result = await self.agent.turn(
            message.text, session=self.id, attachments=message.attachments, **options
        )
        while result.pending:
            answers: dict[str, object] = {}
            for call in result.pending:
                shown = ToolCall(call.call_id, call.name, call.arguments)
                if call.needs == "approval":
                    answers[call.id] = await self._ask(shown, call.reason, call.subagent or self.id)
                else:
                    answers[call.id] = Deny("An editor cannot give this tool's result.")
            result = await self.agent.resume(self.id, answers, **options)
        return result

    async def _approve(self, call: ToolCall, reason: str) -> bool:
        turn = Turn.current()
        self._updates.prepare(call, turn)
        return await self._ask(call, reason, turn.session)

    async def _ask(self, call: ToolCall, reason: str, session: str) -> bool:
        """A hook's question is asked every time, whatever was answered before."""
        if not reason and self._standing.covers(call):
            return True
        options = [schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once")]
        if not reason:
            always = f"Always allow {self._standing.offer(call)}"
            options.append(schema.PermissionOption(option_id="always", name=always, kind="allow_always"))
        options.append(schema.PermissionOption(option_id="reject", name="Reject", kind="reject_once"))
        question = self._updates.question(call, reason, session)
        await self._outbox.join()
        try:
            answer = await self._editor.request_permission(
                session_id=self.id, tool_call=question, options=options
            )
        except (RequestError, ValueError):  # An editor that cannot ask has not allowed it.
            return False
        chosen = answer.outcome.option_id if isinstance(answer.outcome, schema.AllowedOutcome) else None
        if chosen == "always" and not reason:
            self._standing.grant(call)
            return True
        return chosen == "allow"
