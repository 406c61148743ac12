from contextlib import asynccontextmanager

import workload
from agno.agent import Agent
from agno.models.message import Message
from agno.models.openai import OpenAIChat


@asynccontextmanager
async def client(job):
    model = OpenAIChat(id="bench", base_url=job.url, api_key=workload.KEY)
    agent = Agent(model=model, system_message=workload.SYSTEM, tools=workload.tools(job), telemetry=False)
    past = [Message(role=role, content=text) for role, text in workload.history(job)]

    async def turn():
        prompt = [*past, Message(role="user", content=workload.PROMPT)] if past else workload.PROMPT
        events = agent.arun(prompt, stream=True)
        return [event.content async for event in events if event.event == "RunContent" and event.content]

    yield turn


workload.main(client)
