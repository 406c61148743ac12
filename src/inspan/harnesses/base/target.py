"""Every fact about a project or a home that a plan depends on."""

import os
from pathlib import Path
from zlib import crc32

from msgspec import Struct

SKILLS = ".agents/skills"
UNSEEN = "node_modules"
"""A folder of the state folder that a project's test runners and linters pass over."""


class Target(Struct, frozen=True, kw_only=True):
    """Applying a plan changes none of these. Paths are POSIX, and like an artifact's unless absolute."""

    harnesses: tuple[str, ...]
    """In the registry's order, and always with `inspan`."""
    user: bool
    root: str
    """Absolute: the project, or in user scope the user's home."""
    state: str
    home: str
    """Absolute: inspan's own."""
    python: str
    folders: dict[str, str]
    """Each selected harness's own folder in this scope."""
    links: bool = True
    windows: bool = False
    """This machine is Windows."""
    for_windows: bool = False
    """The entries of servers must work on Windows, whatever this machine is."""
    vendored: bool = False
    """All of a plan is committed, so it holds no path of this machine and does not depend on the user."""
    ways_to_skills: dict[str, str] = {}
    """For a harness that does not read `SKILLS`: the relative path there from its own skills folder."""
    surveys: dict[str, object] = {}
    """What each selected harness's `survey` found."""
    real_paths: dict[str, str] = {}
    """Where `SKILLS` and `state` are, once links are followed."""
    roots: dict[str, str] = {}
    """The folders of the plugins that are not in the usual place."""
    data: str | None = None
    """The name of the folder for plugins' data, where it is not the one that `root` gives."""
    personal: tuple[str, ...] = ()
    """The plugins that only this person has, which no shared file may mention."""

    def absolute(self, path: str) -> str:
        """In a vendored project it stays relative to the root."""
        return path if self.vendored else Path(self.root, path).as_posix()

    def real(self, path: str) -> str:
        """The real and absolute form of a path in `SKILLS` or in `state`."""
        folder = SKILLS if path.startswith(SKILLS) else self.state
        return self.real_paths[folder] + path.removeprefix(folder)

    def plugin_root(self, plugin: str) -> str:
        return self.roots.get(plugin, f"{self.state}/plugins/{plugin}")

    def plugin_data(self, plugin: str) -> str:
        """Spelled as by `absolute`. It outlives updates, and no other project's plugin shares it."""
        if self.vendored:
            return f"{self.state}/data/{plugin}"
        scope = self.data or ("global" if self.user else data_name(self.root))
        return f"{self.home}/data/{scope}/{plugin}"


def data_name(root: str) -> str:
    return f"{Path(root).name}-{crc32(os.fsencode(root)):08x}"
