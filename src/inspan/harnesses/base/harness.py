"""What harnesses have in common. Each one's module says where it differs."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar

from msgspec import Struct

from inspan.harnesses.base.agent_fields import carry_fields
from inspan.harnesses.base.artifacts import Artifact, Folder, Generated, Item, Key, Link, Region
from inspan.harnesses.base.hooks import HookSupport
from inspan.harnesses.base.markup import document
from inspan.harnesses.base.plugin_form import PluginForm, PluginParts
from inspan.harnesses.base.project_files import ListedPlugin, ProjectFiles
from inspan.harnesses.base.report import Unsupported, Waiting
from inspan.harnesses.base.server_keys import ServerKeys
from inspan.harnesses.base.servers import Launch, RemoteServer
from inspan.harnesses.base.settings import read_settings
from inspan.harnesses.base.target import Target
from inspan.packages.model import Extra, Package, Rule, Skill, Subagent
from inspan.packages.tree import File
from inspan.packages.variables import PROVIDED

NO_LIMITS = "its tool limits are lost"
_MAX_GLOBS = 256
FEATURES = {
    "model-only": "the person can call it too",
    "arguments": "$ARGUMENTS is not filled in: the model reads the person's message instead",
    "positions": "its numbered or named arguments, such as $1, are not filled in as written",
    "commands": "its !`commands` are not run",
    "command-blocks": "its ```! blocks are not run",
    "files": "the files that it names with @ are not attached",
    "variables": "Claude Code's variables, such as ${CLAUDE_SESSION_ID}, are not filled in",
    "template": "the model is asked to run its !{commands} and read its @{files}",
    "agent": "it runs with the session's agent and tools",
    "inputs": "its ${input:...} variables are not asked for",
    "allowed-tools": "its allowed-tools are not approved in advance",
    "hooks": "its own hooks do not run",
    "context": "it runs in the main conversation",
    "model": "it runs on the session's model",
    "effort": "it runs at the session's effort",
    "disallowed-tools": "its disallowed-tools stay available",
    "paths": "it is offered whatever the files, not only for its paths",
    "when_to_use": "the model does not see its when_to_use",
}
"""What a skill may rely on, and what is lost where a harness lacks it."""


class Given(Struct):
    """What one harness is given of one component. A loss makes the route `adapted`."""

    artifacts: list[Artifact] = []
    losses: list[str] = []
    notes: list[str] = []


class ReadySkill(Struct, frozen=True):
    """A skill under its delivered name, with its references followed."""

    source: Skill
    name: str
    description: str
    body: bytes
    folder: Folder
    template: bytes | None = None


class ReadyAgent(Struct, frozen=True):
    source: Subagent
    name: str
    body: bytes


class ReadyRule(Struct, frozen=True):
    source: Rule
    name: str
    """No other plugin's rule has it."""
    body: bytes

    @property
    def globs(self) -> str:
        """Its patterns parted by commas, which is why `{a,b}` is spelled out."""
        patterns: list[str] = []
        pending = list(self.source.paths)
        while pending:
            pattern = pending.pop(0)
            choice = re.search(r"\{([^{}]*,[^{}]*)\}", pattern)
            if choice and len(patterns) + len(pending) < _MAX_GLOBS:
                pending[:0] = [pattern.replace(choice[0], each, 1) for each in choice[1].split(",")]
            else:
                patterns.append(pattern)
        return ",".join(patterns)


class ReadyExtra(Struct, frozen=True):
    source: Extra
    config: dict[str, Any]
    """With its references followed, like `data`."""
    data: bytes
    path: str
    """Absolute: where its file is installed."""
    shared: dict[str, Any] = {}
    """`config` for a settings file, with no path of this machine. Its command may be the `launcher`."""
    launcher: Generated | None = None

    @property
    def component(self) -> str:
        return f"{self.source.kind}:{self.source.name}"

    def entry(self, path: str, *key: str, value: object) -> list[Artifact]:
        entry = Key(path=path, key=key, value=value, component=self.component)
        return [entry, self.launcher] if self.launcher else [entry]


