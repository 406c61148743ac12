"""What a turn with one tool call costs on each store: `python -m tests.live.cluster.cost`."""

import asyncio
import statistics
import tempfile
import time
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path

from temporalio.client import Client

from inspan import Agent, MemorySessions, PostgresSessions, SqliteSessions
from inspan.durable import DurableTurns, serve
from inspan.testing import ScriptedModel, call
from tests.live.cluster import servers

TURNS = 200


async def weather(city: str) -> str:
    return f"Sunny in {city}"


async def measure(name, store, address=None):
    model = ScriptedModel(
        then=lambda ask: call("weather", city="Oslo") if len(ask.messages) == 1 else "Sunny."
    )
    async with Agent.define([model.plugin, store], tools=[weather]) as agent, AsyncExitStack() as stack:
        if address:
            client = await Client.connect(address)
            await stack.enter_async_context(serve(agent, client))
            turns = DurableTurns(client, agent.sessions)

        async def timed(session):
            start = time.perf_counter()
            if address:
                result = await (await turns.submit("Weather?", session=session, key="k")).result()
            else:
                result = await agent.turn("Weather?", session=session)
            assert result.text == "Sunny." and len(result.steps) == 2
            return time.perf_counter() - start

        await asyncio.gather(*(timed(f"warm {n}") for n in range(20)))
        cpu = time.process_time()
        wall = statistics.median([await timed(f"alone {n}") for n in range(TURNS)])
        cpu, start = (time.process_time() - cpu) / TURNS, time.perf_counter()
        await asyncio.gather(*(timed(f"together {n}") for n in range(TURNS)))
        rate = TURNS / (time.perf_counter() - start)
    print(f"| {name} | {wall * 1000:.2f} ms | {cpu * 1000:.2f} ms | {rate:,.0f} |")


def main():
    with ExitStack() as stack:
        one, two = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2))
        postgres = servers.Postgres(servers.find("initdb", **servers.UNPRIVILEGED), one)
        stack.callback(postgres.stop)
        temporal, address = servers.start_temporal(servers.find("temporal"), two)
        stack.callback(temporal.stop)
        print(
            f"| Store | Wall time, median | CPU, mean | Turns a second, {TURNS} at once |\n|---|---|---|---|"
        )
        asyncio.run(measure("Memory", MemorySessions()))
        asyncio.run(measure("SQLite", SqliteSessions(path=two / "sessions.db")))
        asyncio.run(measure("PostgreSQL", PostgresSessions(dsn=postgres.new_database())))
        asyncio.run(
            measure("PostgreSQL and Temporal", PostgresSessions(dsn=postgres.new_database()), address)
        )


if __name__ == "__main__":
    main()
