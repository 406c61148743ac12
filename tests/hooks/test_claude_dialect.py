"""Hooks in Claude's dialect, through the installed entries of the harnesses that have another."""

import json
import os
import shutil
import time

import pytest

from inspan.dispatcher.claude_view import matching_name, meets_rule
from inspan.dispatcher.names import NameMap
from tests.harnesses.samples import marketplace, vendor
from tests.hooks import kit
from tests.hooks.test_entries import FILES, Project, shell_call
from tests.lacking import needs_node
from tests.world import write

RECORD = 'cat >> "$HOME/seen"; printf %s "$ANSWER"; exit "${CODE:-0}"'
EVENTS = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure", "Stop")
PATCH = "*** Begin Patch\n*** Add File: a\n+one\n*** Update File: b\n@@\n same\n-old\n+new\n*** End Patch\n"


def group(command, matcher=None, **fields):
    return {"matcher": matcher, "hooks": [{"type": "command", "command": command, **fields}]}


def hooks(**events):
    return {
        "hooks": {event: groups if isinstance(groups, list) else [groups] for event, groups in events.items()}
    }


def install(home, files, *flags):
    project = Project(home / "project", home)
    project.root.mkdir(exist_ok=True)
    project.inspan("market", "add", str(marketplace(home / "market", {"kit": vendor("kit", files)})))
    project.add("kit@market", *flags)
    return project


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    events = {event: [group(RECORD)] for event in EVENTS}
    events["PreToolUse"].append(group("echo own server >&2; exit 2", "mcp__.*_kit_db__.*"))
    events["PreToolUse"].append(group("echo other server >&2; exit 2", "mcp__my-git__push"))
    files = kit.FILES | {"hooks/hooks.json": {"hooks": events}}
    return install(tmp_path_factory.mktemp("dialect"), files, "--prefix")


@pytest.fixture
def project(installed):
    (installed.home / "seen").write_text("")
    shutil.rmtree(installed.home / ".inspan/cache/hooks", ignore_errors=True)
    return installed


def seen(project):
    return [json.loads(line) for line in (project.home / "seen").read_text().splitlines()]


def says(**specific):
    return {"ANSWER": json.dumps({"hookSpecificOutput": specific})}


@pytest.mark.parametrize("harness", sorted(FILES.keys() - {"claude"}))
def test_a_guard_reads_claudes_call_once_and_its_denial_arrives(project, harness):
    answer = project.answer(harness, shell_call(harness, "ls"), CODE="2")
    assert '"deny"' in json.dumps(answer)
    [given] = seen(project)
    assert (given["hook_event_name"], given["tool_name"]) == ("PreToolUse", "Bash")
    assert (given["tool_input"], given["cwd"]) == ({"command": "ls"}, str(project.root))
    assert not project.answer(harness, shell_call(harness, "ls"), CODE="1")  # As in Claude Code.


def test_cursor_runs_the_guard_through_its_own_entry_and_not_claudes(project):
    call = shell_call("cursor", "ls") | {"cursor_version": "3"}
    assert project.fire(project.line("claude"), call, CODE="2").returncode == 0
    assert project.answer("cursor", call, CODE="2")["permission"] == "deny"
    assert len(seen(project)) == 1


def test_a_borrowed_entry_runs_where_the_borrower_has_no_other_way_to_the_hook(tmp_path):
    project = install(tmp_path, {"hooks/hooks.json": hooks(SubagentStop=group("exit 2"))})
    assert project.fire(project.line("claude", "SubagentStop"), {"cursor_version": "3"}).returncode == 2


def test_a_patch_is_a_call_for_each_file_and_cannot_be_rewritten(project):
    call = {"tool_name": "apply_patch", "tool_input": {"command": PATCH}}
    assert not project.answer("codex", call)
    assert [(each["tool_name"], each["tool_input"]) for each in seen(project)] == [
        ("Write", {"file_path": f"{project.root}/a", "content": "one\n"}),
        ("Edit", {"file_path": f"{project.root}/b", "old_string": "same\nold", "new_string": "same\nnew"}),
    ]
    assert "requires this input" in json.dumps(
        project.answer("codex", call, **says(updatedInput={"file_path": "c"}))
    )


def test_a_rewrite_reaches_the_tools_own_fields(project):
    call = {"toolName": "create", "toolArgs": {"path": "a", "file_text": "x" * 100_000}}
    new = {"file_path": f"{project.root}/a", "content": "y" * 100_000}
    answer = project.answer("copilot", call, **says(updatedInput=new))
    assert answer == {"modifiedArgs": {"path": "a", "file_text": new["content"]}}


