"""The command that serves an agent's durable turns."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

import click

from inspan.cli.output import say
from inspan.errors import InspanError, nearest

if TYPE_CHECKING:
    from inspan.core import Agent


@click.command()
@click.argument("target", metavar="MODULE:AGENT")
@click.option(
    "--address", metavar="HOST:PORT", help="Temporal's. [default: TEMPORAL_ADDRESS, or localhost:7233]"
)
@click.option("--namespace", metavar="NAME", help="Temporal's. [default: TEMPORAL_NAMESPACE, or default]")
@click.option("--queue", default="inspan", show_default=True, help="The task queue: one for each agent.")
@click.option("--concurrency", type=click.IntRange(1), default=100, show_default=True, help="Turns at once.")
@click.option(
    "--grace",
    type=click.FloatRange(0),
    default=20,
    show_default=True,
    help="Seconds that running turns get on SIGTERM or Ctrl-C, before other workers resume them.",
)
def worker(
    target: str, address: str | None, namespace: str | None, queue: str, concurrency: int, grace: float
) -> None:
    """Serve an agent's durable turns from Temporal.

    MODULE is imported from the current folder, and AGENT is its variable that holds `Agent.define(...)`.
    """
    import asyncio
    import signal

    from inspan.durable import connect, serve

    agent = _load(target)

    async def run() -> None:
        stopping, loop = asyncio.Event(), asyncio.get_running_loop()

        def stop(number: int, frame: object) -> None:
            signal.signal(number, signal.SIG_DFL)  # A second one ends the process at once, which is safe.
            loop.call_soon_threadsafe(stopping.set)

        client = await connect(address, namespace=namespace)
        async with agent, serve(agent, client, queue=queue, concurrency=concurrency, grace=grace):
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, stop)
            say(f"serving {target} on the queue {queue}", err=True)
            await stopping.wait()
            say(f"stopping: running turns have {grace:g} s to end", err=True)

    asyncio.run(run())


def _load(target: str) -> "Agent":
    from inspan.core import Agent

    name, _, attribute = target.partition(":")
    if not all(part.isidentifier() for part in (*name.split("."), attribute)) or name.endswith(".py"):
        raise click.UsageError(f"{target!r} is not MODULE:AGENT, such as app:agent for `agent` in app.py")
    sys.path.insert(0, os.getcwd())
    try:
        found = vars(import_module(name))
    except ModuleNotFoundError as error:
        raise InspanError(
            f"{name} cannot be imported: {error}",
            hint="run this in your application's folder and environment",
        ) from None
    agents = {key: value for key, value in found.items() if isinstance(value, Agent)}
    if attribute not in agents:
        hint = nearest(attribute, agents) or f"write `{attribute} = Agent.define(...)` at its top level"
        raise InspanError(f"{name} has no agent named {attribute!r}", hint=hint)
    return agents[attribute]
