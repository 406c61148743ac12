import json
import shutil
import subprocess
import sys

import pytest

from inspan import Approver, Hooks, InspanError, Packages, Use, Workspace
from inspan.testing import ScriptedModel, call
from tests.harnesses.samples import marketplace
from tests.hooks import kit, proof
from tests.host.support import agent_in, cancel_once_running, ends, hook, play, plugin, sent, shell
from tests.lacking import WINDOWS, needs_node, needs_sh
from tests.world import write


@pytest.fixture
def proofs(world):
    world.run("market", "add", proof.MARKET)
    world.add("proof@proofs", "vendor@proofs", harness="codex")
    return world


def answering(answer, asked):
    async def approve(call, reason):
        asked.append(call.arguments["command"])
        return answer

    return [Use[Approver](approve)]


def claude_plugin(world, hooks):
    write(world.root / "v", {".claude-plugin/plugin.json": {"name": "v"}, "hooks/hooks.json": hooks})
    return Packages(directories=[world.root / "v"])


@needs_sh
async def test_every_effect_and_failure_as_on_the_real_harnesses(proofs):
    folder, home = proofs.project / "a folder", proofs.home / ".inspan"
    write(folder, {"protected-old": "a secret"})
    files = [
        call("write", path="plain", content="x"),
        call("write", path="protected-new", content="x"),
        call("edit", path="protected-old", old="a", new="no"),
        call("read", path="protected-old"),
    ]
    model, results = await play(folder, *map(shell, (*proof.COMMANDS, "touch vendor-denied")), *files)
    told, text = [result.text for result in results], sent(model.requests[-1])

    proof.check_calls("inspan", folder, home, told, text)
    proof.check_stop(home, text)
    assert sum("that file is protected" in each for each in told) == 3
    assert (folder / "plain").exists()
    assert not (folder / "vendor-denied").exists()
    assert "the vendor hook objects" in text
    assert "the session has started" in text
    assert len(proof.events(home, "SessionStart", "starts.jsonl")) == 1


@pytest.mark.parametrize("answer", [None, False, True])
@needs_sh
async def test_ask_goes_to_the_approver_and_is_denied_without_one(proofs, answer):
    asked = []
    await play(
        proofs.project, shell("touch asked"), services=[] if answer is None else answering(answer, asked)
    )
    assert proofs.has("asked") == bool(answer)
    assert asked == ([] if answer is None else ["touch asked"])


async def test_an_unapproved_claude_guard_denies_and_does_not_run(proofs):
    proofs.run("remove", "proof")
    shutil.rmtree(proofs.home / ".inspan/repositories")
    model, (denied, read) = await play(proofs.project, shell("true"), call("read", path="inspan.toml"))
    assert "vendor: its hook is not approved" in denied.text
    assert not read.is_error
    assert "the session has started" not in sent(model.requests[0])


@needs_sh
async def test_allow_skips_the_question_and_silence_does_not(proofs):
    asked, calls = [], map(shell, ("touch granted", "touch original"))
    await play(
        proofs.project, *calls, workspace=Workspace(ask=True, sandbox=False), services=answering(False, asked)
    )
    assert proofs.has("granted")
    assert asked == ["touch rewritten"]


async def test_guards_judge_the_hosts_own_rewrite(proofs):
    class Late(Hooks):
        async def rewrite_call(self, call, turn):
            return {"command": "touch denied-by-exit"}

    async with agent_in(proofs.project, ScriptedModel(shell("true"), then="done")) as agent:
        await agent.turn("go", services=[Use[list[Hooks]]([Late()])])
    assert not proofs.has("denied-by-exit")


@needs_sh
async def test_a_transform_that_fails_denies(world):
    folder = plugin(world.root / "p", {"hooks.json": hook("exit 1", effect="transform")})
    _, [result] = await play(world.project, shell("touch made"), packages=Packages(directories=[folder]))
    assert "exit code 1" in result.text
    assert not world.has("made")