@pytest.mark.parametrize(
    ("harness", "own", "other"),
    [
        ("codex", "mcp__kit_db__drop", "mcp__my_git__push"),
        ("gemini", "mcp_kit-db_drop", "mcp_my-git_push"),
        ("copilot", "kit-db-drop", "my-git-push"),
    ],
)
def test_a_matcher_finds_a_servers_tool_under_any_harnesss_name(project, harness, own, other):
    def answer(tool):
        return json.dumps(project.answer(harness, {"tool_name": tool, "tool_input": {}}))

    assert "own server" in answer(own) and "other server" in answer(other)
    assert seen(project)[0]["tool_name"] == "mcp__plugin_kit_db__drop"
    assert "server" not in answer(other.replace("push", "pull"))


def test_in_claude_the_entry_takes_the_plugins_servers_and_the_dispatcher_picks(project):
    entry = json.loads((project.root / FILES["claude"]).read_text())["hooks"]["PreToolUse"][1]
    assert matching_name(entry["matcher"], ["mcp__kit-db__drop"])
    codes = [
        project.fire(project.line("claude", at=1), {"tool_name": tool, "tool_input": {}}).returncode
        for tool in ("mcp__kit-db__drop", "mcp__other__drop")
    ]
    assert codes == [2, 0]


@pytest.mark.parametrize(
    ("harness", "event"),
    [
        *(("claude", "SessionStart"), ("codex", "SessionStart"), ("gemini", "SessionStart")),
        *(("copilot", "sessionStart"), ("cursor", "sessionStart"), ("antigravity", "PreInvocation")),
    ],
)
def test_a_start_hooks_text_names_the_delivered_skill(project, harness, event):
    text = "Use\nkit:ideas, not kit:other or http://kit:ideas"
    answer = project.answer(harness, {"session_id": "s"}, event, **says(additionalContext=text))
    assert json.dumps(text.replace("\nkit:ideas", "\nkit-ideas")) in json.dumps(answer)
    if harness == "antigravity":  # Its event comes before every call of the model.
        assert project.answer(harness, {"session_id": "s"}, event, **says(additionalContext=text)) == {}


def test_continue_false_denies_everywhere(project):
    for harness in FILES:
        answer = project.answer(harness, shell_call(harness, "ls"), ANSWER='{"continue": false}')
        assert '"deny"' in json.dumps(answer)
        assert ("continue" in answer) == (harness in ("claude", "gemini"))


def test_context_before_a_tool_follows_its_result_in_cursor(project):
    call = shell_call("cursor", "ls")
    assert project.answer("cursor", call, **says(additionalContext="early")) == {}
    assert project.answer("cursor", call, "postToolUse") == {"additional_context": "early"}
    assert project.answer("cursor", call | {"error_message": "no"}, "postToolUseFailure") == {}
    assert [each["hook_event_name"] for each in seen(project)][1:] == ["PostToolUse", "PostToolUseFailure"]


def test_cursor_refuses_a_prompt_searches_the_web_and_stays_stopped_after_an_abort(project):
    assert project.answer("cursor", {"prompt": "hi"}, "beforeSubmitPrompt", CODE="2")["continue"] is False
    project.answer("cursor", {"tool_name": "WebSearch", "tool_input": {"search_term": "x"}})
    assert seen(project)[-1]["tool_input"] == {"query": "x"}
    assert project.answer("cursor", {"status": "aborted", "loop_count": 0}, "stop", CODE="2") == {}
    assert project.answer("cursor", {"status": "completed", "loop_count": 0}, "stop", CODE="2")


def test_a_stop_hook_loops_but_not_for_ever_and_leaves_no_transcript(project):
    stops = [{"session_id": "s", "stop_hook_active": again} for again in (False, *[True] * 25, False)]
    going = [bool(project.answer("codex", stop, "Stop", CODE="2")) for stop in stops]
    assert going == [*[True] * 25, False, True]
    assert not any(os.path.exists(each["transcript_path"]) for each in seen(project))


def test_the_last_reply_comes_from_the_harnesss_own_transcript(project):
    records = [{"role": role, "message": {"content": [{"text": role}]}} for role in ("assistant", "user")]
    write(project.home, {"own.jsonl": "\n".join(map(json.dumps, records)) + "\n{"})
    project.answer("cursor", {"transcript_path": str(project.home / "own.jsonl")}, "stop")
    assert seen(project)[0]["last_assistant_message"] == "assistant"


def test_what_a_hook_leaves_running_lives_on_and_an_async_one_is_not_waited_for(tmp_path):
    waiting = "while [ ! -e go ]; do sleep 0.05; done; touch"
    starts = [group(f"({waiting} child) >/dev/null 2>&1 &"), group(f"{waiting} late", **{"async": True})]
    project = install(tmp_path, {"hooks/hooks.json": hooks(SessionStart=starts)})
    assert not project.answer("codex", {}, "SessionStart")
    (project.root / "go").touch()
    deadline = time.monotonic() + 30
    while not all((project.root / name).exists() for name in ("child", "late")):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_portable_guard_judges_what_a_claude_hook_rewrites(tmp_path):
    project = install(tmp_path, {"hooks/hooks.json": hooks(PreToolUse=group(RECORD))})
    project.add("guard@inspan")
    answer = project.answer(
        "gemini", shell_call("gemini", "ls"), **says(updatedInput={"command": "cat .env"})
    )
    assert "holds secrets" in answer["reason"]


