"""Generates a marketplace, and reads what any marketplace should deliver."""

import json
import random
from pathlib import Path
from typing import Any

from inspan.packages.marketplace import folder_of, read_marketplace
from inspan.packages.model import Package
from inspan.packages.read import read_package
from inspan.packages.scan import read_tree

_SCHEMA = "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json"
_PROSE = "review the change and test each path before release so that a fault in one service stays small"


def generate(
    root: Path,
    plugins: int,
    *,
    prefix: str = "p",
    skills: int = 2,
    agents: int = 2,
    commands: int = 1,
    servers: int = 0,
    hook: str | None = None,
    lines: int = 80,
) -> Path:
    """Plugins `p0`, `p1`... in Claude's layout, which the peers read too. `hook` is one's command."""
    words, choose = _PROSE.split(), random.Random(0).choices

    def write(path: Path, content: str | dict[str, Any]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))

    def document(name: str) -> str:
        description, *body = (" ".join(choose(words, k=16)) + "." for _ in range(lines + 1))
        return f"---\nname: {name}\ndescription: {description}\n---\n\n" + "\n".join(body) + "\n"

    entries = []
    for name in (f"{prefix}{number}" for number in range(plugins)):
        folder = root / "plugins" / name
        manifest = {"name": name, "version": "1.0.0", "description": " ".join(choose(words, k=12))}
        entries.append(manifest | {"source": f"./plugins/{name}"})
        write(folder / ".claude-plugin/plugin.json", manifest)
        for place, count in {"skills/{}/SKILL": skills, "agents/{}": agents, "commands/{}": commands}.items():
            for part in (f"{name}-{place[0]}{number}" for number in range(count)):
                write(folder / f"{place.format(part)}.md", document(part))
        if servers:
            urls = {f"m{n}": {"type": "http", "url": f"http://127.0.0.1:9/{n}"} for n in range(servers)}
            write(folder / ".mcp.json", {"mcpServers": urls})
        if hook:  # Portable hooks need the portable manifest.
            write(folder / "plugin.json", {"$schema": _SCHEMA} | manifest)
            group = {"matcher": "shell", "effect": "deny", "hooks": [{"type": "command", "command": hook}]}
            write(folder / "hooks.json", {"hooks": {"PreToolUse": [group]}})
    listing = {"name": "generated", "owner": {"name": "bench"}, "plugins": entries}
    write(root / ".claude-plugin/marketplace.json", listing)
    return root


def local_plugins(root: Path) -> list[Package]:
    return [
        read_package(entry.name, read_tree(folder_of(root.resolve(), entry.source), entry.declared))
        for entry in read_marketplace(root).entries.values()
        if isinstance(entry.source, str) and not entry.problem
    ]
