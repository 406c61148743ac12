"""What the user has allowed each plugin to do, by content digest. Kept in their home, never in a project."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from inspan.install.disk import load_json, write_atomically
from inspan.packages.model import Privilege

VERSION = 1


class _Approval(Struct):
    version: int
    components: list[str]
    """As `kind:name`: leaving out a plugin's hook does not approve that hook."""


def _path(home: Path, digest: str) -> Path:
    return home / "approvals" / f"{digest.removeprefix('sha256:')}.json"


def _approved(home: Path, digest: str) -> set[str]:
    approval = load_json(_path(home, digest), _Approval, version=VERSION, mend="delete it to be asked again")
    return set(approval.components if approval else ())


def _component(privilege: Privilege) -> str:
    return f"{privilege.kind}:{privilege.name}"


def unapproved(home: Path, digest: str, privileges: Sequence[Privilege]) -> list[Privilege]:
    approved = _approved(home, digest) if privileges else set()
    return [privilege for privilege in privileges if _component(privilege) not in approved]


def is_approved(home: Path, digest: str, privileges: Sequence[Privilege]) -> bool:
    return not unapproved(home, digest, privileges)


def approve(home: Path, digest: str, privileges: Iterable[Privilege]) -> None:
    components = sorted(_approved(home, digest).union(map(_component, privileges)))
    write_atomically(_path(home, digest), msgspec.json.encode(_Approval(VERSION, components)))
