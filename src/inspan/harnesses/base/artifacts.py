"""The things that a plan can ask for. `install` makes them and keeps a receipt for each.

A `path` is POSIX and relative to the target's root. Only in user scope may it be absolute, for a harness
whose folder the environment has moved. Several plugins may ask for the very same artifact.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from inspan.packages.tree import File


class _BaseArtifact(Struct, frozen=True, kw_only=True, tag=True):
    path: str
    component: str | None = None
    """`kind:name`. Something of the user's in the way of one artifact skips its whole component."""


class Folder(_BaseArtifact, frozen=True):
    """A folder that is wholly ours, such as a skill."""

    files: Mapping[str, File]
    links: Mapping[str, str] = {}
    """Relative symbolic links, by their paths in the folder."""


class Generated(_BaseArtifact, frozen=True):
    """A file that is wholly ours."""

    file: File
    shared: bool = False
    """It is for the team to commit, and so is not kept out of Git."""


class Link(_BaseArtifact, frozen=True):
    """A relative symbolic link."""

    target: str


class Key(_BaseArtifact, frozen=True):
    """One value in a shared JSON, JSONC or TOML file."""

    key: tuple[str, ...]
    value: Any
    local: bool = False
    """It is for one person, so no clone needs it."""
    expands: bool = False
    """A word in place of a table on the way to it is short for `{"*": word}`, and is spelled out."""


class Item(_BaseArtifact, frozen=True):
    """One member of a list in a shared JSON or JSONC file; appended last, and never moved."""

    key: tuple[str, ...]
    value: Any
    local: bool = False


class Region(_BaseArtifact, frozen=True):
    """One delimited stretch of a shared Markdown file, or of Git's exclude file."""

    name: str
    text: str


Entry = Key | Item | Region
Artifact = Folder | Generated | Link | Entry


def is_personal(path: str) -> bool:
    """Whether a harness keeps this settings file for one person. No other is ever hidden from Git."""
    return ".local." in path.rpartition("/")[2]
