"""An exported plugin's Markdown. The plugin stays whole, so few of its references have to change."""

import posixpath
import re

from inspan.harnesses.base.artifacts import Folder
from inspan.harnesses.base.harness import ReadySkill
from inspan.harnesses.base.markup import document
from inspan.harnesses.base.plugin_form import COMMON_ROOT, PERSONS_SKILLS_FOLDER, SKILLS_FOLDER
from inspan.harnesses.base.skill_policy import hidden_from_model
from inspan.packages.model import Package, Skill
from inspan.packages.names import shortened
from inspan.packages.tree import File
from inspan.planning.references import References
from inspan.planning.skills import fields_of, short_description

_ROOT = rb"\$\{(?:CLAUDE_)?PLUGIN_ROOT\}|\$(?:CLAUDE_)?PLUGIN_ROOT\b"
_DATA = rb"\$\{(?:CLAUDE_)?PLUGIN_DATA\}|\$(?:CLAUDE_)?PLUGIN_DATA\b"
_PARENT = rb"\.\./(?<![\w./}-]...)[\w./@+-]*[\w/]"
_FOLDERS = {
    COMMON_ROOT: "the folder two above the one that holds this file",
    "${CLAUDE_SKILL_DIR}": "the folder that holds this file",
}
"""Only one vendor fills these in, so a skill that uses one says what it is."""


class ExportedTexts(References):
    def follow(
        self,
        text: bytes,
        source: str,
        place: str | None = None,
        *,
        shared: bool = False,
        linked: bool = False,
    ) -> bytes:
        data = self._target.plugin_data(self._package.name).replace("~", "$HOME", 1)
        text = re.sub(_DATA, data.encode(), re.sub(_ROOT, COMMON_ROOT.encode(), text))
        return re.sub(_PARENT, lambda found: self._moved(found[0], source, place), text) if place else text

    def _moved(self, written: bytes, source: str, place: str) -> bytes:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(source), written.decode()))
        if path not in self._package.tree.places:
            return written
        for skill in self._package.skills:
            if path == skill.file:
                path = f"{self.folder_of(skill)}/SKILL.md"
        moved = posixpath.relpath(f"/{path}", posixpath.dirname(f"/{place}"))
        return moved.encode() + (b"/" if written.endswith(b"/") else b"")

    def folder_of(self, skill: Skill) -> str:
        return f"{SKILLS_FOLDER if skill.model_invocable else PERSONS_SKILLS_FOLDER}/{shortened(skill.name)}"

    def skill(self, skill: Skill) -> ReadySkill:
        folder, name = self.folder_of(skill), shortened(skill.name)
        body = self.follow(skill.body.lstrip("\n").encode(), skill.file, f"{folder}/SKILL.md")
        for variable, meaning in _FOLDERS.items():
            if variable.encode() in body:
                body = body.rstrip() + f"\n\n{variable} is {meaning}.\n".encode()
        description = short_description(skill.description)
        page = document({"name": name, "description": description, **fields_of(skill, self)}, body)
        files = self._package.files_of(skill) | {"SKILL.md": File(page)}
        files = files if skill.model_invocable else hidden_from_model(files)
        template = skill.template.encode() if skill.template else None
        return ReadySkill(skill, name, description, body, Folder(path=folder, files=files), template)


def standing_text(package: Package) -> str:
    """Its instructions and its rules, which no vendor's plugin can scope."""
    texts = [package.instructions.text] if package.instructions else []
    for rule in package.rules:
        occasion = {
            "always": "",
            "to paths": f"For files that match {', '.join(rule.paths)}:\n\n",
            "on request": f"Where it applies ({rule.description}):\n\n",
        }
        texts.append(occasion[rule.applies] + rule.body.strip())
    return "\n\n".join(text.strip() for text in texts)
