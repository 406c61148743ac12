"""Turn the entries of a definition (plugins, classes, names, JSON objects) into checked instances."""

import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from msgspec.structs import asdict

from inspan.core.graph.options import build, with_hint
from inspan.core.graph.plugin import API_VERSION, Plugin
from inspan.errors import nearest

PluginEntry = Plugin | type[Plugin] | str | Mapping[str, Any]

ENTRY_POINT_GROUP = "inspan.plugins"

# The same form as an entry point. A table spares the built-in ones a scan of every installed distribution.
_BUILT_IN = {
    "budget-memory": "inspan.memory:BudgetMemory",
    "loop": "inspan.core:Loop",
    "mcp-server": "inspan.host:McpServer",
    "memory-sessions": "inspan.sessions:MemorySessions",
    "models": "inspan.models:Models",
    "packages": "inspan.host:Packages",
    "postgres-sessions": "inspan.sessions:PostgresSessions",
    "sqlite-sessions": "inspan.sessions:SqliteSessions",
    "workspace": "inspan.host:Workspace",
}


class Instance:
    """One entry. With invalid options it has no `plugin`, yet its class still takes part in the graph."""

    def __init__(self, id: str, cls: type[Plugin], plugin: Plugin | None) -> None:
        self.id = id
        self.cls = cls
        self.plugin = plugin


def instance_of(entry: PluginEntry, problems: list[str]) -> Instance | None:
    spec: Mapping[str, Any] = entry if isinstance(entry, Mapping) else {"plugin": entry}
    target, options = spec.get("plugin"), spec.get("options", {})
    found = _load(target, problems) if isinstance(target, str) else target
    cls: Any = type(found) if isinstance(found, Plugin) else found
    if not (isinstance(cls, type) and issubclass(cls, Plugin)):
        if found is not None or target is None:
            what = "nothing" if found is None else getattr(found, "__name__", type(found).__name__)
            if isinstance(getattr(found, "plugin", None), Plugin):
                what += " (give its `.plugin`)"
            problems.append(f'plugins: expected a Plugin, its name, or {{"plugin": ...}}; got {what}')
        return None

    given: dict[str, Any] = asdict(found) if isinstance(found, Plugin) else {}  # type: ignore[arg-type]
    if isinstance(options, Mapping):
        given.update(options)
    if "id" in spec:
        given["id"] = spec["id"]
    id = str(given.get("id") or (target if isinstance(target, str) else _kebab(cls.__name__)))

    if not isinstance(options, Mapping):
        problems.append(f"{id}: `options` must be an object")
    for key in spec:
        if key not in ("plugin", "id", "options"):
            problems.append(f"{id}: unknown key {key!r} (an entry has `plugin`, `id` and `options`)")
    if cls.api_version != API_VERSION:
        problems.append(
            f"{id}: it needs plugin API version {cls.api_version}, and this inspan has version {API_VERSION}"
        )
    try:
        return Instance(id, cls, build(cls, given, f"{id}: ", problems))
    except NameError as error:
        problems.append(f"{id}: the type of an option cannot be resolved: {error}")
        return Instance(id, cls, None)


def _load(name: str, problems: list[str]) -> object:
    path = _BUILT_IN.get(name)
    if path is None:
        from importlib.metadata import entry_points

        points = entry_points(group=ENTRY_POINT_GROUP)
        paths = sorted({f"{point.module}:{point.attr}" for point in points if point.name == name})
        if len(paths) != 1:
            unknown = with_hint(f"no plugin is named {name!r}", nearest(name, {*_BUILT_IN, *points.names}))
            problems.append(f"two packages register {name!r}: {', '.join(paths)}" if paths else unknown)
            return None
        path = paths[0]
    module, _, attributes = path.partition(":")
    try:
        found: object = import_module(module)
        for attribute in attributes.split("."):
            found = getattr(found, attribute)
    except Exception as error:  # Someone else's module can fail in any way.
        problems.append(f"{name}: {path} cannot be loaded: {error}")
        return None
    return found


def _kebab(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", name.strip("_")).lower()
