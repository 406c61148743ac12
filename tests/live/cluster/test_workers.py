"""`inspan worker` processes that are stopped, killed, and cut off from their database."""

import asyncio
import signal
import subprocess
import sys
from collections import Counter

import pytest

from inspan import ConfigError, Deny, NotPendingError, RequestOptions, StepUsage, TokenUsage, turn_usage_of
from inspan.core.conversation.state import INTERRUPTED
from tests.live.cluster.servers import INSPAN, PASSWORD, ROOT, Process, sql
from tests.releases import text_at
from tests.test_docs import python_examples


@pytest.fixture
def ledger(tmp_path):
    path = tmp_path / "ledger"
    path.touch()
    return lambda: Counter(path.read_text().splitlines())


async def until(condition):
    async with asyncio.timeout(90):
        while not condition():
            await asyncio.sleep(0.02)


@pytest.mark.parametrize(("how", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 0)], ids=["kill", "term"])
async def test_another_worker_resumes_from_the_log(start_worker, turns, ledger, tmp_path, how, status):
    first = start_worker("--grace", "0")
    unsafe = await turns.submit("unsafe work wait", session="a", key="k")
    safe = await turns.submit("safe work look", session="b", key="k")
    await until(lambda: {"began unsafe.1.0", "began safe.1.0"} <= ledger().keys())
    assert first.stop(how) == status
    (tmp_path / "gate").touch()
    start_worker()

    assert (await unsafe.result()).text == f"result of unsafe.0.0\n{INTERRUPTED}"
    assert (await safe.result()).text == "result of safe.0.0\nresult of safe.1.0"
    assert {line: times for line, times in ledger().items() if times > 1} == {"began safe.1.0": 2}


async def test_a_turn_pauses_on_one_worker_and_resumes_on_another(start_worker, turns, sessions, ledger):
    first = start_worker()
    with pytest.raises(ConfigError, match="no headers"):
        await turns.submit("job", session="s", key="k", options=RequestOptions(headers={"x-key": "secret"}))
    options = RequestOptions(temperature=0.5)
    turn = await turns.submit("job pay,work,pay", session="s", key="k", model="a:b", options=options)
    paused = await turn.result()
    assert (paused.outcome, paused.pending) == ("paused", await sessions.pending("s"))
    assert first.stop(signal.SIGKILL) == -9

    answers = {paused.pending[0].id: True, paused.pending[1].id: Deny("No.")}
    resumed, again = await asyncio.gather(turns.resume("s", answers), turns.resume("s", answers))
    start_worker()
    result = await resumed.result()
    assert result.text == "result of job.0.0\nresult of job.0.1\nThe call was denied by the user. No."
    assert resumed.key == again.key == (await turns.resume("s", answers)).key
    with pytest.raises(NotPendingError):
        await turns.resume("s", {paused.pending[1].id: True})

    abandoned = await (await turns.submit("other pay", session="s", key="l")).result()
    assert (await (await turns.submit("last work", session="s", key="m")).result()).outcome == "completed"
    assert abandoned.outcome == "paused"
    began = {line: times for line, times in ledger().items() if line.startswith("began")}
    assert began == {"began job.0.0": 1, "began job.0.1": 1, "began last.0.0": 1}
    assert ledger()["asked a:b at 0.5"] == 2


async def test_a_stopping_worker_finishes_what_it_can(start_worker, turns, ledger, tmp_path):
    worker = start_worker()
    turn = await turns.submit("job wait", session="s", key="k")
    await until(lambda: "began job.0.0" in ledger())
    worker.process.terminate()
    await until(lambda: "stopping" in worker.log.read_text())
    (tmp_path / "gate").touch()
    assert (await turn.result()).text == "result of job.0.0"
    assert worker.process.wait(60) == 0


async def test_200_turns_over_50_sessions_through_kills_and_a_restart(
    start_worker, turns, sessions, postgres, dsn, ledger, tmp_path
):
    workers = [start_worker("--concurrency", "10") for _ in range(3)]
    for worker in workers:
        worker.wait_until_ready()

    async def converse(session):
        submitted = []
        for key in "abcd":
            for _ in range(2):
                turn = await turns.submit(f"{session}{key} work work,work", session=session, key=key)
            submitted.append(turn)
        return [await turn.result() for turn in submitted]

    def begun():
        return sum(line.startswith("began") for line in ledger())

    async def disturb():
        for calls in (50, 200, 300, 400):
            await until(lambda calls=calls: begun() >= calls)
            assert workers.pop(0).stop(signal.SIGKILL) == -9
            if calls == 50:  # While the dead worker's turns still wait to be resumed.
                await until(lambda: begun() >= 100)
                postgres.stop()
                await asyncio.to_thread(postgres.start)
            workers.append(start_worker("--concurrency", "10"))

    names = [f"s{number}" for number in range(50)]
    *conversations, _ = await asyncio.gather(*map(converse, names), disturb())

    did, interrupted, resumed = ledger(), 0, 0
    assert [line for line, times in did.items() if times > 1 and not line.startswith("asked")] == []
    for session, results in zip(names, conversations, strict=True):
        records = await sessions.events(session)
        assert [record.turn for record in records] == sorted(record.turn for record in records)
        assert [record.key for record in records if record.type == "turn.started"] == list("abcd")
        for number, (key, result) in enumerate(zip("abcd", results, strict=True), 1):
            own = [record for record in records if record.turn == number]
            kinds = [record.type for record in own if record.type != "turn.resumed"]
            resumed += len(own) - len(kinds)
            step = ["step.replied", "step.usage"]
            assert kinds[:8] == ["turn.started", *step, "tool.started", "tool.ended", *step, "tool.started"]
            assert sorted(kinds[8:-4]) == ["tool.ended", "tool.started"]
            assert kinds[-4:] == ["tool.ended", *step, "turn.ended"]
            assert (result.turn, result.outcome) == (number, "completed")

            for job, text in zip(("0.0", "1.0", "1.1"), result.text.splitlines(), strict=True):
                interrupted += text == INTERRUPTED
                job = f"{session}{key}.{job}"
                assert text == INTERRUPTED or (text == f"result of {job}" and did[f"did {job}"] == 1)

            assert result.usage == turn_usage_of(records, number) == own[-1].usage
            assert result.usage == sum((step.usage for step in result.steps), TokenUsage())
            assert all(record.usage.total_tokens for record in own if isinstance(record, StepUsage))
    print(f"{resumed} resumptions, {interrupted} interrupted calls")
    assert resumed and interrupted  # The kills did land in turns.
    await until(lambda: sql(dsn, "SELECT count(*) FROM inspan_sessions") == [(50,)])  # No prompt is left.
    assert PASSWORD not in "".join(log.read_text() for log in tmp_path.glob("worker-*.log"))


@pytest.mark.parametrize("release", [None, "0.1.0"])
def test_the_manuals_example(release, dsn, address, tmp_path):
    page = "docs/scaling-out.md"
    app, client = python_examples(text_at(release, page) if release else (ROOT / page).read_text())
    (tmp_path / "app.py").write_text(app)
    (tmp_path / "client.py").write_text(client)
    env = {"DATABASE_URL": dsn, "TEMPORAL_ADDRESS": address, "HOME": str(tmp_path)}
    worker = Process([INSPAN, "worker", "app:agent"], tmp_path / "log", "serving", env, cwd=tmp_path)
    try:
        output = subprocess.check_output([sys.executable, "client.py"], cwd=tmp_path, env=env, timeout=60)
    finally:
        worker.stop()
    assert output.decode().splitlines()[-2:] == ["turn.ended", "completed It has shipped."]
