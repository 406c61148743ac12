"""inspan.toml: what a project asks for. People edit it too, so we change only the lines that we must."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from inspan.errors import InspanError
from inspan.harnesses.registry import check_harnesses
from inspan.install.disk import load_toml
from inspan.install.edits.shared_receipt import KeyPath
from inspan.install.project.lock import DECLARED, ITS_OWN_FILES, Pin
from inspan.install.project.scope import LOCK_FILE, PROJECT_FILE, Scope
from inspan.packages.model import Grants, OptionValue
from inspan.packages.names import is_safe_name
from inspan.planning.naming import NameClaim

VERSION = 2
_NEW_FILE = f"# This project's agent plugins. After editing, run `inspan install`.\nversion = {VERSION}\n"
_NEW_LOCAL_FILE = "# Your own harnesses and plugins in this project. After editing, run `inspan install`.\n"
_SETTINGS = ("harnesses", "vendor", "windows")
_TABLES = ("plugins", "marketplaces")

WHOLE_FILE: KeyPath = ()


class Wanted(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    market: str
    ref: str | None = None
    """The tag, branch or commit at which it stays, in the repository that holds its files."""
    only: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    prefix: bool = False
    """Its skills, agents and servers are called `<plugin>-<name>`."""
    options: dict[str, OptionValue] = {}
    sandbox: bool | Grants = False
    """Its hooks and servers are confined, even if its author does not ask for that."""
    imported: str | None = None
    """The other program's file in which `import` found it."""

    @property
    def is_imported(self) -> bool:
        return self.market == ITS_OWN_FILES or self.imported is not None


class Project(Struct, frozen=True):
    harnesses: tuple[str, ...] | None = None
    marketplaces: dict[str, str] = {}
    plugins: dict[str, Wanted] = {}
    version: int = VERSION
    inherited: frozenset[str] = frozenset()
    """The plugins of version 1. They have `prefix`, whether or not the file says so yet."""
    implied: frozenset[str] = frozenset()
    """Those of `plugins` that the file does not list: they are there because others need them."""
    servers: dict[str, dict[str, object]] = {}
    """The [mcp] table."""
    personal: frozenset[str] = frozenset()
    """Those of `plugins` that only inspan.local.toml lists."""
    personal_harnesses: tuple[str, ...] | None = None
    vendor: bool = False
    """All that is delivered is committed."""
    windows: bool = False
    """The entries of servers have the form that Windows needs, on every system."""

    @property
    def listed(self) -> dict[str, Wanted]:
        return {name: wanted for name, wanted in self.plugins.items() if name not in self.implied}

    @property
    def declared(self) -> set[str]:
        """Those of `plugins` that stand for one of `servers`. No lock has them."""
        return {name for name, wanted in self.plugins.items() if wanted.market == DECLARED}

    @property
    def adopted(self) -> str | None:
        """The name under which the project's own agent files are a plugin."""
        return next((name for name, wanted in self.plugins.items() if wanted.market == ITS_OWN_FILES), None)

    def confining_dependencies(self, pins: Mapping[str, Pin]) -> "Project":
        """What a plugin with `sandbox` brings in unasked is confined too, without that plugin's grants."""
        confined = {name: wanted for name, wanted in self.plugins.items() if wanted.sandbox}
        brought = _locked_dependencies(confined, pins).keys() & self.implied
        return replace(
            self, plugins=self.plugins | {name: replace(self.plugins[name], sandbox=True) for name in brought}
        )

    def claim(self, plugin: str, pin: Pin | None) -> NameClaim:
        """`pin` is the lock's. Its names hold until the plugin asks for the other form."""
        prefix = self.plugins[plugin].prefix
        record = pin.names if pin and pin.prefix == prefix else None
        inherited = prefix and record is None and plugin in self.inherited
        return NameClaim(prefix, record, inherited, adopted=self.plugins[plugin].market == ITS_OWN_FILES)


