"""inspan.lock: exactly which bytes each plugin is, and which names it has."""

from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from inspan.errors import InspanError
from inspan.install.disk import load_toml
from inspan.install.project.scope import LOCK_FILE, PROJECT_FILE

VERSION = 2
ITS_OWN_FILES = "(own files)"
"""In place of a marketplace and its source: the project's own agent files, which `import` adopts."""
DECLARED = PROJECT_FILE
"""In the same place: a server that the project declares."""

Digest = Annotated[str, Meta(pattern=r"\Asha256:[0-9a-f]{64}\Z")]
_Spec = Annotated[str, Meta(pattern=r"\A[^@]+@[^@]+\Z")]
_Commit = Annotated[str, Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})\Z")]


class Pin(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    source: str
    """The marketplace as the project file gives it, or `bundled`."""
    commit: _Commit | None = None
    """The marketplace's, when it is a Git repository."""
    inspan: str | None = None
    """The version that a bundled plugin came with."""
    remote: str | None = None
    """The repository that the marketplace's entry points to, when it does."""
    remote_commit: _Commit | None = None
    ref: str | None = None
    """The project file's, which led to these commits."""
    tag: str | None = None
    """The release at which the plugins that need it hold it."""
    live: bool = False
    """It lies in the project's repository, whose commits say what it is. So the lock has no digest of it."""
    digest: Digest = ""
    needs: dict[_Spec, str] = {}
    """The range of versions that it accepts of each plugin that it depends on."""
    prefix: bool = False
    """Whether `names` were given with the plugin's name in front."""
    names: tuple[str, ...] | None = None
    """As `planning.naming.record_of` spells them. None in version 1, and until the plugin is planned."""
    sources: dict[str, tuple[str, ...]] = {}
    """By `kind:name`, where the project has each of its own parts. Any other of that name is a copy."""

    @property
    def approved_as(self) -> str:
        """The project's own files are approved part by part, and a plugin as a whole."""
        return self.source if self.source == ITS_OWN_FILES else self.digest

    def as_locked(self) -> "Pin":
        return msgspec.structs.replace(self, digest="") if self.live else self


class _Lock(Struct, forbid_unknown_fields=True):
    version: int
    plugins: dict[str, Pin] = {}


def parse_lock(data: bytes | None, file: str = LOCK_FILE) -> dict[str, Pin]:
    if data is None:
        return {}
    fix = "restore it from Git, or delete it and run `inspan install` to pin everything anew"
    try:
        pins = msgspec.convert(load_toml(file, data, version=VERSION, fix=fix), _Lock).plugins
    except msgspec.ValidationError as error:
        raise InspanError(f"{file} is damaged: {error}", hint=fix) from None
    if lacking := [name for name, pin in pins.items() if not (pin.digest or pin.live)]:
        raise InspanError(f"{file} is damaged: {lacking[0]} has no `digest`", hint=fix)
    return pins


def render_lock(pins: Mapping[str, Pin]) -> bytes | None:
    """None when nothing is pinned: then there is no file."""
    if not pins:
        return None
    from inspan.install.edits.toml import toml_value

    lines = ["# Written by inspan. Commit it; change it with `inspan update`.", f"version = {VERSION}"]
    for name in sorted(pins):
        lines += ["", f"[plugins.{toml_value(name)}]"]
        fields = msgspec.to_builtins(pins[name])
        sources = fields.pop("sources", {})
        lines += [f"{key} = {toml_value(value)}" for key, value in fields.items()]
        # A line each, so that two branches that add a part can be merged.
        lines += [f"sources.{toml_value(part)} = {toml_value(sources[part])}" for part in sorted(sources)]
    return "\n".join([*lines, ""]).encode()
