"""Skills: listed up front, loaded by the model's `skill` tool or by the person's `/name arguments`."""

import asyncio
import posixpath
import re
from collections.abc import Iterable

from msgspec.structs import replace

from inspan.core import Hooks, Media, Message, Tool, ToolError, Turn, UserMessage, tool
from inspan.errors import nearest
from inspan.host.files import content_of
from inspan.host.mounts import Mount
from inspan.packages.arguments import fill
from inspan.packages.model import Skill

_MAX_DESCRIPTION = 1024
_MAX_LISTED_FILES = 100


class Skills(Hooks):
    def __init__(self, mounts: Iterable[Mount]) -> None:
        self.by_name = {
            mount.references.delivered["skill", skill.name]: (mount, skill)
            for mount in mounts
            for skill in mount.package.skills
        }
        self._offered = [name for name, (_, skill) in self.by_name.items() if skill.model_invocable]
        self._summaries = {
            name: mount.summary(skill.description[:_MAX_DESCRIPTION], skill.file)
            for name, (mount, skill) in self.by_name.items()
        }

    def commands(self) -> dict[str, str]:
        return {name: text for name, text in self._summaries.items() if self._is_command(name)}

    def listing(self) -> str:
        if not self._offered:
            return ""
        heading = "# Skills\nWhen a task fits one of these, first load it with the `skill` tool."
        return "\n".join([heading, *(f"- {name}: {self._summaries[name]}" for name in self._offered)])

    async def on_prompt(self, message: UserMessage, turn: Turn) -> UserMessage:
        # A subagent's prompt is the model's own text.
        if turn.depth or not (command := self._command(message.text)):
            return message
        page = self._page(command[1], message.text[command.end() :].strip())
        return replace(message, text=f"{message.text}\n\n{page}")

    def tool(self) -> Tool:
        async def skill(name: str, turn: Turn, file: str = "", arguments: str = "") -> str | Media:
            """Load a skill's instructions, or one of its files.

            Args:
                name: The skill's name, as listed.
                file: A path that the skill mentions, to read in place of its instructions.
                arguments: The input for a skill that takes one.
            """
            if name in self._offered and not file:
                return await asyncio.to_thread(self._page, name, arguments)
            if file and (name in self._offered or name in self._called(await turn.root.all_messages())):
                return await asyncio.to_thread(self._file, name, file)
            raise ToolError(
                f"There is no skill named {name!r}: {nearest(name, self._offered) or 'none is listed'}"
            )

        def is_of_use(turn: Turn) -> bool:
            history = turn.root.history  # A skill may have been called before the part that was read.
            return bool(self._offered or history.start.records or self._called(history.messages))

        return tool(skill, repeatable=True, when=is_of_use)

    def _called(self, messages: Iterable[Message]) -> set[str]:
        """The skills that the person has called in this conversation, whose files the model may then read."""
        prompts = (each.text for each in messages if type(each) is UserMessage)
        return {command[1] for command in map(self._command, prompts) if command}

    def _command(self, prompt: str) -> re.Match[str] | None:
        """The `/name` that a prompt starts with, if a person may call that skill."""
        found = re.match(r"\s*/(\S+)", prompt)
        return found if found and self._is_command(found[1]) else None

    def _is_command(self, name: str) -> bool:
        return name in self.by_name and self.by_name[name][1].user_invocable

    def _page(self, name: str, arguments: str) -> str:
        mount, skill = self.by_name[name]
        folder = f"{mount.root}/{posixpath.dirname(skill.file)}".rstrip("/")
        body = mount.follow(re.sub(r"\$\{?CLAUDE_SKILL_DIR\b\}?", lambda _: folder, skill.body), skill.file)
        lines = [f'<skill name="{name}">', fill(skill, body, arguments)]
        own = (f"{skill.folder}{path}" for path in mount.package.files_of(skill))
        files = [path for path in own if path != skill.file and not _is_hidden(path, mount, skill)]
        if files:
            mount.unpack()
            lines.append(f"\nIts files are in {folder}. Read one with the `skill` tool's `file`:")
            lines += [f"- {path.removeprefix(skill.folder or '')}" for path in files[:_MAX_LISTED_FILES]]
            if len(files) > _MAX_LISTED_FILES:
                lines.append(f"and {len(files) - _MAX_LISTED_FILES} more")
        return "\n".join([*lines, "</skill>"])

    def _file(self, name: str, written: str) -> str | Media:
        """From the package's bytes, never the disk. A skill may refer to any part of its own package."""
        mount, skill = self.by_name[name]
        inside = written.removeprefix(f"{mount.root}/")
        bases = (posixpath.dirname(skill.file), "") if inside == written else ("",)
        for base in bases:
            path = posixpath.normpath(posixpath.join(base, inside))
            if (file := mount.package.tree.files.get(path)) and not _is_hidden(path, mount, skill):
                content = content_of(written, file.data)
                if isinstance(content, str) and path.endswith(".md"):
                    return mount.follow(content, path)
                return content
        raise ToolError(f"The skill {name} has no file {written!r}.")


def _is_hidden(path: str, mount: Mount, reader: Skill) -> bool:
    """Whether a file belongs to another skill that the model may not load, or that this agent lacks."""
    others = [skill for skill in mount.package.skills if skill is not reader]
    is_readers = bool(reader.folder and path.startswith(reader.folder))
    if posixpath.basename(path) == "SKILL.md" and not is_readers:
        return path != reader.file and not any(path == each.file and each.model_invocable for each in others)
    return any(
        path == skill.file
        or (skill.folder and path.startswith(skill.folder) and not reader.file.startswith(skill.folder))
        for skill in others
        if not skill.model_invocable
    )