class _Written(Struct, forbid_unknown_fields=True):
    version: int = VERSION
    harnesses: tuple[str, ...] | None = None
    marketplaces: dict[str, str] = {}
    plugins: dict[str, Any] = {}
    policy: Any = None
    """`install.policy` reads it."""
    mcp: dict[str, dict[str, Any]] = {}
    vendor: bool = False
    windows: bool = False


def parse_project(data: bytes | None, pins: Mapping[str, Pin], file: str = PROJECT_FILE) -> Project:
    """The lock's `pins` show which plugins are of version 1 where the file does not."""
    if not data:
        return Project()
    value = load_toml(file, data, version=VERSION, fix="fix that line")
    try:
        written = msgspec.convert(value, _Written)
    except msgspec.ValidationError as error:
        raise InspanError(
            f"{file}: {error}",
            hint="it holds a list called harnesses, and the tables [marketplaces], [plugins] and [mcp]",
        ) from None
    check_harnesses(written.harnesses or (), f" in {file}")
    for name, source in written.marketplaces.items():
        # It would be copied to the lock, and shown in messages.
        if re.match(r"(?i)\s*(\S*https?://[^/]*|\S*://[^/]*:.*)@", source):
            raise InspanError(
                f"{file}: the URL of the marketplace {name} holds a login, and this file is shared",
                hint="take it out of the URL, and let a Git credential helper supply it",
            )
    plugins = {name: _parse_plugin(file, name, value) for name, value in written.plugins.items()}
    unnamed = {name for name, pin in pins.items() if pin.names is None}
    inherited = frozenset(name for name in plugins if written.version < VERSION or name in unnamed)
    for name in inherited:
        if isinstance(as_written := written.plugins[name], str) or "prefix" not in as_written:
            plugins[name] = replace(plugins[name], prefix=True)
    implied = _locked_dependencies(plugins, pins)
    return Project(
        written.harnesses,
        written.marketplaces,
        plugins | implied,
        written.version,
        inherited,
        frozenset(implied),
        servers=written.mcp,
        vendor=written.vendor,
        windows=written.windows,
    )


def _locked_dependencies(listed: dict[str, Wanted], pins: Mapping[str, Pin]) -> dict[str, Wanted]:
    found: dict[str, Wanted] = {}
    users = list(listed)
    for user in users:
        for spec in pins[user].needs if user in pins else ():
            name, market = spec.split("@")
            if not is_safe_name(name):
                raise InspanError(
                    f"{LOCK_FILE}: {name!r} cannot be a plugin's name", hint="restore it from Git"
                )
            if name not in listed and name not in found:
                found[name] = Wanted(market)
                users.append(name)
    return found


def source_as_written(scope: Scope, source: str) -> str:
    """A source as the project file gives it: a folder is relative, and cannot pass for owner/repo."""
    if scope.user or not os.path.isabs(source) or Path(source).drive != scope.root.drive:
        return source
    relative = Path(os.path.relpath(source, scope.root)).as_posix()
    return relative if relative.split("/")[0] in (".", "..") else f"./{relative}"


def _parse_plugin(file: str, name: str, value: object) -> Wanted:
    if not is_safe_name(name):
        raise InspanError(f"{file}: {name!r} cannot be a plugin's name", hint="delete that line")
    try:
        return Wanted(value) if isinstance(value, str) else msgspec.convert(value, Wanted)
    except msgspec.ValidationError as error:
        raise InspanError(
            f"{file}, plugin {name}: {error}",
            hint='write NAME = "MARKET", or NAME = { market = "MARKET", only = [...], exclude = [...] }',
        ) from None


def migrate_project(data: bytes | None, project: Project) -> bytes | None:
    """The file in today's version, which says outright what `project` was read to mean."""
    if data is None or (project.version == VERSION and not project.inherited):
        return data
    from inspan.install.edits.toml import TomlDocument

    document = TomlDocument(PROJECT_FILE, data.decode())
    document.set(("version",), VERSION)
    for name in sorted(project.inherited):
        if isinstance(written := document.value["plugins"][name], str):
            document.set(("plugins", name), {"market": written, "prefix": True}, inline=True)
        elif "prefix" not in written:
            document.set(("plugins", name, "prefix"), True)
    return document.text().encode()


