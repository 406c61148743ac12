"""Small plugins, written as {path: text or JSON}."""

from inspan.packages.manifest import MCP_SCHEMA, PLUGIN_SCHEMA
from inspan.packages.read import read_package
from inspan.packages.tree import File, Tree
from tests.world import encode

STANDARD = {"plugin.json": {"$schema": PLUGIN_SCHEMA, "name": "flow"}}
CLAUDE = {".claude-plugin/plugin.json": {"name": "flow"}}


def read(files, declared=None):
    tree = Tree({path: File(encode(files[path])) for path in sorted(files)}, declared=declared or {})
    return read_package("flow", tree)


def page(name, extra="", body="Do it.\n"):
    return f"---\nname: {name}\ndescription: About {name}.\n{extra}---\n{body}"


def skill(name, extra="", body="Do it.\n"):
    return {f"skills/{name}/SKILL.md": page(name, extra, body)}


def mcp(**servers):
    return {"mcp.json": {"$schema": MCP_SCHEMA, "mcpServers": servers}}


def hooks(event="PreToolUse", file="hooks.json", **group):
    return {file: {"hooks": {event: [{"hooks": [{"type": "command", "command": "check"}], **group}]}}}


def names(parts):
    return [part.name for part in parts]


def skipped(package):
    return {note.name: note.reason for note in package.notes if note.skipped}
