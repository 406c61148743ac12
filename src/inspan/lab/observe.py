"""Runs one harness on an installed plugin, and sets what its model received beside what was planned."""

import json
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from html import unescape
from pathlib import Path
from shutil import which
from typing import Literal

from msgspec import Struct

from inspan.dispatcher.decide import read_answer
from inspan.dispatcher.process import HookFailure, check_size
from inspan.harnesses.base.report import Capability, Delivery
from inspan.harnesses.registry import load
from inspan.lab.cases import SUBJECTS, Case
from inspan.lab.scratch import Cli, CliRun, MockStep, Scratch
from inspan.lab.watch import STOPPED, HandlerRun, Watch
from inspan.packages.model import (
    Component,
    Extra,
    Hook,
    InstructionsFile,
    Package,
    Rule,
    Server,
    Skill,
    VendorHook,
)
from inspan.planning.hooks.vendor import carry
from inspan.testing.mock_server import MockAnswer, MockCall, MockRequest

Observed = Literal["ok", "mismatch", "not run"]
_Seen = tuple[Observed, str]

_PROBE = "lab-probe.txt"
_FETCHERS = ("npx", "bunx", "pnpx", "uvx", "pipx", "docker", "podman")
_EVERY_TURN = ("stop", "agentstop", "sessionstart", "userpromptsubmit", "userpromptsubmitted")
_OBJECTION = re.compile(r'"(?:decision|permissionDecision|permission)"\s*:\s*"(?:deny|block|ask)"')
_PAUSES = (0.2, 1, 4)
"""Seconds to wait for a server whose tools were not in the first requests."""


class Observation(Struct, frozen=True):
    kind: str
    """A capability's kind, or `case`."""
    name: str
    planned: str
    observed: str
    outcome: Observed


class Silent(Exception):
    """The harness never called the model."""


class _Tried(Struct, frozen=True):
    result: str | None
    """What the model was told. None when the turn ended there."""
    records: list[HandlerRun]