def every_key(project: Project) -> frozenset[KeyPath]:
    """For `edit_project`, in a file where nothing is to stay without a use."""
    tables = [(table,) for table in (*_TABLES, "mcp")]
    return frozenset([WHOLE_FILE, *tables, *(("marketplaces", name) for name in project.marketplaces)])


def edit_project(
    data: bytes | None, before: Project, after: Project, added: frozenset[KeyPath], file: str = PROJECT_FILE
) -> tuple[bytes | None, frozenset[KeyPath]]:
    """The file for `after`, and the keys that we have added to it unasked.

    Those keys go again with the last plugin that needs them, so that add then remove leaves no trace.
    """
    if before == after:
        return data, added
    from inspan.install.edits.toml import TomlDocument

    ours = set(added) if data is not None else {WHOLE_FILE}
    new_file = _NEW_FILE if file == PROJECT_FILE else _NEW_LOCAL_FILE
    if file == PROJECT_FILE and (data or b"").startswith(new_file.partition("\n")[0].encode()):
        # Another checkout may have made the file or added to it, and `git clean` takes the receipts.
        markets = {("marketplaces", wanted.market) for wanted in before.plugins.values()}
        ours |= {*every_key(Project()), *markets, *((key,) for key in _SETTINGS)}
    document = TomlDocument(file, new_file if data is None else data.decode())
    ours |= {(table,) for table in _TABLES if table not in document.value}

    if after.harnesses is not None and after.harnesses != before.harnesses:
        document.set(("harnesses",), list(after.harnesses))
        if before.harnesses is None:
            ours.add(("harnesses",))
    if after.vendor and not before.vendor:
        document.set(("vendor",), True)
        ours.add(("vendor",))
    elif before.vendor and not after.vendor:
        document.remove(("vendor",))
        ours.discard(("vendor",))
    if after.windows and not before.windows:
        document.set(("windows",), True)
        ours.add(("windows",))
    for name, source in after.marketplaces.items():
        if name not in before.marketplaces:
            document.set(("marketplaces", name), source)
            ours.add(("marketplaces", name))
    listed = before.listed
    for name, wanted in after.listed.items():
        if wanted != listed.get(name):
            value = wanted.market if wanted == Wanted(wanted.market) else msgspec.to_builtins(wanted)
            document.set(("plugins", name), value, inline=True)
    if after.servers and "mcp" not in document.value:
        ours.add(("mcp",))
    for name, entry in after.servers.items():
        if entry != before.servers.get(name):
            document.set(("mcp", name), entry, inline=True)

    removed, undeclared = listed.keys() - after.listed.keys(), before.servers.keys() - after.servers.keys()
    if removed or undeclared or before.plugins.keys() - after.plugins.keys():
        used = {wanted.market for wanted in after.plugins.values()}
        unused = {name for name in after.marketplaces.keys() - used if ("marketplaces", name) in ours}
        gone: list[KeyPath] = [("plugins", name) for name in sorted(removed)]
        gone += [("marketplaces", name) for name in sorted(unused)]
        gone += [("mcp", name) for name in sorted(undeclared)]
        present = document.value.keys()
        spare = {
            "plugins": not after.plugins,
            "marketplaces": after.marketplaces.keys() == unused,
            "mcp": not after.servers,
            **dict.fromkeys(_SETTINGS, not (after.plugins or after.servers)),
        }
        gone += [(key,) for key, unneeded in spare.items() if unneeded and (key,) in ours and key in present]
        for key in gone:
            document.remove(key)
        ours.difference_update(gone)

    text = document.text()
    if WHOLE_FILE in ours and text.split() == new_file.split():
        return None, frozenset()
    return text.encode(), frozenset(ours)
