"""Antigravity CLI, from its documentation."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from inspan.dispatcher import answers
from inspan.harnesses.base.abilities import limits_of
from inspan.harnesses.base.artifacts import Artifact, Generated, Key
from inspan.harnesses.base.harness import (
    Given,
    Harness,
    ReadyAgent,
    ReadyRule,
)
from inspan.harnesses.base.hooks import HookSupport, like, same_names
from inspan.harnesses.base.markup import document
from inspan.harnesses.base.project_files import ProjectFiles
from inspan.harnesses.base.report import Unsupported, Waiting
from inspan.harnesses.base.server_keys import ServerKeys
from inspan.harnesses.base.servers import Launch, RemoteServer, default_only
from inspan.harnesses.base.target import SKILLS
from inspan.packages.tree import File

_HOOKS = HookSupport(
    events=same_names("PreToolUse", "PostToolUse", "Stop") | {"PreInvocation": "SessionStart"},
    tools={
        "run_command": like("Bash", CommandLine="command", Cwd="workdir"),
        "view_file": like("Read", AbsolutePath="file_path"),
        "write_to_file": like("Write", TargetFile="file_path", CodeContent="content"),
        "replace_file_content": like(
            "Edit", TargetFile="file_path", TargetContent="old_string", ReplacementContent="new_string"
        ),
        "multi_replace_file_content": like(
            "Edit",
            "MultiEdit",
            TargetFile="file_path",
            ReplacementChunks="edits",
            TargetContent="old_string",
            ReplacementContent="new_string",
        ),
        "grep_search": like("Grep", Query="pattern", SearchPath="path", Includes="glob"),
        "find_by_name": like("Glob", Pattern="pattern", SearchDirectory="path"),
        "search_web": like("WebSearch"),
        "invoke_subagent": like("Agent"),
        "send_message": like("SendMessage"),
    },
    answer=answers.for_antigravity,
    lacks=("allow", "halt", "notice", "early-context", "compact"),
    mcp_tool="mcp_{server}_{tool}",
    deaf_at=("PostToolUse",),
    file="hooks.json",
    ungrouped_events=("Stop", "PreInvocation", "PostInvocation"),
    denies_by_exit_code=False,
    marks_repeated_stops=False,
    repeats_start=True,
    reply_record={"type": "PLANNER_RESPONSE"},
    starts_in_plugin=True,
    handler_fields={"timeout": int},
)


_TOOLS = {
    "run_command": "shell",
    "view_file": "read",
    "grep_search": "grep",
    "find_by_name": "glob",
    "list_dir": "glob",
    "write_to_file": "write",
    "replace_file_content": "edit",
    "multi_replace_file_content": "edit",
    "read_url_content": "fetch",
    "search_web": "web",
    "invoke_subagent": "spawn",
}
_MAX_RULES_BYTES = 24_000
"""It reads no more of one rules file, `AGENTS.md` included."""
_PIECE_BYTES = 20_000


class Antigravity(Harness):
    name = "antigravity"
    programs = ("agy",)
    project_folder = ".agents"
    home_folder = ".gemini/config"
    project_files = ProjectFiles(
        skills=(SKILLS,),
        agents=(".agents/agents",),
        rules=(".agents/rules",),
        instructions=("AGENTS.md", "GEMINI.md"),
        servers=(".agents/mcp_config.json",),
    )
    hooks = _HOOKS
    documented_only = True
    links_skills = True
    skill_features = ("model-only",)
    agent_fields = ("mainAgent", "subagent", "hidden")
    agent_models = "flash|pro"
    server_keys = ServerKeys(
        keys={
            "client_id": "oauth.clientId",
            "client_secret": "oauth.clientSecret",
            "without_tools": "disabledTools",
        },
        own=("authProviderType",),
    )

    def waiting(self, kinds: Collection[str]) -> Iterator[Waiting]:
        file = self.root / "AGENTS.md"
        if {"instructions", "rule"} & {*kinds} and file.is_file() and file.stat().st_size > _MAX_RULES_BYTES:
            yield Waiting(
                f"it reads only the first {_MAX_RULES_BYTES:,} bytes of AGENTS.md, where plugins come last",
                "move some of your own text to files in .agents/rules",
            )

    def hook_entries(self, plugin: str | None, events: dict[str, list[Any]]) -> list[Artifact]:
        name = f"inspan-{plugin}" if plugin else "inspan"
        return [Key(path=self.hook_file(), key=(name,), value=events)]

    def agent(self, agent: ReadyAgent) -> Given:
        # An agent that lists no tools gets none.
        limits = limits_of(agent.source)
        tools, losses = (limits.spell(_TOOLS), limits.losses) if limits else (list(_TOOLS), [])
        if limits and ("*", "*") not in limits.server_tools:
            losses.append("its tool limits do not cover the tools of MCP servers")
        given = self.markdown_agent(agent, {"tools": tools}, losses)
        given.notes.append("the default agent is reported not to dispatch to other agents")
        return given

    def server(self, name: str, server: Launch | RemoteServer) -> Given:
        given = super().server(name, server)
        if isinstance(server, Launch) and not self.target.user:
            given.notes.append("its desktop app is reported to start a server outside the project")
        return given

    def standing(self, plugin: str, text: str) -> Given:
        return self._rule_files(f"inspan-{plugin}", {"trigger": "always_on"}, text.encode())

    def servers_file(self) -> str:
        return f"{self.folder}/mcp_config.json"

    def remote(self, remote: RemoteServer) -> dict[str, Any]:
        if remote.sse:
            raise Unsupported("it has no SSE transport")
        return remote.entry("serverUrl", default_only, r"\$\{\w*")

    def rule(self, rule: ReadyRule) -> Given | None:
        if self.target.user:
            return None
        if rule.source.paths:
            fields = {"trigger": "glob", "globs": rule.globs}
        else:
            fields = {"trigger": "model_decision", "description": rule.source.description}
        return self._rule_files(rule.name, fields, rule.body)

    def instructions(self, plugin: str, text: str) -> Given:
        if len(text.encode()) <= _PIECE_BYTES:
            return super().instructions(plugin, text)
        if not self.target.user:
            return self.standing(plugin, text)
        given = super().instructions(plugin, text)
        given.losses.append(f"it reads only the first {_MAX_RULES_BYTES:,} bytes of the file")
        return given

    def _rule_files(self, name: str, fields: dict[str, str], body: bytes) -> Given:
        """As many files as it takes for none to be cut, parted between lines where there are any."""
        whole_characters = rb"(?s).{1,%d}\Z|.{1,%d}\n|.{1,%d}(?![\x80-\xbf])" % ((_PIECE_BYTES,) * 3)
        given = Given()
        for number, piece in enumerate(re.findall(whole_characters, body), 1):
            stem = name if number == 1 else f"{name}+{number}"
            file = File(document(fields, piece))
            given.artifacts.append(Generated(path=f"{self.folder}/rules/{stem}.md", file=file))
        return given

    def instructions_file(self) -> str:
        return ".gemini/GEMINI.md" if self.target.user else "AGENTS.md"
