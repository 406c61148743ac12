"""The file that tells the dispatcher which hooks one scope has for one harness."""

from __future__ import annotations

import os
from zlib import crc32

from .codec import loads
from .names import NameMap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .calls import HookCall
    from .decide import HookGroup
    from .process import PluginPlace

TABLE_VERSION = 1
"""Scopes read each other's tables and are installed apart, so within a version fields are only added."""
STAMP_FILE = "installed"
"""In a project's state folder: `stamp_of` the project file and the lock that were last installed. Where
hooks come from the repository itself, the stamp of their sources follows, and then those, a line each."""
ONLY_HOOKS = "#hooks"
"""After a source's path: only the hooks in this JSON file count, or in those of this folder."""
NOT_INSTALLED = 75
"""The exit code that tells an entry that no hook has been run."""


class StaleTable(ValueError):
    """The branch asks for other plugins than those installed, and so perhaps for other guards."""


def stamp_of(*texts: bytes) -> bytes:
    """Blind to spacing, line ends, a BOM and lines of comment."""
    lines = [line for text in texts for line in text.removeprefix(b"\xef\xbb\xbf").splitlines()]
    meant = b"".join(line for line in lines if not line.lstrip().startswith(b"#"))
    return b"%08x\n" % crc32(meant.translate(None, b" \t"))


def stamp_of_sources(root: str, sources: list[str], read: Callable[[str], bytes]) -> bytes:
    """`read` takes a path in the project."""
    texts = []
    for source in sources:
        path = source.removesuffix(ONLY_HOOKS)
        files = [path]
        if os.path.isdir(folder := f"{root}/{path}"):
            names = [name for name in os.listdir(folder) if name.endswith(".json")]
            files = [f"{path}/{name}" for name in sorted(names) if not name.startswith("inspan")]
        texts += [read(file) if path == source else _hooks_in(read(file)) for file in files]
    return stamp_of(*texts)


def _hooks_in(data: bytes) -> bytes:
    """Those of a settings file, a manifest or a marketplace's entries."""
    try:
        value = loads(data) if data else {}
        holders = [value, *value.get("plugins", ())]
        return "".join(ascii(each["hooks"]) for each in holders if "hooks" in each).encode()
    except (ValueError, AttributeError, TypeError):
        return data


def _read(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    with open(path, "rb", buffering=0) as file:
        return file.read()


def _is_stale(state: str, home: str) -> bool:
    """A branch with no project file asks for nothing, so the hooks that are installed go on."""
    root = os.path.dirname(state)
    if not (project_file := _read(f"{root}/inspan.toml")):
        return False
    stamp, _, rest = _read(f"{state}/{STAMP_FILE}").partition(b"\n")
    if stamp_of(project_file, _read(f"{root}/inspan.lock")).strip() != stamp:
        return True
    return bool(rest) and _have_sources_changed(root, rest, home)


def _have_sources_changed(root: str, recorded: bytes, home: str) -> bool:
    """They may be many, so they are read once after each change of Git's index, as by a pull or a switch."""
    from .git_root import index_version
    from .marks import RunMark

    stamp, _, sources = recorded.partition(b"\n")
    checked = RunMark(home, root, stamp, version := index_version(root))
    if version and checked.exists():
        return False
    now = stamp_of_sources(root, os.fsdecode(sources).splitlines(), lambda path: _read(f"{root}/{path}"))
    if now.strip() != stamp:
        return True
    checked.make()
    return False


def table_path(state: str, harness: str) -> str:
    return f"{state}/hooks/{harness}.json"


class HookTable:
    """`state` is the scope's folder: a project's `.inspan`, or `global` in inspan's home."""

    def __init__(self, state: str, harness: str) -> None:
        with open(table_path(state, harness), "rb") as file:
            fields = loads(file.read())
            self.written = os.fstat(file.fileno()).st_ctime_ns
        if fields["version"] != TABLE_VERSION:
            raise ValueError(f"another version of inspan wrote {file.name}")
        self.state, self.harness = state, harness
        self.user: bool = fields["user"]
        self.fingerprints: dict[str, int] = fields["fingerprints"]
        """By plugin. Equal ones mean the same files and the same hooks."""
        self._roots: dict[str, str] = fields.get("roots", {})
        self.data: dict[str, str] = fields["data"]
        """Each plugin's data folder."""
        self.home: str = fields["home"]
        # A vendored project names no home, and in a container the one that was named is not there.
        if not (self.home and os.access(self.home, os.W_OK)):
            self.home = os.environ.get("INSPAN_HOME") or os.path.expanduser("~/.inspan")
            self.data = {
                # A harness replaces an exported plugin's folder with each update.
                plugin: os.path.expanduser(folder) if fields.get("exported") else f"{state}/data/{plugin}"
                for plugin, folder in self.data.items()
            }
        if fields.get("stamped") and _is_stale(state, self.home):
            raise StaleTable
        self.vendor: dict[str, str] = fields["vendor"]
        """The shell lines of the handlers that have entries of their own, by `plugin/hook/number`."""
        self.claude_handlers: dict[str, str | None] = fields.get("claude_handlers", {})
        """Those of them that are in Claude's dialect, each with any matcher that we must apply ourselves."""
        self.borrowers: dict[str, dict[str, Any]] = fields.get("borrowers", {})
        """The other harnesses that run this one's entries, each with its signs and what it `lacks`."""
        self._entry_files: list[str] = fields.get("entry_files", [])
        self.dialect: dict[str, Any] = fields.get("dialect", {})
        self._options: dict[str, Any] = fields.get("options", {})
        self._sandboxes: dict[str, Any] = fields.get("sandboxes", {})
        self._groups: list[Any] = fields["groups"] + fields.get("claude_groups", [])
        self.names = NameMap(f"{state}/hooks/{fields['names']}" if "names" in fields else {})

    def is_awaited_in(self, folder: str) -> bool:
        """Whether another project, in `folder`, has entries for this harness and was never installed."""
        if not os.path.isfile(f"{folder}/inspan.toml"):
            return False
        if os.path.isfile(table_path(f"{folder}/.inspan", self.harness)):
            return False
        return any(
            f"inspan {self.harness} ".encode() in _read(f"{folder}/{name}") for name in self._entry_files
        )

    def place(self, plugin: str) -> PluginPlace:
        facts = self._options.get(plugin, {})
        # A secret option is never in the table: only the name of the user's variable that holds it.
        secrets = {
            name: os.environ[own] for name, own in facts.get("secrets", {}).items() if own in os.environ
        }
        root = os.path.normpath(self.state + self._roots.get(plugin, f"/plugins/{plugin}"))
        sandbox = self._sandboxes.get(plugin)
        if sandbox and not self.user:
            sandbox = sandbox | {"project": os.path.dirname(self.state)}
        return {
            "root": root,
            "data": self.data[plugin],
            "env": facts.get("plain", {}) | secrets,
            "names": self.names,
            "sandbox": sandbox,
        }

    def matching(self, call: HookCall) -> list[HookGroup]:
        """Whether a handler in Claude's dialect is due is settled later, when the input is final."""
        return [
            group | self.place(group["plugin"])
            for group in self._groups
            if group["event"] == call.event and call.matches(group["matcher"], self.names)
        ]
