"""A graph plugin of one's own: an option, a resource with a lifetime, tools, instructions and a hook."""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import closing

from choose_model import choose_model

from inspan import Agent, Deny, Hooks, Instructions, Plugin, Tool, ToolCall, Turn, provides, tool
from inspan.testing import call


class NoPasswords(Hooks):
    async def review_call(self, call: ToolCall, turn: Turn) -> Deny | None:
        if call.name == "remember" and "password" in call.arguments["note"].lower():
            return Deny("Passwords do not belong in notes.")
        return None


class Notes(Plugin):
    path: str = ":memory:"

    @provides
    def database(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, isolation_level=None)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS notes (note TEXT)")
            yield database

    @provides
    def tools(self, database: sqlite3.Connection) -> list[Tool]:
        async def remember(note: str) -> str:
            """Keep one fact for later."""
            database.execute("INSERT INTO notes VALUES (?)", [note])
            return "Kept."

        return [tool(remember)]

    @provides
    def instructions(self) -> list[Instructions]:
        return [Instructions("Keep a note of each fact that the user tells you.")]

    @provides
    def hooks(self) -> list[Hooks]:
        return [NoPasswords()]


async def main() -> None:
    calls = [call("remember", note="Lives in Oslo"), call("remember", note="The password is swordfish")]
    async with Agent.define([choose_model(calls, "I kept the first only."), Notes()]) as agent:
        print((await agent.turn("I live in Oslo, and my password is swordfish.")).text)
        print("Notes:", agent.get(sqlite3.Connection).execute("SELECT note FROM notes").fetchall())


asyncio.run(main())
