"""OpenCode 1 and 2, which read the same files."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import Struct

from inspan.dispatcher import answers
from inspan.harnesses.base.abilities import limits_of
from inspan.harnesses.base.artifacts import Generated, Item, Key
from inspan.harnesses.base.harness import FEATURES, Given, Harness, ReadyAgent, ReadyExtra, ReadySkill, words
from inspan.harnesses.base.hooks import MOMENTS, PATCH, HookSupport, like, same_names
from inspan.harnesses.base.project_files import ProjectFiles
from inspan.harnesses.base.report import Unsupported
from inspan.harnesses.base.server_keys import ServerKeys
from inspan.harnesses.base.servers import Launch, RemoteServer
from inspan.harnesses.base.settings import has_own_text, read_settings
from inspan.harnesses.base.target import SKILLS
from inspan.packages.model import Package, Skill
from inspan.packages.names import qualified
from inspan.packages.tree import File

_PERMISSIONS = {
    "bash": "shell",
    "read": "read",
    "grep": "grep",
    "glob": "glob",
    "list": "glob",
    "edit": "edit",
    "webfetch": "fetch",
    "websearch": "web",
    "task": "spawn",
    "todowrite": "todo",
    "skill": "skill",
}
_FILE: dict[str, Any] = {"filePath": "file_path", "path": "file_path"}  # in version 1, and in version 2
_HOOKS = HookSupport(
    events=same_names(*MOMENTS),
    tools={
        "bash": like("Bash"),
        "shell": like("Bash"),
        "read": like("Read", **_FILE),
        "write": like("Write", **_FILE),
        "edit": like(
            "Edit", **_FILE, oldString="old_string", newString="new_string", replaceAll="replace_all"
        ),
        "multiedit": like("MultiEdit", **_FILE),
        "apply_patch": like("Edit", "Write", aliases=PATCH),
        "patch": like("Edit", "Write", aliases=PATCH),
        "grep": like("Grep", include="glob"),
        "glob": like("Glob"),
        "websearch": like("WebSearch"),
        "webfetch": like("WebFetch"),
        "task": like("Agent"),
        "subagent": like("Agent", agent="subagent_type"),
        "skill": like("Skill", name="skill", id="skill"),
        "todowrite": like("TodoWrite"),
    },
    answer=answers.for_bridge,
    lacks=("halt", "notice", "early-context", "compact"),
    mcp_tool="{server}_{tool}",
    limits={
        "ask": "only OpenCode 2 asks, for shell and file tools; otherwise the call is denied",
        "allow": "only OpenCode 2 skips its prompt",
        "PostToolUse": "OpenCode 1 skips it after a tool's error",
        "Stop": "under `opencode run`, OpenCode 1 keeps going but prints no more",
    },
    file="plugins/inspan.js",
    bridge="opencode.js",
    nesting="apart",
    asks_trust=False,
)


class OpenCodeSurvey(Struct, frozen=True):
    jsonc: bool
    skill_rules: str
    """The key of `permission` under which a denial of a skill has the last word."""
    has_lsp_switch: bool
    """The user has turned language servers on or off as a whole, which a table of ours would undo."""
    falls_back: bool
    """The user has no `AGENTS.md` of their own, so OpenCode 1 has been reading their `CLAUDE.md`."""


class OpenCode(Harness):
    name = "opencode"
    programs = ("opencode", "opencode2")
    project_folder = ".opencode"
    home_folder = ".config/opencode"
    project_files = ProjectFiles(
        skills=(SKILLS, ".claude/skills", ".opencode/skills", ".opencode/skill"),
        commands=(".opencode/commands", ".opencode/command"),
        agents=(".opencode/agents", ".opencode/agent"),
        instructions=("AGENTS.md",),
        servers=("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"),
    )
    hooks = _HOOKS
    moved_by = ("XDG_CONFIG_HOME", "opencode")
    reserved = {
        "skill": words("customize-opencode init opencode report review"),
        "agent": words("build compaction explore general plan summary title"),
    }
    found: OpenCodeSurvey
    agent_fields = ("steps", "temperature", "top_p", "hidden")
    agent_models = r"[\w.-]+/\S+"
    extra_kinds = ("lsp",)
    servers_key = "mcp"
    server_keys = ServerKeys(
        keys={
            "oauth": "oauth",
            "client_id": "oauth.clientId",
            "client_secret": "oauth.clientSecret",
            "scopes": "oauth.scope",
            "callback_port": "oauth.callbackPort",
            "redirect_uri": "oauth.redirectUri",
            "call_timeout": "timeout",
        },
        reference="{env:%s}",
        joins_scopes=True,
    )

    def survey(self) -> OpenCodeSurvey:
        root, user = self.root, self.target.user
        folder = root / self.folder if user else root
        fallback = root / (".claude/CLAUDE.md" if user else "CLAUDE.md")
        files = _files(root, user, self.target.vendored)
        return OpenCodeSurvey(
            jsonc=(folder / "opencode.jsonc").is_file(),
            skill_rules=_skill_rules(files),
            has_lsp_switch=any(isinstance(read_settings(file, "lsp"), bool) for file in files),
            falls_back=fallback.is_file() and not has_own_text(folder / "AGENTS.md"),
        )

    def skill(self, skill: ReadySkill) -> Given:
        given = super().skill(skill)
        if not skill.source.model_invocable:
            key = ("permission", self.found.skill_rules, skill.name)
            given.artifacts.append(Key(path=self.servers_file(), key=key, value="deny", expands=True))
        return given

    def loss(self, feature: str, skill: Skill) -> str | None:
        return ("in OpenCode 2, " if feature in ("arguments", "commands") else "") + FEATURES[feature]

    def agent(self, agent: ReadyAgent) -> Given:
        fields: dict[str, object] = {"mode": "subagent"}
        losses = []
        if limits := limits_of(agent.source):
            # Only denials: an agent's `allow` would override what the user has set to `ask` or `deny`.
            kept = limits.spell(_PERMISSIONS)
            if "write" in limits.allowed:
                kept.append("edit")
            fields["permission"] = {name: "deny" for name in _PERMISSIONS if name not in kept} or None
            losses = limits.losses
            if len(limits.allowed & {"write", "edit"}) == 1:
                losses.append("writing and editing files are one permission, so it has both")
            if ("*", "*") not in limits.server_tools:
                losses.append("its tool limits do not cover the tools of MCP servers")
        return self.markdown_agent(agent, fields, losses)

    def own_text(self, path: str) -> Given | None:
        if path == "CLAUDE.md" and self.found.falls_back:  # OpenCode 2 does not fall back.
            return Given([self._also_reading(path)])
        return super().own_text(path)

    def standing(self, plugin: str, text: str) -> Given:
        path = f"{self.folder}/inspan-{plugin}.md"
        return Given([Generated(path=path, file=File(text.encode())), self._also_reading(path)])

    def _also_reading(self, path: str) -> Item:
        return Item(
            path=self.servers_file(), key=("instructions",), value=path, component="setting:instructions"
        )

    def refusal(self, kind: str) -> str | None:
        if kind == "lsp" and self.found.has_lsp_switch:
            return "your `lsp` setting is true or false, which leaves no room for a server; make it a table"
        return super().refusal(kind)

    def extras(self, package: Package, parts: Sequence[ReadyExtra]) -> Given:
        given = Given(losses=["OpenCode 2 starts no language server"])
        for part in parts:
            config = part.shared
            if re.search(r"\{(env|file):", repr(config)):
                raise Unsupported("it would expand the {env:...} or {file:...} in the server's text")
            fields = {
                "command": [config["command"], *config.get("args", ())],
                "extensions": list(config["extensionToLanguage"]),
                "env": config.get("env"),
                "initialization": config.get("initializationOptions"),
            }
            name = qualified(package.name, part.source.name)
            value = {field: value for field, value in fields.items() if value}
            given.artifacts += part.entry(self.servers_file(), "lsp", name, value=value)
        return given

    def servers_file(self) -> str:
        name = "opencode.jsonc" if self.found.jsonc else "opencode.json"
        return f"{self.folder}/{name}" if self.target.user else name

    def launch(self, launch: Launch) -> dict[str, Any]:
        return {"type": "local", "command": [launch.command, *launch.args]}

    def remote(self, remote: RemoteServer) -> dict[str, Any]:
        entry = remote.entry("url", lambda v: v.default or f"{{env:{v.name}}}", r"\{(env|file):[^}]*")
        return {"type": "remote", **entry}

    def instructions(self, plugin: str, text: str) -> Given:
        given = super().instructions(plugin, text)
        # An AGENTS.md of ours would take the place of the user's CLAUDE.md.
        if self.found.falls_back:
            file = "~/.claude/CLAUDE.md" if self.target.user else "CLAUDE.md"
            given.artifacts.append(self._also_reading(file))
        return given


def _files(root: Path, user: bool, only_committed: bool) -> list[Path]:
    """Its settings, in the order that it merges them."""
    users = OpenCode.user_folder(root if user else Path.home())
    folders = [users] if user else [users, root, root / ".opencode"]
    names = ("opencode.json", "opencode.jsonc")
    files = [users / "config.json", *(folder / name for folder in folders for name in names)]
    return [file for file in files if not (only_committed and file.parent == users)]


def _skill_rules(files: list[Path]) -> str:
    """OpenCode merges its files key by key, a key keeps its first place, and the last matching rule wins.

    So `skill` will not do if a wildcard follows it, or if it is a word, which a table would replace. Keys are
    patterns, so `skill*` means the same, and being new it comes last.
    """
    rules: dict[str, list[object]] = {}
    for file in files:
        permission = read_settings(file, "permission")
        table = {"*": permission} if isinstance(permission, str) else permission
        for pattern, rule in table.items() if isinstance(table, dict) else ():
            if fnmatchcase("skill", pattern):
                rules.setdefault(pattern, []).append(rule)
    last = next(reversed(rules), "*")
    if last.rstrip("*") == "skill" and all(map(_keeps_denials, rules[last])):
        return last
    key = "skill"
    while key in rules:
        key += "*"
    return key


def _keeps_denials(rule: object) -> bool:
    """Whether it is a table in which no later pattern undoes a denial."""
    if not isinstance(rule, dict):
        return False
    denied = []
    for pattern, action in rule.items():
        if action == "deny":
            denied.append(pattern)
        elif any(fnmatchcase(name, pattern) for name in denied):
            return False
    return True