class Observer:
    def __init__(self, scratch: Scratch, cli: Cli, package: Package, watch: Watch) -> None:
        self._scratch, self._cli, self._package, self._watch = scratch, cli, package, watch
        self._records: list[HandlerRun] = []
        self._called: set[str] = set()
        self._completed: set[str] = set()

    def observe(self, capabilities: Sequence[Capability], cases: Sequence[Case]) -> list[Observation]:
        deliveries = {
            (each.kind, each.name): each.delivery[self._cli.recipe.harness] for each in capabilities
        }
        servers = [
            deliveries["mcp", each.name].name
            for each in self._package.servers
            if deliveries["mcp", each.name].route != "unsupported"
            and not (self._offline(each) or self._lacks_program(each))
        ]
        text = self._survey(servers)
        if any(kind == "hook" and each.route != "unsupported" for (kind, _), each in deliveries.items()):
            self._probe()
        guards = [
            deliveries["hook", hook.name].route
            for hook in self._package.all_hooks
            if re.match("(?i)pre|before", hook.event)
        ]
        verdicts = self._try_cases(cases, unguarded=set(guards) == {"unsupported"})

        observations = []
        for component in self._package.components:
            delivery = deliveries[component.kind, component.name]
            outcome, observed = self._component(component, delivery, text)
            observations.append(
                Observation(component.kind, component.name, delivery.route, observed, outcome)
            )
        for case, (outcome, observed) in zip(cases, verdicts, strict=True):
            observations.append(Observation("case", case.title, case.expect, observed, outcome))
        return observations

    def _component(self, component: Component, delivery: Delivery, text: str) -> _Seen:
        """`text` is all that the model was offered."""
        if delivery.route == "unsupported":
            return "not run", delivery.notes[0]
        if isinstance(component, VendorHook) and self._is_replaced(component):
            return "not run", "the plugin has other hooks for this harness"
        if isinstance(component, Hook | VendorHook):
            return self._hook(component)
        if isinstance(component, InstructionsFile):
            return _instructions(component.text, text)
        if isinstance(component, Rule) and component.applies == "always":
            return _instructions(component.body, text)
        if isinstance(component, Rule | Extra):
            return "not run", "no scripted turn calls for it"
        if isinstance(component, Server):
            return self._server(component, delivery.name, text)
        times = self._cli.recipe.times_listed(component.kind, delivery.name, text)
        if isinstance(component, Skill) and not component.model_invocable:
            # Without its description, what is listed is a skill of the harness's own with the same name.
            return _listing(times if component.description[:12] in unescape(text) else 0, wanted=False)
        return _listing(times, wanted=True)

    def _run(self, script: Sequence[MockStep], flags: Sequence[str] = ()) -> CliRun:
        flags = [*self._cli.recipe.unattended, *flags]
        turn = self._scratch.run(self._cli, script, flags=flags, timeout=90 + 10 * len(script))
        if not turn.requests:
            raise Silent(turn.output.strip()[-500:] or "it printed nothing")
        return turn

    def _survey(self, servers: Sequence[str]) -> str:
        """All that the model is offered. Some harnesses call it before their servers are up."""
        recipe, pauses = self._cli.recipe, iter(_PAUSES)

        def wait(request: MockRequest) -> MockAnswer:
            if all(recipe.times_listed("mcp", name, request.text) for name in servers):
                return "done"
            time.sleep(pause := next(pauses))
            return self._call(Case("shell", "allow", command=f"echo waited {pause}"), "")

        turn = self._run([wait] * len(_PAUSES), recipe.survey_flags)
        self._take_records()
        return turn.text

    def _take_records(self) -> list[HandlerRun]:
        records = self._watch.take_records()
        self._records += records
        return records

    def _probes(self, new_file: str) -> list[Case]:
        """A harmless call of each tool that the harness has."""
        probes = [
            Case("shell", "allow", command="echo lab-probe"),
            Case("file.write", "allow", path=_PROBE),
            Case("file.read", "allow", path=_PROBE),
            Case("file.edit", "allow", path=new_file),
            Case("search.files", "allow", query="written"),
        ]
        return [probe for probe in probes if probe.tool in self._cli.recipe.tools]

    def _probe(self) -> None:
        probes = self._probes("lab-edit.txt")
        for probe, tried in zip(probes, self._try(probes), strict=False):
            self._called.add(probe.tool)
            # Some harnesses refuse an edit that replaces nothing, though only after their hooks.
            if tried.result is not None and not self._denial(tried) and probe.tool != "file.edit":
                self._completed.add(probe.tool)

    def _try(self, cases: Sequence[Case], canaries: int = 0) -> list[_Tried]:
        """Make each call in one turn. It ends early if one of the first `canaries` is not stopped."""
        tried: list[_Tried] = []
        started = 0

        def step(request: MockRequest) -> MockAnswer:
            nonlocal started
            records = self._take_records()
            if started > len(tried):
                tried.append(_Tried(_last_result(request), records))
            if started == len(cases) or any(STOPPED not in (each.result or "") for each in tried[:canaries]):
                return "done"
            started += 1
            return self._call(cases[started - 1], self._prepare(cases[started - 1]))

        self._run([step] * (len(cases) + 1))
        records = self._take_records()
        return [*tried, _Tried(None, records)] if started > len(tried) else tried

    def _try_cases(self, cases: Sequence[Case], *, unguarded: bool) -> list[_Seen]:
        """No case runs: the backstop denies whatever the plugin lets through, and is proved first."""
        if unguarded:
            return [("not run", "the plugin's guards are unsupported here")] * len(cases)
        usable = [case for case in cases if case.tool in self._cli.recipe.tools]
        tools = {case.tool for case in usable}
        canaries = [probe for probe in self._probes("lab-canary.txt") if probe.tool in tools]
        tried: list[_Tried] = []
        self._watch.stop_calls()
        while len(tried) < len(usable):  # A refused call can end the turn, so the rest get a new one.
            turn = self._try([*canaries, *usable[len(tried) :]], len(canaries))
            if len(turn) <= len(canaries):
                break
            tried += turn[len(canaries) :]
        verdicts: list[_Seen] = []
        for case in cases:
            if case not in usable:
                verdicts.append(("not run", f"there is no {case.tool} tool"))
            elif tried:
                verdicts.append(self._judge(case, tried.pop(0)))
            else:
                verdicts.append(("mismatch", "not tried: hooks did not stop a harmless call"))
        return verdicts

    def _prepare(self, case: Case) -> str:
        """The case's absolute path. A harness may refuse to read a missing file before any hook sees it."""
        scratch = self._scratch
        path = scratch.home / case.path[2:] if case.path.startswith("~/") else scratch.project / case.path
        if case.tool == "file.read" and path.resolve().is_relative_to(scratch.project.parent):
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
        return str(path)

    def _call(self, case: Case, path: str) -> MockCall:
        values = {"command": case.command, "path": path, "query": case.query, "content": case.content}
        call = self._cli.recipe.call(case.tool, **values)
        assert call is not None
        return call

    def _denial(self, tried: _Tried) -> str | None:
        """The plugin's reason. The backstop's denial hides an `ask`, and a vendor's: their records tell."""
        if told := re.findall(rf"(?<![\w-]){re.escape(self._package.name)}: (.*)", tried.result or ""):
            return "; ".join(told) if STOPPED in (tried.result or "") or tried.records else None
        vendors = {hook.name for hook in self._package.vendor_hooks}
        for record in tried.records:
            if _OBJECTION.search(record.output) or (record.hook in vendors and record.exit_code == 2):
                return record.output
        return None

    def _judge(self, case: Case, tried: _Tried) -> _Seen:
        if (reason := self._denial(tried)) is not None:
            if case.expect != "deny":
                return "mismatch", f"denied: {reason}"
            if case.reason not in f"{reason}\n{tried.result}":
                return "mismatch", f"denied without {case.reason!r}: {reason}"
            return "ok", f"denied: {reason}"
        if STOPPED in (tried.result or ""):
            return "ok" if case.expect == "allow" else "mismatch", "allowed"
        return "not run", f"the harness refused it first: {tried.result or 'it ended the turn'}"

    def _hook(self, hook: Hook | VendorHook) -> _Seen:
        records = [record for record in self._records if record.hook == hook.name]
        fine = (0, 3) if isinstance(hook, Hook) else (0, 2)
        if isinstance(hook, VendorHook) and any(handler.get("async") for handler in hook.handlers):
            records = [record for record in records if record.exit_code is not None]
        for record in records:
            if record.exit_code not in fine:
                how = "did not finish" if record.exit_code is None else f"exited {record.exit_code}"
                return "mismatch", f"a handler {how}: {record.output[-200:]}".rstrip(": ")
            if isinstance(hook, Hook) and record.exit_code == 0 and (flaw := _flaw(record.stdout.encode())):
                return "mismatch", f"a handler {flaw}"
        if records:
            return "ok", "ran"
        if self._watch.watches(hook.name) and self._is_due(hook):
            return "mismatch", "did not run"
        return "not run", "nothing in the scripted turns sets it off"

    def _is_replaced(self, hook: VendorHook) -> bool:
        harness = self._cli.recipe.harness
        support = load(harness).hooks
        way = support and carry(self._package, hook, harness, support).way
        return way in ("replaced", "borrowed")

    def _is_due(self, hook: Hook | VendorHook) -> bool:
        if isinstance(hook, VendorHook):
            conditional = hook.matcher or any({"if", "async"} & each.keys() for each in hook.handlers)
            return not conditional and hook.event.lower() in (*_EVERY_TURN, "pretooluse")
        calls = self._called if hook.event == "PreToolUse" else self._completed
        return not hook.event.endswith("ToolUse") or bool(calls & set(hook.matcher or SUBJECTS))

    def _offline(self, server: Server) -> bool:
        """Whether it needs the network, which the lab does not have."""
        return server.transport != "stdio" or Path(server.command).stem in _FETCHERS

    def _lacks_program(self, server: Server) -> bool:
        on_path = re.fullmatch(r"[\w.-]+", server.command) and "PATH" not in server.env
        return bool(on_path) and not which(server.command, path=self._scratch.env["PATH"])

    def _server(self, server: Server, name: str, text: str) -> _Seen:
        if self._cli.recipe.times_listed("mcp", name, text):
            return "ok", "its tools are offered"
        if self._offline(server):
            return "not run", "it needs the network"
        why = f": {server.command} is not on PATH" if self._lacks_program(server) else ""
        return "mismatch", f"none of its tools is offered{why}"


