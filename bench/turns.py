"""The SDKs' work: turns against a mock model that checks every request."""

import json
import re
import threading
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bench.clients import workload
from bench.measure import Sample, Sandbox, expect
from inspan.testing import MockCall, MockRaw, MockReply, MockRequest, MockServer
from inspan.testing.mock_wire import render

CLIENTS = Path(__file__).with_name("clients")
_PAST = re.compile(rf"Message (\d+) {re.escape(workload.PAST)}".encode())


@dataclass(frozen=True)
class Job:
    """`batches` timed rounds of `at_once` turns. With no `warm_up`, the figure is the whole process."""

    batches: int = 1
    warm_up: int = 1
    at_once: int = 1
    pause: float = 0  # Seconds between events. With none, a reply is one write.
    history: int = 0
    words: int = 200
    tools: int = 10
    protocol: str = "chat"
    padding: int = 0  # Characters added to each tool result.
    image_bytes: int = 0  # Of each of eight images.
    mode: str = ""  # For clients/wide_inspan.py.
    must_send: tuple[str, ...] = ()
    served: tuple[str, dict[str, str], str] | None = None  # One more call: an MCP tool, its input and result.

    @property
    def turns(self) -> int:
        return (self.warm_up + self.batches) * self.at_once

    @property
    def answer(self) -> list[str]:
        return [f"word{number} " for number in range(self.words)]


class Model:
    """Calls one tool, then another, then answers."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.calls = [(name, given, workload.result(name, **given)) for name, given in workload.CALLS]
        self.calls += [job.served] if job.served else []
        self.steps: list[int] = []
        self._answer: list[str] = []
        self._all_arrived = threading.Barrier(job.at_once, timeout=120)

    def __call__(self, request: MockRequest) -> MockRaw:
        job, calls = self.job, self.calls
        earlier_turns = request.raw.count(workload.PROMPT.encode()) - 1
        results = request.tool_results[len(calls) * earlier_turns :]
        self._check(request, results)
        self.steps.append(step := len(results))
        if step == 0:
            try:
                self._all_arrived.wait()
            except threading.BrokenBarrierError:
                expect(False, f"{job.at_once} turns were never open at once")
        if step < len(calls):
            name = next(name for name in request.tools if name.endswith(calls[step][0]))
            _, events = render(MockReply(calls=[MockCall(name, calls[step][1])]), request)
        else:  # Written once, so that the mock takes little of the client's cores.
            events = self._answer = self._answer or render(MockReply("".join(job.answer)), request)[1]
        return MockRaw(events if job.pause else "".join(events), pause=job.pause)

    def _check(self, request: MockRequest, results: list[str]) -> None:
        job = self.job
        expect(request.stream, "a request was not streamed")
        for text in (workload.SYSTEM, workload.PROMPT, *job.must_send):
            expect(text.encode() in request.raw, f"a request lacks {text!r}")
        tools = request.tools
        for name in workload.tool_names(job.tools):
            expect("How many days ahead" in str(tools.get(name)), f"a request does not describe {name}")
        past = list(map(int, _PAST.findall(request.raw)))
        expect(past == list(range(job.history)), f"a request has {len(past)} of {job.history} past messages")
        expect(len(request.raw) > 8 * job.image_bytes * 4 / 3, "a request lacks an image")
        for text, (name, _, right) in zip(results, self.calls, strict=False):
            expect(text.startswith(right), f"{name} gave {text[:200]!r}")

    def check_report(self, report: dict[str, Any]) -> None:
        turns, steps = self.job.turns, Counter(self.steps)
        every = dict.fromkeys(range(len(self.calls) + 1), turns)
        expect(steps == every, f"{turns} turns made these steps: {dict(steps)}")
        expect(report["ran"] == {name: turns for name, _ in workload.CALLS}, f"tools run: {report['ran']}")
        expect(report["answers"] == {"|".join(self.job.answer): turns}, "an answer's deltas did not arrive")


def run(client: str, box: Sandbox, job: Job) -> Sample:
    model = Model(job)

    def answer(request: MockRequest) -> MockRaw:
        server.requests.clear()  # Or it would keep gigabytes of them.
        return model(request)

    with MockServer(answer) as server:
        whole = box.run("python", CLIENTS / f"{client}.py", json.dumps(asdict(job) | {"url": server.url}))
    model.check_report(report := json.loads(box.output.splitlines()[-1]))
    return Sample(report["cpu"], report["wall"], whole.peak) if job.warm_up else whole
