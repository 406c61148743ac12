"""The turn that every SDK runs, and the clock around it. The clients run in their own environments."""

import asyncio
import json
import sys
import time
from collections import Counter
from functools import cache
from types import SimpleNamespace

SYSTEM = "You are a travel assistant. Be brief."
PROMPT = "Plan my day in Oslo."
KEY = "not-a-real-key"
PAST = "and here is a sentence of about the length that people write in a conversation."
CALLS = [("weather", {"city": "Oslo", "days": 2}), ("trains", {"city": "Oslo", "days": 1})]
TOPICS = ["weather", "trains", "hotels", "flights", "museums", "events", "ferries", "cafes", "tours", "parks"]

ran = Counter()


def tools(job):
    def make(name):
        async def look_up(city: str, days: int = 1, language: str = "en") -> str:
            ran[name] += 1
            return result(name, city, days, job.padding)

        look_up.__name__ = look_up.__qualname__ = name
        look_up.__doc__ = f"""Look up the {name} of a city.

        Args:
            city: The city's name.
            days: How many days ahead to look.
            language: The language of the answer.
        """
        return look_up

    return [make(name) for name in tool_names(job.tools)]


def tool_names(count):
    return [*TOPICS, *(f"extra_{number}" for number in range(len(TOPICS), count))]


@cache  # Making megabytes of text is not the SDK's work.
def result(name, city, days, padding=0):
    return f"The {name} of {city} for {days} days: all is well." + "." * padding


def history(job):
    return [(("user", "assistant")[n % 2], f"Message {n} {PAST}") for n in range(job.history)]


def main(client):
    """`client(job)` is an async context manager. It gives a function that runs a turn, for its deltas."""

    async def run(job):
        answers = Counter()
        async with client(job) as turn:

            async def batch():
                for deltas in await asyncio.gather(*(turn() for _ in range(job.at_once))):
                    answers["|".join(deltas)] += 1

            for _ in range(job.warm_up):
                await batch()
            cpu, wall = time.process_time(), time.perf_counter()
            for _ in range(job.batches):
                await batch()
            cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        each = 1000 / job.batches
        print(json.dumps({"cpu": cpu * each, "wall": wall * each, "answers": answers, "ran": ran}))

    asyncio.run(run(SimpleNamespace(**json.loads(sys.argv[1]))))
