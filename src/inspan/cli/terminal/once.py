"""One prompt and its answer."""

import asyncio
import errno
import json
import os
import stat
import sys
from contextlib import nullcontext, suppress
from threading import Timer

import click
import msgspec

from inspan.cli.output import can_ask, remark, warn
from inspan.cli.terminal.setup import Setup
from inspan.cli.terminal.view import View, load_prices_early
from inspan.core import Event, Turn, TurnResult
from inspan.core.turn.calls import NOBODY_TO_ASK
from inspan.host.shell import NO_SANDBOX

INTERRUPTED = 130
_PATIENCE = 3  # Seconds.
_STOPS = {
    "max_steps": "it made the most model calls that one turn may",
    "max_tokens": "it used the most tokens that one turn may",
    "max_corrections": "the model kept making mistaken calls",
    "length": "the reply reached the model's output limit",
    "refusal": "the model refused",
    "unfinished": "the provider stopped the reply before its end",
}


def read_prompt(typed: str) -> str:
    """What was typed, then what was piped."""
    if sys.stdin.isatty():
        return typed
    try:
        mode = os.fstat(sys.stdin.fileno()).st_mode
    except OSError:
        return typed
    # A socket that a parent program left open would never end.
    if typed and not (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)):
        return typed
    waiting = Timer(_PATIENCE, remark, ["waiting for piped input to end", "if there is none, add </dev/null"])
    waiting.start()
    try:
        data = sys.stdin.buffer.read()
    finally:
        waiting.cancel()
    if data and sys.stderr.isatty():  # As in `git diff | inspan run`: the person is there to be asked.
        with suppress(OSError), open("/dev/tty") as keyboard:
            os.dup2(keyboard.fileno(), sys.stdin.fileno())
    piped = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip("\n")
    return "\n\n".join(filter(None, [typed, piped]))


def warn_if_partial(result: TurnResult[None]) -> None:
    if result.reason:
        warn(f"the turn stopped early: {_STOPS.get(result.reason, result.reason)}")


def run_once(setup: Setup, prompt: str, typed: str, *, as_json: bool) -> int:
    try:
        return asyncio.run(_answer(setup, prompt, typed, as_json))
    except KeyboardInterrupt:
        remark(f"stopped; continue with `{setup.resume_command}`")
        return INTERRUPTED
    except BrokenPipeError:  # The reader has left, as `head` does.
        return 1


async def _answer(setup: Setup, prompt: str, typed: str, as_json: bool) -> int:
    view, asker = View(), None
    unasked = unconfined = False
    unwritten: OSError | None = None
    if can_ask() or sys.stdout.isatty():
        from inspan.cli.terminal.questions import Questions
        from inspan.cli.terminal.screen import Screen

        screen = Screen()
        view = screen if sys.stdout.isatty() and not as_json else view
        asker = Questions(screen) if can_ask() else None

    def hear(event: Event) -> None:
        nonlocal unasked, unconfined, unwritten
        if event.type == "tool.ended" and (text := event.result.text).startswith(NOBODY_TO_ASK):
            unasked |= text == NOBODY_TO_ASK
            unconfined |= NO_SANDBOX in text
        try:
            if not as_json:
                view(event)
            elif not Turn.current().depth:  # In ASCII, so that it holds no control code of any kind.
                click.echo(json.dumps({**msgspec.to_builtins(event), "session": setup.session}))
        except OSError as error:  # The agent would only log it, and the answer would be lost unnoticed.
            is_closed = sys.platform == "win32" and error.errno == errno.EINVAL  # Its name for a broken pipe.
            unwritten = unwritten or (BrokenPipeError() if is_closed else error)
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            turn.cancel()

    async with setup.define(asker) as agent:
        agent.subscribe(hear)
        await setup.settle_session(agent)
        turn = asyncio.create_task(setup.turn(agent, prompt, typed))
        if not as_json:  # By then the request has left.
            asyncio.get_running_loop().call_later(0.5, load_prices_early, setup.model)
        try:
            with view.working():
                async with asker.welcome() if asker else nullcontext():
                    result = await turn
        finally:
            if unwritten:
                raise unwritten
    if not as_json:
        view.close_turn(f"session {setup.session}")
    if unasked:
        remark("with no terminal to ask on, commands and writes are refused", "add --yes to allow them")
    if unconfined:
        hint = "install bubblewrap and add --yes, or add --yes --no-sandbox to run them with your own rights"
        remark("with no sandbox and no terminal to ask on, commands are refused", hint)
    warn_if_partial(result)
    return 0 if result.outcome == "completed" else 1