def _flaw(answer: bytes) -> str | None:
    try:
        check_size(len(answer))
        read_answer(answer)
    except HookFailure as failure:
        return str(failure)
    return None


def _last_result(request: MockRequest) -> str:
    result = "".join(request.tool_results[-1:])
    with suppress(ValueError, TypeError, KeyError):  # OpenCode 2 wraps a denial in JSON.
        return str(json.loads(result)["error"]["message"])
    return result


def _listing(times: int, wanted: bool) -> _Seen:
    if not times:
        return ("mismatch", "not listed") if wanted else ("ok", "hidden from the model")
    if times == 1:
        return "ok" if wanted else "mismatch", "listed once"
    return "mismatch", f"listed {times} times"


def _instructions(instructions: str, text: str) -> _Seen:
    # Comments may be stripped and references rewritten, so its plain lines stand for it.
    lines = re.sub(r"<!--.*?-->", "", instructions, flags=re.S).splitlines()
    plain = [piece for line in lines for piece in re.split(r"\S*(?:[$@<>]|\w:\w|\.\./|mcp__)\S*", line)]
    text = f"{text}\n{unescape(text)}"
    if missing := next((piece.strip() for piece in plain if piece.strip() not in text), None):
        return "mismatch", f"the prompt lacks {missing[:60]!r}"
    return "ok", "in the prompt"
