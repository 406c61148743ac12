from contextlib import asynccontextmanager
from itertools import count

import workload

from inspan import Agent, Endpoint, Models


def define(job, *plugins):
    local = Endpoint(url=job.url, api_key=workload.KEY, protocol=job.protocol, images=bool(job.image_bytes))
    models = Models(model="local:bench", endpoints={"local": local})
    return Agent.define([models, *plugins], system=workload.SYSTEM, tools=workload.tools(job))


async def deltas(agent, **options):
    async with agent.stream(workload.PROMPT, **options) as events:
        return [event.text async for event in events if event.type == "text.delta"]


@asynccontextmanager
async def client(job, *plugins, **options):
    async with define(job, *plugins) as agent:
        sessions = map(str, count())
        if job.history:
            past = [{"role": role, "content": text} for role, text in workload.history(job)]
            await agent.sessions.import_history("past", past)

        async def turn():
            if not job.history:
                return await deltas(agent, **options)
            # Each turn starts from the same messages, as the peers' turns do.
            await agent.sessions.fork("past", session := next(sessions))
            return await deltas(agent, session=session, **options)

        yield turn


if __name__ == "__main__":
    workload.main(client)
