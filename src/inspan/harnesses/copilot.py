"""GitHub Copilot CLI."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, json
from msgspec.structs import replace

from inspan.approvals import git_root
from inspan.dispatcher import answers
from inspan.harnesses.base.abilities import limits_of
from inspan.harnesses.base.artifacts import Artifact, Folder, Generated
from inspan.harnesses.base.harness import (
    Given,
    Harness,
    ReadyAgent,
    ReadyExtra,
    ReadyRule,
    Switch,
    name_kinds,
    words,
)
from inspan.harnesses.base.hooks import PATCH, HookSupport, like
from inspan.harnesses.base.markup import document
from inspan.harnesses.base.plugin_form import PluginForm, PluginParts, json_file
from inspan.harnesses.base.project_files import ListedPlugin, ProjectFiles
from inspan.harnesses.base.report import Waiting
from inspan.harnesses.base.server_keys import ServerKeys
from inspan.harnesses.base.servers import Launch, RemoteServer
from inspan.harnesses.base.settings import members, read_settings
from inspan.harnesses.base.target import SKILLS
from inspan.packages.model import Package
from inspan.packages.names import qualified
from inspan.packages.tree import File

_TOOLS = {
    "execute": "shell",
    "view": "read",
    "grep": "grep",
    "glob": "glob",
    "create": "write",
    "edit": "edit",
    "web_fetch": "fetch",
    "web_search": "web",
    "agent": "spawn",
    "todo": "todo",
    "skill": "skill",
}
_HOOKS = HookSupport(
    events={
        "preToolUse": "PreToolUse",
        "postToolUse": "PostToolUse",
        "postToolUseFailure": "PostToolUse",
        "agentStop": "Stop",
        "sessionStart": "SessionStart",
        "userPromptSubmitted": "UserPromptSubmit",
        "sessionEnd": "SessionEnd",
    },
    tools={
        "bash": like("Bash"),
        "powershell": like("PowerShell"),
        "view": like("Read", path="file_path"),
        "create": like("Write", path="file_path", file_text="content"),
        "edit": like("Edit", path="file_path", old_str="old_string", new_str="new_string"),
        "apply_patch": like("Edit", "Write", aliases=PATCH),
        "grep": like("Grep", traits=("matches-case",), paths="path"),
        "rg": like("Grep", traits=("matches-case",), paths="path"),
        "glob": like("Glob", traits=("matches-case",), paths="path"),
        "web_search": like("WebSearch"),
        "web_fetch": like("WebFetch"),
        "task": like("Agent", agent_type="subagent_type"),
        "write_agent": like("SendMessage"),
        "skill": like("Skill"),
    },
    answer=answers.for_copilot,
    lacks=("halt", "notice", "compact"),
    mcp_tool="{server}-{tool}",
    file="hooks/inspan.json",
    command_key="bash",
    powershell_key="powershell",
    timeout_key="timeoutSec",
    ungrouped_events="all",
    denies_by_exit_code=False,
    chains_rewrites=True,
    exit_code_label=" with exit code ",
    transcript_lags=True,
    reply_record={"type": "assistant.message"},
    borrowing_signs={"field": "timestamp", "variable": "COPILOT_CLI"},
    borrowing_losses={
        "SessionStart": "drops the context that it adds",
        "UserPromptSubmit": "drops the context that it adds",
        "PreToolUse": "ignores `decision: block`, and drops the reason that comes with exit code 2",
        "PostToolUse": "ignores exit code 2, and drops the context that it adds",
        "Stop": "ignores exit code 2",
    },
    claude_events=("PermissionRequest", "PreCompact", "SubagentStop", "Notification"),
    starts_in_plugin=True,
    flat_answers=True,
    handler_fields={"timeout": int | float, "timeoutSec": int | float, "prompt": str},
)
_LSP_FIELDS = ("command", "args", "env", "rootUri", "initializationOptions", "requestTimeoutMs")
_OWN_TOOL = r"(?![A-Z]\w*$|mcp_)[^()]+"
"""It has hundreds, in its editors too, so this only rules out the other vendors' spellings."""


class CopilotSurvey(Struct, frozen=True):
    own_servers_file: bool
    """The project keeps its servers in `.github/mcp.json`, and nothing calls for a `.mcp.json`."""


