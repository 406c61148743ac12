"""Plugins as a policy sees them."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from inspan.install.policy.patterns import SourceAddress, of_command, of_folder, of_url
from inspan.install.policy.rules import Candidate
from inspan.install.project.file import Project
from inspan.install.project.layers import Layers
from inspan.install.project.lock import ITS_OWN_FILES, Pin
from inspan.install.project.scope import Scope
from inspan.install.sources.markets import BUNDLED, BUNDLED_NAME, local_source
from inspan.packages.model import Package


def of_source(source: str, base: Path) -> SourceAddress:
    """Where `Opener` would look for it."""
    if local := local_source("." if source == ITS_OWN_FILES else source, base):
        return of_folder(local.path)
    from inspan.install.sources.git.remote import parse_remote

    remote = parse_remote(source)
    return of_url(remote.url) if remote else of_folder(base / source.partition("#")[0])


def candidate(scope: Scope, project: Project, name: str, pin: Pin | None = None) -> Candidate:
    """Without a `pin`, only what the project file says is known."""
    wanted = project.plugins[name]
    if name in project.declared:
        return Candidate(name, None, list(_of_servers(project, name)))
    listed = None if wanted.market == BUNDLED_NAME else project.marketplaces.get(wanted.market)
    sources = dict.fromkeys((pin.source, pin.remote) if pin else (listed,))
    base = scope.project_file.parent
    addresses = [of_source(source, base) for source in sources if source and source != BUNDLED]
    # A lock must not pass another source off as the bundled marketplace.
    market = None if wanted.market == BUNDLED_NAME and addresses else wanted.market
    return Candidate(name, market, addresses, is_whole=not (wanted.only or wanted.exclude))


def _of_servers(project: Project, name: str) -> Iterator[SourceAddress]:
    """A server that the project declares comes from its URL, or from the command that it runs."""
    from inspan.install.project.servers import server_tree
    from inspan.packages.read import read_package
    from inspan.packages.variables import PROJECT_DIR

    for server in read_package(name, server_tree(project, name)).servers:
        words = (word.replace(f"${{{PROJECT_DIR}}}", ".") for word in (server.command, *server.args))
        yield of_command(shlex.join(words)) if server.transport == "stdio" else of_url(server.url)
        if server.settings.headers_helper:
            yield of_command(server.settings.headers_helper)


def with_contents(plugin: Candidate, package: Package) -> Candidate:
    from inspan.packages.privileges import privileges

    parts = [(str(part.kind), part.name) for part in package.components]
    return replace(plugin, parts=parts, privileges=privileges(package))


def users_plugins(home: Path) -> list[Candidate]:
    """Those added with --global, which every project has."""
    layers = Layers(scope := Scope.of_user(home))
    project, pins = layers.project, layers.pins
    return [candidate(scope, project, name, pins[name]) for name in project.plugins if name in pins]