def test_a_file_for_the_very_harness_is_used_instead(tmp_path):
    files = {
        ".claude-plugin/plugin.json": {"name": "kit", "hooks": "./hooks/claude.json"},
        ".codex-plugin/plugin.json": {"name": "kit", "hooks": "./hooks/codex.json"},
        ".cursor-plugin/plugin.json": {"name": "kit", "hooks": "./hooks/cursor.json"},
        ".github/plugin/plugin.json": {"name": "kit", "hooks": "./hooks/broken.json"},
        "hooks/claude.json": hooks(SessionStart=group("echo common")),
        "hooks/codex.json": hooks(SessionStart=group("echo codex")),
        "hooks/cursor.json": hooks(sessionStart={"command": "cat hooks/word"}),
        "hooks/hooks.json": hooks(SessionStart=group("cat ${extensionPath}${/}hooks/other", timeout=5000)),
        "hooks/broken.json": "{",
        "hooks/word": "cursor",
        "hooks/other": "gemini",
    }
    project = install(tmp_path, files)
    for harness in ("claude", "codex", "cursor", "gemini", "copilot"):
        event = "sessionStart" if harness in ("cursor", "copilot") else "SessionStart"
        entries = json.loads((project.root / FILES[harness]).read_text())["hooks"][event]
        said = "".join(
            project.fire(project.line(harness, event, at), {}).stdout for at in range(len(entries))
        )
        wanted = "common" if harness in ("claude", "copilot") else harness
        assert [word for word in ("common", "codex", "cursor", "gemini") if word in said] == [wanted]


def test_copilot_gets_the_hooks_of_its_own_folder_in_a_standard_plugin(tmp_path):
    files = {
        "plugin.json": {
            "$schema": "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json",
            "name": "kit",
        },
        "com.github.copilot/hooks/hooks.json": hooks(sessionStart={"type": "command", "bash": "echo OWN"}),
    }
    project = install(tmp_path, files)
    [file] = project.root.glob(".github/hooks/*.json")
    [entry] = json.loads(file.read_text())["hooks"]["sessionStart"]
    assert "OWN" in project.fire(entry["bash"], {}).stdout


def test_options_and_secrets_reach_a_handler_and_no_secret_is_written(tmp_path):
    options = {"zone": {"type": "string", "default": "eu"}, "token": {"type": "string", "sensitive": True}}
    files = {
        ".claude-plugin/plugin.json": {"name": "kit", "userConfig": options},
        "hooks/hooks.json": hooks(
            SessionStart=group("echo $CLAUDE_PLUGIN_OPTION_ZONE $CLAUDE_PLUGIN_OPTION_TOKEN")
        ),
    }
    project = install(tmp_path, files, "--set", "token=${MY_TOKEN}")
    for harness in ("claude", "gemini"):
        assert (
            "eu hunter2" in project.fire(project.line(harness, "SessionStart"), {}, MY_TOKEN="hunter2").stdout
        )


@needs_node
def test_a_commonjs_guard_denies_in_a_project_of_modules(tmp_path):
    write(tmp_path / "project", {"package.json": {"type": "module"}})
    project = install(tmp_path, kit.FILES)
    path = os.environ["PATH"]
    assert project.fire(project.line("claude"), kit_call("claude"), PATH=path).returncode == 2
    assert "DENIED" in project.answer("gemini", kit_call("gemini"), PATH=path)["reason"]


def kit_call(harness):
    return shell_call(harness, "touch denied") | {"hook_event_name": "PreToolUse"}


@pytest.mark.parametrize(
    ("rule", "tool", "value", "met"),
    [
        ("Bash(git push *)", "Bash", "cd a && A=1 git  push origin", True),
        ("Bash(git push:*)", "Bash", "git push", True),
        ("Bash(git push *)", "Bash", "git pushy; legit push", False),
        ("Bash", "Read", "/a", False),
        ("Edit(*.ts)", "Write", "/p/src/a.ts", True),
        ("Edit(src/**/*.ts)", "Edit", "/p/lib/a.ts", False),
    ],
)
def test_a_handlers_condition(rule, tool, value, met):
    assert meets_rule(rule, tool, {"command" if tool == "Bash" else "file_path": value}) == met


def test_names_are_followed_only_where_they_stand_alone():
    names = NameMap(
        {"delivered": {"kit:web:test": "web-test", "kit:go": "go"}, "mcp": {"db": ["plugin_kit_db"]}}
    )
    text = "/kit:web:test kit:go:now kit:gone a-kit:go npm run kit:go mcp__plugin_kit_db__x"
    assert names.follow(text) == "/web-test go:now kit:gone a-kit:go npm run kit:go mcp__db__x"
