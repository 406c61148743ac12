"""The one folder that every harness reads a skill from, with each harness's encoding of its policy."""

import re

from msgspec.structs import replace

from inspan.harnesses.base.harness import ReadySkill
from inspan.harnesses.base.markup import document, quoted
from inspan.harnesses.base.skill_policy import hidden_from_model, policy_fields
from inspan.harnesses.base.target import SKILLS
from inspan.packages.arguments import positions
from inspan.packages.model import Package, Skill
from inspan.packages.templates import injections
from inspan.packages.text import has
from inspan.packages.tree import File
from inspan.planning.layout import Layout
from inspan.planning.references import References, delivered_as

MAX_DESCRIPTION = 1024

# Other fields are left out: some harnesses drop a skill over one, and none of them has been approved.
_TEXTS = ("license", "compatibility", "version", "when_to_use", "model", "effort", "context", "shell")
_VALUES = ("arguments", "paths", "hooks", "disallowed-tools")
_CODE = r"(?s)```.*?```|`[^`\n]*`"
_FILE = r"@(?<!\S@)(\$[\dA]|[\w./-]*\.\w)"
_VARIABLE = r"\$\{CLAUDE_(SESSION_ID|EFFORT|PROJECT_DIR)\}"
_COMMAND = r"!(?<!\S!)`[^`\n]+`"


def ready(
    skill: Skill, package: Package, references: References, layout: Layout, extra: dict[str, object]
) -> ReadySkill:
    """`extra` is the frontmatter that the selected harnesses ask for."""
    name = references.delivered["skill", skill.name]
    path = f"{SKILLS}/{name}"
    description = short_description(str(references.follow_value(skill.description, skill.file)))
    linked = layout.is_linked(skill)
    page = f"{path}/SKILL.md"
    body = references.follow(skill.body.lstrip("\n").encode(), skill.file, page, linked=linked)

    files = {}
    for inside, file in package.files_of(skill).items():
        source = f"{skill.folder}{inside}"
        if source == skill.file:
            continue
        if inside.endswith(".md"):
            file = file.with_data(references.follow(file.data, source, f"{path}/{inside}", linked=linked))
        files[delivered_as(inside)] = file
    fields = {"name": name, "description": description, **fields_of(skill, references, page), **extra}
    folder, addition = layout.skill_folder(skill, path, files)
    body += addition.encode()
    files = {**folder.files, "SKILL.md": File(document(fields, body))}
    if not skill.model_invocable:
        files = hidden_from_model(files)
    template = references.follow(skill.template.encode(), skill.file) if skill.template else None
    return ReadySkill(skill, name, description, body, replace(folder, files=files), template)


def short_description(description: str) -> str:
    """Harnesses count the limit in UTF-16 units."""
    if len(units := description.encode("utf-16-le")) > 2 * MAX_DESCRIPTION:
        return units[: 2 * MAX_DESCRIPTION - 2].decode("utf-16-le", "ignore") + "…"
    return description


def features_of(skill: Skill) -> list[str]:
    body = skill.body
    used = {
        "model-only": not skill.user_invocable,
        "arguments": has(body, "$ARGUMENTS", by="$"),
        "commands": has(body, "!`", by="!") and re.search(_COMMAND, body),
        "positions": positions(skill),
        "command-blocks": has(body, "```!", by="!"),
        "files": skill.is_command and "@" in body and _names_a_file(body),
        "variables": has(body, "${CLAUDE_", by="$") and re.search(_VARIABLE, body),
        "template": skill.template and any(injections(skill.template)),
        "agent": skill.frontmatter.get("subtask")
        or (skill.file.endswith(".prompt.md") and skill.frontmatter.keys() & {"agent", "mode", "tools"}),
        "inputs": skill.is_command and has(body, "${input:", by="$"),
        "allowed-tools": skill.allowed_tools,
        "hooks": skill.frontmatter.get("hooks"),
        "context": skill.frontmatter.get("context") == "fork",
        "model": skill.frontmatter.get("model", "inherit") != "inherit",
        **{
            field: skill.frontmatter.get(field)
            for field in ("effort", "disallowed-tools", "paths", "when_to_use")
        },
    }
    return [feature for feature, present in used.items() if present]


def _names_a_file(body: str) -> bool:
    """With an `@`, outside code. The search of the whole text is quicker, and mostly settles it."""
    return bool(re.search(_FILE, body) and re.search(_FILE, re.sub(_CODE, "", body)))


def fields_of(skill: Skill, references: References, page: str | None = None) -> dict[str, object]:
    written = skill.frontmatter
    fields: dict[str, object] = {key: written[key] for key in _TEXTS if isinstance(written.get(key), str)}
    fields |= {key: references.follow_value(written[key], skill.file) for key in _VALUES if key in written}
    if hint := written.get("argument-hint"):  # YAML reads an unquoted `[file]` as a list.
        fields["argument-hint"] = f"[{', '.join(map(str, hint))}]" if isinstance(hint, list) else str(hint)
    if isinstance(agent := written.get("agent"), str) and written.get("context") == "fork":
        fields["agent"] = references.follow_value(references.sibling("agent", agent), skill.file)
    if isinstance(metadata := written.get("metadata"), dict):
        fields["metadata"] = {k: v if isinstance(v, str) else quoted(v) for k, v in metadata.items()}
    if tools := ", ".join(skill.allowed_tools):  # A command is allowed only as the page spells it.
        fields["allowed-tools"] = references.follow(tools.encode(), skill.file, page).decode()
    return fields | policy_fields(skill)
