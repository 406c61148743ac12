"""`mcp add` and `mcp remove`."""

from collections.abc import Sequence

from msgspec.structs import replace

from inspan.errors import InspanError, nearest
from inspan.harnesses.registry import reserved_names
from inspan.install.checkout import Checkout, SyncOptions
from inspan.install.operations import opened, with_harnesses, with_owner
from inspan.install.project.layers import package_of, with_servers
from inspan.install.project.scope import Scope
from inspan.install.report import PluginReport, Report
from inspan.install.sync import Sync
from inspan.packages.names import slug
from inspan.planning.naming import read_record


def add_server(
    scope: Scope,
    name: str,
    entry: dict[str, object],
    options: SyncOptions,
    *,
    harnesses: Sequence[str] | None,
    local: bool,
) -> Report:
    """Declare a server, or declare it anew. Whoever types its command has approved it."""
    package = package_of(name)

    def approve(plugins: list[PluginReport]) -> bool:
        others = [plugin for plugin in plugins if plugin.name != package]
        return not others or options.approve(others)

    with opened(scope, replace(options, approve=approve)) as checkout:
        if holder := _holder(checkout, name):
            raise InspanError(f"{holder} has a server called {slug(name)}", hint="choose another name")
        project = with_harnesses(checkout.project, harnesses, local=local)
        project = with_servers(project, {name: entry})
        return Sync(checkout).run(with_owner(checkout, project, [package], local=local))


def remove_servers(scope: Scope, names: Sequence[str], options: SyncOptions) -> Report:
    with opened(scope, replace(options, purpose="remove")) as checkout:
        project = checkout.project
        for name in names:
            if name not in project.servers:
                hint = nearest(name, project.servers) or "`inspan mcp add` declares one"
                if holder := _holder(checkout, name):
                    hint = f"{holder} has one; `inspan add PLUGIN --exclude mcp:{name}` takes a plugin's out"
                raise InspanError(f"no server called {name!r} is declared", hint=hint)
        gone = {package_of(name) for name in names}
        plugins = {name: wanted for name, wanted in project.plugins.items() if name not in gone}
        return Sync(checkout).run(replace(project, plugins=plugins))


def _holder(checkout: Checkout, name: str) -> str | None:
    """Who else has this name for a server."""
    if slug(name) in reserved_names("mcp"):
        return "a harness"
    for plugin, pin in checkout.pins.items():
        servers = [
            delivered for (kind, _), delivered in read_record(pin.names or ()).items() if kind == "mcp"
        ]
        if plugin != package_of(name) and slug(name) in servers:
            return f"the plugin {plugin}"
    return None
