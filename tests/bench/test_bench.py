import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from bench import managers, peers, turns, wide
from bench.__main__ import save
from bench.clients import workload
from bench.markets import generate, local_plugins
from bench.measure import NotDone, Sample, Sandbox
from inspan.testing import MockRequest
from tests.lacking import needs_usage

JOB = turns.Job(history=4, words=5)


@pytest.fixture
def box(tmp_path):
    return Sandbox(tmp_path, Path(sys.executable).parent)


@needs_usage
def test_a_generated_marketplace_passes_the_check(box, tmp_path):
    market = generate(tmp_path / "market", 3, servers=2, lines=3)
    box.run("inspan", "plugin", "check", market)
    counts = [(len(p.skills), len(p.agents), len(p.servers), p.notes) for p in local_plugins(market)]
    assert counts == [(3, 2, 2, ())] * 3


@needs_usage
def test_a_delivery_that_lacks_a_file_or_its_text_does_not_count(box, tmp_path):
    market = generate(tmp_path / "market", 2, lines=3)
    plugins = local_plugins(market)
    assert list(dict(managers.cycle("inspan", box, market, plugins, ()))) == ["install"]
    with pytest.raises(NotDone, match="not empty"):
        managers.check_removed(box.project)

    (box.project / ".codex/agents/p0-a0.toml").unlink()
    managers.check_delivered(box.project, plugins, everything=False)
    with pytest.raises(NotDone, match="3 of 4"):
        managers.check_delivered(box.project, plugins, everything=True)

    (box.project / ".agents/skills/p1-s0/SKILL.md").write_text("")
    with pytest.raises(NotDone, match="lacks the text of skills/p1-s0"):
        managers.check_delivered(box.project, plugins, everything=False)


@needs_usage
def test_a_command_that_fails_or_is_silent_does_not_count(box):
    with pytest.raises(NotDone, match="exited 3"):
        box.run("sh", "-c", "exit 3")
    with pytest.raises(NotDone, match="did not print"):
        box.run("true", says="done")


@needs_usage
def test_peak_memory_is_the_programs_own(box):
    assert box.run("true").peak < 20 < 50 < box.run("python", "-S", "-c", "b'x' * 50_000_000").peak


@pytest.mark.parametrize(
    ("asked", "complaint"),
    [
        ({"history": 6}, "4 of 6 past messages"),
        ({"tools": 11}, "does not describe extra_10"),
        ({"image_bytes": 10_000}, "lacks an image"),
        ({"must_send": ("a skill",)}, "lacks 'a skill'"),
    ],
)
def test_a_request_with_less_than_the_work_does_not_count(asked, complaint):
    texts = [workload.SYSTEM, *(text for _, text in workload.history(JOB)), workload.PROMPT]
    body = {
        "stream": True,
        "messages": [{"role": "user", "content": text} for text in texts],
        "tools": [{"name": tool.__name__, "description": tool.__doc__} for tool in workload.tools(JOB)],
    }
    request = MockRequest("chat", "POST", "/v1/chat/completions", {}, body, json.dumps(body).encode())
    assert "weather" in turns.Model(JOB)(request).body
    with pytest.raises(NotDone, match=complaint):
        turns.Model(replace(JOB, **asked))(request)


@needs_usage
def test_a_turn_counts_only_with_its_steps_tools_and_deltas(box):
    assert turns.run("with_inspan", box, JOB).cpu > 0
    report, model = json.loads(box.output), turns.Model(JOB)
    with pytest.raises(NotDone, match="steps"):
        model.check_report(report)
    model.steps = [0, 1, 2] * JOB.turns
    model.check_report(report)
    with pytest.raises(NotDone, match="tools run"):
        model.check_report(report | {"ran": {"weather": JOB.turns}})
    with pytest.raises(NotDone, match="deltas"):
        model.check_report(report | {"answers": {"".join(JOB.answer): JOB.turns}})


@pytest.mark.parametrize(
    ("cpu", "peak", "shown", "missed"),
    [
        (100, 59, "**5.0x**", []),
        (100.1, 59, "**4.9x**", ["Install all plugins: 4.9x, where 5x is required"]),
        (50, 60, "60.0 MB", ["Install all plugins: 60.0 MB, where under 60 is required"]),
    ],
)
def test_a_missed_figure_is_reported(cpu, peak, shown, missed):
    results = {("install", "inspan"): [Sample(cpu, 1, peak)], ("install", "skills"): [Sample(500, 1, 90)]}
    assert shown in peers.ratios_table(["install"], results)
    assert list(peers.misses(["install"], results)) == missed


def test_growth_and_leaks_are_reported():
    assert wide.keeps_pace(Sample(10, 10, 10), Sample(100, 100, 100))
    assert not wide.keeps_pace(Sample(10, 10, 10), Sample(200, 100, 100))
    assert not wide.keeps_pace(Sample(10, 10, 10), Sample(100, 100, 200))
    start = {"Peak MB": 40, "Sockets": 3}
    assert wide.is_flat({"1": start, "2": start | {"Peak MB": 40.5}})
    assert not wide.is_flat({"1": start, "2": start | {"Peak MB": 42}})
    assert not wide.is_flat({"1": start, "2": start | {"Sockets": 4}})


def test_saving_replaces_only_its_own_part_of_the_page(tmp_path):
    page = Path(shutil.copy(Path(__file__).parents[2] / "docs/performance.md", tmp_path))
    save(page, "peers", "first")
    save(page, "wide", "second")
    save(page, "peers", "third")
    text = page.read_text("utf-8")
    assert "<!-- peers -->\nthird\n<!-- /peers -->" in text
    assert "<!-- wide -->\nsecond\n<!-- /wide -->" in text
    assert text.startswith("# Performance")