class Copilot(Harness):
    name = "copilot"
    programs = ("copilot",)
    project_folder = ".github"
    home_folder = ".copilot"
    project_files = ProjectFiles(
        skills=(SKILLS, ".claude/skills", ".github/skills"),
        commands=(".github/prompts",),
        agents=(".github/agents", ".claude/agents"),
        rules=(".github/instructions", ".claude/rules"),
        instructions=("AGENTS.md", "CLAUDE.md", "GEMINI.md", ".github/copilot-instructions.md"),
        servers=(".mcp.json", ".github/mcp.json", ".vscode/mcp.json"),
        hooks=(".github/hooks/*.json", ".claude/settings.json"),
        similar_hooks=True,
        for_editors=(".github/prompts", ".vscode/mcp.json"),
    )
    hooks = _HOOKS
    plugin_form = PluginForm(
        install="copilot plugin marketplace add {out} && copilot plugin install {plugin}@{market}",
        loads=(
            ".plugin/*.json",
            ".github/plugin/*.json",
            ".github/mcp.json",
            "lsp.json",
            ".github/lsp.json",
            "extensions/*/extension.*js",
        ),
        lacks=dict.fromkeys(("lsp", "extension"), "an export has no such part for it"),
    )
    moved_by = ("COPILOT_HOME", ".")
    loses_skills_when_moved = True
    reserved = {
        "skill": words("""
            agent customize-cloud-agent delegate fleet github-pr-media instructions lsp plan pr research
            review session share undo update user version
        """),
        "agent": words("code-review explore general-purpose research security-review task"),
        "mcp": ("github-mcp-server",),
    }
    room_for_skills = 140
    hook_switch = Switch(
        "disableAllHooks",
        True,
        (".github/copilot/settings.json", ".claude/settings.local.json", ".claude/settings.json"),
    )
    found: CopilotSurvey
    skill_features = ("model-only", "allowed-tools")
    agent_fields = (
        "handoffs",
        "agents",
        "argument-hint",
        "target",
        "user-invocable",
        "disable-model-invocation",
        "infer",
    )
    # Not Anthropic's own ids, which have hyphens inside the version.
    agent_models = r"(?i)(?!.*\d-\d)(claude|gpt|gemini|grok)[ -].*\d.*"
    extra_kinds = ("lsp", "extension")
    server_keys = ServerKeys(
        keys={
            "client_id": "oauthClientId",
            "scopes": "oauthScopes",
            "callback_port": "auth.redirectPort",
            "call_timeout": "timeout",
            "only_tools": "tools",
            "without_tools": "excludeTools",
        },
        own=("oauthPublicClient", "oauthGrantType", "deferTools"),
    )

    def survey(self) -> CopilotSurvey:
        if (self.root / ".mcp.json").exists() or not (self.root / ".github/mcp.json").is_file():
            return CopilotSurvey(own_servers_file=False)
        from inspan.harnesses.claude import Claude

        return CopilotSurvey(own_servers_file=Claude.name not in self.target.harnesses)

    def waiting(self, kinds: Collection[str]) -> Iterator[Waiting]:
        root, folder = self.root, self.user_folder()
        trusted = members(read_settings(folder / "config.json", "trustedFolders"))
        if (held := name_kinds(kinds, mcp="MCP servers", hook="hooks")) and not any(
            map(root.is_relative_to, trusted)
        ):
            yield Waiting(
                f"it leaves out {held} until you trust this folder; --trust-folder in a subdirectory fails",
                "start copilot at the project's root, and trust the folder for future sessions",
            )
        if "mcp" in kinds and (root / ".mcp.json").exists() and (root / ".github/mcp.json").exists():
            yield Waiting(
                "it does not read .github/mcp.json beside .mcp.json", "move those servers into .mcp.json"
            )

    def waiting_hooks(self) -> Iterator[Waiting]:
        yield from super().waiting_hooks()
        root = self.root
        top = git_root(root) or root
        if top != root and not self.target.user:
            what = "no hook of this project runs, because it reads hooks only at a repository's root"
            yield Waiting(what, f"add the plugins in {top}, or with --global")

    def hook_file(self, plugin: str | None = None) -> str:
        """A plugin's own entries get a file of their own, so that a flaw in it cannot switch a guard off."""
        return f"{self.folder}/hooks/inspan-{plugin}.json" if plugin else super().hook_file()

    def hook_entries(self, plugin: str | None, events: dict[str, list[Any]]) -> list[Artifact]:
        text = json.format(json.encode({"version": 1, "hooks": events}))
        return [Generated(path=self.hook_file(plugin), file=File(text + b"\n"), shared=True)]

    def agent(self, agent: ReadyAgent) -> Given:
        fields = {}
        losses: list[str] = []
        if limits := limits_of(agent.source):
            served = [f"{server}/{tool}" for server, tool in limits.server_tools if server != "*"]
            own, losses = limits.keeping(_OWN_TOOL)
            fields["tools"] = limits.spell(_TOOLS) + served + own
            if ("*", "*") in limits.server_tools:
                losses.append("it does not get the tools of MCP servers")
        return self.markdown_agent(agent, fields, losses, ".agent.md")

    def rule(self, rule: ReadyRule) -> Given | None:
        if not rule.source.paths:
            return None
        file = File(document({"applyTo": rule.globs}, rule.body))
        return Given([Generated(path=f"{self.folder}/instructions/{rule.name}.instructions.md", file=file)])

    def extras(self, package: Package, parts: Sequence[ReadyExtra]) -> Given:
        given = Given()
        for part in parts:
            name, config = qualified(package.name, part.source.name), part.shared
            if part.source.kind == "lsp":
                server = {key: config[key] for key in _LSP_FIELDS if key in config}
                file = f"{self.folder}/{'lsp-config' if self.target.user else 'lsp'}.json"
                value = server | {"fileExtensions": config["extensionToLanguage"]}
                given.artifacts += part.entry(file, "lspServers", name, value=value)
            else:
                given.notes = ["it loads a plugin's extensions only under --experimental"]
                folder = part.source.file.rpartition("/")[0]
                files = {
                    path[len(folder) + 1 :]: package.tree.files[path] for path in package.tree.under(folder)
                }
                given.artifacts.append(
                    Folder(path=f"{self.folder}/extensions/{name}", files=files, component=part.component)
                )
        return given

    def plugin_files(self, parts: PluginParts, extras: Sequence[ReadyExtra]) -> dict[str, File]:
        manifest = {
            "skills": parts.skill_folders,
            "agents": f"./{self.folder}/agents/" if parts.agents else None,
            "hooks": f"./{parts.hook_file}",
            "mcpServers": parts.servers or None,
        }
        return {
            ".github/plugin/plugin.json": json_file(parts.identity | manifest),
            parts.hook_file: json_file({"version": 1, "hooks": parts.hooks}),
        }

    def server(self, name: str, server: Launch | RemoteServer) -> Given:
        from inspan.harnesses.claude import Claude

        shared = not self.target.user and Claude.name in self.target.harnesses
        if not (shared and isinstance(server, RemoteServer) and server.settings.get("only_tools")):
            return super().server(name, server)
        settings = {key: value for key, value in server.settings.items() if key != "only_tools"}
        given = super().server(name, replace(server, settings=settings))
        given.losses.append(
            "it offers all its tools: Claude shares .mcp.json, and skips an entry that lists them"
        )
        return given

    def standing(self, plugin: str, text: str) -> Given:
        file = File(document({"applyTo": "**"}, text.encode()))
        return Given(
            [Generated(path=f"{self.folder}/instructions/inspan-{plugin}.instructions.md", file=file)]
        )

    @classmethod
    def own_plugins(cls, root: Path) -> Iterable[ListedPlugin]:
        from inspan.harnesses.base.enabled_plugins import enabled_plugins

        folders, names = (".claude", ".github/copilot"), ("settings.json", "settings.local.json")
        return enabled_plugins(root, [root / folder / name for folder in folders for name in names], {})

    def servers_file(self) -> str:
        if self.target.user:
            return f"{self.folder}/mcp-config.json"
        # Its own file goes unread as soon as Claude's exists.
        return ".github/mcp.json" if self.found.own_servers_file else ".mcp.json"

    def remote(self, remote: RemoteServer) -> dict[str, Any]:
        return remote.typed_entry()

    def instructions_file(self) -> str:
        return f"{self.folder}/copilot-instructions.md" if self.target.user else "AGENTS.md"