@needs_sh
async def test_a_cancel_ends_a_running_hook_which_had_no_keys(world, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-secret")
    folder = plugin(world.root / "p", {"hooks.json": hook("env > env; echo $$ > p; mv p pid; sleep 600")})
    async with agent_in(world.project, ScriptedModel(shell("true")), Packages(directories=[folder])) as agent:
        assert ends(await cancel_once_running(world, agent))
    assert "sk-secret" not in world.read("env")
    assert "HOOK_TOOL=shell" in world.read("env")


@needs_sh
def test_a_running_hook_ends_when_the_agent_is_killed(world):
    command = "sleep 600 & echo $! > pid; sleep 0.5; kill -9 $PPID; wait"
    folder = plugin(world.root / "p", {"hooks.json": hook(command, event="Stop")})
    program = f"""
from inspan import Agent, Packages
from inspan.testing import ScriptedModel
Agent.define([ScriptedModel("done").plugin, Packages(directories=[{str(folder)!r}])]).turn_sync("go")
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=world.project).returncode == -9
    assert ends(world.read("pid"))


@needs_sh
async def test_a_claude_hook_reads_claudes_names(world):
    packages = claude_plugin(world, hook("[[ -n $BASH ]] && cat > seen", "PostToolUse", matcher="Edit|Write"))
    write(world.project, {"f": "one"})
    await play(world.project, call("edit", path="f", old="one", new="two"), shell("true"), packages=packages)
    seen = json.loads(world.read("seen"))
    assert seen["tool_name"] == "Edit"
    assert seen["tool_input"] == {"file_path": f"{world.project}/f", "old_string": "one", "new_string": "two"}


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        ({"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "no"}}, "v: no"),
        ({"hookSpecificOutput": {"permissionDecision": "ask"}}, "nobody to ask"),
        ({"decision": "block", "reason": "old style"}, "old style"),
        ({"continue": False, "stopReason": "halt"}, "halt"),
        ({}, "it ran"),
    ],
)
@needs_sh
async def test_a_claude_hooks_answers(world, answer, told):
    packages = claude_plugin(world, hook(f"echo '{json.dumps(answer)}'", matcher=".*"))
    _, [result] = await play(world.project, shell("echo it ran"), packages=packages)
    assert told in result.text
    assert result.is_error == bool(answer)


@needs_sh
@needs_node
async def test_a_claude_plugin_does_what_it_does_under_claudes_own_loader(world):
    world.run("market", "add", marketplace(world.root / "market", {"kit": kit.FILES}))
    world.add("kit@market", "--prefix", harness="codex")
    calls = [*map(shell, kit.COMMANDS), call("write", path="leak", content="secret")]
    calls += [call("skill", name="kit-ideas"), call("mcp__kit-db__ping")]
    model, _ = await play(world.project, *calls, *kit.REPLIES, prompt=kit.PROMPT)
    text = sent(model.requests[-1])
    kit.check(world.project, text, "kit-ideas")
    assert "REFUSED kit=ideas." in text and "REFUSED mcp=plugin_kit_db=ping." in text
    assert [each["transcript"] for each in kit.seen(world.project, "Stop")] == [*kit.REPLIES, "done"]


async def test_a_claude_guard_judges_the_hosts_own_rewrite(world):
    class Late(Hooks):
        async def rewrite_call(self, call, turn):
            return {"command": "touch forbidden"}

    packages = claude_plugin(world, hook("! grep -q forbidden || exit 2"))
    async with agent_in(world.project, ScriptedModel(shell("true"), then="done"), packages) as agent:
        await agent.turn("go", services=[Use[list[Hooks]]([Late()])])
    assert not world.has("forbidden")


@needs_sh
async def test_a_claude_stop_hook_cannot_loop_for_ever(world):
    model, _ = await play(world.project, packages=claude_plugin(world, hook("exit 2", "Stop")))
    assert len(model.requests) == 26


@needs_sh
async def test_a_portable_hook_adds_context(world):
    hooks = [
        hook(f"""echo '{{"context": "at {event}"}}'""", event)
        for event in ("SessionStart", "UserPromptSubmit")
    ]
    folder = plugin(world.root / "p", {"hooks.json": {"hooks": hooks[0]["hooks"] | hooks[1]["hooks"]}})
    model, _ = await play(world.project, packages=Packages(directories=[folder]))
    assert "at SessionStart" in sent(model.requests[0]) and "at UserPromptSubmit" in sent(model.requests[0])


@needs_sh
async def test_what_a_hook_adds_to_a_prompt_is_not_a_skills_argument(world):
    write(world.root / "v", {"commands/go.md": "Do [$ARGUMENTS]."})
    packages = claude_plugin(world, hook("echo context", "UserPromptSubmit"))
    model, _ = await play(world.project, prompt="/go it", packages=packages)
    assert "Do [it]." in sent(model.requests[0])
    assert "<hook>\ncontext" in sent(model.requests[0])


@needs_sh
async def test_a_claude_hook_can_refuse_a_prompt(world):
    packages = claude_plugin(world, hook("echo not today >&2; exit 2", "UserPromptSubmit"))
    with pytest.raises(InspanError, match="v: not today"):
        await play(world.project, packages=packages)


@needs_sh
async def test_a_claude_hook_that_fails_or_has_no_event_here_is_reported(world, caplog):
    hooks = {"hooks": hook("exit 1")["hooks"] | hook("true", "PreCompact")["hooks"]}
    await play(world.project, shell("true"), packages=claude_plugin(world, hooks))
    assert "failed with exit code 1" in caplog.text
    assert "there is no PreCompact event" in caplog.text


async def test_a_claude_guard_denies_with_no_shell_on_the_path(world, monkeypatch):
    files = {".claude-plugin/plugin.json": {"name": "p"}, "hooks/hooks.json": hook("echo no >&2; exit 2")}
    packages = Packages(directories=[write(world.root / "p", files)])
    monkeypatch.setenv("PATH", str(world.root / "empty"))
    _, [result] = await play(world.project, call("write", path="made", content=""), packages=packages)
    reason = "its hook needs `sh`, and there is none: install Git for Windows" if WINDOWS else "no"
    assert result.text == f"The call was denied: p: {reason}"
    assert not world.has("made")
