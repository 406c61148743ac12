"""What lives in the project's repository is read afresh by every command, so its pin cannot go stale."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from inspan.dispatcher.table import ONLY_HOOKS
from inspan.harnesses.base.artifacts import Entry, Key, Region
from inspan.harnesses.base.region_markers import marker_pattern
from inspan.harnesses.base.settings import read_settings
from inspan.harnesses.registry import HARNESSES, load
from inspan.install.disk import read_if_present
from inspan.install.plan_cache import DISPATCH, Planned
from inspan.install.project.file import Project
from inspan.install.project.layers import declared_pin
from inspan.install.project.lock import DECLARED, ITS_OWN_FILES, Pin
from inspan.install.sources.markets import local_source

if TYPE_CHECKING:
    from inspan.install.checkout import Checkout


class LiveSources:
    def __init__(self, checkout: "Checkout") -> None:
        self._checkout = checkout
        self._read: dict[tuple[str, str], Pin] = {}

    def holds(self, source: str) -> bool:
        """Whether a source is the project's own files or servers, or a marketplace in its repository."""
        if source in (ITS_OWN_FILES, DECLARED):
            return True
        local = local_source(source, self._checkout.scope.project_file.parent)
        return local is not None and not local.fetched and self._checkout.trust.is_own(local)

    def read(self, project: Project, sources: Mapping[str, str]) -> dict[str, Pin]:
        """Each plugin as it is on disk, with what else the lock has of it."""
        checkout = self._checkout
        servers = {name: self._server(project, name) for name in sources if sources[name] == DECLARED}
        sources = {name: source for name, source in sources.items() if name not in servers}
        unread = {name: source for name, source in sources.items() if (name, source) not in self._read}
        plugins = {name: source for name, source in unread.items() if source != ITS_OWN_FILES}
        found = checkout.sources.pin(plugins, refresh=False)
        for name in unread.keys() - plugins.keys():
            from inspan.install.adopted import own_tree

            imported = {name for name, wanted in checkout.project.plugins.items() if wanted.imported}
            tree = own_tree(checkout.scope, name, checkout.pins, imported)
            found[name] = Pin(source=ITS_OWN_FILES, digest=checkout.store.add(tree))
        for name, pin in found.items():
            if not pin.remote:
                locked = checkout.pins.get(name)
                known = locked if locked and locked.source == pin.source and not locked.ref else pin
                pin = replace(known, digest=pin.digest, live=True)
            self._read[name, pin.source] = pin
        return servers | {name: self._read[name, source] for name, source in sources.items()}

    def _server(self, project: Project, name: str) -> Pin:
        from inspan.install.project.servers import server_tree

        return replace(declared_pin(name), digest=self._checkout.store.add(server_tree(project, name)))

    def hook_sources(self, pins: Mapping[str, Pin], plans: Mapping[str, "Planned"]) -> list[str]:
        """The files through which a commit can bring or change a hook of these plugins."""
        if DISPATCH not in plans:
            return []
        project = self._checkout.project
        personal = project.personal if project.vendor else ()  # There the list is committed.
        team = [name for name, pin in pins.items() if name not in personal and pin.source != DECLARED]
        return sorted(
            {each for name in team for each in self._sources(name, pins[name], plans[name].has_hooks)}
        )

    def _sources(self, name: str, pin: Pin, has_hooks: bool) -> Iterator[str]:
        if pin.source == ITS_OWN_FILES:  # Their scripts run where they lie.
            patterns = {path for harness in HARNESSES for path in load(harness).project_files.hooks}
            yield from (pattern.removesuffix("/*.json") + ONLY_HOOKS for pattern in patterns)
            return
        from inspan.packages.manifest import COPILOT_FOLDER, MANIFESTS

        sources = self._checkout.sources
        folder, market = (
            Path(os.path.relpath(each, self._checkout.scope.root)) for each in sources.places[name]
        )
        yield from ((folder / file).as_posix() + ONLY_HOOKS for file in MANIFESTS)
        yield from [market.as_posix() + ONLY_HOOKS] if market.suffix == ".json" else ()
        programs = [file for file in sources.tree(name, pin).files if has_hooks and not file.endswith(".md")]
        files = {"hooks.json", "hooks/hooks.json", f"{COPILOT_FOLDER}/hooks/hooks.json", *programs}
        yield from ((folder / file).as_posix() for file in files.difference(MANIFESTS))

    def earlier_entries(self, pin: Pin, plan: "Planned") -> Iterator[Entry]:
        """The plan's entries as a clone has them, where they were committed before the source's last edit."""
        root = self._checkout.scope.root
        for entry in plan.entries:
            if isinstance(entry, Region):
                edges = (marker_pattern(entry.path, edge, re.escape(entry.name)) for edge in ("begin", "end"))
                text = (read_if_present(root / entry.path) or b"").decode("utf-8-sig", "replace")
                if found := re.search("(.*?)".join(edges), text, re.MULTILINE | re.DOTALL):
                    yield replace(entry, text=found[1])
            elif isinstance(entry, Key) and pin.source == ITS_OWN_FILES:
                # The lock lists every file in which a server is the user's own.
                sources = pin.sources.get(f"mcp:{entry.key[-1]}")
                is_copy = sources is not None and entry.path not in sources
                is_text = (entry.component or "").startswith("instructions:")
                if (is_copy or is_text) and (value := read_settings(root / entry.path, *entry.key)):
                    yield replace(entry, value=value)