class Switch(Struct, frozen=True):
    """A setting of the harness's that turns all hooks off."""

    key: str
    """With dots between its parts."""
    off: bool
    files: tuple[str, ...]
    """Strongest first. `~` is the harness's folder in the user's home."""


class Harness:
    """The facts of one harness, and what it is given of each kind of component.

    A method for a kind raises `Unsupported` when the harness cannot have that component, and does so here
    for whatever a harness's module leaves out.
    """

    name: ClassVar[str]
    programs: ClassVar[tuple[str, ...]] = ()
    project_folder: ClassVar[str]
    home_folder: ClassVar[str]
    """Relative to the user's home."""
    moved_by: ClassVar[tuple[str, str] | None] = None
    """The variable that moves `home_folder`, and that folder's place under the variable's value."""
    project_files: ClassVar[ProjectFiles] = ProjectFiles()
    documented_only: ClassVar[bool] = False
    """It is built from its documentation, which is said wherever its support is shown."""
    reserved: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """By kind: the names under which a component would replace one of the harness's own."""
    links_skills: ClassVar[bool] = False
    """It does not read the shared skills folder, and gets links in its own."""
    refuses_node_modules: ClassVar[bool] = False
    """Its file tools read nothing under a folder of that name, even through a link."""
    loses_skills_when_moved: ClassVar[bool] = False
    """Once `moved_by` is set, it does not read the shared skills folder in the user's home."""
    skill_features: ClassVar[tuple[str, ...]] = ()
    """Which of `FEATURES` it honours."""
    room_for_skills: ClassVar[int | None] = None
    """About how many skills it names to its model."""
    agent_fields: ClassVar[tuple[str, ...]] = ()
    """Its spellings of an agent's further fields."""
    agent_models: ClassVar[str | None] = None
    """A pattern for the names of models that it knows."""
    rule_loss: ClassVar[str] = "it is not loaded by itself: the model is told when to read its file"
    extra_kinds: ClassVar[tuple[str, ...]] = ()
    """Which of the parts that only some vendors have it takes."""
    servers_key: ClassVar[str] = "mcpServers"
    server_keys: ClassVar[ServerKeys] = ServerKeys()
    hooks: ClassVar[HookSupport | None] = None
    hook_switch: ClassVar[Switch | None] = None
    plugin_form: ClassVar[PluginForm | None] = None
    """What its own loader takes. With one, it has a share in every export."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.folder = target.folders[self.name]
        self.found: Any = target.surveys.get(self.name)
        """What `survey` returned."""

    @property
    def root(self) -> Path:
        return Path(self.target.root)

    @classmethod
    def user_folder(cls, home: Path | None = None) -> Path:
        if cls.moved_by and (moved := os.environ.get(cls.moved_by[0])):
            return Path(moved, cls.moved_by[1]).expanduser().resolve()
        return (home or Path.home()) / cls.home_folder

    @classmethod
    def needs_links(cls, *, user: bool) -> bool:
        """Whether skills must be linked into its own folder."""
        is_moved = user and cls.moved_by is not None and bool(os.environ.get(cls.moved_by[0]))
        return cls.links_skills or (is_moved and cls.loses_skills_when_moved)

    @classmethod
    def is_present(cls) -> bool:
        """Whether this machine has it."""
        return cls.user_folder().exists() or cls.is_on_path()

    @classmethod
    def is_on_path(cls) -> bool:
        from shutil import which

        return any(map(which, cls.programs))

    @classmethod
    def lock(cls, root: Path, shared_files: Collection[str]) -> AbstractContextManager[None]:
        """Held while these files of the user's home are read and written, where it has a lock on one."""
        return nullcontext()

    @classmethod
    def reads(cls, paths: Iterable[str]) -> bool:
        """Whether it reads one of these files of a project's by itself."""
        return any(map(cls.project_files.reads, paths))

    @classmethod
    def own_plugins(cls, root: Path) -> Iterable[ListedPlugin]:
        """The plugins that its own loader is told to load in a project."""
        return ()

    def survey(self) -> object:
        """Read from the disk whatever its plans depend on. Applying a plan must not change the answer."""
        return None

    def waiting(self, kinds: Collection[str]) -> Iterable[Waiting]:
        """What its own trust records hold back of these kinds in a project. We never write those."""
        return ()

    def waiting_hooks(self) -> Iterator[Waiting]:
        """What keeps its hooks from running, in either scope."""
        if not (switch := self.hook_switch):
            return
        for file in switch.files:
            users = file.startswith("~/")
            if self.target.user and not users:
                continue
            path = self.user_folder() / file.removeprefix("~/") if users else self.root / file
            value = read_settings(path, *switch.key.split("."))
            if value is switch.off:
                yield Waiting(f"no hook runs, because of {switch.key} in {path}", "remove that setting")
            if value is not None:
                return

    def skill(self, skill: ReadySkill) -> Given:
        """What it needs beside the shared folder, whose frontmatter carries the policy."""
        is_linked = self.links_skills or self.name in self.target.ways_to_skills
        return Given(self._linked(skill) if is_linked else [skill.folder])

    def skill_fields(self, skill: Skill) -> dict[str, object]:
        """Frontmatter that only this harness needs in the shared folder."""
        return {}

    def loss(self, feature: str, skill: Skill) -> str | None:
        return None if feature in self.skill_features else FEATURES[feature]

    def agent(self, agent: ReadyAgent) -> Given:
        raise Unsupported("it has no agents")

    def server(self, name: str, server: Launch | RemoteServer) -> Given:
        if isinstance(server, Launch):
            entry, references = self.launch(server), []
        else:
            entry, references = self.remote(server), server.references
        if any(each.name in PROVIDED for each in references):
            raise Unsupported("it cannot tell a remote server a folder of this machine")
        losses = self.server_keys.write(server.settings, entry)
        losses += [
            f"it always uses the default of {variable}"
            for variable in sorted({each.name for each in references if each.default})
            if f"${{{variable}:-" not in repr(entry)
        ]
        key = Key(path=self.servers_file(), key=(self.servers_key, name), value=entry)
        return Given([key, server.launcher] if server.launcher else [key], losses)

    def servers_file(self) -> str:
        raise Unsupported("it has no MCP servers")

    def launch(self, launch: Launch) -> dict[str, Any]:
        return {"command": launch.command, "args": launch.args}

    def remote(self, remote: RemoteServer) -> dict[str, Any]:
        raise Unsupported("it has no remote MCP servers")

    def instructions(self, plugin: str, text: str) -> Given:
        return Given([Region(path=self.instructions_file(), name=plugin, text=text)])

    def own_text(self, path: str) -> Given | None:
        """What it takes to have it read one of the project's rules or instructions in place, if it can."""
        return Given() if self.reads([path]) else None

    def standing(self, plugin: str, text: str) -> Given:
        """A text for every prompt in a project, by a way that no other harness reads."""
        return self.instructions(plugin, text)

    def rule(self, rule: ReadyRule) -> Given | None:
        """Its own form of a rule that does not always apply. None when it has none for this one."""
        return None

    def refusal(self, kind: str) -> str | None:
        """Why it cannot have a part of this kind, of those that only some vendors have."""
        return None if kind in self.extra_kinds else "the harness has no place for this kind of part"

    def extras(self, package: Package, parts: Sequence[ReadyExtra]) -> Given:
        """All of a plugin's parts for which it has no `refusal`."""
        raise NotImplementedError

    def plugin_skill(self, skill: ReadySkill) -> Given:
        """What it needs in an export beside the skill's folder."""
        return Given()

    def plugin_files(self, parts: PluginParts, extras: Sequence[ReadyExtra]) -> dict[str, File]:
        """Its manifest in an export, and the other files that only it reads."""
        raise NotImplementedError

    def instructions_file(self) -> str:
        return f"{self.folder}/AGENTS.md" if self.target.user else "AGENTS.md"

    def hook_file(self, plugin: str | None = None) -> str:
        """Where the dispatcher's entries go, or those of one plugin's hooks in a vendor's dialect."""
        if not (self.hooks and self.hooks.file):
            raise Unsupported("it has no hooks")
        user_file = self.hooks.user_file if self.target.user else None
        return f"{self.folder}/{user_file or self.hooks.file}"

    def hook_files(self, plugin: str | None = None) -> list[str]:
        """`hook_file`, and then any that has the same entries and is not committed."""
        local = self.hooks.local_file if self.hooks and not self.target.user else None
        return [self.hook_file(plugin), *([f"{self.folder}/{local}"] if local else [])]

    def hook_entries(self, plugin: str | None, events: dict[str, list[Any]]) -> list[Artifact]:
        """What puts finished entries, by event, into `hook_file`."""
        files = self.hook_files(plugin)
        # One person's plugins need no committed entry, where there is a file of their own.
        return [
            Item(path=path, key=("hooks", event), value=entry, local=path != files[0])
            for path in (files[-1:] if self.target.personal else files)
            for event, entries in events.items()
            for entry in entries
        ]

    def _linked(self, skill: ReadySkill) -> list[Artifact]:
        """The shared folder, and a way to it from this harness's own skills folder."""
        path, way = f"{self.folder}/skills/{skill.name}", self.target.ways_to_skills.get(self.name)
        if way == ".":
            return [skill.folder]
        if way and self.target.links:
            return [skill.folder, Link(path=path, target=f"{way}/{skill.name}")]
        return [skill.folder, Folder(path=path, files=skill.folder.files)]

    def body_as_command(self, skill: ReadySkill) -> bytes:
        """A skill's text for a prompt that is kept outside the skill's folder."""
        if skill.source.is_command and b"../" not in skill.body:
            return skill.body
        folder = self.target.absolute(skill.folder.path)
        return skill.body + f"\n\nRelative paths above start from {folder}.\n".encode()

    def markdown_agent(
        self, agent: ReadyAgent, fields: Mapping[str, object], losses: Sequence[str], extension: str = ".md"
    ) -> Given:
        further, lost = self.further_fields(agent.source)
        identity = {"name": agent.name, "description": agent.source.description}
        data = document({**identity, **further, **fields}, agent.body)
        file = Generated(path=f"{self.folder}/agents/{agent.name}{extension}", file=File(data))
        return Given([file], [*losses, *lost])

    def further_fields(self, agent: Subagent) -> tuple[dict[str, Any], list[str]]:
        """What it takes of an agent's model and further fields, and the losses."""
        fields, lost = carry_fields(agent, self.agent_fields)
        losses = [f"it does without its {', '.join(lost)}"] if lost else []
        if agent.frontmatter.get("readonly") is True and "readonly" not in self.agent_fields:
            losses.append("it is meant to be read-only, and its shell commands are not held to that")
        if agent.model and agent.model != "inherit":
            if model := self.model_for(agent.model):
                fields["model"] = model
            if model != agent.model:
                instead = model or "the session's model"
                losses.append(f"it runs on {instead}, not on {agent.model}")
        return fields, losses

    def model_for(self, written: str) -> str | None:
        return written if self.agent_models and re.fullmatch(self.agent_models, written) else None


def setting(path: str, *key: str, value: object) -> Key:
    """A preference that several plugins share. A value of the user's wins, and nothing is skipped for it."""
    return Key(path=path, key=key, value=value, component=f"setting:{'.'.join(key)}")


def words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def name_kinds(kinds: Collection[str], **labels: str) -> str:
    """The words for those kinds that are installed."""
    return ", ".join(label for kind, label in labels.items() if kind in kinds)
