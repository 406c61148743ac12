"""What the person is asked during a turn: to allow a call, or to answer an MCP server."""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import click

from inspan.cli.output import one_line, safe
from inspan.cli.terminal.changes import details
from inspan.cli.terminal.forms import field_hint, field_value
from inspan.cli.terminal.screen import Screen
from inspan.core import Deny, ToolCall, Turn
from inspan.host import Elicitation
from inspan.host.shell import Exemptions, Shell
from inspan.host.standing import StandingApprovals

if TYPE_CHECKING:
    from prompt_toolkit import PromptSession


class Questions:
    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.exemptions = Exemptions()
        self._standing = StandingApprovals()
        self._one_at_a_time = asyncio.Lock()
        self._welcome = False
        self._prompt: PromptSession[str] | None = None

    @asynccontextmanager
    async def welcome(self) -> AsyncIterator[None]:
        """A server may ask at any time, but the keyboard is free only during a turn."""
        self._welcome = True
        try:
            yield
        finally:
            self._welcome = False
            if self._prompt and self._prompt.app.is_running and not self._prompt.app.is_done:
                self._prompt.app.exit(exception=EOFError)
            async with self._one_at_a_time:
                pass

    async def approve(self, call: ToolCall, reason: str) -> bool | Deny:
        """A hook's question is asked every time, whatever was answered before."""
        if not reason and self._standing.covers(call):
            return True
        turn = Turn.current()
        once, always = "allow it once", one_line(self._standing.offer(call), 60)
        if call.name == "shell" and (shell := turn.services.find(Shell)):
            stays_confined = shell.is_confined and not turn.services.find(Exemptions)
            once += ", in the sandbox" if stays_confined else ", with your own rights"
            always += ", in the sandbox" if shell.is_confined else ""
        choices = [f"y  {once}"]
        if not reason:
            choices.append(f"a  always allow {always}")
        choices.append("n  refuse, as Enter does; or type what the model should do instead")
        try:
            answer = await self._choose(turn, call, reason, choices)
        except EOFError:
            return False
        if answer.lower() in ("y", "yes"):
            if call.name == "shell":
                self.exemptions.commands.add((turn.session, str(call.arguments.get("command"))))
            return True
        if answer.lower() in ("a", "always"):
            self._standing.grant(call)
            self.screen.note(f"  Always allowed: {always}", "yellow")
            return True
        return False if answer.lower() in ("", "n", "no") else Deny(answer)

    async def _choose(self, turn: Turn, call: ToolCall, reason: str, choices: list[str]) -> str:
        async with self._one_at_a_time:
            with self.screen.paused():
                self.screen.show_in_full(turn, call, details(call, turn, self.screen.console.width))
                if reason:
                    self.screen.print(f"  {reason}", "yellow")
                answer = await self._read("".join(f"  {each}\n" for each in choices), "Allow? ")
                while reason and answer.lower() in ("a", "always"):
                    answer = await self._read("  This is asked every time: type y or n.\n", "Allow? ")
                return answer

    async def elicit(self, question: Elicitation) -> dict[str, Any] | None:
        """Nothing is sent that the person has not typed or confirmed."""
        async with self._one_at_a_time:
            if not self._welcome:
                return None
            with self.screen.paused(), suppress(EOFError):
                self.screen.print(f"• The MCP server {question.server} asks: {question.message}", "yellow")
                if question.url:
                    self.screen.print(f"  {question.url}", "")
                if fields := question.schema.get("properties"):
                    return await self._fill(fields, question.schema.get("required", ()))
                agree = "Will you open that address? [y/N] " if question.url else "Agree? [y/N] "
                return {} if (await self._read("", agree)).lower() in ("y", "yes") else None
        return None

    async def _fill(self, fields: dict[str, Any], required: list[str]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, field in fields.items():
            label, problem = one_line(str(field.get("title") or name)), ""
            is_needed = name in required and "default" not in field
            while name not in values:
                hint = f"  {field_hint(field, is_needed)}\n"
                typed = await self._read(problem + hint, f"  {label}: ")
                if not (typed or is_needed):
                    break
                try:
                    values[name] = field_value(field, typed)
                except ValueError as error:
                    problem = f"  {error}.\n"
            self.screen.print(f"  {label}: {values.get(name, field.get('default', ''))}", "dim")
        return values

    async def _read(self, help: str, question: str) -> str:
        """Raises `EOFError` when there is no answer: after Ctrl-D, or a key that stops the turn."""
        from prompt_toolkit import PromptSession
        from prompt_toolkit.key_binding import KeyBindings
        from prompt_toolkit.output import create_output

        from inspan.cli.terminal.keyboard import ESCAPE_SECONDS, discard_keys

        keys = KeyBindings()
        keys.add("escape")(lambda event: event.app.exit(exception=click.Abort))
        self._prompt = prompt = PromptSession[str](
            output=create_output(sys.stderr),
            key_bindings=keys,
            interrupt_exception=click.Abort,
            erase_when_done=True,
        )
        prompt.app.timeoutlen = prompt.app.ttimeoutlen = ESCAPE_SECONDS
        discard_keys()
        try:
            typed = await prompt.prompt_async(
                [("", safe(help)), ("bold", safe(question))], handle_sigint=False
            )
            return typed.strip()
        except click.Abort:
            signal.raise_signal(signal.SIGINT)  # The prompt took the key that stops the turn.
            raise EOFError from None
