"""One prompt and its answer."""

import asyncio
import json
import os
import stat
import sys

import click
import msgspec

from inspan.cli.output import remark, warn
from inspan.cli.terminal.setup import Setup
from inspan.cli.terminal.view import View, can_ask
from inspan.core import Approver, Event, Turn, TurnResult

INTERRUPTED = 130
_STOPS = {
    "max_steps": "it made the most model calls that one turn may",
    "max_tokens": "it used the most tokens that one turn may",
    "max_corrections": "the model kept making mistaken calls",
    "length": "the reply reached the model's output limit",
    "refusal": "the model refused",
}


def read_prompt(typed: str) -> str:
    """What was typed, then what was piped."""
    if sys.stdin is None or sys.stdin.isatty():
        return typed
    try:
        mode = os.fstat(sys.stdin.fileno()).st_mode
    except OSError:
        return typed
    # A socket that a parent program left open would never end.
    if typed and not (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)):
        return typed
    piped = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip("\n")
    return "\n\n".join(filter(None, [typed, piped]))


def warn_if_partial(result: TurnResult[None]) -> None:
    if result.reason:
        warn(f"the turn stopped early: {_STOPS.get(result.reason, result.reason)}")


def run_once(setup: Setup, prompt: str, *, as_json: bool) -> int:
    try:
        return asyncio.run(_answer(setup, prompt, as_json))
    except KeyboardInterrupt:
        remark(f"stopped; continue with `inspan run --session {setup.session}`")
        return INTERRUPTED
    except asyncio.CancelledError:
        return 1


async def _answer(setup: Setup, prompt: str, as_json: bool) -> int:
    view, unasked = View(), False
    approver: Approver | None = None
    if can_ask() or sys.stdout.isatty():
        from inspan.cli.terminal.screen import Screen

        screen = Screen()
        view = screen if sys.stdout.isatty() and not as_json else view
        approver = screen.approve if can_ask() else None

    def hear(event: Event) -> None:
        nonlocal unasked
        unasked |= event.type == "tool.ended" and event.result.text.endswith("nobody to ask.")
        try:
            if not as_json:
                view(event)
            elif not Turn.current().depth:  # In ASCII, so that it holds no control code of any kind.
                click.echo(json.dumps({**msgspec.to_builtins(event), "session": setup.session}))
        except BrokenPipeError:  # The reader has left, as `head` does.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if task:
                task.cancel()

    task = asyncio.current_task()
    async with setup.define(approver) as agent:
        agent.subscribe(hear)
        try:
            result = await agent.turn(prompt, session=setup.session, attachments=setup.images)
        finally:
            view.end_text()
    if not as_json:
        view.close_turn(f"session {setup.session}")
    if unasked:
        remark("with no terminal to ask on, commands and writes are refused", "add --yes to allow them")
    warn_if_partial(result)
    return 0 if result.outcome == "completed" else 1
