"""A first agent: one tool, and a session that remembers.

INSPAN_MODEL=anthropic:claude-sonnet-5 python examples/first_agent.py
"""

import asyncio
from datetime import date

from choose_model import choose_model

from inspan import Agent
from inspan.testing import call


def weekday(day: date) -> str:
    """The day of the week that a date falls on."""
    return f"{day:%A}"


async def main() -> None:
    model = choose_model(call("weekday", day="1969-07-20"), "A Sunday.", "You asked about 20 July 1969.")
    async with Agent.define([model], system="Be brief.", tools=[weekday]) as agent:
        for prompt in ("Which weekday was 20 July 1969?", "Which date did I ask about?"):
            result = await agent.turn(prompt, session="ada")
            used = [answer.text for step in result.steps for answer in step.results]
            print(f"{prompt}\n  {result.text} (tools said {used}; {result.usage.total_tokens} tokens)")


asyncio.run(main())
