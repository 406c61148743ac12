"""A turn is stopped at every point that there is, and the session must still work."""

import asyncio
import itertools
import os
import signal
import subprocess
import sys
from collections import Counter

import pytest

from inspan import InvalidRequestError, SessionLog, SqliteSessions, ToolResult, Use, tool, turn_usage_of
from inspan.sessions.in_memory import MemoryLog
from inspan.testing import call
from tests.core.support import assert_well_formed, scripted
from tests.lacking import needs_fork


def answer(request):
    """Two steps of tools and an answer, chosen from the request alone so that any process can continue."""
    if request.messages[-1].text == "next":
        return "fine"
    steps = {1: [call("work", name="a"), call("work", name="b")], 4: call("safe", name="c")}
    return steps.get(len(request.messages), "done")


def worker(note, **options):
    async def work(name: str):
        note(f"start {name}")
        await asyncio.sleep(0)
        note(f"finish {name}")
        return f"did {name}"

    return scripted(then=answer, tools=[work, tool(work, name="safe", repeatable=True)], **options)[0]


async def assert_sound(agent):
    assert (await agent.turn("next", session="s")).text == "fine"
    records = await agent.sessions.events("s")
    messages = await agent.sessions.messages("s")
    assert_well_formed(messages)
    ends = [record for record in records if record.type == "turn.ended"]
    assert [end.turn for end in ends] == [record.turn for record in records if record.type == "turn.started"]
    assert all(end.usage == turn_usage_of(records, end.turn) for end in ends)
    return {message.text for message in messages if isinstance(message, ToolResult)}


class SlowLog(MemoryLog):
    """Yields before and after it stores, and can lose the reply to one append."""

    fail_at = -1

    async def append(self, session, expected, records):
        await asyncio.sleep(0)
        await super().append(session, expected, records)
        await asyncio.sleep(0)
        if expected <= self.fail_at < expected + len(records):
            self.fail_at = -1
            raise ConnectionError


@pytest.mark.parametrize("cancels", [1, 5])
async def test_a_cancel_at_any_point_loses_no_finished_result(cancels):
    for ticks in itertools.count():
        notes = []
        async with worker(notes.append, services=[Use[SessionLog](SlowLog())]) as agent:
            task = asyncio.create_task(agent.turn("go", session="s"))
            for _ in range(ticks):
                await asyncio.sleep(0)
            if task.done():
                break
            for _ in range(cancels):
                task.cancel()
                await asyncio.sleep(0)
            with pytest.raises(asyncio.CancelledError):
                await task
            assert [record.type for record in (await agent.sessions.events("s"))[-1:]] in ([], ["turn.ended"])
            results = await assert_sound(agent)
        assert {f"did {name}" for name in "abc" if f"finish {name}" in notes} <= results
        assert len(notes) == len(set(notes))
    assert ticks > 20


@pytest.mark.parametrize("position", range(14))
async def test_an_append_whose_reply_is_lost_is_not_stored_twice(position):
    log, notes = SlowLog(), []
    log.fail_at = position
    async with worker(notes.append, services=[Use[SessionLog](log)]) as agent:
        with pytest.raises(ConnectionError):
            await agent.turn("go", session="s", key="k", resumable=True)
        assert (await agent.turn("go", session="s", key="k")).text == "done"
        await assert_sound(agent)
    assert max(Counter(notes)[f"start {name}"] for name in "ab") <= 1


def die_after(folder, count):
    """Run the turn, and kill -9 this process at its `count`th stored record or act of a tool."""
    ticks = itertools.count(1)

    def tick(event=None):
        if next(ticks) == count:
            os.kill(os.getpid(), signal.SIGKILL)

    def note(line):
        with open(f"{folder}/notes", "a") as notes:
            print(line, file=notes)
        tick()

    with worker(note, plugins=[SqliteSessions(path=f"{folder}/s.db")]) as agent:
        agent.turn_sync("go", session="s", key="k", on_event=tick)


POINTS = 21
KILL_AT_EVERY_POINT = f"""
import os, sys
import inspan.sessions.sqlite_log
from tests.sessions.test_recovery import die_after
for count in range(1, {POINTS} + 1):
    for way in ("resume", "move on"):
        os.mkdir(folder := f"{{sys.argv[1]}}/{{way}} {{count}}")
        if not (child := os.fork()):
            die_after(folder, count)
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -9, count
"""


@needs_fork
async def test_after_kill_9_at_any_point_no_finished_tool_runs_twice(tmp_path, pytestconfig):
    subprocess.run(
        [sys.executable, "-c", KILL_AT_EVERY_POINT, tmp_path], cwd=pytestconfig.rootpath, check=True
    )
    seen = set()
    for folder in sorted(tmp_path.iterdir()):
        (folder / "notes").touch()
        before, after = (folder / "notes").read_text().splitlines(), []
        async with worker(after.append, plugins=[SqliteSessions(path=folder / "s.db")]) as agent:
            stored = {r.result.text for r in await agent.sessions.events("s") if r.type == "tool.ended"}
            if folder.name.startswith("resume"):
                result = await agent.turn("go", session="s", key="k")
                assert (result.text, len(result.steps), result.steps[1].results[0].text) == (
                    "done",
                    3,
                    "did c",
                )
            results = await assert_sound(agent)
            if not folder.name.startswith("resume"):
                assert not after
        again = {name for name in "abc" if f"start {name}" in before and f"start {name}" in after}
        assert stored <= results
        assert again <= ({"c"} if "did c" not in stored else set())
        seen |= results | again
    assert "c" in seen
    assert any("interrupted" in text for text in seen)
    assert any("not run" in text for text in seen)


async def test_a_result_comes_back_when_the_refusal_was_not_about_it():
    refusal = InvalidRequestError("unknown parameter", status=400)
    agent, model = scripted(
        call("pay"), refusal, refusal, "Paid.", tools=[tool(lambda: "receipt", name="pay")]
    )
    async with agent:
        for prompt in ("Pay", "Hello?"):
            with pytest.raises(InvalidRequestError):
                await agent.turn(prompt, session="s")
        await agent.turn("Did you?", session="s")
    assert ["receipt" in [each.text for each in request.messages] for request in model.requests[1:]] == [
        True,
        False,
        True,
    ]
